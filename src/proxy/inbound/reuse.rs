//! Keeps a tunnel whose connection has ended, and serves the next one that comes through it.

use std::{future::pending, net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    task::spawn_local,
    time::{sleep, timeout_at},
};

use super::{Arrival, Inbound, ingress::Incoming, serve_arrival};
use crate::{
    core::model::{TlsStatus, TunnelPort},
    proxy::{
        accept::{Addresses, ClientConn},
        transport::{FramedTunnel, IdlePermit, Socket},
        tunnel::Term,
        worker::Worker,
    },
};

/// After this long with no reply, the client is told that its tunnel is not stale.
const SLOW_CONNECT: Duration = Duration::from_millis(100);

/// What a tunnel's first connection has settled for all the later ones.
pub struct TunnelOrigin {
    pub inbound: Arc<Inbound>,
    pub worker: Rc<Worker>,
    pub addresses: Addresses,
    pub dialled: SocketAddr,
    pub entered_by: TunnelPort,
    pub peer_identity: Arc<str>,
    pub term: Term,
}

impl TunnelOrigin {
    /// Describes the tunnel's current connection, and sees to it that the next one is served too.
    pub fn incoming(self: Box<Self>, socket: Socket) -> Incoming {
        let dialled = self.dialled;
        let tls_status = TlsStatus::Mutual(self.peer_identity.clone());
        if let Some(stream) = socket.tunnel() {
            stream.set_keeper(Box::new(move |tunnel| self.keep(tunnel)));
        }
        Incoming {
            client: ClientConn::tunnelled(socket),
            dialled,
            objection: None,
            tls_status,
        }
    }

    fn keep(self: Box<Self>, tunnel: Rc<FramedTunnel>) {
        if let Some(permit) = self.worker.tunnels.try_permit() {
            spawn_local(self.await_connection(tunnel, permit));
        }
    }

    /// Whatever speaks against the next connection only closes the tunnel. The client then dials
    /// again, and that is refused and recorded like any other.
    async fn await_connection(self: Box<Self>, tunnel: Rc<FramedTunnel>, _permit: IdlePermit) {
        let asked = tokio::select! {
            biased;
            () = self.worker.events.draining() => return,
            asked = timeout_at(self.term.end, tunnel.accept()) => asked,
        };
        let is_same_port = matches!(asked, Ok(Ok(port)) if port == self.dialled.port());
        let is_in_term = self
            .inbound
            .connector
            .identity()
            .is_ok_and(|own| self.term.holds(&own));
        if is_same_port
            && is_in_term
            && self.is_still_reachable()
            && let Some(permit) = self.inbound.limit.try_admit()
        {
            let inbound = self.inbound.clone();
            let worker = self.worker.clone();
            let arrival = Box::new(Arrival::Reused {
                tunnel,
                origin: self,
            });
            spawn_local(serve_arrival(inbound, worker, arrival, permit));
        }
    }

    /// Whether the knock that has admitted a tunnel to the mesh port still counts. It may be older
    /// than the tunnel, and a NetworkPolicy may have come since.
    fn is_still_reachable(&self) -> bool {
        self.entered_by == TunnelPort::Application
            || self
                .inbound
                .knocks
                .has_arrived(self.addresses.client.ip(), self.dialled)
    }
}

/// Tells the client of a `reused` tunnel if its reply is slow in coming. It never completes.
pub async fn report_wait<T>(reused: Option<Rc<FramedTunnel>>) -> T {
    if let Some(tunnel) = reused {
        sleep(SLOW_CONNECT).await;
        tunnel.report_wait();
    }
    pending().await
}
