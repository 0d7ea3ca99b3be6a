//! Whether a Service port's connections are balanced by request, or pinned to one endpoint.

use crate::core::{
    catalog::{Catalog, ServicePort},
    decide::{Decider, Destination},
    model::{Balancing, PortHandling},
};

/// Whether a connection with this handling may be balanced. One that is sniffed has yet to prove
/// itself HTTP.
pub fn balancing(catalog: &Catalog, port: ServicePort, handling: PortHandling) -> Balancing {
    let is_balanced = match handling {
        _ if why_pinned(port, handling).is_some() => false,
        PortHandling::Sniff => !catalog.governing_routes(port).is_empty(),
        _ => handling.is_http(),
    };
    if is_balanced {
        Balancing::Balanced
    } else {
        Balancing::Pinned
    }
}

/// The handling of a Service port as a whole.
pub(super) fn service_handling(
    decider: Decider,
    catalog: &Catalog,
    port: ServicePort,
) -> PortHandling {
    decider
        .decide(Some(catalog), Destination::Service(port))
        .handling
}

/// Why no route can govern this port, if none can.
pub(super) fn why_pinned(port: ServicePort, handling: PortHandling) -> Option<&'static str> {
    let policy = port.policy();
    if handling == PortHandling::Opaque {
        Some("the port is opaque")
    } else if policy.is_headless {
        Some("the Service is headless")
    } else if policy.is_pinned {
        Some("the Service's annotation asks for pinning")
    } else {
        None
    }
}
