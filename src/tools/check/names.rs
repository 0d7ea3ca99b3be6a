//! Kubernetes' rules for names, and the search for the name that a typo stands for.

use crate::core::model::is_label;

/// Whether `text` is an RFC 1123 label, in lower case.
pub fn is_strict_label(text: &str) -> bool {
    is_label(text) && !text.ends_with('-') && !text.contains(char::is_uppercase)
}

/// Whether `text` is an RFC 1123 subdomain. Kubernetes lets a part be longer than a label.
pub fn is_subdomain(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_end)
            && part.ends_with(is_end)
            && part.chars().all(|c| is_end(c) || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Whether `text` meets the rule for label keys, which `appProtocol` shares.
pub fn is_qualified_name(text: &str) -> bool {
    let name = match text.split_once('/') {
        Some((prefix, _)) if !is_subdomain(prefix) => return false,
        Some((_, name)) => name,
        None => text,
    };
    let is_end = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(is_end)
        && name.ends_with(is_end)
        && name.chars().all(|c| is_end(c) || "-_.".contains(c))
}

/// The one of `names` for which `typed` is most likely a typo, if any is near enough.
pub fn closest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    names
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.len()) <= 3)
        .filter(|name| distance(typed, name) <= (name.len() / 3).min(3))
        .min_by_key(|name| distance(typed, name))
}

/// How many edits lie between two names, whatever their letter case.
pub fn distance(one: &str, other: &str) -> usize {
    strsim::osa_distance(&one.to_ascii_lowercase(), &other.to_ascii_lowercase())
}
