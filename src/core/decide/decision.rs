//! A port's handling, the declarations behind it, and how to put those in words.

use std::{fmt, sync::Arc};

use serde::Serialize;

use crate::core::{
    catalog::{Kind, Name},
    model::{PortHandling, Protocol, Reason, app_protocol},
};

/// How a destination's bytes are handled, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub handling: PortHandling,
    pub reason: Reason,
    /// Every declaration that applies, those that lost included, in sorted order.
    pub declarations: Box<[Declaration]>,
    /// The Service that the destination belongs to; the first by name if there are several.
    pub service: Option<Name>,
}

/// The `appProtocol` that one object gives a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Declaration {
    pub kind: Kind,
    pub object: Name,
    pub service: Option<Name>,
    pub app_protocol: Arc<str>,
}

/// The handling of a port that is declared as each of `handlings`, and the reason for it.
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

impl Decision {
    /// Whether the port is declared as HTTP or WebSocket within TLS.
    pub fn declares_tls(&self) -> bool {
        self.reason != Reason::Override && self.declarations.iter().any(Declaration::is_tls)
    }

    /// What the operator should know of this decision.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for declaration in &self.declarations {
            if let Err(doubt) = app_protocol::handling(&declaration.app_protocol) {
                warnings.push(format!("{declaration}, which {doubt}"));
            }
        }
        if self.reason == Reason::Conflict {
            warnings.push(self.conflict_warning());
        }
        warnings
    }

    /// Says what was declared, what was observed, and how to fix the mismatch.
    pub fn mismatch_note(&self, port: u16, observed: Option<Protocol>) -> String {
        let observed = match observed {
            Some(name) if name.is_http() => "the server does not answer in HTTP".to_owned(),
            Some(name) => format!("the connection carries {name}"),
            None => "the connection does not carry HTTP".to_owned(),
        };
        let service = self
            .declarations
            .iter()
            .find_map(|declaration| declaration.service.as_ref());
        let fix = if self.reason == Reason::Override {
            "Change the override to tcp".to_owned()
        } else if let Some(service) = service {
            format!(
                "Set appProtocol: tcp on this port of Service {service}, and of any slice that is written by hand"
            )
        } else {
            "Set appProtocol: tcp on this port".to_owned()
        };
        format!("port {port}: {}, but {observed}. {fix}", self.grounds())
    }

    /// Names the override or the declarations on which the decision rests.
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

    /// Makes this the decision of a listener that terminates TLS, for which `https` means HTTP.
    pub(super) fn decrypt(&mut self) {
        if self.reason == Reason::Declared && self.declares_tls() {
            let handlings = self
                .declarations
                .iter()
                .map(Declaration::decrypted_handling);
            (self.handling, self.reason) = agree(handlings);
        }
    }

    fn conflict_warning(&self) -> String {
        let are_all_http = self
            .declarations
            .iter()
            .all(|declaration| declaration.handling().is_http());
        let cause = if are_all_http && !self.handling.is_http() {
            "a pod of another namespace has this address too"
        } else {
            "declarations disagree"
        };
        format!(
            "{cause}, so the port is {}: {}",
            self.handling,
            self.grounds()
        )
    }
}

impl Declaration {
    /// The handling that this declaration asks for.
    pub fn handling(&self) -> PortHandling {
        app_protocol::handling_or_opaque(Some(&self.app_protocol))
    }

    fn is_tls(&self) -> bool {
        app_protocol::decrypted(&self.app_protocol).is_some()
    }

    fn decrypted_handling(&self) -> PortHandling {
        app_protocol::decrypted(&self.app_protocol).unwrap_or(self.handling())
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.object)?;
        if self.kind == Kind::EndpointSlice
            && let Some(service) = &self.service
        {
            write!(f, " of Service {service}")?;
        }
        write!(f, " declares {:?}", self.app_protocol)
    }
}
