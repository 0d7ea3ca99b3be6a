//! One endpoint of a Service, and what all clients have learnt of it.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{sync::SetOnce, time::Instant};

use super::SharedLoad;
use crate::{
    core::{
        hop::{HopTarget, Offer},
        model::{CloseCause, Peer, TunnelPort, lock},
    },
    proxy::connect::Upstream,
};

const FIRST_EJECTION: Duration = Duration::from_secs(2);
const LONGEST_EJECTION: Duration = Duration::from_secs(60);

pub struct Endpoint {
    pub address: SocketAddr,
    pub peer: Peer,
    pub load: SharedLoad,
    /// Whether this is a Service's own address, behind which kube-proxy chooses.
    pub is_cluster_ip: bool,
    pub offer: Option<Arc<Offer>>,
    unlisted: SetOnce<()>,
    takes_port_tunnels: AtomicBool,
    has_connected: AtomicBool,
    /// Whether its latest failure was one of the handshake.
    failed_handshake: AtomicBool,
    /// Whether its latest upstream was a tunnel to the mesh port.
    took_mesh_port: AtomicBool,
    /// Whether there is an ejection, which saves healthy endpoints the lock.
    has_failed: AtomicBool,
    ejection: Mutex<Option<Ejection>>,
}

/// A time for which an endpoint that could not be reached is chosen last.
struct Ejection {
    until: Instant,
    length: Duration,
}

impl Endpoint {
    pub fn new(address: SocketAddr, peer: Peer) -> Self {
        Self {
            address,
            peer,
            load: SharedLoad::default(),
            is_cluster_ip: false,
            offer: None,
            unlisted: SetOnce::new(),
            has_connected: AtomicBool::new(false),
            failed_handshake: AtomicBool::new(false),
            took_mesh_port: AtomicBool::new(false),
            takes_port_tunnels: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            ejection: Mutex::default(),
        }
    }

    pub fn cluster_ip(address: SocketAddr, peer: Peer, offer: Option<Arc<Offer>>) -> Self {
        Self {
            is_cluster_ip: true,
            offer,
            ..Self::new(address, peer)
        }
    }

    /// What a hop to this endpoint is planned from.
    pub fn hop_target(&self) -> HopTarget {
        HopTarget {
            address: self.address,
            peer: self.peer.clone(),
            tunnel_port: self.tunnel_port(),
            may_be_reused: !self.is_cluster_ip,
            offer: self.offer.clone(),
        }
    }

    fn tunnel_port(&self) -> TunnelPort {
        if self.takes_port_tunnels.load(Relaxed) {
            TunnelPort::Application
        } else {
            TunnelPort::Mesh
        }
    }

    pub fn set_tunnel_port(&self, port: TunnelPort) {
        self.takes_port_tunnels
            .store(port == TunnelPort::Application, Relaxed);
    }

    /// Notes a successful connect, and the port that its tunnel has taken.
    pub fn note_upstream(&self, upstream: &Upstream) {
        self.took_mesh_port.store(upstream.takes_mesh_port, Relaxed);
        self.has_connected.store(true, Relaxed);
    }

    pub fn note_failure(&self, cause: CloseCause) {
        let is_handshake = matches!(cause, CloseCause::TlsFailed | CloseCause::WrongIdentity);
        self.failed_handshake.store(is_handshake, Relaxed);
    }

    pub fn has_failed_handshake(&self) -> bool {
        self.has_failed() && self.failed_handshake.load(Relaxed)
    }

    pub fn has_connected(&self) -> bool {
        self.has_connected.load(Relaxed)
    }

    /// Whether a tunnel to the application's port does not reach the endpoint.
    pub fn needs_mesh_port(&self) -> bool {
        let is_meshed = matches!(self.peer, Peer::Meshed { .. });
        is_meshed && (self.tunnel_port() == TunnelPort::Mesh || self.took_mesh_port.load(Relaxed))
    }

    /// Whether new requests may still go to the endpoint.
    pub fn is_listed(&self) -> bool {
        !self.unlisted.initialized()
    }

    pub fn unlist(&self) {
        let _ = self.unlisted.set(());
    }

    /// Waits until the endpoint is no longer listed.
    pub async fn unlisted(&self) {
        self.unlisted.wait().await;
    }

    /// Whether its latest connect has failed.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Ends the endpoint's ejection, since a connect has succeeded.
    pub fn readmit(&self) {
        let had_failed = self.has_failed.swap(false, Relaxed);
        if had_failed {
            *lock(&self.ejection) = None;
        }
    }

    /// Ejects the endpoint. Each failure after an ejection doubles the next; those within one do not.
    pub fn eject(&self) {
        let now = Instant::now();
        let mut ejection = lock(&self.ejection);
        let length = match &*ejection {
            None => FIRST_EJECTION,
            Some(last) if now < last.until => last.length,
            Some(last) => LONGEST_EJECTION.min(last.length * 2),
        };
        *ejection = Some(Ejection {
            until: now + length,
            length,
        });
        self.has_failed.store(true, Relaxed);
    }

    pub fn is_ejected(&self) -> bool {
        self.has_failed()
            && matches!(&*lock(&self.ejection), Some(last) if Instant::now() < last.until)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::core::{
        hop::{HopPlan, HopSource, NOT_MESHED, NOT_MESHED_LIFETIME, plan_hop},
        model::{MeshMode, Plaintext},
    };

    /// Ejects `endpoint`, and waits out the seconds that this lasts.
    async fn seconds_ejected(endpoint: &Endpoint) -> u64 {
        endpoint.eject();
        endpoint.eject();
        let mut seconds = 0;
        while endpoint.is_ejected() {
            advance(Duration::from_secs(1)).await;
            seconds += 1;
        }
        seconds
    }

    #[test]
    fn a_strict_hop_to_an_endpoint_that_was_not_meshed_long_ago_is_refused() {
        let outage = Some(2 * NOT_MESHED_LIFETIME);
        let source = HopSource {
            mode: MeshMode::Strict,
            outage,
            has_certificate: true,
        };
        let address = ([10, 0, 0, 1], 80).into();
        let pod = Endpoint::new(address, NOT_MESHED).hop_target();
        assert_eq!(
            plan_hop(source, &pod, || true).unwrap_err().cause,
            CloseCause::PeerUnknown
        );
        let service = Endpoint::cluster_ip(address, NOT_MESHED, None).hop_target();
        assert_eq!(
            plan_hop(source, &service, || true).unwrap(),
            HopPlan::Plain(Plaintext::NotMeshed)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn ejections_double_up_to_a_minute_until_a_connect_succeeds() {
        let endpoint = Endpoint::new(([10, 0, 0, 1], 80).into(), Peer::Plain(Plaintext::Off));
        for expected in [2, 4, 8, 16, 32, 60, 60] {
            assert_eq!(seconds_ejected(&endpoint).await, expected);
        }
        endpoint.eject();
        endpoint.readmit();
        assert!(!endpoint.is_ejected());
        assert_eq!(seconds_ejected(&endpoint).await, 2);
    }
}
