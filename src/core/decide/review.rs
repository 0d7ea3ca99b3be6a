//! A Service port as a whole: what its connections get, and what its owner may not expect.

use std::{collections::BTreeSet, net::SocketAddr};

use super::{
    decider::decide,
    decision::Decision,
    destination::{Destination, Overrides},
};
use crate::core::catalog::{Catalog, ServicePort};

/// The decisions for a Service port and for each of its endpoints.
pub struct Review {
    /// The endpoints' decision if they all agree, and otherwise the Service's own.
    pub decision: Decision,
    /// Each endpoint, whether it is ready, and its decision.
    pub endpoints: Vec<(SocketAddr, bool, Decision)>,
    pub warnings: BTreeSet<String>,
}

/// Decides for `port` and for each of its endpoints, and collects the warnings.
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
    let decision = match endpoints.first() {
        Some((.., first))
            if !is_alike(first, &own)
                && endpoints.iter().all(|(.., other)| is_alike(first, other)) =>
        {
            first.clone()
        }
        _ => own,
    };
    Review {
        decision,
        endpoints,
        warnings,
    }
}

fn is_alike(one: &Decision, other: &Decision) -> bool {
    one.handling == other.handling && one.reason == other.reason
}
