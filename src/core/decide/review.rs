//! A Service port as a whole: what its connections get, and what its owner may not expect.

use std::{collections::BTreeSet, net::SocketAddr};

use super::{Decision, Destination, Overrides, decide};
use crate::core::catalog::{Catalog, ServicePort};

pub struct Review {
    /// That of the endpoints if they all agree, and otherwise the Service's own.
    pub decision: Decision,
    /// Each endpoint, whether it is ready, and its decision.
    pub endpoints: Vec<(SocketAddr, bool, Decision)>,
    pub warnings: BTreeSet<String>,
}

pub fn review(overrides: &Overrides, catalog: &Catalog, port: ServicePort) -> Review {
    let own = decide(overrides, Some(catalog), Destination::Service(port));
    let mut warnings: BTreeSet<_> = own
        .warnings()
        .into_iter()
        .chain(port.why_unlisted())
        .collect();
    for value in port.overruled() {
        let service = port.service;
        warnings.insert(format!(
            "Service {service} declares {value:?}, but its slices do not, and they win"
        ));
    }
    let is_declared_throughout = port
        .claims()
        .iter()
        .all(|claim| claim.app_protocol().is_some());
    let mut endpoints = Vec::new();
    for (address, ready) in port.endpoints() {
        let decision = decide(
            overrides,
            Some(catalog),
            Destination::Endpoint(port, address),
        );
        warnings.extend(decision.warnings());
        if decision.declarations.is_empty() && is_declared_throughout {
            warnings.insert(format!(
                "the declaration does not count for {address}, which belongs to another pod or namespace"
            ));
        }
        endpoints.push((address, ready, decision));
    }
    let mut each = endpoints.iter().map(|(.., decision)| decision);
    let agreed = each
        .next()
        .filter(|first| each.all(|it| (it.handling, it.reason) == (first.handling, first.reason)));
    let differs = |it: &&Decision| (it.handling, it.reason) != (own.handling, own.reason);
    Review {
        decision: agreed.filter(differs).cloned().unwrap_or(own),
        endpoints,
        warnings,
    }
}
