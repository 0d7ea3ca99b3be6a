//! Lists every override and declaration that bears on a destination, and why it won or lost.

use serde::Serialize;

use super::{
    decision::Decision,
    destination::{Destination, Overrides},
};
use crate::core::{
    catalog::{Catalog, Claim, Kind, Name},
    model::{PortHandling, Reason, app_protocol},
};

/// What became of a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    Won,
    Conflict,
    Lost,
    /// The object lists the port, and declares nothing.
    Silent,
}

/// An override, or one object's entry for a port.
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

/// Lists the candidates for `to`. `decision` is what `decide` has made of the other arguments.
pub fn candidates(
    overrides: &Overrides,
    catalog: &Catalog,
    to: Destination,
    decision: &Decision,
) -> Vec<Candidate> {
    let mut all = Vec::new();
    if let Some(handling) = to.overridden(overrides) {
        all.push(Candidate {
            result: Outcome::Won,
            kind: None,
            object: None,
            app_protocol: Some(handling.to_string()),
            why: "the operator's override comes before any declaration",
        });
    }
    let claims = match to {
        Destination::Address(address) | Destination::Endpoint(_, address) => {
            for (claim, why) in catalog.silenced(address) {
                if claim.app_protocol().is_some() {
                    all.push(candidate(&claim, Outcome::Lost, why));
                }
            }
            catalog.claims(address).all
        }
        Destination::Service(port) => port.claims(),
    };
    for claim in &claims {
        let (result, why) = outcome(claim, decision);
        all.push(candidate(claim, result, why));
        all.extend(overruled_by(claim, catalog));
    }
    all.sort();
    all.dedup();
    all
}

/// The declarations of a slice's Service that differ from the slice's own, and so lose.
fn overruled_by(claim: &Claim, catalog: &Catalog) -> Vec<Candidate> {
    let service = match claim.service {
        Some(service) if claim.kind != Kind::Service => service,
        _ => return Vec::new(),
    };
    let mut overruled = Vec::new();
    for port in catalog.declared_ports(service, &claim.port.name) {
        let Some(of_service) = &port.app_protocol else {
            continue;
        };
        let agrees = matches!(claim.app_protocol(), Some(of_slice) if of_slice.eq_ignore_ascii_case(of_service));
        if !agrees {
            let lost = Claim {
                kind: Kind::Service,
                object: service,
                port,
                ..*claim
            };
            let why = "a slice lists the port, and slices come first";
            overruled.push(candidate(&lost, Outcome::Lost, why));
        }
    }
    overruled
}

fn outcome(claim: &Claim, decision: &Decision) -> (Outcome, &'static str) {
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
    Candidate {
        result,
        kind: Some(claim.kind),
        object: Some(claim.object.clone()),
        app_protocol: claim.app_protocol().map(Into::into),
        why,
    }
}
