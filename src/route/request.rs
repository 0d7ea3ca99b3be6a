//! What a route can ask of a request.

use percent_encoding::percent_decode;

use crate::catalog::http_route::{Match, Pattern};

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
        let target = words(self).nth(1).unwrap_or_default();
        let absolute = memchr::memmem::find(target, b"://").filter(|_| !target.starts_with(b"/"));
        let Some(authority) = absolute.map(|at| &target[at + 3..]) else { return target };
        &authority[memchr::memchr2(b'/', b'?', authority).unwrap_or(authority.len())..]
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.trim_ascii_start().split(|byte| *byte == b'\n').skip(1).filter_map(move |line| {
            let (own, rest) = line.split_at_checked(name.len())?;
            let value = rest.strip_prefix(b":")?;
            own.eq_ignore_ascii_case(name.as_bytes()).then(|| value.trim_ascii())
        })
    }
}

fn words(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    head.trim_ascii_start().split(|byte| *byte == b' ')
}

pub(super) fn fits(request: &(impl Request + ?Sized), wanted: &Match) -> bool {
    let parts = || {
        let target = request.target();
        let (path, query) = target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()));
        (if path.is_empty() { b"/" } else { path }, query.get(1..).unwrap_or_default())
    };
    let is_any_path = matches!(&wanted.path, Pattern::Prefix(prefix) if prefix.is_empty());
    (is_any_path || wanted.path.admits(parts().0))
        && wanted.method.as_ref().is_none_or(|it| it.as_bytes() == request.method())
        && wanted
            .headers
            .iter()
            .all(|(name, it)| request.values(name).any(|value| it.admits(value)))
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
            let spaced = value.iter().skip(1).map(|&byte| if byte == b'+' { b' ' } else { byte });
            percent_decode(&spaced.collect::<Vec<_>>()).collect()
        };
        percent_decode(own).eq(name.bytes()).then(value)
    })
}
