//! The endpoints that kube-proxy would send a client to.

use std::{collections::BTreeSet, net::SocketAddr};

use super::{
    name::Name,
    service::Hints,
    service_port::{ListedEndpoint, ServicePort},
};

/// Where the client is, as far as that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    pub node: Option<String>,
    pub zone: Option<String>,
}

/// The IP family in which a client wants its endpoints.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub is_ipv4: bool,
    /// Whether the other family may do for a Service that has no endpoint of this one.
    pub may_differ: bool,
}

/// Why a Service port has no endpoint for a client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoEndpoint {
    /// No slice lists the port, for the reason that [`ServicePort::why_unlisted`] gives.
    #[error("{why}")]
    Unlisted { why: String },
    #[error("Service {service} has no ready endpoint for port {port}")]
    NoneReady { service: Name, port: u16 },
    #[error(
        "Service {service} has no ready endpoint for port {port} on node {node:?}, and its \
         internalTrafficPolicy is Local"
    )]
    NoneOnNode {
        service: Name,
        port: u16,
        node: String,
    },
    #[error("Service {service} has no ready endpoint for port {port} with an IPv{version} address")]
    NoneOfFamily {
        service: Name,
        port: u16,
        version: u8,
    },
}

impl ServicePort<'_> {
    /// The endpoints that `client` may use, each once and in address order.
    pub fn eligible(
        self,
        family: Family,
        client: &Locality,
    ) -> Result<Vec<SocketAddr>, NoEndpoint> {
        let is_wanted = |address: SocketAddr| address.is_ipv4() == family.is_ipv4;
        let mut found = self.choose(client, is_wanted);
        if found.is_empty() && family.may_differ {
            found = self.choose(client, |address| !is_wanted(address));
        }
        if found.is_empty() {
            return Err(self.why_no_endpoint(family, client));
        }
        Ok(found.into_iter().collect())
    }

    /// Applies kube-proxy's rules to the endpoints whose addresses are `wanted`.
    fn choose(
        self,
        client: &Locality,
        is_wanted: impl Fn(SocketAddr) -> bool,
    ) -> BTreeSet<SocketAddr> {
        let mut candidates: Vec<_> = self
            .listed()
            .filter(|listed| is_wanted(listed.address))
            .collect();
        let only_node = self.only_node(client);
        if only_node.is_some() {
            candidates.retain(|listed| listed.endpoint.node.as_deref() == only_node);
        }
        if !candidates.iter().any(|listed| listed.endpoint.ready) {
            candidates.retain(|listed| listed.endpoint.serving && listed.endpoint.terminating);
            return addresses(&candidates);
        }
        candidates.retain(|listed| listed.endpoint.ready);
        if only_node.is_some() {
            return addresses(&candidates);
        }
        if let Some(node) = &client.node
            && let Some(near) = hinted(&candidates, node, |hints| &hints.nodes)
        {
            return near;
        }
        if let Some(zone) = &client.zone
            && let Some(near) = hinted(&candidates, zone, |hints| &hints.zones)
        {
            return near;
        }
        addresses(&candidates)
    }

    /// The client's node, if `internalTrafficPolicy: Local` confines the client to it.
    fn only_node(self, client: &Locality) -> Option<&str> {
        if self.policy().is_local {
            client.node.as_deref()
        } else {
            None
        }
    }

    fn why_no_endpoint(self, family: Family, client: &Locality) -> NoEndpoint {
        if let Some(why) = self.why_unlisted() {
            return NoEndpoint::Unlisted { why };
        }
        let service = self.service.clone();
        let port = self.number;
        if !self.listed().any(|listed| listed.endpoint.ready) {
            return NoEndpoint::NoneReady { service, port };
        }
        if let Some(node) = self.only_node(client) {
            return NoEndpoint::NoneOnNode {
                service,
                port,
                node: node.to_owned(),
            };
        }
        let version = if family.is_ipv4 { 4 } else { 6 };
        NoEndpoint::NoneOfFamily {
            service,
            port,
            version,
        }
    }
}

/// The endpoints that are hinted for `place`. Hints count only if every ready endpoint has one, and
/// one of them names `place`.
fn hinted(
    ready: &[ListedEndpoint],
    place: &str,
    places_of: fn(&Hints) -> &[Box<str>],
) -> Option<BTreeSet<SocketAddr>> {
    let mut near = BTreeSet::new();
    for listed in ready {
        let places = places_of(listed.endpoint.hints.as_deref()?);
        if places.is_empty() {
            return None;
        }
        if places.iter().any(|hinted| &**hinted == place) {
            near.insert(listed.address);
        }
    }
    if near.is_empty() { None } else { Some(near) }
}

fn addresses(endpoints: &[ListedEndpoint]) -> BTreeSet<SocketAddr> {
    endpoints.iter().map(|listed| listed.address).collect()
}
