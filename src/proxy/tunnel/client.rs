//! Opens a tunnel to another pod's sidecar.

use std::net::SocketAddr;

use super::Tunnel;
use crate::{
    core::{
        model::{Account, CloseCause, Closer, ConnectError},
        wire::tunnel::{Header, Reply},
    },
    io::pki::{self, Identity},
    proxy::transport::{BareFin, Socket},
};

/// What a tunnel is to lead to.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    /// The peer must be one of these, unless there is none.
    pub accounts: &'a [Account],
    /// The port to ask it for.
    pub port: u16,
}

/// Makes the handshake with `target` on `socket`, checks who the peer is, and asks it for the port.
/// It returns once the peer has connected to its application.
pub async fn open(
    socket: Socket,
    identity: &Identity,
    expected: Expected<'_>,
    target: SocketAddr,
) -> Result<Tunnel, ConnectError> {
    let tls_failed = |error| {
        let cause = pki::explain(&error);
        CloseCause::TlsFailed
            .because(format!("no mutual TLS with the sidecar of {target}: {cause}"))
    };
    let stream =
        identity.connector.connect(target.ip().into(), socket).await.map_err(tls_failed)?;
    let (socket, session) = stream.into_inner();

    let ids = || expected.accounts.iter().map(|account| account.spiffe_id(&identity.trust_domain));
    let wrong_identity = |why| {
        let ids: Vec<_> = ids().collect();
        let wanted = if ids.is_empty() { "a sidecar".to_owned() } else { ids.join(" or ") };
        CloseCause::WrongIdentity.because(format!("{target} should be {wanted}, but {why}"))
    };
    let peer_identity =
        identity.peer(&session).map_err(|error| wrong_identity(error.to_string()))?;
    if !expected.accounts.is_empty() && !ids().any(|id| id == *peer_identity) {
        return Err(wrong_identity(format!("it is {peer_identity}")));
    }

    let socket = socket.with_tls(session, BareFin::Truncation);
    socket.send_all(&Header { port: expected.port }.write()).await.map_err(tls_failed)?;
    let mut reply = [0];
    socket.recv_exact(&mut reply).await.map_err(tls_failed)?;
    let refusal = |cause, why: &str| ConnectError {
        by: Closer::Server,
        cause,
        why: format!("cannot connect to {target}: {why}"),
    };
    match Reply::read(reply[0]) {
        Reply::Open => Ok(Tunnel { socket, peer_identity }),
        Reply::Refused => {
            Err(refusal(CloseCause::ConnectRefused, "its sidecar found the port closed"))
        }
        Reply::Forbidden => {
            Err(refusal(CloseCause::ConnectRefused, "that is not one of its application's ports"))
        }
        Reply::Denied => Err(refusal(
            CloseCause::AccessDenied,
            &format!("access is denied, since no AccessPolicy of that pod admits {}", identity.id),
        )),
        Reply::Failed => Err(refusal(
            CloseCause::ConnectFailed,
            "its sidecar could not reach the port, and its log says why",
        )),
    }
}
