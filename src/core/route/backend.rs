//! Finds the Service port that a route's backend reference names.

use crate::core::{
    catalog::{Catalog, Name, ServicePort, http_route::BackendRef},
    decide::{Decider, Destination},
    model::PortHandling,
};

/// Why a backend reference is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackendError {
    #[error("backend {name} is of kind {kind:?}, not Service")]
    OtherKind { name: Name, kind: Box<str> },
    #[error("backend Service {0} is of type ExternalName")]
    ExternalName(Name),
    #[error("backend {0} is given no port")]
    MissingPort(Name),
    #[error("backend Service {0} is not known")]
    UnknownService(Name),
    #[error("backend Service {service} has no TCP port {port}")]
    UnknownPort { service: Name, port: u16 },
    #[error("port {port} of backend Service {service} is opaque")]
    Opaque { service: Name, port: u16 },
    #[error("backend {backend} is declared to need TLS, and this listener has no backend-ca")]
    NeedsTls { backend: String },
}

/// What a route's status says of a reference that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unresolved {
    pub reason: RefReason,
    pub why: String,
}

/// Gateway API's reasons for `ResolvedRefs: False`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(strum::IntoStaticStr)]
#[strum(const_into_str)]
pub enum RefReason {
    InvalidKind,
    BackendNotFound,
    UnsupportedProtocol,
}

/// Returns the port, or why the reference is invalid for the clients of `decider`'s listener.
pub(super) fn resolve<'a>(
    decider: Decider,
    catalog: &'a Catalog,
    reference: &BackendRef,
) -> Result<ServicePort<'a>, BackendError> {
    let name = &reference.name;
    if let Some(kind) = &reference.other_kind {
        return Err(BackendError::OtherKind {
            name: name.clone(),
            kind: kind.clone(),
        });
    }
    if catalog.is_external_name(name) {
        return Err(BackendError::ExternalName(name.clone()));
    }
    let Some(number) = reference.port else {
        return Err(BackendError::MissingPort(name.clone()));
    };
    let mut ports = catalog.ports_of(name).peekable();
    if ports.peek().is_none() {
        return Err(BackendError::UnknownService(name.clone()));
    }
    let Some(port) = ports.find(|port| port.number == number) else {
        return Err(BackendError::UnknownPort {
            service: name.clone(),
            port: number,
        });
    };
    let decision = decider.decide(Some(catalog), Destination::Service(port));
    if decision.handling == PortHandling::Opaque {
        return Err(BackendError::Opaque {
            service: name.clone(),
            port: number,
        });
    }
    if decider.lacks_backend_tls(&decision) {
        return Err(BackendError::NeedsTls {
            backend: port.to_string(),
        });
    }
    Ok(port)
}

impl From<BackendError> for Unresolved {
    fn from(error: BackendError) -> Self {
        use BackendError::*;
        let reason = match error {
            OtherKind { .. } | ExternalName(_) => RefReason::InvalidKind,
            MissingPort(_) | UnknownService(_) | UnknownPort { .. } => RefReason::BackendNotFound,
            Opaque { .. } | NeedsTls { .. } => RefReason::UnsupportedProtocol,
        };
        Self {
            reason,
            why: error.to_string(),
        }
    }
}
