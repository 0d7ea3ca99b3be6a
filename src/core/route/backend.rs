//! Finds the Service port that a route's backend reference names.

use crate::core::{
    catalog::{Catalog, ServicePort, http_route::BackendRef},
    decide::{Decider, Destination},
    model::{PortHandling, named_enum},
};

/// Why a reference leads nowhere.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unresolved {
    pub reason: RefReason,
    pub why: String,
}

named_enum! {
    /// Gateway API's reasons for `ResolvedRefs: False`.
    RefReason {
        InvalidKind = "InvalidKind",
        BackendNotFound = "BackendNotFound",
        UnsupportedProtocol = "UnsupportedProtocol",
    }
}

/// Returns the port, or why the reference is invalid for the clients of `decider`'s listener.
pub(super) fn resolve<'a>(
    decider: Decider,
    catalog: &'a Catalog,
    reference: &BackendRef,
) -> Result<ServicePort<'a>, Unresolved> {
    let name = &reference.name;
    let not_found = |why| RefReason::BackendNotFound.because(why);
    if let Some(kind) = &reference.other_kind {
        return Err(RefReason::InvalidKind
            .because(format!("backend {name} is of kind {kind:?}, not Service")));
    }
    if catalog.is_external_name(name) {
        return Err(RefReason::InvalidKind
            .because(format!("backend Service {name} is of type ExternalName")));
    }
    let number = reference
        .port
        .ok_or_else(|| not_found(format!("backend {name} is given no port")))?;
    let mut ports = catalog.ports_of(name).peekable();
    ports
        .peek()
        .ok_or_else(|| not_found(format!("backend Service {name} is not known")))?;
    let port = ports.find(|port| port.number == number);
    let port =
        port.ok_or_else(|| not_found(format!("backend Service {name} has no TCP port {number}")))?;
    let decision = decider.decide(Some(catalog), Destination::Service(port));
    let why = if decision.handling == PortHandling::Opaque {
        format!("port {number} of backend Service {name} is opaque")
    } else if decider.lacks_backend_tls(&decision) {
        format!("backend {port} is declared to need TLS, and this listener has no backend-ca")
    } else {
        return Ok(port);
    };
    Err(RefReason::UnsupportedProtocol.because(why))
}

impl RefReason {
    pub(super) fn because(self, why: String) -> Unresolved {
        Unresolved { reason: self, why }
    }
}
