//! Puts the pseudo-headers that the [`Scanner`](super::Scanner) has overwritten back into the
//! requests that the h2 crate writes.
//!
//! Such a request is given to it with the URI `/`, which it encodes as two entries of HPACK's
//! static table. Literals that are not indexed take their place, so the dynamic table is untouched.

use std::collections::VecDeque;

use super::{
    Original,
    frames::{CONTINUATION, END_HEADERS, HEADER_SIZE, HEADERS, Header, MAX_FRAME_SIZE},
    hpack::{Literal, integer},
};

/// `:scheme: http` and `:path: /`.
const PLACEHOLDER: [u8; 2] = [0x86, 0x84];
/// Indexes of names in the static table.
const AUTHORITY: usize = 1;
const PATH: usize = 4;
const SCHEME: usize = 6;

/// A request's pseudo-headers but for its method, as the client sent them.
#[derive(Clone, Debug)]
pub struct Target {
    pub scheme: Original,
    pub authority: Option<Original>,
    pub path: Original,
}

/// Rewrites the frames that go to one upstream.
#[derive(Default)]
pub struct Restorer {
    /// By rising stream.
    expected: VecDeque<(u32, Target)>,
}

impl Restorer {
    /// Has `target` put into the request of `stream`, which must be the newest.
    pub fn expect(&mut self, stream: u32, target: Target) {
        self.expected.push_back((stream, target));
    }

    /// Rewrites the whole frames that `output` has from `start` on.
    pub fn restore(&mut self, output: &mut Vec<u8>, mut start: usize) {
        while !self.expected.is_empty()
            && let Some(header) = output.get(start..).and_then(Header::at_start_of)
        {
            let mut end = start + HEADER_SIZE + header.length;
            if header.kind == HEADERS
                && let Some(target) = self.take(header.stream)
                && let Some(block) = output.get(start + HEADER_SIZE..end)
            {
                // No server serves an empty block, whereas the placeholder would be a wrong
                // request.
                let frames = frame(header, &target.put_into(block).unwrap_or_default());
                let replaced = start..end;
                end = start + frames.len();
                output.splice(replaced, frames);
            }
            start = end;
        }
    }

    fn take(&mut self, stream: u32) -> Option<Target> {
        // Requests are written in order, so an earlier one has been cancelled.
        while let Some(&(oldest, _)) = self.expected.front()
            && oldest <= stream
        {
            let (_, target) = self.expected.pop_front()?;
            if oldest == stream {
                return Some(target);
            }
        }
        None
    }
}

impl Target {
    fn put_into(&self, block: &[u8]) -> Option<Vec<u8>> {
        let mut rest = block;
        while matches!(rest.first()?, 0x20..0x40) {
            integer(&mut rest, 5).ok()?;
        }
        skip_method(&mut rest)?;
        let mut restored = block[..block.len() - rest.len()].to_vec();
        push_field(&mut restored, SCHEME, &self.scheme);
        if let Some(authority) = &self.authority {
            push_field(&mut restored, AUTHORITY, authority);
        }
        push_field(&mut restored, PATH, &self.path);
        restored.extend_from_slice(rest.strip_prefix(&PLACEHOLDER)?);
        Some(restored)
    }
}

/// Steps over `:method`, whose name the h2 crate always gives as an index.
fn skip_method(block: &mut &[u8]) -> Option<()> {
    let first = *block.first()?;
    if first >= 0x80 {
        return integer(block, 7).ok().map(drop);
    }
    integer(block, if first >= 0x40 { 6 } else { 4 }).ok()?;
    Literal::read(block).ok().map(drop)
}

/// RFC 7541, sections 6.2.2 and 6.2.3.
fn push_field(block: &mut Vec<u8>, name: usize, field: &Original) {
    block.push(if field.is_sensitive { 0x10 } else { 0 } | name as u8);
    let mut length = field.value.len();
    if length >= 0x7f {
        block.push(0x7f);
        length -= 0x7f;
        while length >= 0x80 {
            block.push(length as u8 | 0x80);
            length >>= 7;
        }
    }
    block.push(length as u8);
    block.extend_from_slice(&field.value);
}

/// The frames that carry `block` in place of the one frame that had `header`.
fn frame(header: Header, block: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    let mut next = Header {
        flags: header.flags & !END_HEADERS,
        ..header
    };
    let mut rest = block;
    loop {
        let fragment;
        (fragment, rest) = rest.split_at(rest.len().min(MAX_FRAME_SIZE));
        next.length = fragment.len();
        if rest.is_empty() {
            next.flags |= header.flags & END_HEADERS;
        }
        frames.extend_from_slice(&next.to_bytes());
        frames.extend_from_slice(fragment);
        if rest.is_empty() {
            return frames;
        }
        next = Header {
            kind: CONTINUATION,
            flags: 0,
            ..header
        };
    }
}
