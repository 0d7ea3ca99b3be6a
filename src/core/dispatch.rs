//! The choices that security rests on: who picks a connection's endpoint, and whether a hop between
//! pods may be plaintext.

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    time::Duration,
};

use crate::core::{
    api::Network,
    catalog::Catalog,
    model::{Balancing, CloseCause, ConnectError, MeshMode, Peer, Plaintext, PortHandling},
    route,
};

/// How an outbound connection gets its upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// The proxy dials the address that the client did. For a ClusterIP, kube-proxy then picks.
    Direct(Peer),
    /// The proxy picks one endpoint for the whole connection.
    Pinned,
    /// The proxy picks an endpoint for each request.
    Balanced,
}

/// The sidecar that a connection leaves through.
#[derive(Clone, Copy)]
pub struct Origin {
    pub mode: MeshMode,
    /// Whether it knows its node, without which it cannot obey `internalTrafficPolicy: Local`.
    pub knows_node: bool,
}

pub const UNKNOWN: Peer = Peer::Plain(Plaintext::Unknown);
pub const NOT_MESHED: Peer = Peer::Plain(Plaintext::NotMeshed);
/// For how long into an outage a pod's address still counts as not meshed. Addresses are reused.
pub const NOT_MESHED_LIFETIME: Duration = Duration::from_secs(2 * 60);

/// Chooses the dispatch of a connection to `address`. The choice of an endpoint is left to
/// kube-proxy unless the proxy needs it, and can make it.
///
/// `is_outside_mesh` says whether none of the Service port's eligible endpoints is meshed. It is
/// asked last and seldom, since the caller has that answer cached.
pub fn dispatch(
    origin: Origin,
    catalog: Option<&Catalog>,
    address: SocketAddr,
    handling: PortHandling,
    is_outside_mesh: impl FnOnce() -> bool,
) -> Dispatch {
    let direct = || Dispatch::Direct(peer(origin.mode, catalog, address));
    let Some(catalog) = catalog else { return direct() };
    let Some(port) = catalog.port_at(address) else { return direct() };
    let balancing = route::balancing(catalog, port, handling);
    if balancing != Balancing::Balanced && origin.mode == MeshMode::Off {
        return direct();
    }
    let is_listed = port.has_slices() || !catalog.governing_routes(port).is_empty();
    let lacks_node = port.policy().is_local && !origin.knows_node;
    if catalog.gaps.endpoints || !is_listed || lacks_node {
        Dispatch::Direct(UNKNOWN)
    } else if balancing == Balancing::Balanced {
        Dispatch::Balanced
    } else if is_outside_mesh() {
        Dispatch::Direct(NOT_MESHED)
    } else {
        Dispatch::Pinned
    }
}

/// What discovery says of the pod at `address`, for a sidecar that would use the answer.
pub fn peer(mode: MeshMode, catalog: Option<&Catalog>, address: SocketAddr) -> Peer {
    match catalog {
        Some(catalog) if mode != MeshMode::Off => catalog.peer(address),
        _ => UNKNOWN,
    }
}

/// Corrects what discovery has said of `ip`, or has not said, by the cluster's ranges and by the
/// length of the `outage`.
pub fn revise(
    peer: Peer,
    catalog: Option<&Catalog>,
    ip: IpAddr,
    network: &Network,
    outage: Option<Duration>,
) -> Peer {
    let may_be_reused = || {
        let is_service = catalog.is_some_and(|catalog| catalog.service_at(ip).is_some());
        let is_pod = catalog.is_some_and(|catalog| catalog.workload_at(ip).is_some());
        !is_service && !network.is_outside(ip) && (is_pod || network.is_inside(ip))
    };
    if peer == UNKNOWN && network.is_outside(ip) {
        NOT_MESHED
    } else if has_expired(&peer, outage) && may_be_reused() {
        UNKNOWN
    } else {
        peer
    }
}

/// Whether a pod's address that was `peer` may have gone to a meshed pod during the `outage`.
pub fn has_expired(peer: &Peer, outage: Option<Duration>) -> bool {
    *peer == NOT_MESHED && outage.is_some_and(|length| length > NOT_MESHED_LIFETIME)
}

/// Chooses between mutual TLS and plaintext for a hop to `peer`, or refuses it.
pub fn secure_hop(mode: MeshMode, peer: &Peer, address: SocketAddr) -> Result<&Peer, ConnectError> {
    match (mode, peer) {
        (MeshMode::Off, _) => Ok(&Peer::Plain(Plaintext::Off)),
        (MeshMode::Strict, Peer::Plain(Plaintext::Unknown)) => Err(CloseCause::PeerUnknown
            .because(format!(
                "discovery has not said whether {address} is meshed, and mutual TLS is strict"
            ))),
        _ => Ok(peer),
    }
}

/// What a sidecar does with inbound connections that have no mutual TLS.
#[derive(Clone)]
pub struct PlaintextPolicy {
    pub mode: MeshMode,
    /// The exceptions to strict mode.
    pub excepted_ports: Vec<RangeInclusive<u16>>,
}

impl PlaintextPolicy {
    /// The reason to record for a plaintext connection to `port`.
    pub fn reason(&self, port: u16) -> Plaintext {
        match self.mode {
            MeshMode::Off => Plaintext::Off,
            MeshMode::Strict if self.is_excepted(port) => Plaintext::ExceptedPort,
            MeshMode::Strict | MeshMode::Permissive => Plaintext::Client,
        }
    }

    /// Whether the mode admits a plaintext connection to `port`.
    pub fn admits(&self, port: u16) -> bool {
        self.mode != MeshMode::Strict || self.is_excepted(port)
    }

    fn is_excepted(&self, port: u16) -> bool {
        self.excepted_ports.iter().any(|range| range.contains(&port))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::core::{
        catalog::manifest,
        model::{
            MeshMode::{Off, Permissive, Strict},
            PortHandling::{Http1, Opaque},
        },
    };

    /// Services with the ClusterIPs 10.0.0.1 (usual), .2 (local) and .3 (with no slice).
    fn catalog() -> Catalog {
        let service = |name, ip, policy| {
            let spec =
                json!({"clusterIP": ip, "internalTrafficPolicy": policy, "ports": [{"port": 80}]});
            json!({"kind": "Service", "metadata": {"name": name}, "spec": spec})
        };
        let slice = |name| {
            let metadata = json!({"name": name, "labels": {manifest::SERVICE_LABEL: name}});
            json!({"kind": "EndpointSlice", "metadata": metadata, "ports": [{"port": 80}]})
        };
        let objects = json!([
            service("usual", "10.0.0.1", "Cluster"),
            service("local", "10.0.0.2", "Local"),
            service("bare", "10.0.0.3", "Cluster"),
            slice("usual"),
            slice("local"),
        ]);
        manifest::object(&objects.into(), "").unwrap().objects.into_iter().collect()
    }

    #[test]
    fn the_proxy_picks_an_endpoint_only_where_it_needs_to_and_can() {
        let catalog = catalog();
        let unknown = Dispatch::Direct(UNKNOWN);
        let not_meshed = Dispatch::Direct(Peer::Plain(Plaintext::NotMeshed));
        for (mode, host, handling, is_outside_mesh, expected) in [
            (Off, 1, Http1, true, &Dispatch::Balanced),
            (Off, 1, Opaque, false, &unknown),
            (Permissive, 1, Opaque, false, &Dispatch::Pinned),
            (Strict, 1, Opaque, true, &not_meshed),
            (Strict, 2, Http1, false, &unknown),
            (Strict, 3, Http1, false, &unknown),
            (Strict, 4, Http1, false, &not_meshed),
        ] {
            let origin = Origin { mode, knows_node: false };
            let address = ([10, 0, 0, host], 80).into();
            let chosen = dispatch(origin, Some(&catalog), address, handling, || is_outside_mesh);
            assert_eq!(chosen, *expected, "{mode} to {address} as {handling}");
            assert_eq!(dispatch(origin, None, address, handling, || is_outside_mesh), unknown);
        }
    }

    #[test]
    fn the_ranges_answer_for_what_is_outside_and_a_pod_s_answer_expires() {
        let pod =
            json!({"kind": "Pod", "metadata": {"name": "a"}, "status": {"podIP": "10.0.1.1"}});
        let mut catalog = catalog();
        let added = manifest::object(&pod.into(), "").unwrap().objects;
        catalog.apply(&crate::core::catalog::Change { added, removed: Vec::new() });
        let api_server = vec!["10.0.0.9".parse().unwrap()];
        let bare = Network { api_server, ranges: Vec::new() };
        let ranged = Network { ranges: vec!["10.0.0.0/16".parse().unwrap()], ..bare.clone() };
        let long = Some(NOT_MESHED_LIFETIME * 2);
        for (said, ip, network, outage, revised) in [
            (UNKNOWN, "10.0.0.9", &bare, long, NOT_MESHED),
            (UNKNOWN, "10.0.0.9", &ranged, long, NOT_MESHED),
            (UNKNOWN, "192.0.2.1", &bare, long, UNKNOWN),
            (UNKNOWN, "192.0.2.1", &ranged, None, NOT_MESHED),
            (UNKNOWN, "::ffff:10.0.1.2", &ranged, long, UNKNOWN),
            (NOT_MESHED, "10.0.1.1", &bare, Some(NOT_MESHED_LIFETIME), NOT_MESHED),
            (NOT_MESHED, "10.0.1.1", &bare, long, UNKNOWN),
            (NOT_MESHED, "10.0.1.2", &ranged, long, UNKNOWN),
            (NOT_MESHED, "10.0.0.1", &ranged, long, NOT_MESHED),
            (NOT_MESHED, "192.0.2.1", &bare, long, NOT_MESHED),
        ] {
            let peer = revise(said, Some(&catalog), ip.parse().unwrap(), network, outage);
            assert_eq!(peer, revised, "{ip} in {network:?}");
        }
    }

    #[test]
    fn strict_mode_sends_no_plaintext_on_a_doubt() {
        let address = ([10, 0, 0, 1], 80).into();
        assert_eq!(
            secure_hop(Strict, &UNKNOWN, address).unwrap_err().cause,
            CloseCause::PeerUnknown
        );
        assert_eq!(*secure_hop(Permissive, &UNKNOWN, address).unwrap(), UNKNOWN);
        assert_eq!(*secure_hop(Off, &UNKNOWN, address).unwrap(), Peer::Plain(Plaintext::Off));
    }

    #[test]
    fn strict_mode_takes_plaintext_only_on_its_excepted_ports() {
        for (mode, port, reason, is_admitted) in [
            (Off, 80, Plaintext::Off, true),
            (Permissive, 80, Plaintext::Client, true),
            (Strict, 80, Plaintext::Client, false),
            (Strict, 9000, Plaintext::ExceptedPort, true),
        ] {
            let policy = PlaintextPolicy { mode, excepted_ports: vec![9000..=9001] };
            assert_eq!(policy.reason(port), reason);
            assert_eq!(policy.admits(port), is_admitted);
        }
    }
}
