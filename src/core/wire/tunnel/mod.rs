//! What two sidecars say to each other inside their TLS, under the ALPN name `portwise/2`.
//!
//! The client names the target port, and the server answers with one [`Reply`] once it has dialled
//! that port, so that the client can still try another endpoint. Everything is a [`Frame`], so a
//! tunnel outlives its connection and can carry the next. A [`Channel`] is one end of it.

mod channel;
mod frame;

pub use channel::{Channel, Stage, Violation};
pub use frame::{DIALLED_PORT, Frame, FrameHeader, Reply};
