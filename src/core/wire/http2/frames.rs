//! Cuts one side's bytes into frames, and joins header blocks (RFC 9113, sections 4 and 6).

use std::{mem, ops::Range};

use super::PREFACE;
use crate::core::model::{Fault, Side};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
pub const ACK: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

pub const HEADER_SIZE: usize = 9;
/// The largest payload that every peer takes, and that the proxy allows on a balanced connection.
pub const MAX_FRAME_SIZE: usize = 16_384;

/// What the observer needs to know of the frames. Each comes once its last byte has passed.
pub enum Item<'a> {
    Headers {
        stream: u32,
        block: &'a [u8],
        end_stream: bool,
    },
    /// A pushed request. It is no request of the client's, but it changes the HPACK table.
    Promise {
        block: &'a [u8],
    },
    EndOfData {
        stream: u32,
    },
    Reset {
        stream: u32,
    },
    GoAway {
        last_stream: u32,
    },
}

#[derive(Clone, Copy)]
pub struct Header {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

pub struct Frames {
    preface: &'static [u8],
    started: bool,
    /// The start of a frame header, or of a payload that will be read, cut off by the end of input.
    partial: Vec<u8>,
    /// The frame whose payload is passing, and how much of that is to come.
    current: Option<(Header, usize)>,
    /// The frame that began an unfinished header block, and the block so far.
    block: Option<(Header, Vec<u8>)>,
}

impl Frames {
    pub fn new(from: Side) -> Self {
        let preface: &[u8] = if from == Side::Client { PREFACE } else { &[] };
        Self {
            preface,
            started: false,
            partial: Vec::new(),
            current: None,
            block: None,
        }
    }

    pub fn is_between_frames(&self) -> bool {
        self.partial.is_empty() && self.current.is_none() && self.block.is_none()
    }

    pub fn feed(
        &mut self,
        mut input: &[u8],
        head_size: usize,
        mut visit: impl FnMut(Item) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let preface = take(&mut input, self.preface.len());
        self.preface = self
            .preface
            .strip_prefix(preface)
            .ok_or(Fault::Http2Frame)?;
        loop {
            let (header, remaining) = match self.current.take() {
                Some(current) => current,
                None => {
                    let Some(header) = self.read_header(&mut input) else {
                        return Ok(());
                    };
                    self.admit(header, head_size)?;
                    (header, header.length)
                }
            };
            let payload = take(&mut input, remaining);
            let wanted = match header.kind {
                HEADERS | PUSH_PROMISE | CONTINUATION => header.length,
                GOAWAY => 4,
                _ => 0,
            };
            let kept = &payload[..payload.len().min(wanted - self.partial.len())];
            if payload.len() < remaining {
                self.partial.extend_from_slice(kept);
                self.current = Some((header, remaining - payload.len()));
                return Ok(());
            }
            if self.partial.is_empty() {
                self.finish(header, kept, &mut visit)?;
            } else {
                let mut whole = mem::take(&mut self.partial);
                whole.extend_from_slice(kept);
                self.finish(header, &whole, &mut visit)?;
            }
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Option<Header> {
        let bytes = take(input, HEADER_SIZE - self.partial.len());
        Header::at_start_of(bytes).or_else(|| {
            self.partial.extend_from_slice(bytes);
            let header = Header::at_start_of(&self.partial)?;
            self.partial = Vec::new();
            Some(header)
        })
    }

    /// Checks a frame's place in the sequence, and its size, before any of it is stored.
    fn admit(&mut self, header: Header, head_size: usize) -> Result<(), Fault> {
        let in_order = match &self.block {
            _ if !self.started => header.kind == SETTINGS,
            Some((first, _)) => header.kind == CONTINUATION && header.stream == first.stream,
            None => header.kind != CONTINUATION,
        };
        self.started = true;
        if !in_order {
            return Err(Fault::Http2Frame);
        }
        let so_far = self.block.as_ref().map_or(0, |(_, block)| block.len());
        match header.kind {
            HEADERS | PUSH_PROMISE | CONTINUATION if so_far + header.length > head_size => {
                Err(Fault::HeadSize)
            }
            _ => Ok(()),
        }
    }

    fn finish(
        &mut self,
        header: Header,
        payload: &[u8],
        visit: &mut impl FnMut(Item) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Header {
            kind,
            flags,
            stream,
            ..
        } = header;
        match kind {
            DATA if flags & END_STREAM != 0 => visit(Item::EndOfData { stream }),
            RST_STREAM => visit(Item::Reset { stream }),
            GOAWAY => {
                let last_stream = stream_id(*payload.first_chunk().ok_or(Fault::Http2Frame)?);
                visit(Item::GoAway { last_stream })
            }
            HEADERS | PUSH_PROMISE | CONTINUATION => {
                let fragment = &payload[header.fragment_range(payload).ok_or(Fault::Http2Frame)?];
                let is_last = flags & END_HEADERS != 0;
                if is_last && self.block.is_none() {
                    return visit(header.begins(fragment));
                }
                let (first, mut block) = self.block.take().unwrap_or((header, Vec::new()));
                block.extend_from_slice(fragment);
                if is_last {
                    return visit(first.begins(&block));
                }
                self.block = Some((first, block));
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Header {
    /// Reads the header that `bytes` begin with, if it is whole.
    pub fn at_start_of(bytes: &[u8]) -> Option<Self> {
        let [l0, l1, l2, kind, flags, stream @ ..] = *bytes.first_chunk::<HEADER_SIZE>()?;
        let length = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        Some(Self {
            length,
            kind,
            flags,
            stream: stream_id(stream),
        })
    }

    pub fn to_bytes(self) -> [u8; HEADER_SIZE] {
        let [_, l0, l1, l2] = (self.length as u32).to_be_bytes();
        let [s0, s1, s2, s3] = self.stream.to_be_bytes();
        [l0, l1, l2, self.kind, self.flags, s0, s1, s2, s3]
    }

    /// Where in a payload the header block is: no padding, priority or promised stream.
    pub fn fragment_range(self, payload: &[u8]) -> Option<Range<usize>> {
        let is_padded = self.kind != CONTINUATION && self.flags & PADDED != 0;
        let padding = if is_padded {
            usize::from(*payload.first()?)
        } else {
            0
        };
        let start = usize::from(is_padded)
            + match self.kind {
                HEADERS if self.flags & PRIORITY != 0 => 5,
                PUSH_PROMISE => 4,
                _ => 0,
            };
        let end = payload.len().checked_sub(padding)?;
        (start <= end).then_some(start..end)
    }

    /// The item for the whole block that this frame began.
    fn begins(self, block: &[u8]) -> Item<'_> {
        match self.kind {
            PUSH_PROMISE => Item::Promise { block },
            _ => Item::Headers {
                stream: self.stream,
                block,
                end_stream: self.flags & END_STREAM != 0,
            },
        }
    }
}

fn stream_id(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & 0x7fff_ffff
}

/// Up to `count` bytes off the front of `input`.
fn take<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    let taken;
    (taken, *input) = input.split_at(count.min(input.len()));
    taken
}
