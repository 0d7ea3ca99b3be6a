//! Bytes that a client sends after an upgrade offer or a CONNECT, before the server has answered.

use bytes::{Buf, BytesMut};

/// The start of the new protocol if the server accepts the offer, and more requests if it declines.
#[derive(Default)]
pub struct EarlyData {
    bytes: BytesMut,
    /// The offset of the first CR or LF, or the length if there is none.
    first_line_end: usize,
}

impl EarlyData {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.find_line_end();
    }

    /// Drops all but the last `count` bytes, without moving those.
    pub fn keep_last(&mut self, count: usize) {
        let dropped = self.bytes.len() - count;
        self.bytes.advance(dropped);
        self.first_line_end = self.first_line_end.saturating_sub(dropped);
        self.find_line_end();
    }

    /// How many of the last bytes a server that declines could read as a request. A WebSocket, SPDY
    /// or TLS opening begins with no text, and may pass as far as it completes no line.
    pub fn request_like_length(&self) -> usize {
        match self.bytes.first() {
            Some(first) if first.is_ascii_graphic() => self.bytes.len(),
            _ => self.bytes.len() - self.first_line_end,
        }
    }

    fn find_line_end(&mut self) {
        let unsearched = &self.bytes[self.first_line_end..];
        self.first_line_end +=
            memchr::memchr2(b'\r', b'\n', unsearched).unwrap_or(unsearched.len());
    }
}
