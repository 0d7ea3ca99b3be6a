//! The tunnel between two sidecars: a TLS 1.3 handshake with a certificate on both sides, and then
//! the exchange in [`wire::tunnel`](crate::core::wire::tunnel).

pub mod client;
mod pool;
pub mod server;
mod term;

use std::{sync::Arc, time::Duration};

pub use pool::{KeptTunnel, Lease, TunnelPool};
use rustls::HandshakeKind;
pub use term::Term;

use crate::{
    core::model::Side,
    io::pki::{ProvenPeer, TunnelVersion},
    proxy::transport::{BareFin, FramedTunnel, Socket, TlsState},
};

/// One end of a new tunnel.
pub struct Tunnel {
    pub socket: Socket,
    /// The SPIFFE ID that the other end has proved.
    pub peer_identity: Arc<str>,
    pub term: Term,
    /// Whether its handshake has resumed a session.
    pub is_resumed: bool,
    /// How long its TLS handshake has taken, which is at least one round trip.
    pub handshake_time: Duration,
}

impl Tunnel {
    /// `side` is this end, and `session` has made its handshake on `socket`.
    fn new(
        side: Side,
        socket: Socket,
        session: Box<TlsState>,
        peer: ProvenPeer,
        term: Term,
        handshake_time: Duration,
    ) -> Self {
        let is_resumed = session.common().handshake_kind() == Some(HandshakeKind::Resumed);
        let socket = match peer.version {
            TunnelVersion::Single => socket.with_tls(session, BareFin::Truncation),
            TunnelVersion::Framed => FramedTunnel::new(socket, session, side).into(),
        };
        Self {
            socket,
            peer_identity: peer.id,
            term,
            is_resumed,
            handshake_time,
        }
    }
}
