//! Splits one side's bytes into frames, and joins header blocks (RFC 9113, sections 4 and 6).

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

/// What the observer needs to know of the frames. Each event comes once its last byte has passed.
pub enum FrameEvent<'a> {
    Headers {
        stream: u32,
        block: &'a [u8],
        end_stream: bool,
    },
    /// A pushed request, which matters only because it changes the HPACK table.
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

/// The nine bytes that begin a frame (RFC 9113, section 4.1).
#[derive(Clone, Copy)]
pub struct Header {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

/// Reads the frames that one side sends. Only header blocks are ever stored whole.
pub struct FrameReader {
    /// The part of the client's preface that is still to come.
    preface: &'static [u8],
    has_first_frame: bool,
    /// The start of a frame header, or of a payload that will be read, cut off by the end of input.
    partial: Vec<u8>,
    current: Option<UnfinishedFrame>,
    block: Option<UnfinishedBlock>,
}

/// A frame whose payload is passing.
struct UnfinishedFrame {
    header: Header,
    remaining: usize,
}

/// A header block that a CONTINUATION frame must go on with.
struct UnfinishedBlock {
    first_frame: Header,
    bytes: Vec<u8>,
}

impl FrameReader {
    pub fn new(from: Side) -> Self {
        let preface: &[u8] = if from == Side::Client { PREFACE } else { &[] };
        Self {
            preface,
            has_first_frame: false,
            partial: Vec::new(),
            current: None,
            block: None,
        }
    }

    pub fn is_between_frames(&self) -> bool {
        self.partial.is_empty() && self.current.is_none() && self.block.is_none()
    }

    /// Calls `visit` with each event in `input`. A header block may have up to `head_size` bytes.
    pub fn feed(
        &mut self,
        mut input: &[u8],
        head_size: usize,
        mut visit: impl FnMut(FrameEvent) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let preface = take(&mut input, self.preface.len());
        self.preface = self
            .preface
            .strip_prefix(preface)
            .ok_or(Fault::Http2Frame)?;
        loop {
            let mut frame = match self.current.take() {
                Some(frame) => frame,
                None => {
                    let Some(header) = self.read_header(&mut input) else {
                        return Ok(());
                    };
                    self.check_header(header, head_size)?;
                    UnfinishedFrame {
                        header,
                        remaining: header.length,
                    }
                }
            };
            let payload = take(&mut input, frame.remaining);
            frame.remaining -= payload.len();
            let still_needed = frame.header.needed_length() - self.partial.len();
            let needed = &payload[..payload.len().min(still_needed)];
            if frame.remaining > 0 {
                self.partial.extend_from_slice(needed);
                self.current = Some(frame);
                return Ok(());
            }
            if self.partial.is_empty() {
                self.finish(frame.header, needed, &mut visit)?;
            } else {
                let mut whole = mem::take(&mut self.partial);
                whole.extend_from_slice(needed);
                self.finish(frame.header, &whole, &mut visit)?;
            }
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Option<Header> {
        let bytes = take(input, HEADER_SIZE - self.partial.len());
        if let Some(header) = Header::at_start_of(bytes) {
            return Some(header);
        }
        self.partial.extend_from_slice(bytes);
        let header = Header::at_start_of(&self.partial)?;
        self.partial = Vec::new();
        Some(header)
    }

    /// Checks a frame's place in the sequence, and its size, before any of it is stored.
    fn check_header(&mut self, header: Header, head_size: usize) -> Result<(), Fault> {
        let is_in_order = match &self.block {
            _ if !self.has_first_frame => header.kind == SETTINGS,
            Some(block) => header.kind == CONTINUATION && header.stream == block.first_frame.stream,
            None => header.kind != CONTINUATION,
        };
        self.has_first_frame = true;
        if !is_in_order {
            return Err(Fault::Http2Frame);
        }
        let block_so_far = match &self.block {
            Some(block) => block.bytes.len(),
            None => 0,
        };
        let is_fragment = matches!(header.kind, HEADERS | PUSH_PROMISE | CONTINUATION);
        if is_fragment && block_so_far + header.length > head_size {
            return Err(Fault::HeadSize);
        }
        Ok(())
    }

    /// Handles a whole frame. `payload` has only the bytes that are
    /// [needed](Header::needed_length).
    fn finish(
        &mut self,
        header: Header,
        payload: &[u8],
        visit: &mut impl FnMut(FrameEvent) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Header { flags, stream, .. } = header;
        match header.kind {
            DATA if flags & END_STREAM != 0 => visit(FrameEvent::EndOfData { stream }),
            RST_STREAM => visit(FrameEvent::Reset { stream }),
            GOAWAY => {
                let last_stream = stream_id(*payload.first_chunk().ok_or(Fault::Http2Frame)?);
                visit(FrameEvent::GoAway { last_stream })
            }
            HEADERS | PUSH_PROMISE | CONTINUATION => {
                let fragment = &payload[header.fragment_range(payload).ok_or(Fault::Http2Frame)?];
                let is_last = flags & END_HEADERS != 0;
                if is_last && self.block.is_none() {
                    return visit(header.block_event(fragment));
                }
                let mut block = self.block.take().unwrap_or(UnfinishedBlock {
                    first_frame: header,
                    bytes: Vec::new(),
                });
                block.bytes.extend_from_slice(fragment);
                if is_last {
                    return visit(block.first_frame.block_event(&block.bytes));
                }
                self.block = Some(block);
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

    /// Where in a payload the header block is, without padding, priority or promised stream.
    pub fn fragment_range(self, payload: &[u8]) -> Option<Range<usize>> {
        let mut start = match self.kind {
            HEADERS if self.flags & PRIORITY != 0 => 5,
            PUSH_PROMISE => 4,
            _ => 0,
        };
        let mut end = payload.len();
        if self.kind != CONTINUATION && self.flags & PADDED != 0 {
            let padding = usize::from(*payload.first()?);
            start += 1;
            end = end.checked_sub(padding)?;
        }
        if start > end {
            return None;
        }
        Some(start..end)
    }

    /// How many of the payload's first bytes the reader looks at.
    fn needed_length(self) -> usize {
        match self.kind {
            HEADERS | PUSH_PROMISE | CONTINUATION => self.length,
            GOAWAY => 4,
            _ => 0,
        }
    }

    /// The event for the whole block that this frame began.
    fn block_event(self, block: &[u8]) -> FrameEvent<'_> {
        match self.kind {
            PUSH_PROMISE => FrameEvent::Promise { block },
            _ => FrameEvent::Headers {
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

/// Takes up to `count` bytes off the front of `input`.
fn take<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(count.min(input.len()));
    *input = rest;
    taken
}
