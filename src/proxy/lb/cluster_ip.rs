//! A Service port's own address, for the time when the known endpoints may be gone.
//!
//! kube-proxy goes on following the cluster while the controller is away. So in an outage the
//! ClusterIP stands in as one more endpoint. A new connection begins with it, as it would with no
//! mesh, and every request prefers it once a known endpoint has failed.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use super::Endpoint;
use crate::{
    core::{
        hop::{self, NOT_MESHED, Offer, UNKNOWN},
        model::Peer,
    },
    io::discovery::Outage,
};

/// How long a known endpoint may take to connect in an outage. One that has gone says nothing.
const DOUBT_TIMEOUT: Duration = Duration::from_millis(500);
/// The limit for an endpoint that the ClusterIP cannot stand in for. This outlasts one lost SYN.
const LONG_DOUBT_TIMEOUT: Duration = Duration::from_millis(1500);
/// After this many of the known endpoints have failed one connect, the ClusterIP is next.
const MAX_KNOWN_TRIES: usize = 2;

pub struct ClusterIp {
    pub endpoint: Arc<Endpoint>,
    outage: Arc<Outage>,
}

impl ClusterIp {
    /// Expects the peers that the `known` endpoints are, or else those that were expected before.
    pub fn new(
        address: SocketAddr,
        known: &[Arc<Endpoint>],
        earlier: Option<&Self>,
        outage: Arc<Outage>,
    ) -> Self {
        let mut accounts = Vec::new();
        for endpoint in known {
            if let Peer::Meshed { account, .. } = &endpoint.peer
                && !accounts.contains(account)
            {
                accounts.push(account.clone());
            }
        }
        if known.is_empty()
            && let Some(earlier) = earlier
            && let Some(offer) = &earlier.endpoint.offer
        {
            accounts.clone_from(&offer.accounts);
        }
        let is_known = |endpoint: &Arc<Endpoint>| endpoint.peer != UNKNOWN;
        let is_outside_mesh =
            accounts.is_empty() && !known.is_empty() && known.iter().all(is_known);
        let endpoint = if is_outside_mesh {
            Endpoint::cluster_ip(address, NOT_MESHED, None)
        } else {
            Endpoint::cluster_ip(address, UNKNOWN, Some(Arc::new(Offer { accounts })))
        };
        Self {
            endpoint: Arc::new(endpoint),
            outage,
        }
    }

    /// Whether the ClusterIP may be used at all, which it may only in an outage.
    pub fn is_open(&self) -> bool {
        self.outage.is_on()
    }

    /// Whether a new connection is to begin with the ClusterIP. That keeps such connections off a pod that is
    /// stopping, which no failure has shown yet.
    pub fn takes_new_connections(&self, known: &[Arc<Endpoint>]) -> bool {
        // Only a connect shows whether this network lets a tunnel reach the application's port.
        let is_proven = known.iter().any(|endpoint| endpoint.has_connected());
        is_proven && leads_to_all(known) && !self.endpoint.is_ejected()
    }

    /// Whether the ClusterIP is a better choice than any of the `known` endpoints.
    pub fn is_due(&self, known: &[Arc<Endpoint>], excluded: &[SocketAddr]) -> bool {
        // Such a pod is there, and would be sent plaintext because its handshake has failed.
        let would_downgrade = |endpoint: &Arc<Endpoint>| {
            endpoint.needs_mesh_port() && endpoint.has_failed_handshake()
        };
        if excluded.contains(&self.endpoint.address) || known.iter().any(would_downgrade) {
            return false;
        }
        let is_fit = |endpoint: &Arc<Endpoint>| {
            !excluded.contains(&endpoint.address) && !endpoint.is_ejected()
        };
        if !known.iter().any(is_fit) {
            return true;
        }
        let outage = self.outage.length();
        let is_stale = known
            .iter()
            .any(|endpoint| endpoint.has_failed() || hop::has_expired(&endpoint.peer, outage));
        !self.endpoint.is_ejected()
            && (excluded.len() >= MAX_KNOWN_TRIES || (is_stale && leads_to_all(known)))
    }

    /// How long a connect to `endpoint` may take, of the `usual` time.
    pub fn timeout(&self, endpoint: &Endpoint, usual: Duration) -> Duration {
        let has_way_out = !endpoint.is_cluster_ip && !self.endpoint.is_ejected();
        let doubt = if endpoint.needs_mesh_port() {
            LONG_DOUBT_TIMEOUT
        } else {
            DOUBT_TIMEOUT
        };
        if has_way_out { usual.min(doubt) } else { usual }
    }
}

/// Whether a tunnel through the ClusterIP can reach every known endpoint. A pod that takes its
/// tunnels only on the mesh port would get plaintext that way.
fn leads_to_all(known: &[Arc<Endpoint>]) -> bool {
    !known.iter().any(|endpoint| endpoint.needs_mesh_port())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::model::{Account, CloseCause, TunnelPort};

    fn address(host: u8) -> SocketAddr {
        ([10, 0, 0, host], 80).into()
    }

    fn meshed(host: u8, name: &str) -> Arc<Endpoint> {
        let account = Account {
            namespace: "shop".into(),
            name: name.into(),
        };
        let endpoint = Endpoint::new(
            address(host),
            Peer::Meshed {
                account,
                mesh_port: 4144,
            },
        );
        endpoint.set_tunnel_port(TunnelPort::Application);
        endpoint.into()
    }

    fn over(known: &[Arc<Endpoint>], earlier: Option<&ClusterIp>) -> ClusterIp {
        let outage = Arc::new(Outage::default());
        outage.begin(Duration::ZERO);
        ClusterIp::new(address(100), known, earlier, outage)
    }

    #[test]
    fn it_expects_what_the_service_was_known_to_have() {
        let plain = Arc::new(Endpoint::new(address(4), NOT_MESHED));
        let mixed = over(
            &[
                meshed(1, "a"),
                meshed(2, "a"),
                meshed(3, "b"),
                plain.clone(),
            ],
            None,
        );
        for cluster_ip in [&mixed, &over(&[], Some(&mixed))] {
            let accounts = &cluster_ip.endpoint.offer.as_ref().unwrap().accounts;
            assert!(accounts.iter().map(|account| &*account.name).eq(["a", "b"]));
            assert_eq!(cluster_ip.endpoint.peer, UNKNOWN);
        }
        let outside = over(&[plain], None);
        assert!(outside.endpoint.offer.is_none() && outside.endpoint.peer == NOT_MESHED);
        let emptied = over(&[], Some(&outside)).endpoint;
        assert!(emptied.offer.as_ref().unwrap().accounts.is_empty() && emptied.peer == UNKNOWN);
    }

    #[test]
    fn it_comes_first_after_one_failure_unless_it_fails_itself() {
        let known = [meshed(1, "a"), meshed(2, "a")];
        let cluster_ip = over(&known, None);
        assert!(!cluster_ip.is_due(&known, &[]));
        known[0].eject();
        assert!(cluster_ip.is_due(&known, &[]));
        assert!(!cluster_ip.is_due(&known, &[address(100)]));
        cluster_ip.endpoint.eject();
        assert!(!cluster_ip.is_due(&known, &[]));
        assert!(cluster_ip.is_due(&known, &[address(2)]));
    }

    #[test]
    fn it_comes_last_where_it_cannot_lead_to_a_tunnel() {
        let known = [meshed(1, "a"), meshed(2, "a")];
        known[1].set_tunnel_port(TunnelPort::Mesh);
        let cluster_ip = over(&known, None);
        known[0].eject();
        assert!(!cluster_ip.is_due(&known, &[]));
        known[1].eject();
        assert!(cluster_ip.is_due(&known, &[]));
        known[1].note_failure(CloseCause::TlsFailed);
        assert!(!cluster_ip.is_due(&known, &[]));
    }
}
