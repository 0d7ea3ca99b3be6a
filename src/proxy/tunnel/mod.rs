//! The tunnel between two sidecars: a TLS 1.3 handshake with a certificate on both sides, and then
//! the frames of [`wire::tunnel`](crate::core::wire::tunnel).
//!
//! A tunnel carries one connection at a time. Between connections, the client keeps it in its
//! [`TunnelPool`], and the server waits on it in the loop of `inbound::serve`.

pub mod client;
mod pool;
mod reuse_window;
pub mod server;

use std::{rc::Rc, sync::Arc, time::Duration};

pub use pool::{PooledTunnel, TunnelInfo, TunnelPool};
pub use reuse_window::ReuseWindow;

use crate::proxy::transport::FramedTunnel;

/// One end of a tunnel whose handshake is over.
pub struct Tunnel {
    pub framed: Rc<FramedTunnel>,
    /// The SPIFFE ID that the other end has proved.
    pub peer_identity: Arc<str>,
    pub reuse_window: ReuseWindow,
    /// Whether the handshake resumed an earlier TLS session.
    pub is_resumed: bool,
    /// How long the TLS handshake took, which is at least one round trip.
    pub handshake_time: Duration,
}
