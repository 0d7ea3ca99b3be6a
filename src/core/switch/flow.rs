//! One direction of a stream, after its head: its bytes, its credit and its end.
//!
//! Beyond a stream's first window, the switch only passes credit on. What the sender may still
//! send, together with what is held, stays within what the receiver has made room for (RFC 9113,
//! section 6.9).

use super::{
    backlog::Backlog,
    peer::{Attachment, MAX_STREAM_WINDOW, Peer},
};
use crate::core::wire::http2::{ErrorCode, FieldList, MAX_WINDOW, frame::END_STREAM};

#[derive(Default)]
pub struct Flow {
    /// How many more bytes the receiver allows. Its SETTINGS can take this below 0.
    pub credit: i64,
    /// How many more bytes the sender has been allowed.
    pub granted: i64,
    /// How many more bytes the head's `content-length` has promised.
    pub promised: Option<u64>,
    /// How the sender has ended, once it has.
    pub end: Option<End>,
    /// Whether the receiver will be sent no more: it has had the end, or the rest is discarded.
    pub is_done: bool,
    /// The bytes that are kept, and then those that have not been sent.
    bytes: Backlog,
    /// How many bytes have been sent and are kept. `None` if bytes are dropped once they are sent.
    kept: Option<usize>,
}

pub enum End {
    /// The head or a DATA frame has ended the stream.
    Plain,
    Trailers(Box<FieldList>),
    /// The sender has broken off, and the receiver is to get this reset.
    Reset(ErrorCode),
}

/// One DATA frame.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub bytes: &'a [u8],
    /// The frame's length with its padding, which is what windows count.
    pub padded_length: usize,
    pub ends_stream: bool,
}

impl Flow {
    /// A flow that keeps what it sends, so that it can be [rewound](Self::rewind).
    pub fn keeping() -> Self {
        Self {
            kept: Some(0),
            ..Self::default()
        }
    }

    pub fn kept_length(&self) -> usize {
        self.kept.unwrap_or(0)
    }

    pub fn unsent_length(&self) -> usize {
        self.bytes.len() - self.kept_length()
    }

    pub fn trailers_footprint(&self) -> usize {
        match &self.end {
            Some(End::Trailers(trailers)) => trailers.footprint(),
            _ => 0,
        }
    }

    /// Checks a frame against the sender's window and the promised length, and counts it. An error
    /// is the code to reset the sender's stream with.
    pub fn admit(&mut self, data: Data, allowed_overdraft: i64) -> Result<(), ErrorCode> {
        if self.end.is_some() {
            return Err(ErrorCode::STREAM_CLOSED);
        }
        self.granted -= data.padded_length as i64;
        if data.padded_length > 0 && self.granted < -allowed_overdraft {
            return Err(ErrorCode::FLOW_CONTROL_ERROR);
        }
        if let Some(promised) = &mut self.promised {
            let left = promised.checked_sub(data.bytes.len() as u64);
            *promised = left.ok_or(ErrorCode::PROTOCOL_ERROR)?;
        }
        if data.ends_stream {
            self.set_end(End::Plain)?;
        }
        Ok(())
    }

    /// Notes the sender's end, unless it has sent less than it promised.
    pub fn set_end(&mut self, end: End) -> Result<(), ErrorCode> {
        if self.end.is_some() {
            return Err(ErrorCode::STREAM_CLOSED);
        }
        if matches!(self.promised, Some(1..)) {
            return Err(ErrorCode::PROTOCOL_ERROR);
        }
        self.end = Some(end);
        Ok(())
    }

    /// Sends what it can of `bytes`, which have just come, without storing them. Returns the rest.
    pub fn cut_through<'a>(&mut self, bytes: &'a [u8], to: &mut Peer, wire_id: u32) -> &'a [u8] {
        let is_next = self.kept.is_none() && self.bytes.len() == 0 && !self.is_done;
        if bytes.is_empty() || !is_next || self.credit <= 0 || !to.takes_data_at_once() {
            return bytes;
        }
        let last_flags = self.last_flags();
        let count = to.send_data(wire_id, bytes, &mut self.credit, last_flags);
        self.is_done = count == bytes.len() && last_flags == END_STREAM;
        &bytes[count..]
    }

    /// Stores `bytes` for the receiver. `held` is how much the whole switch holds.
    pub fn hold(&mut self, bytes: &[u8], held: usize) {
        if !bytes.is_empty() && !self.is_done {
            self.bytes.push(bytes, held);
        }
    }

    /// Takes the receiver's WINDOW_UPDATE, or a change of its initial window.
    pub fn add_credit(&mut self, change: i64) -> Result<(), ErrorCode> {
        self.credit += change;
        if self.credit > MAX_WINDOW.into() {
            return Err(ErrorCode::FLOW_CONTROL_ERROR);
        }
        Ok(())
    }

    /// Sends what the receiver can take now, and then the end. For the rest, the stream waits.
    pub fn send(&mut self, to: &mut Peer, attachment: &mut Attachment) {
        // With no proxy, a sender that has broken off could not have sent what is past the windows.
        let is_broken = matches!(self.end, Some(End::Reset(_)));
        while self.can_send_data() && !(is_broken && to.send_window <= 0) {
            if !to.takes_data_at_once() {
                return attachment.wait_for_turn(to);
            }
            self.send_frame(to, attachment.wire_id);
        }
        if self.is_done {
            return;
        }
        match &self.end {
            None => return,
            Some(End::Reset(_)) => return self.discard(),
            Some(_) if self.unsent_length() > 0 => return,
            Some(_) if !to.has_room() => return attachment.wait_for_room(to),
            Some(End::Plain) => to.send_end(attachment.wire_id),
            Some(End::Trailers(trailers)) => {
                to.writer.headers(attachment.wire_id, trailers, END_STREAM);
            }
        }
        self.is_done = true;
        if self.kept.is_none() {
            self.end = Some(End::Plain);
        }
    }

    /// Sends one DATA frame, if there are bytes and credit for it. The peer must take data.
    pub fn send_frame(&mut self, to: &mut Peer, wire_id: u32) {
        if !self.can_send_data() {
            return;
        }
        let last_flags = self.last_flags();
        let unsent = &self.bytes.bytes()[self.kept_length()..];
        let count = to.send_data(wire_id, unsent, &mut self.credit, last_flags);
        self.is_done = count == unsent.len() && last_flags == END_STREAM;
        match &mut self.kept {
            Some(kept) => *kept += count,
            None => self.bytes.consume(count),
        }
    }

    /// Gives the sender the credit that the receiver has given, less what is held.
    pub fn grant(&mut self, sender: &mut Peer, attachment: &mut Attachment) {
        if self.end.is_some() || self.is_done {
            return;
        }
        let cap = i64::from(MAX_STREAM_WINDOW);
        let more = self.credit.min(cap) - self.unsent_length() as i64 - self.granted;
        // Credit past the cap would call for an update after each frame, so it goes in batches.
        let is_due = more > 0 && (self.credit <= cap || more >= self.granted);
        if !is_due {
            return;
        }
        if !sender.has_room() {
            return attachment.wait_for_room(sender);
        }
        self.granted += more;
        sender.writer.window_update(attachment.wire_id, more as u32);
    }

    /// Goes back to the start, for another receiver. All that has been sent must have been kept.
    pub fn rewind(&mut self) {
        self.kept = Some(0);
        self.credit = 0;
        self.is_done = false;
    }

    /// Forgets all that the sender has sent, for another sender. The receiver's credit stays.
    pub fn restart(&mut self) {
        *self = Self {
            credit: self.credit,
            ..Self::default()
        };
    }

    /// Drops what has been sent, and keeps nothing from now on.
    pub fn stop_keeping(&mut self) {
        if let Some(kept) = self.kept.take() {
            self.bytes.consume(kept);
        }
        if self.is_done {
            self.drop_trailers();
        }
    }

    /// Drops all that is held, and all that the sender still sends.
    pub fn discard(&mut self) {
        self.bytes = Backlog::default();
        self.kept = None;
        self.is_done = true;
        self.drop_trailers();
    }

    fn drop_trailers(&mut self) {
        if matches!(self.end, Some(End::Trailers(_))) {
            self.end = Some(End::Plain);
        }
    }

    fn can_send_data(&self) -> bool {
        self.credit > 0 && self.unsent_length() > 0
    }

    /// The flags for the DATA frame that has the last byte so far.
    fn last_flags(&self) -> u8 {
        match self.end {
            Some(End::Plain) => END_STREAM,
            _ => 0,
        }
    }
}
