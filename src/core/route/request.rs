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

/// A whole HTTP/1 head that has been checked. It is read only as far as a route asks.
impl Request for [u8] {
    fn method(&self) -> &[u8] {
        words(self).next().unwrap_or_default()
    }

    fn target(&self) -> &[u8] {
        Target::of(self).path
    }

    /// An absolute target's authority stands in for `Host` (RFC 9112, section 3.2.2).
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let authority = if name == "host" {
            Target::of(self).authority
        } else {
            None
        };
        let lines = self.trim_ascii_start().split(|byte| *byte == b'\n').skip(1);
        let fields = lines.filter_map(move |line| {
            let (own, rest) = line.split_at_checked(name.len())?;
            let value = rest.strip_prefix(b":")?;
            own.eq_ignore_ascii_case(name.as_bytes())
                .then(|| value.trim_ascii())
        });
        authority
            .into_iter()
            .chain(fields.take_while(move |_| authority.is_none()))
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
pub(super) struct Target<'a> {
    /// Without a user name or password. Only the absolute form has one.
    pub authority: Option<&'a [u8]>,
    /// With the query.
    pub path: &'a [u8],
}

impl<'a> Target<'a> {
    pub fn of(head: &'a [u8]) -> Self {
        let target = words(head).nth(1).unwrap_or_default();
        let scheme = memchr::memmem::find(target, b"://").filter(|_| !target.starts_with(b"/"));
        let Some(rest) = scheme.map(|length| &target[length + 3..]) else {
            return Self {
                authority: None,
                path: target,
            };
        };
        let (authority, path) =
            rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
        Self {
            authority: authority.rsplit(|byte| *byte == b'@').next(),
            path,
        }
    }
}

fn words(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    head.trim_ascii_start().split(|byte| *byte == b' ')
}

pub(super) fn fits(request: &(impl Request + ?Sized), wanted: &Match) -> bool {
    fits_line(request, wanted)
        && wanted
            .headers
            .iter()
            .all(|(name, pattern)| has_field(request, name, pattern))
}

pub(super) fn has_field(request: &(impl Request + ?Sized), name: &str, pattern: &Pattern) -> bool {
    request.values(name).any(|value| pattern.admits(value))
}

/// Whether the method, the path and the query are as `wanted`.
pub(super) fn fits_line(request: &(impl Request + ?Sized), wanted: &Match) -> bool {
    let parts = || {
        let target = request.target();
        let (path, query) = target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()));
        (
            if path.is_empty() { b"/" } else { path },
            query.get(1..).unwrap_or_default(),
        )
    };
    let is_any_path = matches!(&wanted.path, Pattern::Prefix(prefix) if prefix.is_empty());
    (is_any_path || wanted.path.admits(parts().0))
        && wanted
            .method
            .as_ref()
            .is_none_or(|it| it.as_bytes() == request.method())
        && wanted
            .query
            .iter()
            .all(|(name, it)| parameter(parts().1, name).is_some_and(|value| it.admits(&value)))
}

/// The first value of this name, decoded.
fn parameter(query: &[u8], name: &str) -> Option<Vec<u8>> {
    query.split(|byte| *byte == b'&').find_map(|pair| {
        let (own, value) = pair.split_at(memchr::memchr(b'=', pair).unwrap_or(pair.len()));
        let value = || {
            let spaced = value
                .iter()
                .skip(1)
                .map(|&byte| if byte == b'+' { b' ' } else { byte });
            percent_decode(&spaced.collect::<Vec<_>>()).collect()
        };
        percent_decode(own).eq(name.bytes()).then(value)
    })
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
