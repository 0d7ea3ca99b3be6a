//! The tunnel between two sidecars: a TLS 1.3 handshake with a certificate on both sides, and then
//! the exchange in [`wire::tunnel`](crate::core::wire::tunnel).

pub mod client;
mod pool;
pub mod server;
mod term;

use std::sync::Arc;

pub use pool::{KeptTunnel, Lease, TunnelPool};
pub use term::Term;

use crate::proxy::transport::Socket;

/// One end of a new tunnel.
pub struct Tunnel {
    pub socket: Socket,
    /// The SPIFFE ID that the other end has proved.
    pub peer_identity: Arc<str>,
    pub term: Term,
    /// Whether its handshake has resumed a session.
    pub is_resumed: bool,
}
