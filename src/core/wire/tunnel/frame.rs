//! The frames of `portwise/2`.
//!
//! Each begins with eight bytes: its kind in one, its value in three, and an acknowledgement in
//! four. Numbers have their high byte first. Only `Data` has anything after that.

/// In an `Open`, asks for the application's port that the tunnel itself has come to. A client that
/// has dialled a ClusterIP does not know that port's number.
pub const DIALLED_PORT: u16 = 0;

pub type FrameHeader = [u8; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The client begins a connection.
    Open { port: u16 },
    /// The server has had the `Open`, and its connect is slow. This shows that the tunnel is not stale.
    Wait,
    /// The server says how its connect has gone. After a refusal the tunnel is closed.
    Reply(Reply),
    /// This many of the application's bytes follow.
    Data { length: u32 },
    /// The application has sent FIN.
    Fin,
    /// The application has reset. From the server it is the connection's last frame.
    Reset,
    /// The server's last frame of a connection that has closed in good order. This implies `Fin`.
    End,
}

/// How the server's connect to its application has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Open = 0,
    /// Nothing listens on the port.
    Refused = 1,
    /// The port is not one of the application's.
    Forbidden = 2,
    Failed = 3,
    /// No AccessPolicy admits the client.
    Denied = 4,
    /// The tunnel has come to the mesh port, and no knock on the port that it names has arrived.
    NoKnock = 5,
}

impl Reply {
    /// Reads a reply's code. A code that a later release may have added counts as a failure.
    fn read(code: u8) -> Self {
        match code {
            0 => Self::Open,
            1 => Self::Refused,
            2 => Self::Forbidden,
            4 => Self::Denied,
            5 => Self::NoKnock,
            _ => Self::Failed,
        }
    }
}

impl Frame {
    pub const MAX_LENGTH: u32 = (1 << 24) - 1;

    /// `acknowledged` is how many of the connection's bytes the sender has read, modulo 2^32.
    pub fn write(self, acknowledged: u32) -> FrameHeader {
        let (kind, value): (u8, u32) = match self {
            Self::Open { port } => (1, port.into()),
            Self::Wait => (2, 0),
            Self::Reply(reply) => (3, reply as u32),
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
