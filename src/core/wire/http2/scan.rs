//! Reads a balanced connection's frames ahead of the h2 crate, for what that would lose or refuse.
//!
//! - It forgets which fields are never to be indexed (RFC 7541, section 7.1.3), so their names are
//!   noted here.
//! - It resets a request whose `:authority` or `:path` is no URI, though servers take them. Such a
//!   value is noted and overwritten with a filler of the same length, and put back on its way out
//!   by [`Restorer`](super::Restorer).
//! - It ends a connection after a hundred empty DATA frames, so they are given an unknown type.
//! - It does not say which requests it has refused, nor what window a stream has, so requests and
//!   grants are noted as they pass.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use hyper::{
    header::HeaderName,
    http::uri::{Authority, PathAndQuery},
};

use super::{
    PREFACE,
    frames::{
        ACK, CONTINUATION, DATA, END_HEADERS, END_STREAM, HEADER_SIZE, HEADERS, Header,
        MAX_FRAME_SIZE, SETTINGS, WINDOW_UPDATE,
    },
    hpack::{FIRST_DYNAMIC_INDEX, Literal, STATIC_NAMES, integer},
};
use crate::core::model::{Fault, Side};

/// No more fit in the 4,096 bytes of table that the proxy allows its peers.
const MAX_TABLE_ENTRIES: usize = 128;
/// Past this many names, every field counts as never to be indexed.
const MAX_SENSITIVE_NAMES: usize = 64;
/// A frame type that has no meaning, and that a receiver must therefore ignore.
const IGNORED: u8 = 0xff;
const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];

/// Follows the frames that one peer sends.
pub struct Scanner {
    from: Side,
    /// The h2 crate ends the connection before a header block and its framing are this large.
    max_block_size: usize,
    /// How many of the next bytes need no look.
    skip: usize,
    /// HPACK's dynamic table, newest first. It may keep entries that the peer has evicted.
    table: VecDeque<Field>,
    last_stream: u32,
    pub sensitive: SensitiveNames,
    /// The client's requests that have passed, oldest first.
    pub requests: VecDeque<RequestNote>,
    /// The grants that have passed, oldest first.
    pub grants: Vec<Grant>,
    /// Whether the peer's first SETTINGS have passed.
    pub has_settings: bool,
}

/// Flow-control credit that a peer gives to streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    InitialWindow(u32),
    WindowUpdate { stream: u32, increment: u32 },
}

/// The names of the fields that a peer has ever sent as never to be indexed.
#[derive(Debug, Default)]
pub struct SensitiveNames {
    pub names: Vec<HeaderName>,
    pub is_every_name: bool,
}

/// What the h2 crate does not get to see of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestNote {
    pub stream: u32,
    pub authority: Option<Original>,
    pub path: Option<Original>,
}

/// A pseudo-header's value that has been overwritten.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Original {
    pub value: Arc<[u8]>,
    pub is_sensitive: bool,
}

#[derive(Clone)]
enum Field {
    Authority(Option<Original>),
    Path(Option<Original>),
    /// By its index in the static table.
    Static(u8),
    /// With its name as it stood on the wire.
    Other {
        name: Arc<[u8]>,
        huffman: bool,
    },
}

impl Scanner {
    pub fn new(from: Side, max_header_list_size: usize) -> Self {
        Self {
            from,
            max_block_size: 2 * max_header_list_size + 8 * MAX_FRAME_SIZE,
            skip: if from == Side::Client {
                PREFACE.len()
            } else {
                0
            },
            table: VecDeque::new(),
            last_stream: 0,
            sensitive: SensitiveNames::default(),
            requests: VecDeque::new(),
            grants: Vec::new(),
            has_settings: false,
        }
    }

    /// Returns how many of `bytes` may go on to the h2 crate. The rest, which begin a frame or a
    /// header block, must be scanned again with what follows them.
    pub fn scan(&mut self, bytes: &mut [u8]) -> usize {
        let mut cleared = 0;
        loop {
            let skipped = self.skip.min(bytes.len() - cleared);
            self.skip -= skipped;
            cleared += skipped;
            let rest = &mut bytes[cleared..];
            let Some(header) = Header::at_start_of(rest) else {
                return cleared;
            };
            self.skip = HEADER_SIZE + header.length;
            match header.kind {
                DATA if header.length == 0 && header.flags & END_STREAM == 0 => rest[3] = IGNORED,
                SETTINGS | WINDOW_UPDATE if header.length <= MAX_FRAME_SIZE => {
                    let Some(payload) = rest.get(HEADER_SIZE..self.skip) else {
                        self.skip = 0;
                        return cleared;
                    };
                    self.scan_grants(header, payload);
                }
                HEADERS => match self.scan_block(header.stream, rest) {
                    Ok(Some(length)) => self.skip = length,
                    Ok(None) => {
                        self.skip = 0;
                        return cleared;
                    }
                    // The h2 crate will end the connection. A request with no note is not served.
                    Err(_) => self.skip = usize::MAX,
                },
                _ => {}
            }
        }
    }

    fn scan_grants(&mut self, header: Header, payload: &[u8]) {
        let number = |bytes: &[u8]| bytes.try_into().ok().map(u32::from_be_bytes);
        if header.kind == SETTINGS {
            self.has_settings |= header.flags & ACK == 0;
            let mut sizes = payload
                .chunks(6)
                .filter_map(|setting| setting.strip_prefix(&INITIAL_WINDOW_SIZE));
            self.grants
                .extend(sizes.next_back().and_then(number).map(Grant::InitialWindow));
        } else if let (stream @ 1.., Some(increment)) = (header.stream, number(payload)) {
            self.grants.push(Grant::WindowUpdate {
                stream,
                increment: increment & 0x7fff_ffff,
            });
        }
    }

    /// Scans the header block that `frames` begin with, if it is whole, and returns its length.
    fn scan_block(&mut self, stream: u32, frames: &mut [u8]) -> Result<Option<usize>, Fault> {
        let mut fragments = Vec::new();
        let mut end = 0;
        let last = loop {
            let Some(header) = Header::at_start_of(&frames[end..]) else {
                return Ok(None);
            };
            let start = end + HEADER_SIZE;
            end = start + header.length;
            let expected = if fragments.is_empty() {
                HEADERS
            } else {
                CONTINUATION
            };
            let is_too_large = header.length > MAX_FRAME_SIZE
                || end > self.max_block_size
                || fragments.len() > self.max_block_size / MAX_FRAME_SIZE;
            if header.kind != expected || is_too_large {
                return Err(Fault::Http2Frame);
            }
            let Some(payload) = frames.get(start..end) else {
                return Ok(None);
            };
            let within = header.fragment_range(payload).ok_or(Fault::Http2Frame)?;
            let fragment = start + within.start..start + within.end;
            if header.flags & END_HEADERS != 0 {
                break fragment;
            }
            fragments.push(fragment);
        };
        let note = if fragments.is_empty() {
            self.scan_fields(&mut frames[last])?
        } else {
            fragments.push(last);
            self.scan_fragments(frames, &fragments)?
        };
        if self.from == Side::Client && stream > self.last_stream {
            self.last_stream = stream;
            self.requests.push_back(RequestNote { stream, ..note });
        }
        Ok(Some(end))
    }

    fn scan_fragments(
        &mut self,
        frames: &mut [u8],
        fragments: &[Range<usize>],
    ) -> Result<RequestNote, Fault> {
        let mut block = Vec::new();
        for fragment in fragments {
            block.extend_from_slice(&frames[fragment.clone()]);
        }
        let note = self.scan_fields(&mut block)?;
        let mut scanned = 0;
        for fragment in fragments {
            frames[fragment.clone()].copy_from_slice(&block[scanned..][..fragment.len()]);
            scanned += fragment.len();
        }
        Ok(note)
    }

    /// RFC 7541, section 6.
    fn scan_fields(&mut self, block: &mut [u8]) -> Result<RequestNote, Fault> {
        let mut note = RequestNote::default();
        let mut at = 0;
        while let Some(&first) = block.get(at) {
            let mut input = &block[at..];
            let field = match first {
                0x80.. => Some(self.look_up(integer(&mut input, 7)?)?),
                0x20..0x40 => integer(&mut input, 5).map(|_| None)?,
                _ => {
                    let (field, length) = self.scan_literal(first, &mut block[at..])?;
                    input = &block[at + length..];
                    Some(field)
                }
            };
            at = block.len() - input.len();
            match field {
                Some(Field::Authority(original)) => note.authority = original,
                Some(Field::Path(original)) => note.path = original,
                _ => {}
            }
        }
        Ok(note)
    }

    /// Scans the field that `bytes` begin with, and returns it and its length.
    fn scan_literal(&mut self, first: u8, bytes: &mut [u8]) -> Result<(Field, usize), Fault> {
        let is_indexed = first & 0x40 != 0;
        let is_sensitive = first & 0xf0 == 0x10;
        let mut input = &*bytes;
        let mut field = match integer(&mut input, if is_indexed { 6 } else { 4 })? {
            0 => Field::named(Literal::read(&mut input)?),
            index => self.look_up(index)?,
        };
        let prefix = bytes.len() - input.len();
        let value = Literal::read(&mut input)?;
        let end = bytes.len() - input.len();
        let start = end - value.bytes.len();

        let (original, is_uri, filler): (_, fn(&[u8]) -> bool, _) = match &mut field {
            Field::Authority(original) => (original, is_authority, b'a'),
            Field::Path(original) => (original, is_path, b'/'),
            other => {
                if is_sensitive {
                    self.sensitive.add(other);
                }
                return Ok((self.keep(field, is_indexed), end));
            }
        };
        let decoded = value.decoded_whole().ok_or(Fault::Hpack)?;
        // A longer filler would evict entries of the table that the peer still refers to.
        let can_stand_in = value.bytes.len() <= decoded.len() && is_field_value(&decoded);
        *original = None;
        if can_stand_in && (is_sensitive || !is_uri(&decoded)) {
            *original = Some(Original {
                value: decoded.into(),
                is_sensitive,
            });
            // The filler is not Huffman-coded.
            bytes[prefix] &= 0x7f;
            bytes[start..end].fill(filler);
        }
        Ok((self.keep(field, is_indexed), end))
    }

    fn keep(&mut self, field: Field, is_indexed: bool) -> Field {
        if is_indexed {
            self.table.truncate(MAX_TABLE_ENTRIES - 1);
            self.table.push_front(field.clone());
        }
        field
    }

    fn look_up(&self, index: usize) -> Result<Field, Fault> {
        match index {
            0 => Err(Fault::Hpack),
            1 => Ok(Field::Authority(None)),
            4 | 5 => Ok(Field::Path(None)),
            FIRST_DYNAMIC_INDEX.. => self
                .table
                .get(index - FIRST_DYNAMIC_INDEX)
                .cloned()
                .ok_or(Fault::Hpack),
            _ => Ok(Field::Static(index as u8)),
        }
    }
}

impl Field {
    fn named(name: Literal) -> Self {
        if name.is_authority() {
            Self::Authority(None)
        } else if name.is_path() {
            Self::Path(None)
        } else {
            Self::Other {
                name: name.bytes.into(),
                huffman: name.huffman,
            }
        }
    }
}

impl SensitiveNames {
    fn add(&mut self, field: &Field) {
        let name = match field {
            Field::Static(index) => STATIC_NAMES[usize::from(*index) - 1].parse().ok(),
            Field::Other { name, huffman } => Literal {
                bytes: name,
                huffman: *huffman,
            }
            .decoded_whole()
            .and_then(|name| HeaderName::from_bytes(&name).ok()),
            Field::Authority(_) | Field::Path(_) => None,
        };
        let Some(name) = name.filter(|name| !self.names.contains(name)) else {
            return;
        };
        if self.names.len() < MAX_SENSITIVE_NAMES {
            self.names.push(name);
        } else {
            self.is_every_name = true;
        }
    }
}

fn is_authority(value: &[u8]) -> bool {
    Authority::try_from(value).is_ok()
}

/// Whether the h2 crate would take this path, and send it on unchanged.
fn is_path(value: &[u8]) -> bool {
    PathAndQuery::try_from(value).is_ok_and(|path| path.as_str().as_bytes() == value)
}

/// RFC 9113, section 8.2.1. A server that took more could be made to split a request.
fn is_field_value(value: &[u8]) -> bool {
    !value.is_empty() && !value.iter().any(|byte| b"\0\r\n".contains(byte))
}
