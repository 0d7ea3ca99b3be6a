//! Reads WebSocket frame headers (RFC 6455, section 5.2) to count messages.

use super::{Context, Event, MessageKind};
use crate::core::model::{Fault, Side};

const MAX_HEADER: usize = 14;
/// The bits of a header's first byte.
const FIN: u8 = 0x80;
const OPCODE: u8 = 0x0f;
/// The bits of a header's second byte.
const MASKED: u8 = 0x80;
const SHORT_LENGTH: u8 = 0x7f;

/// Follows the frames that one side sends, and reports each message when it ends.
#[derive(Debug, Default)]
pub struct MessageCounter {
    header: [u8; MAX_HEADER],
    header_len: u8,
    /// The frame whose payload is passing.
    frame: Option<Frame>,
    /// The kind of a message that has begun in an earlier frame.
    fragmented: Option<MessageKind>,
}

#[derive(Debug)]
struct Frame {
    remaining: u64,
    /// The message that ends with this frame, if one does.
    completes: Option<MessageKind>,
    /// The first two bytes of the mask, into which those of the payload are XORed as they pass.
    /// In a Close frame, the result is the status code.
    code: [u8; 2],
    code_len: u8,
}

impl MessageCounter {
    pub fn feed(&mut self, from: Side, mut bytes: &[u8], cx: &mut Context) -> Result<(), Fault> {
        loop {
            if let Some(frame) = &mut self.frame {
                frame.read_payload(&mut bytes);
                if frame.remaining > 0 {
                    return Ok(());
                }
                frame.report(from, cx);
                self.frame = None;
            }
            let Some(&byte) = bytes.split_off_first() else {
                return Ok(());
            };
            self.header[usize::from(self.header_len)] = byte;
            self.header_len += 1;
            self.frame = self.finish_header()?;
        }
    }

    /// Returns the frame that the collected header begins, once the header is whole.
    fn finish_header(&mut self) -> Result<Option<Frame>, Fault> {
        let [first, second, rest @ ..] = &self.header[..usize::from(self.header_len)] else {
            return Ok(None);
        };
        let length_size = match second & SHORT_LENGTH {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        let mask_size = if second & MASKED == 0 { 0 } else { 4 };
        if rest.len() < length_size + mask_size {
            return Ok(None);
        }
        let (length, mask) = rest.split_at(length_size);
        let remaining = match length {
            [] => u64::from(second & SHORT_LENGTH),
            _ => length
                .iter()
                .fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
        };
        let is_final = first & FIN != 0;
        let kind = match first & OPCODE {
            0 => self.fragmented.take().ok_or(Fault::WebsocketFrame)?,
            1 => MessageKind::Text,
            2 => MessageKind::Binary,
            8 if is_final => MessageKind::Close,
            9 if is_final => MessageKind::Ping,
            10 if is_final => MessageKind::Pong,
            _ => return Err(Fault::WebsocketFrame),
        };
        let mut frame = Frame {
            remaining,
            completes: None,
            code: mask.first_chunk().copied().unwrap_or_default(),
            code_len: 0,
        };
        if is_final {
            frame.completes = Some(kind);
        } else {
            self.fragmented = Some(kind);
        }
        self.header_len = 0;
        Ok(Some(frame))
    }
}

impl Frame {
    /// Takes this frame's payload off the front of `input`.
    fn read_payload(&mut self, input: &mut &[u8]) {
        let length = self.remaining.min(input.len() as u64);
        let (payload, rest) = input.split_at(length as usize);
        *input = rest;
        self.remaining -= length;
        let unfilled = &mut self.code[usize::from(self.code_len)..];
        for (code, byte) in unfilled.iter_mut().zip(payload) {
            *code ^= byte;
            self.code_len += 1;
        }
    }

    fn report(&self, from: Side, cx: &mut Context) {
        let Some(kind) = self.completes else {
            return;
        };
        (cx.emit)(Event::Message(from, kind));
        if kind == MessageKind::Close && self.code_len == 2 {
            (cx.emit)(Event::CloseCode(u16::from_be_bytes(self.code)));
        }
    }
}
