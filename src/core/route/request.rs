//! What a route can ask of a request.

use percent_encoding::percent_decode;

use crate::core::catalog::http_route::{Match, Pattern};

/// A request's head, in either HTTP version.
pub trait Request {
    fn method(&self) -> &[u8];
    /// The path and the query, as they were sent.
    fn target(&self) -> &[u8];
    /// The values of the fields with this name, which is in lower case.
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]>;
}

/// A whole HTTP/1 head that has been checked. The bytes are read only as far as a route asks.
impl Request for [u8] {
    fn method(&self) -> &[u8] {
        words(self).next().unwrap_or_default()
    }

    fn target(&self) -> &[u8] {
        RequestTarget::of(self).path
    }

    /// An absolute target's authority stands in for `Host` (RFC 9112, section 3.2.2).
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let authority = if name == "host" {
            RequestTarget::of(self).authority
        } else {
            None
        };
        let lines = self.trim_ascii_start().split(|byte| *byte == b'\n').skip(1);
        let fields = lines.filter_map(move |line| field_value(line, name));
        // With an authority, the `Host` fields are ignored.
        let fields = fields.take_while(move |_| authority.is_none());
        authority.into_iter().chain(fields)
    }
}

/// The items of the comma-separated fields with this name.
pub(super) fn items<'a>(
    request: &'a (impl Request + ?Sized),
    name: &'a str,
) -> impl Iterator<Item = &'a [u8]> {
    let items = request
        .values(name)
        .flat_map(|value| value.split(|byte| *byte == b','));
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

/// An HTTP/1 request's target, in its parts.
pub(super) struct RequestTarget<'a> {
    /// The host and the port, which only the absolute form has. A user name or password is left
    /// out.
    pub authority: Option<&'a [u8]>,
    /// The path, with the query.
    pub path: &'a [u8],
}

impl<'a> RequestTarget<'a> {
    pub fn of(head: &'a [u8]) -> Self {
        Self::parse(words(head).nth(1).unwrap_or_default())
    }

    pub fn parse(target: &'a [u8]) -> Self {
        let rest = match memchr::memmem::find(target, b"://") {
            Some(at) if !target.starts_with(b"/") => &target[at + "://".len()..],
            _ => {
                return Self {
                    authority: None,
                    path: target,
                };
            }
        };
        let (authority, path) =
            rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
        Self {
            authority: authority.rsplit(|byte| *byte == b'@').next(),
            path,
        }
    }
}

/// Splits a target into the path, and the query with its `?`.
pub(super) fn split_query(target: &[u8]) -> (&[u8], &[u8]) {
    target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()))
}

/// Splits an authority into the host, and the port if it has one.
pub(super) fn split_port(authority: &[u8]) -> (&[u8], Option<u16>) {
    if let Some(colon) = memchr::memrchr(b':', authority)
        && let Ok(digits) = str::from_utf8(&authority[colon + 1..])
        && let Ok(port) = digits.parse()
    {
        return (&authority[..colon], Some(port));
    }
    (authority, None)
}

/// The value in `line`, if that is a field with this name.
fn field_value<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (own, rest) = line.split_at_checked(name.len())?;
    let value = rest.strip_prefix(b":")?;
    if !own.eq_ignore_ascii_case(name.as_bytes()) {
        return None;
    }
    Some(value.trim_ascii())
}

fn words(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    head.trim_ascii_start().split(|byte| *byte == b' ')
}

/// Whether `request` meets every condition of `wanted`.
pub(super) fn fits(request: &(impl Request + ?Sized), wanted: &Match) -> bool {
    fits_line(request, wanted)
        && wanted
            .headers
            .iter()
            .all(|(name, pattern)| has_field(request, name, pattern))
}

/// Whether any field with this name has a value that fits `pattern`.
pub(super) fn has_field(request: &(impl Request + ?Sized), name: &str, pattern: &Pattern) -> bool {
    request.values(name).any(|value| pattern.admits(value))
}

/// Whether the method, the path and the query are as `wanted`.
pub(super) fn fits_line(request: &(impl Request + ?Sized), wanted: &Match) -> bool {
    fits_path(request, &wanted.path)
        && fits_method(request, wanted.method.as_deref())
        && wanted
            .query
            .iter()
            .all(|(name, pattern)| has_parameter(request, name, pattern))
}

fn fits_path(request: &(impl Request + ?Sized), pattern: &Pattern) -> bool {
    if matches!(pattern, Pattern::Prefix(prefix) if prefix.is_empty()) {
        return true;
    }
    let (path, _) = split_query(request.target());
    pattern.admits(if path.is_empty() { b"/" } else { path })
}

fn fits_method(request: &(impl Request + ?Sized), wanted: Option<&str>) -> bool {
    match wanted {
        Some(method) => method.as_bytes() == request.method(),
        None => true,
    }
}

/// Whether the first query parameter with this name has a value that fits `pattern`, once decoded.
fn has_parameter(request: &(impl Request + ?Sized), name: &str, pattern: &Pattern) -> bool {
    let (_, query) = split_query(request.target());
    let query = query.strip_prefix(b"?").unwrap_or_default();
    for pair in query.split(|byte| *byte == b'&') {
        let mut parts = pair.splitn(2, |byte| *byte == b'=');
        let own_name = parts.next().unwrap_or_default();
        if percent_decode(own_name).eq(name.bytes()) {
            return pattern.admits(&decode_form_value(parts.next().unwrap_or_default()));
        }
    }
    false
}

fn decode_form_value(value: &[u8]) -> Vec<u8> {
    let spaced: Vec<_> = value
        .iter()
        .map(|&byte| if byte == b'+' { b' ' } else { byte })
        .collect();
    percent_decode(&spaced).collect()
}

#[cfg(test)]
mod tests {
    use super::Request;

    #[test]
    fn an_absolute_target_wins_over_host() {
        for (target, host) in [("/a?b", "field"), ("http://me@target:80/a?b", "target:80")] {
            let head = format!("GET {target} HTTP/1.1\r\nHost: field\r\n\r\n");
            let head = head.as_bytes();
            assert_eq!(head.values("host").collect::<Vec<_>>(), [host.as_bytes()]);
            assert_eq!(head.target(), b"/a?b");
        }
    }
}
