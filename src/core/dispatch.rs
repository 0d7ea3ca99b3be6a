//! Chooses who picks an outbound connection's endpoint: kube-proxy, or this proxy.

use std::net::SocketAddr;

use crate::core::{
    catalog::Catalog,
    hop::{NOT_MESHED, UNKNOWN},
    model::{Balancing, MeshMode, Peer, PortHandling},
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
    /// Whether the sidecar knows its node, without which it cannot obey `internalTrafficPolicy:
    /// Local`.
    pub knows_node: bool,
}

/// Chooses the dispatch of a connection to `address`. The choice of an endpoint is left to
/// kube-proxy unless the proxy needs it, and can make it.
///
/// `is_outside_mesh` says whether none of the Service port's eligible endpoints is meshed. The
/// caller supplies that answer, since it has it cached.
pub fn dispatch(
    origin: Origin,
    catalog: Option<&Catalog>,
    address: SocketAddr,
    handling: PortHandling,
    is_outside_mesh: impl FnOnce() -> bool,
) -> Dispatch {
    let direct = || Dispatch::Direct(peer(origin.mode, catalog, address));
    let Some(catalog) = catalog else {
        return direct();
    };
    let Some(port) = catalog.port_at(address) else {
        return direct();
    };
    let balancing = route::balancing(catalog, port, handling);
    if balancing != Balancing::Balanced && origin.mode == MeshMode::Off {
        return direct();
    }
    let has_backends = port.has_slices() || !catalog.governing_routes(port).is_empty();
    let lacks_node = port.policy().is_local && !origin.knows_node;
    let can_pick = has_backends && !catalog.gaps.endpoints && !lacks_node;
    if !can_pick {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::core::{
        catalog::manifest,
        model::{
            MeshMode::{Off, Permissive, Strict},
            Plaintext,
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
        manifest::object(&objects.into(), "")
            .unwrap()
            .objects
            .into_iter()
            .collect()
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
            let origin = Origin {
                mode,
                knows_node: false,
            };
            let address = ([10, 0, 0, host], 80).into();
            let chosen = dispatch(origin, Some(&catalog), address, handling, || {
                is_outside_mesh
            });
            assert_eq!(chosen, *expected, "{mode} to {address} as {handling}");
            assert_eq!(
                dispatch(origin, None, address, handling, || is_outside_mesh),
                unknown
            );
        }
    }
}
