//! Writes the frames for one peer, and keeps their bytes until its socket has taken them.

use std::{cell::RefCell, mem};

use super::{
    PREFACE,
    error::ErrorCode,
    field_list::FieldList,
    frame::{
        ACK, CONTINUATION, END_HEADERS, GOAWAY, HEADER_SIZE, HEADERS, Header, MAX_FRAME_SIZE, PING,
        RST_STREAM, SETTINGS, Setting, WINDOW_UPDATE,
    },
    hpack::Encoder,
};

/// How many empty buffers a thread keeps, and how large each may be.
const MAX_SPARES: usize = 8;
const MAX_SPARE_SIZE: usize = 256 * 1024;

thread_local! {
    /// Empty buffers. A writer has one only while it has bytes, so an idle connection has none.
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The frames that are on their way to one peer.
#[derive(Default)]
pub struct FrameWriter {
    pub encoder: Encoder,
    bytes: Vec<u8>,
    /// How many of the bytes the socket has taken.
    taken: usize,
}

impl FrameWriter {
    /// The bytes that the socket has not taken.
    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    /// Notes that the socket has taken `count` more bytes.
    pub fn consume(&mut self, count: usize) {
        self.taken += count;
        if self.taken >= self.bytes.len() {
            self.taken = 0;
            recycle(mem::take(&mut self.bytes));
        } else if self.taken > self.unsent().len() {
            self.bytes.drain(..self.taken);
            self.taken = 0;
        }
    }

    pub fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let header = Header {
            length: payload.len(),
            kind,
            flags,
            stream,
        };
        let bytes = self.buffer();
        bytes.extend_from_slice(&header.to_bytes());
        bytes.extend_from_slice(payload);
    }

    /// Encodes a header block, in as many frames as it needs. `flags` is `END_STREAM` or 0.
    pub fn headers(&mut self, stream: u32, fields: &FieldList, flags: u8) {
        let header_start = self.buffer().len();
        let block_start = header_start + HEADER_SIZE;
        self.bytes.extend_from_slice(&[0; HEADER_SIZE]);
        self.encoder.encode(fields.as_slice(), &mut self.bytes);

        let length = MAX_FRAME_SIZE.min(self.bytes.len() - block_start);
        let overflow = self.bytes.split_off(block_start + length);
        let header = Header {
            length,
            kind: HEADERS,
            flags: flags | end_flag(&overflow),
            stream,
        };
        self.bytes[header_start..block_start].copy_from_slice(&header.to_bytes());
        let mut rest = overflow.as_slice();
        while !rest.is_empty() {
            let (fragment, later) = rest.split_at(rest.len().min(MAX_FRAME_SIZE));
            self.frame(CONTINUATION, end_flag(later), stream, fragment);
            rest = later;
        }
    }

    pub fn reset(&mut self, stream: u32, code: ErrorCode) {
        let ErrorCode(code) = code;
        self.frame(RST_STREAM, 0, stream, &code.to_be_bytes());
    }

    pub fn window_update(&mut self, stream: u32, increment: u32) {
        self.frame(WINDOW_UPDATE, 0, stream, &increment.to_be_bytes());
    }

    pub fn client_preface(&mut self) {
        self.buffer().extend_from_slice(PREFACE);
    }

    pub fn settings(&mut self, settings: &[Setting]) {
        let payload: Vec<_> = settings
            .iter()
            .flat_map(|setting| setting.to_bytes())
            .collect();
        self.frame(SETTINGS, 0, 0, &payload);
    }

    /// Writes SETTINGS ahead of all other frames, none of which may have left.
    pub fn settings_first(&mut self, settings: &[Setting]) {
        let earlier = self.bytes.len();
        self.settings(settings);
        self.bytes.rotate_left(earlier);
    }

    pub fn settings_ack(&mut self) {
        self.frame(SETTINGS, ACK, 0, &[]);
    }

    pub fn ping(&mut self, payload: [u8; 8]) {
        self.frame(PING, 0, 0, &payload);
    }

    pub fn ping_ack(&mut self, payload: [u8; 8]) {
        self.frame(PING, ACK, 0, &payload);
    }

    pub fn go_away(&mut self, last_stream: u32, code: ErrorCode) {
        let ErrorCode(code) = code;
        let payload = [last_stream.to_be_bytes(), code.to_be_bytes()];
        self.frame(GOAWAY, 0, 0, payload.as_flattened());
    }

    fn buffer(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        }
        &mut self.bytes
    }
}

/// The flag for a fragment that is followed by the `rest` of its block.
fn end_flag(rest: &[u8]) -> u8 {
    if rest.is_empty() { END_HEADERS } else { 0 }
}

fn recycle(mut buffer: Vec<u8>) {
    if !(1..=MAX_SPARE_SIZE).contains(&buffer.capacity()) {
        return;
    }
    buffer.clear();
    SPARES.with_borrow_mut(|spares| {
        if spares.len() < MAX_SPARES {
            spares.push(buffer);
        }
    });
}
