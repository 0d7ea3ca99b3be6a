//! The rules that choose a port's handling.

use super::{
    decision::{Decision, Declaration, agree},
    destination::{Destination, Overrides},
};
use crate::core::{
    catalog::{Catalog, Claims},
    model::{PortHandling, Reason},
};

/// Chooses the handling of a connection to `to`. `catalog` is `None` while discovery has no answer.
///
/// An override comes first, and then what Kubernetes declares. A port with neither is sniffed.
pub fn decide(overrides: &Overrides, catalog: Option<&Catalog>, to: Destination) -> Decision {
    let claims = match (to, catalog) {
        (Destination::Service(port), _) => Claims {
            all: port.claims(),
            contested: false,
        },
        (Destination::Address(address) | Destination::Endpoint(_, address), Some(catalog)) => {
            catalog.claims(address)
        }
        (_, None) => Claims::default(),
    };
    let declarations = declarations(&claims);
    let (handling, reason) = if let Some(chosen) = to.overridden(overrides) {
        (chosen, Reason::Override)
    } else if catalog.is_none() {
        (PortHandling::Opaque, Reason::DiscoveryUnavailable)
    } else {
        reconcile(&declarations, &claims)
    };
    let service = match to {
        Destination::Endpoint(port, _) | Destination::Service(port) => Some(port.service),
        Destination::Address(_) => claims.all.iter().filter_map(|claim| claim.service).min(),
    };
    Decision {
        handling,
        reason,
        declarations,
        service: service.cloned(),
    }
}

/// What a listener does about its clients' TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerTls {
    /// The listener leaves TLS to the backend.
    Passthrough,
    /// The listener terminates TLS, so that `https` means HTTP.
    Terminate,
    /// The listener terminates TLS, and uses TLS to its backends too.
    Reencrypt,
}

/// The settings of one listener that bear on a port's handling.
#[derive(Clone, Copy)]
pub struct Decider<'a> {
    pub overrides: &'a Overrides,
    pub tls: ListenerTls,
}

impl<'a> Decider<'a> {
    /// The decider of a listener with no TLS of its own, like a sidecar's.
    pub fn plain(overrides: &'a Overrides) -> Self {
        Self {
            overrides,
            tls: ListenerTls::Passthrough,
        }
    }

    /// Decides for a connection to `to`. The answer is final: no caller changes it.
    pub fn decide(&self, catalog: Option<&Catalog>, to: Destination) -> Decision {
        let mut decision = decide(self.overrides, catalog, to);
        if self.tls != ListenerTls::Passthrough {
            decision.decrypt();
        }
        decision
    }

    /// Whether the backend is declared to need TLS, and this listener would send it plaintext.
    pub fn lacks_backend_tls(&self, decision: &Decision) -> bool {
        self.tls == ListenerTls::Terminate && decision.declares_tls()
    }

    /// Says why this listener cannot serve a connection with this decision, if it cannot.
    pub fn why_unfit(&self, decision: &Decision) -> Option<String> {
        if !self.lacks_backend_tls(decision) {
            return None;
        }
        let grounds = decision.grounds();
        Some(format!(
            "{grounds}, so its backend needs TLS; give this port backend-ca and backend-name"
        ))
    }
}

/// The claims that have an `appProtocol`, sorted and without repeats.
fn declarations(claims: &Claims) -> Box<[Declaration]> {
    let mut declarations = Vec::with_capacity(claims.all.len());
    for claim in &claims.all {
        if let Some(app_protocol) = &claim.port.app_protocol {
            declarations.push(Declaration {
                kind: claim.kind,
                object: claim.object.clone(),
                service: claim.service.cloned(),
                app_protocol: app_protocol.clone(),
            });
        }
    }
    declarations.sort();
    declarations.dedup();
    declarations.into()
}

fn reconcile(declarations: &[Declaration], claims: &Claims) -> (PortHandling, Reason) {
    let handlings = declarations.iter().map(Declaration::handling);
    // One namespace may not make HTTP of a port that another leaves undeclared.
    if claims.contested
        && claims
            .all
            .iter()
            .any(|claim| claim.app_protocol().is_none())
        && handlings.clone().any(PortHandling::is_http)
    {
        return (PortHandling::Opaque, Reason::Conflict);
    }
    agree(handlings)
}
