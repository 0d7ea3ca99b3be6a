//! Checks the keys of a route's mappings and the lengths of its lists.

use crate::core::{
    model::Problem,
    yaml::{Node, Value},
};

/// The API takes 16 rules, with 128 matches in all and 16 backends each.
const MAX_ITEMS: usize = 256;

/// Fails on any key but the `known` ones. Such a key is a feature that portwise lacks, of today's
/// API or of a later one.
pub fn only(node: &Node, known: &[&str]) -> Result<(), Problem> {
    match unknown_key(node, known)? {
        Some((key, value)) => Err(value.problem(format!("portwise lacks {key}"))),
        None => Ok(()),
    }
}

/// The first key that is not `known` and whose value is not empty, with that value.
pub fn unknown_key<'a>(
    node: &'a Node,
    known: &[&str],
) -> Result<Option<(&'a str, &'a Node)>, Problem> {
    if matches!(node.value, Value::Null) {
        return Ok(None);
    }
    let is_known = |key: &str| known.iter().any(|known| known.eq_ignore_ascii_case(key));
    let mut pairs = node.pairs("this entry")?;
    Ok(pairs.find(|(key, value)| !is_known(key) && !is_unset(value)))
}

/// The items of the list under `key`, unless there are far more than the API takes.
pub fn list<'a>(parent: &'a Node, key: &str) -> Result<&'a [Node], Problem> {
    let items = parent.list(key)?;
    match items.get(MAX_ITEMS) {
        Some(extra) => Err(extra.problem(format!("{key} has more than {MAX_ITEMS} entries"))),
        None => Ok(items),
    }
}

/// An empty mapping counts as set, since one such as `sessionPersistence: {}` asks for defaults.
fn is_unset(node: &Node) -> bool {
    match &node.value {
        Value::Null => true,
        Value::Scalar { text, .. } => text.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(_) => false,
    }
}
