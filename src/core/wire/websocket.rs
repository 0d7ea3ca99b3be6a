//! Reads WebSocket frame headers (RFC 6455, section 5.2) to count messages.

use super::{Context, Event, MessageKind};
use crate::core::model::{Fault, Side};

const MAX_HEADER: usize = 14;

/// Follows the frames that one side sends.
#[derive(Debug, Default)]
pub struct Frames {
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
    /// What is complete when this frame ends.
    completes: Option<MessageKind>,
    /// The first two bytes of the mask, into which those of the payload are XORed as they pass.
    code: [u8; 2],
    code_len: u8,
}

impl Frames {
    pub fn feed(&mut self, from: Side, mut bytes: &[u8], cx: &mut Context) -> Result<(), Fault> {
        loop {
            let Some(frame) = &mut self.frame else {
                let Some((&byte, rest)) = bytes.split_first() else {
                    return Ok(());
                };
                bytes = rest;
                self.header[usize::from(self.header_len)] = byte;
                self.header_len += 1;
                self.frame = self.finish_header()?;
                continue;
            };
            let (payload, rest) = bytes.split_at(frame.remaining.min(bytes.len() as u64) as usize);
            bytes = rest;
            frame.remaining -= payload.len() as u64;
            for (code, byte) in frame.code[usize::from(frame.code_len)..]
                .iter_mut()
                .zip(payload)
            {
                *code ^= byte;
                frame.code_len += 1;
            }
            if frame.remaining > 0 {
                return Ok(());
            }
            if let Some(kind) = frame.completes {
                (cx.emit)(Event::Message(from, kind));
                if kind == MessageKind::Close && frame.code_len == 2 {
                    (cx.emit)(Event::CloseCode(u16::from_be_bytes(frame.code)));
                }
            }
            self.frame = None;
        }
    }

    /// The frame that the collected header begins, once the header is whole.
    fn finish_header(&mut self) -> Result<Option<Frame>, Fault> {
        let [first, second, rest @ ..] = &self.header[..usize::from(self.header_len)] else {
            return Ok(None);
        };
        let length_size = match second & 0x7f {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        if rest.len() < length_size + if second & 0x80 == 0 { 0 } else { 4 } {
            return Ok(None);
        }
        let (length, mask) = rest.split_at(length_size);
        let remaining = match length {
            [] => u64::from(second & 0x7f),
            _ => length
                .iter()
                .fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
        };
        let last = first & 0x80 != 0;
        let kind = match first & 0x0f {
            0 => self.fragmented.take().ok_or(Fault::WebsocketFrame)?,
            1 => MessageKind::Text,
            2 => MessageKind::Binary,
            8 if last => MessageKind::Close,
            9 if last => MessageKind::Ping,
            10 if last => MessageKind::Pong,
            _ => return Err(Fault::WebsocketFrame),
        };
        if !last {
            self.fragmented = Some(kind);
        }
        let code = mask.first_chunk().copied().unwrap_or_default();
        self.header_len = 0;
        Ok(Some(Frame {
            remaining,
            completes: last.then_some(kind),
            code,
            code_len: 0,
        }))
    }
}
