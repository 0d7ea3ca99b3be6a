//! The one function that chooses a port's handling, and says why.

pub mod advice;
mod decider;
mod place;
mod precedence;
mod review;

use std::{collections::BTreeMap, fmt, net::SocketAddr, sync::Arc};

pub use decider::{Decider, ListenerTls};
pub use place::{Place, places};
pub use precedence::{Candidate, Outcome, candidates};
pub use review::{Review, review};
use serde::Serialize;

use crate::core::{
    catalog::{Catalog, Claims, Kind, Name, ServicePort},
    model::{PortHandling, Protocol, Reason, app_protocol},
};

/// The operator's word on destination ports, by number.
pub type Overrides = BTreeMap<u16, PortHandling>;

/// Where a connection is going.
#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    /// A pod's address, a ClusterIP, or any other.
    Address(SocketAddr),
    /// The endpoint that was picked for a Service port.
    Endpoint(ServicePort<'a>, SocketAddr),
    /// A Service port as a whole.
    Service(ServicePort<'a>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub handling: PortHandling,
    pub reason: Reason,
    /// Every declaration that applies, those that lost included, in sorted order.
    pub declarations: Box<[Declaration]>,
    /// The Service that the destination belongs to; the first by name if there are several.
    pub service: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Declaration {
    pub kind: Kind,
    pub object: Name,
    pub service: Option<Name>,
    pub app_protocol: Arc<str>,
}

/// `catalog` is `None` while discovery has no answer.
pub fn decide(overrides: &Overrides, catalog: Option<&Catalog>, to: Destination) -> Decision {
    let (address, service_port) = match to {
        Destination::Address(address) => (Some(address), None),
        Destination::Endpoint(port, address) => (Some(address), Some(port)),
        Destination::Service(port) => (None, Some(port)),
    };
    let claims = match (address, catalog, service_port) {
        (Some(address), Some(catalog), _) => catalog.claims(address),
        (None, _, Some(port)) => Claims {
            all: port.claims(),
            contested: false,
        },
        _ => Claims::default(),
    };
    let declarations = declarations(&claims);

    let (handling, reason) = if let Some(chosen) = to.overridden(overrides) {
        (chosen, Reason::Override)
    } else if catalog.is_none() {
        (PortHandling::Opaque, Reason::DiscoveryUnavailable)
    } else {
        reconcile(&declarations, &claims)
    };
    let service = service_port.map(|port| port.service);
    let service = service.or_else(|| claims.all.iter().filter_map(|claim| claim.service).min());
    Decision {
        handling,
        reason,
        declarations,
        service: service.cloned(),
    }
}

fn declarations(claims: &Claims) -> Box<[Declaration]> {
    let declared = claims.all.iter().filter_map(|claim| {
        Some(Declaration {
            kind: claim.kind,
            object: claim.object.clone(),
            service: claim.service.cloned(),
            app_protocol: claim.port.app_protocol.clone()?,
        })
    });
    let mut declarations = Vec::with_capacity(claims.all.len());
    declarations.extend(declared);
    declarations.sort();
    declarations.dedup();
    declarations.into()
}

fn reconcile(declarations: &[Declaration], claims: &Claims) -> (PortHandling, Reason) {
    let handlings = declarations.iter().map(Declaration::handling);
    // One namespace may not make HTTP of a port that another leaves undeclared.
    let imposed = claims.contested && claims.all.iter().any(|it| it.app_protocol().is_none());
    if imposed && handlings.clone().any(PortHandling::is_http) {
        return (PortHandling::Opaque, Reason::Conflict);
    }
    agree(handlings)
}

/// What a port gets that is declared as each of these.
pub fn agree(mut handlings: impl Iterator<Item = PortHandling> + Clone) -> (PortHandling, Reason) {
    let Some(first) = handlings.clone().next() else {
        return (PortHandling::Sniff, Reason::Sniffed);
    };
    if handlings.clone().all(|handling| handling == first) {
        (first, Reason::Declared)
    } else if handlings.all(PortHandling::is_http) {
        (PortHandling::Http1, Reason::Conflict)
    } else {
        (PortHandling::Opaque, Reason::Conflict)
    }
}

impl Destination<'_> {
    /// An endpoint's own port comes before its Service's.
    fn overridden(self, overrides: &Overrides) -> Option<PortHandling> {
        let (first, second) = match self {
            Self::Address(address) => (address.port(), None),
            Self::Endpoint(port, address) => (address.port(), Some(port.number)),
            Self::Service(port) => (port.number, None),
        };
        overrides
            .get(&first)
            .or_else(|| overrides.get(&second?))
            .copied()
    }
}

impl Decision {
    /// Makes this the decision of a listener that terminates TLS, and says whether the backend is
    /// declared to want it encrypted again.
    pub fn decrypt(&mut self) -> bool {
        let inside = |it: &Declaration| app_protocol::decrypted(&it.app_protocol);
        let is_encrypted = self.declares_tls();
        if is_encrypted && self.reason == Reason::Declared {
            let each = self
                .declarations
                .iter()
                .map(|it| inside(it).unwrap_or(it.handling()));
            (self.handling, self.reason) = agree(each);
        }
        is_encrypted
    }

    /// Whether the port is declared as HTTP or WebSocket within TLS.
    pub fn declares_tls(&self) -> bool {
        let is_tls = |declaration: &Declaration| {
            app_protocol::decrypted(&declaration.app_protocol).is_some()
        };
        self.reason != Reason::Override && self.declarations.iter().any(is_tls)
    }

    /// What the operator should know of this decision.
    pub fn warnings(&self) -> Vec<String> {
        let doubts = self.declarations.iter().filter_map(|declaration| {
            let doubt = app_protocol::handling(&declaration.app_protocol).err()?;
            Some(format!("{declaration}, which {doubt}"))
        });
        let conflict = (self.reason == Reason::Conflict).then(|| {
            let contested = self.declarations.iter().all(|it| it.handling().is_http())
                && !self.handling.is_http();
            let cause = if contested {
                "a pod of another namespace has this address too"
            } else {
                "declarations disagree"
            };
            format!(
                "{cause}, so the port is {}: {}",
                self.handling,
                self.grounds()
            )
        });
        doubts.chain(conflict).collect()
    }

    /// What was declared, what was observed, and how to mend it.
    pub fn mismatch_note(&self, port: u16, observed: Option<Protocol>) -> String {
        let observed = match observed {
            Some(name) if name.is_http() => "the server does not answer in HTTP".to_owned(),
            Some(name) => format!("the connection carries {name}"),
            None => "the connection does not carry HTTP".to_owned(),
        };
        let mend = match self.declarations.iter().find_map(|it| it.service.as_ref()) {
            _ if self.reason == Reason::Override => "Change the override to tcp".to_owned(),
            Some(service) => format!(
                "Set appProtocol: tcp on this port of Service {service}, and of any slice that is written by hand"
            ),
            None => "Set appProtocol: tcp on this port".to_owned(),
        };
        format!("port {port}: {}, but {observed}. {mend}", self.grounds())
    }

    /// Who said so, in words.
    pub fn grounds(&self) -> String {
        if self.reason == Reason::Override {
            return format!("the operator's override says {}", self.handling);
        }
        let each: Vec<_> = self
            .declarations
            .iter()
            .map(Declaration::to_string)
            .collect();
        each.join("; ")
    }
}

impl Declaration {
    pub fn handling(&self) -> PortHandling {
        app_protocol::handling_or_opaque(Some(&self.app_protocol))
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.object)?;
        if let Some(service) = self
            .service
            .as_ref()
            .filter(|_| self.kind == Kind::EndpointSlice)
        {
            write!(f, " of Service {service}")?;
        }
        write!(f, " declares {:?}", self.app_protocol)
    }
}

// The names that the first release had.
#[doc(hidden)]
pub use self::Outcome as Standing;
