//! Splits what a peer has sent into frames, for as long as the switch can take them.

use std::{mem, time::Instant};

use super::{
    Switch,
    peer::{Peer, PeerId},
    stream::StreamContext,
    usage::MAX_BACKLOG,
};
use crate::core::wire::http2::{
    ErrorCode, ProtocolError,
    frame::{HEADER_SIZE, Header, MAX_FRAME_SIZE, SETTINGS},
};

/// A few bytes can expand into a large head. Once a read has added this much to the heads that wait,
/// its other frames are left until the driver has had a turn to write.
const MAX_HEADS_PER_READ: usize = 1024 * 1024;

const BAD_PREFACE: ProtocolError =
    ErrorCode::PROTOCOL_ERROR.because_of("a first frame that is not SETTINGS");

impl<C: StreamContext> Switch<C> {
    /// Whether the switch takes more of a peer's frames. Heads and control frames have no window,
    /// so only a pause in reading can stop them.
    pub fn may_read(&self, from: PeerId) -> bool {
        let client = &self.peers.client;
        let PeerId::Upstream(id) = from else {
            return !client.is_overfull();
        };
        let Some(upstream) = self.peers.upstream(id) else {
            return false;
        };
        let client_keeps_up = client.has_room() && self.usage.downloads < MAX_BACKLOG;
        !upstream.peer.is_overfull() && (client_keeps_up || upstream.open.is_empty())
    }

    /// Whether a pause or a burst has left whole frames of this peer unread. The driver then calls
    /// [`receive`](Self::receive) with no input once it [may](Self::may_read), before it reads more.
    pub fn has_unread_frames(&self, from: PeerId) -> bool {
        match self.peers.get(from) {
            Some(peer) => !peer.unread.is_empty() && missing_bytes(&peer.unread) == 0,
            None => false,
        }
    }

    /// Takes all of `input`. After each frame that raises events, `on_events` is called to take
    /// them, so that a decision is made before the next frame is read.
    ///
    /// After an error, the peer's output ends in a GOAWAY, and its connection is to be closed.
    pub fn receive(
        &mut self,
        from: PeerId,
        input: &[u8],
        now: Instant,
        on_events: &mut impl FnMut(&mut Self),
    ) -> Result<(), ProtocolError> {
        let outcome = self.read_input(from, input, now, on_events);
        if let Err(error) = outcome {
            self.go_away(from, error.code);
        }
        outcome
    }

    fn read_input(
        &mut self,
        from: PeerId,
        mut input: &[u8],
        now: Instant,
        on_events: &mut impl FnMut(&mut Self),
    ) -> Result<(), ProtocolError> {
        let Some(peer) = self.peers.get_mut(from) else {
            return Ok(());
        };
        read_preface(peer, &mut input)?;
        // Only a frame that two reads have split is copied.
        let mut unread = mem::take(&mut peer.unread);
        while !unread.is_empty() {
            let count = self.read_frames(from, &unread, now, on_events)?;
            unread.drain(..count);
            if unread.is_empty() {
                unread = Vec::new();
                break;
            }
            let (completion, rest) = input.split_at(missing_bytes(&unread).min(input.len()));
            if completion.is_empty() {
                break;
            }
            unread.extend_from_slice(completion);
            input = rest;
        }
        if unread.is_empty() {
            let count = self.read_frames(from, input, now, on_events)?;
            input = &input[count..];
        }
        unread.extend_from_slice(input);
        if let Some(peer) = self.peers.get_mut(from) {
            peer.unread = unread;
        }
        Ok(())
    }

    /// Reads the whole frames that `input` begins with, and returns how many bytes they had.
    fn read_frames(
        &mut self,
        from: PeerId,
        input: &[u8],
        now: Instant,
        on_events: &mut impl FnMut(&mut Self),
    ) -> Result<usize, ProtocolError> {
        let mut rest = input;
        let max_waiting = self.usage.waiting + MAX_HEADS_PER_READ;
        while let Some(header) = Header::at_start_of(rest) {
            let Some(peer) = self.peers.get(from) else {
                break;
            };
            if peer.settings.is_none() && header.kind != SETTINGS {
                return Err(BAD_PREFACE);
            }
            if header.length > MAX_FRAME_SIZE {
                return Err(ErrorCode::FRAME_SIZE_ERROR.because_of("a frame that is too large"));
            }
            let Some((payload, later)) = rest[HEADER_SIZE..].split_at_checked(header.length) else {
                break;
            };
            if !self.may_read(from) || self.usage.waiting > max_waiting {
                break;
            }
            rest = later;
            self.handle_frame(from, header, payload, now)?;
            if !self.events.is_empty() {
                on_events(self);
            }
        }
        Ok(input.len() - rest.len())
    }
}

/// Takes what is left of the client's preface off the front of `input`.
fn read_preface(peer: &mut Peer, input: &mut &[u8]) -> Result<(), ProtocolError> {
    if peer.preface.is_empty() {
        return Ok(());
    }
    let (start, rest) = input.split_at(peer.preface.len().min(input.len()));
    let left = peer.preface.strip_prefix(start);
    peer.preface = left.ok_or(ErrorCode::PROTOCOL_ERROR.because_of("a wrong preface"))?;
    *input = rest;
    Ok(())
}

/// How many more bytes the frame that `bytes` begin with needs, or its header if that is not whole.
fn missing_bytes(bytes: &[u8]) -> usize {
    let length = match Header::at_start_of(bytes) {
        Some(header) => HEADER_SIZE + header.length,
        None => HEADER_SIZE,
    };
    length.saturating_sub(bytes.len())
}
