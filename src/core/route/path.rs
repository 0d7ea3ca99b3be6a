//! A path as a lenient server would read it, so that `/%61dmin` cannot pass a rule that blocks
//! `/admin`. Nothing is forwarded in this form.

use percent_encoding::percent_decode;

use super::request::{Request, RequestTarget, split_query};

/// A request with its path decoded, and without empty segments, dot segments and parameters.
pub struct Normalized<'a, R: ?Sized> {
    request: &'a R,
    target: Vec<u8>,
    /// Whether a `..` has taken a segment away.
    pub has_climbed: bool,
}

impl<'a, R: Request + ?Sized> Normalized<'a, R> {
    /// Normalizes the path of `request`. `None` if the path is in that form already.
    pub fn new(request: &'a R) -> Option<Self> {
        let (path, query) = split_query(request.target());
        let is_odd = |pair: &[u8]| {
            matches!(
                pair,
                [b'/', b'/' | b'.'] | [_, b'%' | b';' | b'\\' | b'#' | b' ' | b'\t']
            )
        };
        let is_rooted = matches!(path, [] | b"*" | [b'/', ..]);
        if is_rooted && !path.windows(2).any(is_odd) {
            return None;
        }
        // HTTP/2's `:path` can have white space or be a whole URL, which a request line cannot hide.
        let path = RequestTarget::parse(path.trim_ascii_start()).path;
        let path = path
            .split(|byte| b"# \t".contains(byte))
            .next()
            .unwrap_or_default();
        let decoded: Vec<_> = percent_decode(path).collect();
        let mut segments = Vec::new();
        let mut has_climbed = false;
        for segment in decoded.split(|byte| b"/\\".contains(byte)) {
            let without_parameters = segment.split(|byte| b";?".contains(byte)).next();
            match without_parameters.unwrap_or_default() {
                b"" | b"." => {}
                b".." => {
                    has_climbed |= !segments.is_empty();
                    segments.pop();
                }
                name => segments.push(name),
            }
        }
        let end = if decoded.ends_with(b"/") && !segments.is_empty() {
            "/"
        } else {
            ""
        };
        let target = [b"/", &segments.join(&b'/')[..], end.as_bytes(), query].concat();
        Some(Self {
            request,
            target,
            has_climbed,
        })
    }
}

impl<R: Request + ?Sized> Request for Normalized<'_, R> {
    fn method(&self) -> &[u8] {
        self.request.method()
    }

    fn target(&self) -> &[u8] {
        &self.target
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.request.values(name)
    }
}
