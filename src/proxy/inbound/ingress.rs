//! Finds who an inbound client is, and which of this pod's ports it wants.

use std::{net::SocketAddr, rc::Rc, sync::Arc};

use super::{Inbound, reuse::TunnelOrigin};
use crate::{
    core::{
        model::{CloseCause, ConnectError, TlsStatus, TunnelPort},
        wire::tunnel::Header,
    },
    io::net,
    proxy::{
        accept::{Accepted, ClientConn, drain_grace},
        tunnel::server::{self, AcceptError, IncomingTunnel},
        worker::Worker,
    },
};

/// How many tunnels may be in their handshakes at once.
pub const MAX_HANDSHAKES: usize = 4096;

/// How a connection has come in.
#[derive(Clone, Copy)]
pub enum Ingress {
    /// In plaintext, by the pod's redirect.
    Redirect,
    /// From another sidecar, to the mesh port.
    Tunnel,
}

/// A client that has said what it wants, and has not been authorized yet.
pub struct Incoming {
    pub client: ClientConn,
    pub dialled: SocketAddr,
    /// Why it may not have that address by the way that it came.
    pub objection: Option<ConnectError>,
    pub tls_status: TlsStatus,
}

/// Reads a redirected connection's original destination.
pub fn redirected(inbound: &Inbound, accepted: Accepted) -> Incoming {
    let dialled = accepted.original_destination();
    let objection = check_is_local(dialled, accepted.local_address()).err();
    Incoming {
        client: ClientConn::new(accepted.socket),
        dialled,
        objection,
        tls_status: TlsStatus::Plain(inbound.guard.plaintext().reason(dialled.port())),
    }
}

/// Takes a tunnel. It names only a port of the address that it has come to, so it cannot leave the
/// pod.
pub async fn tunnelled(
    inbound: &Arc<Inbound>,
    worker: &Rc<Worker>,
    accepted: Accepted,
) -> Result<Incoming, AcceptError> {
    let addresses = accepted.addresses;
    let local = accepted.local_address();
    let entrance = accepted.original_destination();
    let _permit = inbound.handshakes.try_acquire().map_err(|_| {
        CloseCause::ConnectionLimit.because(format!("{MAX_HANDSHAKES} handshakes are under way"))
    })?;
    let identity = inbound.connector.identity()?;
    let timeout = inbound.connector.timeout;
    let handshake = tokio::select! {
        biased;
        done = tokio::time::timeout(timeout, server::accept(accepted.socket, &identity)) => done,
        // Like one that leaves, it has named no port that it could be recorded under.
        () = drain_grace(worker) => return Err(AcceptError::Left),
    };
    let IncomingTunnel { tunnel, port } = handshake.map_err(|_| {
        CloseCause::TlsFailed.because(format!("the client's handshake took more than {timeout:?}"))
    })??;
    // A marked tunnel has been redirected from the application's port. A NetworkPolicy has allowed
    // that port, and no other. Any other tunnel must prove its port with a knock.
    let is_marked = entrance.port() != local.port();
    let port = if is_marked && port == Header::ENTRANCE {
        entrance.port()
    } else {
        port
    };
    let dialled = SocketAddr::new(if is_marked { entrance.ip() } else { local.ip() }, port);
    let objection = if !is_marked {
        inbound
            .knocks
            .wait_for(addresses.client.ip(), dialled)
            .await
            .err()
    } else if port == entrance.port() {
        check_is_local(entrance, local).err()
    } else {
        let why = format!(
            "a tunnel that has come to port {} names port {port}",
            entrance.port()
        );
        Some(CloseCause::NotLocal.because(why))
    };
    let origin = Box::new(TunnelOrigin {
        inbound: inbound.clone(),
        worker: worker.clone(),
        addresses,
        dialled,
        entered_by: if is_marked {
            TunnelPort::Application
        } else {
            TunnelPort::Mesh
        },
        peer_identity: tunnel.peer_identity,
        term: tunnel.term,
    });
    // A refusal ends the tunnel, so no later connection escapes the objection.
    Ok(Incoming {
        objection,
        ..origin.incoming(tunnel.socket)
    })
}

/// The redirect comes before routing, so a neighbour can send it any address at all.
fn check_is_local(dialled: SocketAddr, local: SocketAddr) -> Result<(), ConnectError> {
    let ip = dialled.ip().to_canonical();
    if !ip.is_loopback() && !ip.is_unspecified() && (ip == local.ip() || net::is_local(ip)) {
        return Ok(());
    }
    Err(CloseCause::NotLocal.because(format!("{ip} is not one of this pod's addresses")))
}
