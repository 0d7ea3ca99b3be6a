//! Checks each frame against the state of its connection, and hands it to whatever it is for.

use std::time::Instant;

use super::{
    Switch,
    flow::Data,
    peer::{OVERHEAD_PER_USEFUL_FRAME, PeerId, UnfinishedBlock},
    stream::{StreamContext, StreamId},
};
use crate::core::wire::http2::{
    ErrorCode, MAX_WINDOW, ProtocolError,
    frame::{CONTINUATION, END_HEADERS, END_STREAM, Frame, HEADERS, Header, MAX_FRAME_SIZE},
};

/// A header block may have twice the limit on its decoded size and this much more, so that one that
/// is somewhat too large costs only its stream.
const BLOCK_SLACK: usize = 8 * MAX_FRAME_SIZE;
/// Each frame of a block counts as at least this large, which bounds how many there are.
const LEAST_FRAGMENT_COST: usize = 64;

const IDLE_STREAM: ProtocolError =
    ErrorCode::PROTOCOL_ERROR.because_of("a frame on a stream that has not been opened");

impl<C: StreamContext> Switch<C> {
    pub(super) fn handle_frame(
        &mut self,
        from: PeerId,
        header: Header,
        payload: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let Some(peer) = self.peers.get_mut(from) else {
            return Ok(());
        };
        let is_in_order = match &peer.block {
            Some(block) => header.kind == CONTINUATION && header.stream == block.first_frame.stream,
            None => header.kind != CONTINUATION,
        };
        if !is_in_order {
            return Err(ErrorCode::PROTOCOL_ERROR.because_of("a header block that is broken up"));
        }
        let frame = Frame::parse(header, payload)?;
        match frame {
            Frame::Data([_, ..]) => peer.overhead.earn(OVERHEAD_PER_USEFUL_FRAME),
            Frame::Fragment(_) if header.kind == HEADERS => {
                peer.overhead.earn(OVERHEAD_PER_USEFUL_FRAME);
            }
            // A slow reader may send any number of updates, and a block's frames have their own bound.
            Frame::WindowUpdate(_) | Frame::Fragment(_) => {}
            _ => self.charge_overhead(from, 1, now)?,
        }
        match frame {
            Frame::Data(bytes) => self.handle_data(from, header, bytes, now),
            Frame::Fragment(fragment) => self.handle_fragment(from, header, fragment, now),
            Frame::Reset(code) => self.handle_reset(from, header.stream, code, now),
            Frame::WindowUpdate(increment) if header.stream == 0 => {
                self.widen_connection_window(from, increment)
            }
            Frame::WindowUpdate(increment) => match self.find_stream(from, header.stream)? {
                Some(id) => self.widen_stream_window(from, id, increment, now),
                None => Ok(()),
            },
            Frame::Settings(settings) => self.handle_settings(from, settings, now),
            other => {
                self.handle_signal(from, &other);
                Ok(())
            }
        }
    }

    /// Handles the frames that have nothing to be checked.
    fn handle_signal(&mut self, from: PeerId, frame: &Frame) {
        let Some(peer) = self.peers.get_mut(from) else {
            return;
        };
        match *frame {
            Frame::SettingsAck => peer.has_acknowledged_settings = true,
            Frame::Ping(payload) => peer.writer.ping_ack(payload),
            Frame::PingAck(payload) if from == PeerId::Client => self.handle_ping_ack(payload),
            Frame::GoAway { last_stream, code } => {
                peer.go_away = Some(code);
                if let PeerId::Upstream(upstream) = from {
                    self.disown_streams(upstream, last_stream, code);
                }
            }
            _ => {}
        }
    }

    pub(super) fn charge_overhead(
        &mut self,
        from: PeerId,
        tokens: usize,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let Some(peer) = self.peers.get_mut(from) else {
            return Ok(());
        };
        if peer.overhead.try_spend(tokens, now) {
            return Ok(());
        }
        Err(ErrorCode::ENHANCE_YOUR_CALM.because_of("a flood of frames that carry no message"))
    }

    /// The stream that a peer means by `wire_id`, or `None` if it has closed.
    pub(super) fn find_stream(
        &self,
        from: PeerId,
        wire_id: u32,
    ) -> Result<Option<StreamId>, ProtocolError> {
        if wire_id.is_multiple_of(2) {
            return Err(IDLE_STREAM);
        }
        match from {
            PeerId::Client if wire_id > self.last_stream => Err(IDLE_STREAM),
            PeerId::Client => Ok(self.streams.get(wire_id).map(|stream| stream.id())),
            PeerId::Upstream(id) => match self.peers.upstream(id) {
                Some(upstream) if wire_id < upstream.next_stream => {
                    Ok(upstream.open.get(wire_id).copied())
                }
                _ => Err(IDLE_STREAM),
            },
        }
    }

    fn handle_data(
        &mut self,
        from: PeerId,
        header: Header,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let stream = self.find_stream(from, header.stream)?;
        // DATA that is dropped counts too.
        if let Some(peer) = self.peers.get_mut(from) {
            peer.receive_window -= header.length as i64;
            if peer.receive_window < 0 {
                return Err(ErrorCode::FLOW_CONTROL_ERROR.because_of("DATA past the window"));
            }
        }
        let data = Data {
            bytes,
            padded_length: header.length,
            ends_stream: header.has_flag(END_STREAM),
        };
        match (from, stream) {
            (PeerId::Client, Some(id)) => self.request_data(id, data, now)?,
            (PeerId::Client, None) if header.stream > self.peers.last_reset => {
                self.refuse(header.stream, ErrorCode::STREAM_CLOSED, now)?;
            }
            (PeerId::Upstream(upstream), Some(id)) => self.response_data(upstream, id, data),
            (_, None) => {}
        }
        Ok(())
    }

    /// Joins the frames of a header block, and handles the block once it is whole.
    fn handle_fragment(
        &mut self,
        from: PeerId,
        header: Header,
        fragment: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let Some(peer) = self.peers.get_mut(from) else {
            return Ok(());
        };
        let is_last = header.has_flag(END_HEADERS);
        let mut block = match peer.block.take() {
            Some(block) => block,
            None if is_last => return self.handle_block(from, header, fragment, now),
            None => Box::new(UnfinishedBlock {
                first_frame: header,
                bytes: Vec::new(),
                frames: 0,
                since: now,
            }),
        };
        block.bytes.extend_from_slice(fragment);
        block.frames += 1;
        let cost = block.bytes.len().max(block.frames * LEAST_FRAGMENT_COST);
        if cost > 2 * self.max_list_size + BLOCK_SLACK {
            return Err(ErrorCode::ENHANCE_YOUR_CALM.because_of("an endless header block"));
        }
        if is_last {
            return self.handle_block(from, block.first_frame, &block.bytes, now);
        }
        peer.block = Some(block);
        Ok(())
    }

    fn handle_block(
        &mut self,
        from: PeerId,
        header: Header,
        block: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let Some(peer) = self.peers.get_mut(from) else {
            return Ok(());
        };
        // Every block is decoded, even for a stream that has closed, since it may change the table.
        let Ok(fields) = peer.decoder.decode(block, self.max_list_size) else {
            return Err(ErrorCode::COMPRESSION_ERROR.because_of("a header block that is not HPACK"));
        };
        let is_new = header.stream > self.last_stream && !header.stream.is_multiple_of(2);
        if from == PeerId::Client && is_new {
            return self.open_stream(header, fields, now);
        }
        match (from, self.find_stream(from, header.stream)?) {
            (PeerId::Client, Some(id)) => self.request_trailers(id, header, fields, now)?,
            (PeerId::Client, None) if header.stream > self.peers.last_reset => {
                return Err(ErrorCode::STREAM_CLOSED.because_of("HEADERS on a closed stream"));
            }
            // A block that is dropped has been of no use after all.
            (PeerId::Client, None) => {
                self.charge_overhead(from, usize::from(OVERHEAD_PER_USEFUL_FRAME) + 1, now)?
            }
            (PeerId::Upstream(_), Some(id)) => self.response_fields(id, header, fields),
            (PeerId::Upstream(_), None) => {}
        }
        Ok(())
    }

    fn handle_reset(
        &mut self,
        from: PeerId,
        wire_id: u32,
        code: ErrorCode,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        match (from, self.find_stream(from, wire_id)?) {
            (PeerId::Client, Some(id)) => self.client_reset(id, code, now)?,
            (PeerId::Upstream(_), Some(id)) => self.server_reset(id, code),
            (_, None) => {}
        }
        Ok(())
    }

    fn widen_connection_window(
        &mut self,
        from: PeerId,
        increment: u32,
    ) -> Result<(), ProtocolError> {
        let Some(peer) = self.peers.get_mut(from) else {
            return Ok(());
        };
        if increment == 0 {
            return Err(ErrorCode::PROTOCOL_ERROR.because_of("a WINDOW_UPDATE of 0"));
        }
        peer.send_window += i64::from(increment);
        if peer.send_window > MAX_WINDOW.into() {
            return Err(ErrorCode::FLOW_CONTROL_ERROR.because_of("a window that is too large"));
        }
        self.serve_waiting_streams(from);
        Ok(())
    }

    fn widen_stream_window(
        &mut self,
        from: PeerId,
        id: StreamId,
        increment: u32,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let widened = self.update(id, |stream, _| match stream.flow_to(from) {
            _ if increment == 0 => Err(ErrorCode::PROTOCOL_ERROR),
            Some((flow, _)) => flow.add_credit(increment.into()),
            None => Ok(()),
        });
        match (from, widened) {
            (PeerId::Client, Some(Err(code))) => self.refuse(id, code, now)?,
            (PeerId::Upstream(_), Some(Err(code))) => self.refuse_response(id, code),
            _ => {}
        }
        Ok(())
    }
}
