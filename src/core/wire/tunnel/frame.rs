//! The frames of `portwise/2`.
//!
//! Each begins with eight bytes: its kind in one, its value in three, and an acknowledgement in
//! four. Numbers have their high byte first. Only `Data` has anything after that.

use super::Reply;

pub type FrameHeader = [u8; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The client begins a connection.
    Open { port: u16 },
    /// The server has had the `Open`, and its connect is slow. It shows that the tunnel is not stale.
    Wait,
    /// The server says how its connect has gone. After a refusal the tunnel is closed.
    Reply(Reply),
    /// This many of the application's bytes follow.
    Data { length: u32 },
    /// The application has sent FIN.
    Fin,
    /// The application has reset. From the server it is the connection's last frame.
    Reset,
    /// The server's last frame of a connection that has closed in good order. It includes `Fin`.
    End,
}

impl Frame {
    pub const MAX_LENGTH: u32 = (1 << 24) - 1;

    /// `acknowledged` is how many of the connection's bytes the sender has read, modulo 2^32.
    pub fn write(self, acknowledged: u32) -> FrameHeader {
        let (kind, value): (u8, u32) = match self {
            Self::Open { port } => (1, port.into()),
            Self::Wait => (2, 0),
            Self::Reply(reply) => (3, reply.write().into()),
            Self::Data { length } => (4, length),
            Self::Fin => (5, 0),
            Self::Reset => (6, 0),
            Self::End => (7, 0),
        };
        (u64::from(kind) << 56 | u64::from(value) << 32 | u64::from(acknowledged)).to_be_bytes()
    }

    /// The frame and its acknowledgement, or `None` if it is malformed.
    pub fn read(header: FrameHeader) -> Option<(Self, u32)> {
        let bits = u64::from_be_bytes(header);
        let value = (bits >> 32) as u32 & Self::MAX_LENGTH;
        let frame = match (header[0], value) {
            (1, port) => Self::Open {
                port: port.try_into().ok()?,
            },
            (2, 0) => Self::Wait,
            (3, code) => Self::Reply(Reply::read(code.try_into().ok()?)),
            (4, length @ 1..) => Self::Data { length },
            (5, 0) => Self::Fin,
            (6, 0) => Self::Reset,
            (7, 0) => Self::End,
            _ => return None,
        };
        Some((frame, bits as u32))
    }
}
