//! Opens a tunnel to another pod's sidecar.

use std::{net::SocketAddr, sync::Arc};

use tokio::time::Instant;

use super::{ReuseWindow, Tunnel};
use crate::{
    core::{
        model::{Account, CloseCause, Closer, ConnectError, Side},
        wire::tunnel::Reply,
    },
    io::pki::{self, Identity, ProvenPeer},
    proxy::transport::{FramedTunnel, Socket, TlsState},
};

/// What a tunnel is to lead to.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    /// The accounts of which the peer must be one. An empty list accepts any sidecar.
    pub accounts: &'a [Account],
    /// The port to ask the peer for.
    pub port: u16,
}

/// Makes the handshake with `target` on `socket`, checks who the peer is, and asks it for the port.
/// Returns once the peer has connected to its application.
pub async fn open(
    socket: Socket,
    dialled: Instant,
    identity: &Arc<Identity>,
    expected: Expected<'_>,
    target: SocketAddr,
) -> Result<Tunnel, ConnectError> {
    let tls_failed = |error| {
        let cause = pki::explain(&error);
        CloseCause::TlsFailed.because(format!(
            "no mutual TLS with the sidecar of {target}: {cause}"
        ))
    };
    let connected = Instant::now();
    let handshake = TlsState::connect(&socket, identity.connector.config(), target.ip().into());
    let session = handshake.await.map_err(tls_failed)?;
    let peer = expected.check(identity, &session, target)?;
    let tunnel = Tunnel {
        reuse_window: ReuseWindow::new(Side::Client, dialled, identity, &peer),
        peer_identity: peer.id,
        is_resumed: session.is_resumed(),
        handshake_time: connected.elapsed(),
        framed: FramedTunnel::new(socket, session, Side::Client),
    };
    let reply = tunnel
        .framed
        .open(expected.port)
        .await
        .map_err(tls_failed)?;
    check_reply(reply, identity, target)?;
    Ok(tunnel)
}

impl Expected<'_> {
    fn check(
        &self,
        identity: &Identity,
        session: &TlsState,
        target: SocketAddr,
    ) -> Result<ProvenPeer, ConnectError> {
        let ids = || {
            self.accounts
                .iter()
                .map(|account| account.spiffe_id(&identity.trust_domain))
        };
        let wrong_identity = |why| {
            let ids: Vec<_> = ids().collect();
            let wanted = if ids.is_empty() {
                "a sidecar".to_owned()
            } else {
                ids.join(" or ")
            };
            CloseCause::WrongIdentity.because(format!("{target} should be {wanted}, but {why}"))
        };
        let peer = identity
            .peer(session.common())
            .map_err(|error| wrong_identity(error.to_string()))?;
        if !self.accounts.is_empty() && !ids().any(|id| id == *peer.id) {
            return Err(wrong_identity(format!("it is {}", peer.id)));
        }
        Ok(peer)
    }
}

/// Fails unless the sidecar of `target` has connected to its application.
pub fn check_reply(
    reply: Reply,
    identity: &Identity,
    target: SocketAddr,
) -> Result<(), ConnectError> {
    let refusal = |cause, why: &str| ConnectError {
        by: Closer::Server,
        cause,
        why: format!("cannot connect to {target}: {why}"),
    };
    match reply {
        Reply::Open => Ok(()),
        Reply::Refused => Err(refusal(
            CloseCause::ConnectRefused,
            "its sidecar found the port closed",
        )),
        Reply::Forbidden => Err(refusal(
            CloseCause::ConnectRefused,
            "that is not one of its application's ports",
        )),
        Reply::Denied => Err(refusal(
            CloseCause::AccessDenied,
            &format!(
                "access is denied, since no AccessPolicy of that pod admits {}",
                identity.id
            ),
        )),
        Reply::NoKnock => Err(refusal(
            CloseCause::ConnectRefused,
            "the network lets this pod reach its mesh port, but not that port; see the NetworkPolicies",
        )),
        Reply::Failed => Err(refusal(
            CloseCause::ConnectFailed,
            "its sidecar could not reach the port, and its log says why",
        )),
    }
}
