//! What two sidecars say to each other inside their TLS.
//!
//! In both versions the client names the target port, and the server answers with one [`Reply`]
//! once it has dialled that port, so that the client can still try another endpoint.
//!
//! In `portwise/1` the port is two bytes, high first, and the reply is one. The application's bytes
//! follow as they are. `close_notify` stands for FIN, and RST for RST.
//!
//! In `portwise/2` everything is a [`Frame`], so that a tunnel outlives its connection and can carry
//! the next. A [`Channel`] is one end of it.

mod channel;
mod frame;

pub use channel::{Channel, Progress, Stage, Violation};
pub use frame::{Frame, FrameHeader};

/// What the client's sidecar asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub port: u16,
}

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

impl Header {
    pub const SIZE: usize = 2;
    /// Asks for the application's port that the tunnel has come to. A client that has dialled a
    /// ClusterIP does not know its number.
    pub const ENTRANCE: u16 = 0;

    pub fn read(bytes: [u8; Self::SIZE]) -> Self {
        Self {
            port: u16::from_be_bytes(bytes),
        }
    }

    pub fn write(self) -> [u8; Self::SIZE] {
        self.port.to_be_bytes()
    }
}

impl Reply {
    /// A code that a later release may have added counts as a failure.
    pub fn read(code: u8) -> Self {
        let known = [
            Self::Open,
            Self::Refused,
            Self::Forbidden,
            Self::Denied,
            Self::NoKnock,
        ];
        known
            .into_iter()
            .find(|reply| reply.write() == code)
            .unwrap_or(Self::Failed)
    }

    pub fn write(self) -> u8 {
        self as u8
    }
}
