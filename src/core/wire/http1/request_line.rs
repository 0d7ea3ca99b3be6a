//! Recognises a request line (RFC 9112, section 3) without storing it.

use super::is_token;

const VERSION: &[u8] = b"HTTP/1.";

/// The place reached in `*CRLF method SP target SP "HTTP/1." ("0" / "1") [CR] LF`.
///
/// httparse is not used for this line: it cannot resume, and it refuses a target that is not
/// UTF-8, which servers accept.
#[derive(Clone, Copy, Debug, Default)]
pub enum RequestLine {
    #[default]
    Start,
    EmptyLineCr,
    Method,
    TargetStart,
    Target,
    Version(u8),
    LineEnd,
    Cr,
}

/// What the bytes so far have made of a request line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineProgress {
    More,
    /// The line ended with this many of the bytes just fed.
    Done(usize),
    Invalid,
}

impl RequestLine {
    pub fn feed(&mut self, bytes: &[u8]) -> LineProgress {
        for (at, &byte) in bytes.iter().enumerate() {
            *self = match (*self, byte) {
                (Self::TargetStart | Self::Target, 0x21..=0x7e | 0x80..) => Self::Target,
                (Self::Target, b' ') => Self::Version(0),
                (Self::Start, b'\r') => Self::EmptyLineCr,
                (Self::Start | Self::EmptyLineCr, b'\n') => Self::Start,
                (Self::Start | Self::Method, _) if is_token(byte) => Self::Method,
                (Self::Method, b' ') => Self::TargetStart,
                (Self::Version(seen), _) => match VERSION.get(usize::from(seen)) {
                    Some(&expected) if expected == byte => Self::Version(seen + 1),
                    None if matches!(byte, b'0' | b'1') => Self::LineEnd,
                    _ => return LineProgress::Invalid,
                },
                (Self::LineEnd, b'\r') => Self::Cr,
                (Self::LineEnd | Self::Cr, b'\n') => return LineProgress::Done(at + 1),
                _ => return LineProgress::Invalid,
            };
        }
        LineProgress::More
    }
}
