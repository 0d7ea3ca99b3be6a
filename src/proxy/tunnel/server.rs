//! Takes a tunnel that another pod's sidecar opens.

use std::io;

use super::Tunnel;
use crate::{
    core::{
        model::{CloseCause, ConnectError},
        wire::tunnel::{Header, Reply},
    },
    io::pki::{self, Identity},
    proxy::transport::{BareFin, Socket},
};

/// A tunnel whose client waits for a [`reply`].
pub struct IncomingTunnel {
    pub tunnel: Tunnel,
    /// The application's port that the client asks for.
    pub port: u16,
}

/// Why a connection has not become a tunnel.
pub enum AcceptError {
    /// The peer has just left, as a health check or a spare dial does.
    Left,
    Failed(ConnectError),
}

/// Makes the handshake on `socket`, and reads the client's header.
pub async fn accept(socket: Socket, identity: &Identity) -> Result<IncomingTunnel, AcceptError> {
    let (socket, session) = identity.acceptor.accept(socket).await?.into_inner();
    let peer_identity = identity.peer(&session).map_err(|error| {
        CloseCause::WrongIdentity.because(format!("the client is refused: {error}"))
    })?;
    let socket = socket.with_tls(session, BareFin::Truncation);
    let mut header = [0; Header::SIZE];
    socket.recv_exact(&mut header).await?;
    Ok(IncomingTunnel { tunnel: Tunnel { socket, peer_identity }, port: Header::read(header).port })
}

/// Tells the client how its connect has gone. If it has left, reading will say so.
pub async fn reply(socket: &Socket, reply: Reply) {
    let _ = socket.send_all(&[reply.write()]).await;
}

/// The reply for a connect that has failed with `cause`.
pub fn refusal(cause: CloseCause) -> Reply {
    match cause {
        CloseCause::ConnectRefused => Reply::Refused,
        CloseCause::Loop | CloseCause::NotLocal => Reply::Forbidden,
        CloseCause::AccessDenied => Reply::Denied,
        _ => Reply::Failed,
    }
}

impl From<ConnectError> for AcceptError {
    fn from(error: ConnectError) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for AcceptError {
    fn from(error: io::Error) -> Self {
        if pki::has_left(&error) {
            return Self::Left;
        }
        let cause = pki::explain(&error);
        CloseCause::TlsFailed.because(format!("no mutual TLS with the client: {cause}")).into()
    }
}
