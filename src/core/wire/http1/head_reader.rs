//! Finds heads in a stream of bytes, in time linear in their size however they are split.

use std::mem;

use crate::core::{model::Fault, wire::Context};

/// A request head or a response head.
pub trait Head: Sized {
    /// The state of a check on the first line, which spots another protocol at once.
    type Start: Default;

    /// Checks more bytes, and says whether the check is over.
    fn check_start(start: &mut Self::Start, bytes: &[u8]) -> Result<bool, Fault>;

    /// The head at the start of `bytes` and its length, or `None` if it is not whole.
    fn parse(bytes: &[u8], cx: &Context) -> Result<Option<(Self, usize)>, Fault>;
}

/// Reads one head.
///
/// A head that arrives whole is parsed where it lies. Any other is copied, searched once for its
/// empty line, and parsed when that has come.
pub struct HeadReader<H: Head> {
    partial: Vec<u8>,
    start: H::Start,
    start_checked: bool,
}

impl<H: Head> Default for HeadReader<H> {
    fn default() -> Self {
        Self {
            partial: Vec::new(),
            start: H::Start::default(),
            start_checked: false,
        }
    }
}

impl<H: Head> HeadReader<H> {
    /// How many bytes of an unfinished head have been read.
    pub fn buffered(&self) -> usize {
        self.partial.len()
    }

    /// Takes bytes off the front of `input`, up to the end of one head.
    pub fn read(&mut self, input: &mut &[u8], cx: &Context) -> Result<Option<H>, Fault> {
        let earlier = self.partial.len();
        if earlier == 0 {
            // Empty lines between messages belong to neither (RFC 9112, section 2.2).
            while let [b'\r' | b'\n', rest @ ..] = input {
                *input = rest;
            }
        }
        let room = cx.limits.head_size.saturating_sub(earlier);
        let bytes = &input[..input.len().min(room)];
        if earlier == 0
            && let Ok(Some((head, length))) = H::parse(bytes, cx)
        {
            *input = &input[length..];
            return Ok(Some(head));
        }

        if !self.start_checked {
            self.start_checked = H::check_start(&mut self.start, bytes)?;
        }
        self.partial.extend_from_slice(bytes);
        let Some(end) = end_of_head(&self.partial, earlier) else {
            *input = &input[bytes.len()..];
            if self.partial.len() >= cx.limits.head_size {
                return Err(Fault::HeadSize);
            }
            return Ok(None);
        };
        *input = &input[end - earlier..];
        let whole = mem::take(self).partial;
        match H::parse(&whole[..end], cx)? {
            Some((head, length)) if length == end => Ok(Some(head)),
            // The parser and the search disagree on where the head ends.
            _ => Err(Fault::Field),
        }
    }
}

/// The offset just past the first empty line that ends at or after `from`.
pub(super) fn end_of_head(bytes: &[u8], from: usize) -> Option<usize> {
    memchr::memchr_iter(b'\n', &bytes[from..])
        .map(|at| from + at + 1)
        .find(|&end| matches!(bytes[..end], [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n']))
}
