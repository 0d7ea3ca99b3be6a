//! One end of a `portwise/2` tunnel, which carries one connection after another.
//!
//! Two rules keep the connections apart. `Data` counts only between a connection's `Reply` and the
//! server's last frame, and anywhere else it ends the tunnel. And the client sends the next `Open`
//! only after that last frame, and only if each side has read every byte of the other's.

use super::{Frame, FrameHeader, Reply};
use crate::core::model::Side;

/// The state of one end. Its methods return the frames to send.
#[derive(Debug)]
pub struct Channel {
    side: Side,
    stage: Stage,
    own: Half,
    peer: Half,
    /// How many of the bytes that this end has sent the peer is known to have read.
    acknowledged: u64,
    header: FrameHeader,
    header_length: usize,
    /// What is still to be read of a `Data` frame.
    remaining: u32,
    violation: Option<Violation>,
}

/// How far the tunnel's latest connection has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The tunnel has had no connection yet.
    New,
    Asked {
        port: u16,
    },
    /// The server has said [`Frame::Wait`].
    Connecting,
    Refused(Reply),
    Open,
    /// The server has sent its last frame.
    Over,
}

/// What one side has sent in the latest connection.
#[derive(Debug, Default)]
struct Half {
    /// How many bytes this side has sent. Of the peer's, only those that have been read count. A
    /// frame carries the low 32 bits.
    bytes: u64,
    has_finished: bool,
    has_reset: bool,
}

/// How many bytes [`Channel::read`] has taken from its input, and put in its output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadCounts {
    pub taken: usize,
    pub filled: usize,
}

/// Why nothing more can be read from a tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the tunnel carries a malformed frame")]
    Malformed,
    #[error("the tunnel carries a frame out of turn")]
    OutOfTurn,
    #[error("the tunnel acknowledges bytes that were not sent")]
    BadAcknowledgement,
}

impl Channel {
    pub fn new(side: Side) -> Self {
        Self {
            side,
            stage: Stage::New,
            own: Half::default(),
            peer: Half::default(),
            acknowledged: 0,
            header: FrameHeader::default(),
            header_length: 0,
            remaining: 0,
            violation: None,
        }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn violation(&self) -> Option<Violation> {
        self.violation
    }

    pub fn has_finished(&self) -> bool {
        self.own.has_finished
    }

    /// Whether the peer's FIN has come. Every byte before it has been read.
    pub fn peer_has_finished(&self) -> bool {
        self.peer.has_finished
    }

    pub fn peer_has_reset(&self) -> bool {
        self.peer.has_reset
    }

    /// Whether the application's bytes come next, so that no frame can be seen before they are read.
    pub fn has_unread_data(&self) -> bool {
        self.remaining > 0
    }

    /// Whether the peer is known to have read all that this end has sent.
    pub fn is_acknowledged(&self) -> bool {
        self.acknowledged == self.own.bytes
    }

    /// Whether the tunnel may yet carry another connection, now that this end has closed or reset.
    pub fn may_be_kept(&self) -> bool {
        let awaits_last_frame = self.side == Side::Client && self.stage == Stage::Open;
        (awaits_last_frame || self.stage == Stage::Over) && self.is_sound()
    }

    /// Whether the client may [open](Self::open) a connection.
    pub fn is_free(&self) -> bool {
        self.side == Side::Client
            && matches!(self.stage, Stage::New | Stage::Over)
            && self.is_sound()
            && self.is_acknowledged()
            && self.header_length == 0
    }

    /// Begins a connection, if the tunnel is free.
    pub fn open(&mut self, port: u16) -> Option<FrameHeader> {
        if !self.is_free() {
            return None;
        }
        self.begin(port);
        Some(self.write(Frame::Open { port }))
    }

    /// Says that the server's connect is slow, unless it has replied.
    pub fn wait(&mut self) -> Option<FrameHeader> {
        if self.side != Side::Server || !matches!(self.stage, Stage::Asked { .. }) {
            return None;
        }
        self.stage = Stage::Connecting;
        Some(self.write(Frame::Wait))
    }

    pub fn reply(&mut self, reply: Reply) -> Option<FrameHeader> {
        if self.side != Side::Server || !self.awaits_reply() {
            return None;
        }
        self.stage = Stage::after(reply);
        Some(self.write(Frame::Reply(reply)))
    }

    /// The header for `length` bytes, or `None` if no more may be sent.
    pub fn data(&mut self, length: usize) -> Option<FrameHeader> {
        let length = u32::try_from(length).ok()?;
        if !(1..=Frame::MAX_LENGTH).contains(&length) {
            return None;
        }
        if !self.may_speak() || self.own.has_finished || self.peer.has_reset {
            return None;
        }
        self.own.bytes = self.own.bytes.wrapping_add(length.into());
        Some(self.write(Frame::Data { length }))
    }

    /// Half-closes the connection.
    pub fn finish(&mut self) -> Option<FrameHeader> {
        if !self.may_speak() || self.own.has_finished {
            return None;
        }
        self.own.has_finished = true;
        Some(self.write(Frame::Fin))
    }

    /// Closes the connection in good order. A server that does so while its client may still send
    /// gives the tunnel up, so that TCP answers those bytes as it would with no tunnel.
    pub fn close(&mut self) -> Option<FrameHeader> {
        let client_is_done = self.peer.has_finished || self.peer.has_reset;
        if self.side == Side::Client || !client_is_done || !self.may_speak() {
            return self.finish();
        }
        self.own.has_finished = true;
        self.stage = Stage::Over;
        Some(self.write(Frame::End))
    }

    /// Whether a reset can go in band. Behind bytes that the peer has not read it could wait for
    /// ever, so then the tunnel itself must be reset.
    pub fn may_reset_in_band(&self) -> bool {
        matches!(self.stage, Stage::Open | Stage::Over) && self.is_sound() && self.is_acknowledged()
    }

    pub fn reset(&mut self) -> Option<FrameHeader> {
        if !self.may_speak() {
            return None;
        }
        self.own.has_reset = true;
        if self.side == Side::Server {
            self.stage = Stage::Over;
        }
        Some(self.write(Frame::Reset))
    }

    /// Takes frames from `input`, and puts the application's bytes in `output`. Stops short only
    /// where `output` has no room for those. After a violation, it takes everything and gives nothing.
    pub fn read(&mut self, input: &[u8], output: &mut [u8]) -> ReadCounts {
        let mut counts = ReadCounts::default();
        while self.violation.is_none() {
            let rest = &input[counts.taken..];
            let room = &mut output[counts.filled..];
            if rest.is_empty() || (self.has_unread_data() && room.is_empty()) {
                return counts;
            }
            if self.has_unread_data() {
                let count = self.read_data(rest, room);
                counts.taken += count;
                counts.filled += count;
            } else {
                counts.taken += self.read_header(rest);
            }
        }
        ReadCounts {
            taken: input.len(),
            ..counts
        }
    }

    /// Counts bytes as if this end had sent and read them, with no acknowledgement. Tests and
    /// fuzzers use it to start a connection's counters near their ends.
    #[doc(hidden)]
    pub fn fast_forward(&mut self, sent: u64, read: u64) {
        self.own.bytes = self.own.bytes.wrapping_add(sent);
        self.peer.bytes = self.peer.bytes.wrapping_add(read);
    }

    fn read_data(&mut self, input: &[u8], output: &mut [u8]) -> usize {
        let count = input.len().min(output.len()).min(self.remaining as usize);
        output[..count].copy_from_slice(&input[..count]);
        self.remaining -= count as u32;
        self.peer.bytes = self.peer.bytes.wrapping_add(count as u64);
        count
    }

    fn read_header(&mut self, input: &[u8]) -> usize {
        let missing = &mut self.header[self.header_length..];
        let count = missing.len().min(input.len());
        missing[..count].copy_from_slice(&input[..count]);
        self.header_length += count;
        if self.header_length == self.header.len() {
            self.header_length = 0;
            self.violation = self.accept(self.header).err();
        }
        count
    }

    fn accept(&mut self, header: FrameHeader) -> Result<(), Violation> {
        let (frame, acknowledged) = Frame::read(header).ok_or(Violation::Malformed)?;
        if !self.expects(frame) {
            return Err(Violation::OutOfTurn);
        }
        if let Frame::Open { port } = frame {
            self.begin(port);
        }
        self.acknowledge(acknowledged)?;
        match frame {
            Frame::Open { .. } => {}
            Frame::Wait => self.stage = Stage::Connecting,
            Frame::Reply(reply) => self.stage = Stage::after(reply),
            Frame::Data { length } => self.remaining = length,
            Frame::Fin | Frame::End => self.peer.has_finished = true,
            Frame::Reset => self.peer.has_reset = true,
        }
        if self.side == Side::Client && matches!(frame, Frame::Reset | Frame::End) {
            self.stage = Stage::Over;
        }
        Ok(())
    }

    /// Takes the low 32 bits of the number of bytes that the peer has read.
    ///
    /// A peer that only reads acknowledges nothing, so its last number may be any distance behind.
    /// But less than 4 GiB is ever in flight, so the new one is counted back from what was sent.
    fn acknowledge(&mut self, low_bits: u32) -> Result<(), Violation> {
        let in_flight = u64::from((self.own.bytes as u32).wrapping_sub(low_bits));
        let unacknowledged = self.own.bytes.wrapping_sub(self.acknowledged);
        if in_flight > unacknowledged {
            return Err(Violation::BadAcknowledgement);
        }
        self.acknowledged = self.own.bytes.wrapping_sub(in_flight);
        Ok(())
    }

    fn expects(&self, frame: Frame) -> bool {
        let is_client = self.side == Side::Client;
        let is_open = self.stage == Stage::Open && !self.peer.has_reset;
        // The client's may have crossed the server's last frame.
        let may_be_late = !is_client && self.stage == Stage::Over && !self.peer.has_reset;
        match frame {
            Frame::Open { .. } => !is_client && matches!(self.stage, Stage::New | Stage::Over),
            Frame::Wait => is_client && matches!(self.stage, Stage::Asked { .. }),
            Frame::Reply(_) => is_client && self.awaits_reply(),
            Frame::Data { .. } => is_open && !self.peer.has_finished,
            Frame::Fin => (is_open || may_be_late) && !self.peer.has_finished,
            Frame::Reset => is_open || may_be_late,
            Frame::End => is_client && is_open && (self.own.has_finished || self.own.has_reset),
        }
    }

    fn begin(&mut self, port: u16) {
        *self = Self {
            stage: Stage::Asked { port },
            ..Self::new(self.side)
        };
    }

    fn write(&self, frame: Frame) -> FrameHeader {
        frame.write(self.peer.bytes as u32)
    }

    fn awaits_reply(&self) -> bool {
        matches!(self.stage, Stage::Asked { .. } | Stage::Connecting)
    }

    fn may_speak(&self) -> bool {
        self.stage == Stage::Open && !self.own.has_reset
    }

    fn is_sound(&self) -> bool {
        self.violation.is_none() && !self.has_unread_data()
    }
}

impl Stage {
    fn after(reply: Reply) -> Self {
        if reply == Reply::Open {
            Self::Open
        } else {
            Self::Refused(reply)
        }
    }
}
