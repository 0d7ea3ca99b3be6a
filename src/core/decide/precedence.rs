//! Every rule and object that has a word on a destination, and how it fared.

use serde::Serialize;

use super::{Decision, Destination, Overrides};
use crate::core::{
    catalog::{Catalog, Claim, Kind, Name},
    model::{PortHandling, Reason, app_protocol, named_enum},
};

named_enum! {
    Outcome {
        Won = "won",
        Conflict = "conflict",
        Lost = "lost",
        /// It lists the port, and declares nothing.
        Silent = "silent",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub result: Outcome,
    /// `None` for the override.
    pub kind: Option<Kind>,
    pub object: Option<Name>,
    pub app_protocol: Option<String>,
    pub why: &'static str,
}

/// `decision` is what [`decide`](super::decide) made of the other arguments.
pub fn candidates(
    overrides: &Overrides,
    catalog: &Catalog,
    to: Destination,
    decision: &Decision,
) -> Vec<Candidate> {
    let (claims, silenced) = match to {
        Destination::Address(address) | Destination::Endpoint(_, address) => {
            (catalog.claims(address).all, catalog.silenced(address))
        }
        Destination::Service(port) => (port.claims(), Vec::new()),
    };
    let mut all = Vec::new();
    if let Some(handling) = to.overridden(overrides) {
        let result = Outcome::Won;
        let why = "the operator's override comes before any declaration";
        all.push(Candidate {
            result,
            kind: None,
            object: None,
            app_protocol: Some(handling.to_string()),
            why,
        });
    }
    for claim in &claims {
        let (result, why) = standing(claim, decision);
        all.push(candidate(claim, result, why));
        // What a slice's Service says counts only where no slice lists the port.
        let Some(service) = claim.service.filter(|_| claim.kind != Kind::Service) else {
            continue;
        };
        for port in catalog.declared_ports(service, &claim.port.name) {
            let lower = |it: Option<&str>| it.map(str::to_ascii_lowercase);
            if port.app_protocol.is_some()
                && lower(port.app_protocol.as_deref()) != lower(claim.app_protocol())
            {
                let own = Claim {
                    kind: Kind::Service,
                    object: service,
                    port,
                    ..*claim
                };
                all.push(candidate(
                    &own,
                    Outcome::Lost,
                    "a slice lists the port, and slices come first",
                ));
            }
        }
    }
    let declared = silenced
        .iter()
        .filter(|(claim, _)| claim.app_protocol().is_some());
    all.extend(declared.map(|(claim, why)| candidate(claim, Outcome::Lost, why)));
    all.sort();
    all.dedup();
    all
}

fn standing(claim: &Claim, decision: &Decision) -> (Outcome, &'static str) {
    let Some(value) = claim.app_protocol() else {
        return (Outcome::Silent, "it lists the port with no appProtocol");
    };
    match decision.reason {
        Reason::Override => (Outcome::Lost, "the override comes first"),
        Reason::Conflict if decision.handling == PortHandling::Opaque => {
            (Outcome::Conflict, "not all agree, so the port is opaque")
        }
        Reason::Conflict => (
            Outcome::Conflict,
            "all name a kind of HTTP, so the port is http1",
        ),
        _ if app_protocol::handling(value).is_err() => {
            (Outcome::Won, "its value is in doubt, so the port is opaque")
        }
        _ if claim.kind == Kind::Service => (
            Outcome::Won,
            "no slice lists the port, so the Service speaks",
        ),
        _ => (Outcome::Won, "it declares the port"),
    }
}

fn candidate(claim: &Claim, result: Outcome, why: &'static str) -> Candidate {
    let kind = Some(claim.kind);
    let object = Some(claim.object.clone());
    Candidate {
        result,
        kind,
        object,
        app_protocol: claim.app_protocol().map(Into::into),
        why,
    }
}
