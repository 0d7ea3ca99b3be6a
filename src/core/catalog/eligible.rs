//! The endpoints that kube-proxy would send a client to.

use std::{collections::BTreeSet, net::SocketAddr};

use super::{Endpoint, Hints, ServicePort};

/// Where the client is, as far as that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    pub node: Option<String>,
    pub zone: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub is_ipv4: bool,
    /// Whether the other may do for a Service that has no endpoint of this one.
    pub may_differ: bool,
}

type Listed<'a> = (SocketAddr, &'a Endpoint);

impl ServicePort<'_> {
    /// Each once, in address order, or else why there is none.
    pub fn eligible(self, family: Family, client: &Locality) -> Result<Vec<SocketAddr>, String> {
        let of_family = |is_ipv4| self.of_family(is_ipv4, client);
        let mut found = of_family(family.is_ipv4);
        if found.is_empty() && family.may_differ {
            found = of_family(!family.is_ipv4);
        }
        if !found.is_empty() {
            return Ok(found.into_iter().collect());
        }
        let Self {
            service, number, ..
        } = self;
        let mut ready = self
            .listed()
            .filter(|(_, endpoint)| endpoint.ready)
            .peekable();
        let lack = match (ready.peek(), &client.node) {
            (None, _) => String::new(),
            (_, Some(node)) if self.policy().is_local => {
                format!(" on node {node:?}, and its internalTrafficPolicy is Local")
            }
            _ => format!(" with an IPv{} address", if family.is_ipv4 { 4 } else { 6 }),
        };
        Err(self.why_unlisted().unwrap_or_else(|| {
            format!("Service {service} has no ready endpoint for port {number}{lack}")
        }))
    }

    fn of_family(self, is_ipv4: bool, client: &Locality) -> BTreeSet<SocketAddr> {
        let only_node = client.node.as_deref().filter(|_| self.policy().is_local);
        let in_reach = |(address, endpoint): &Listed| {
            address.is_ipv4() == is_ipv4
                && only_node.is_none_or(|node| endpoint.node.as_deref() == Some(node))
        };
        let all: Vec<_> = self.listed().filter(in_reach).collect();
        let ready: Vec<_> = all.iter().copied().filter(|(_, it)| it.ready).collect();
        if ready.is_empty() {
            let lingering = all.iter().filter(|(_, it)| it.serving && it.terminating);
            return lingering.map(|it| it.0).collect();
        }
        let near = hinted(&ready, client.node.as_deref(), |it| &it.nodes)
            .or_else(|| hinted(&ready, client.zone.as_deref(), |it| &it.zones));
        near.filter(|_| only_node.is_none())
            .unwrap_or_else(|| ready.iter().map(|it| it.0).collect())
    }
}

/// Hints count only if every ready endpoint has one, and one of them names `place`.
fn hinted(
    ready: &[Listed],
    place: Option<&str>,
    kind: fn(&Hints) -> &[Box<str>],
) -> Option<BTreeSet<SocketAddr>> {
    let place = place?;
    let mut near = BTreeSet::new();
    for (address, endpoint) in ready {
        let places = endpoint
            .hints
            .as_deref()
            .map(kind)
            .filter(|it| !it.is_empty())?;
        near.extend(places.iter().any(|it| &**it == place).then_some(*address));
    }
    (!near.is_empty()).then_some(near)
}
