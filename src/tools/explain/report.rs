//! What `explain` says of one port. These types are also its JSON.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use serde::Serialize;

use super::request::RequestReport;
use crate::core::{
    access::RuleRef,
    catalog::Name,
    decide::Candidate,
    model::{PortHandling, Reason},
    route::Routing,
};

#[derive(Serialize)]
pub struct Explanation {
    pub(super) target: String,
    /// The port's name.
    pub(super) name: Option<String>,
    pub(super) handling: PortHandling,
    pub(super) reason: Reason,
    pub(super) service: Option<Name>,
    pub(super) candidates: Vec<Candidate>,
    pub(super) endpoints: Vec<ExplainedEndpoint>,
    #[serde(flatten)]
    pub(super) routing: Routing,
    /// Set only with `--from`.
    #[serde(flatten)]
    pub(super) access: Option<AccessReport>,
    /// Set only with `--request`, for a Service port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) request: Option<RequestReport>,
    pub(super) warnings: BTreeSet<String>,
    /// The number of the Service port, if the target is one.
    #[serde(skip)]
    pub(super) service_port: Option<u16>,
    /// The handling in the sidecars of a Service's clients, if it differs from that in its pods.
    #[serde(skip)]
    pub(super) client_handling: Option<PortHandling>,
}

#[derive(Serialize)]
pub struct ExplainedEndpoint {
    pub address: SocketAddr,
    /// `None` unless the address is asked about as a Service's endpoint.
    pub ready: Option<bool>,
    pub pod: Option<Name>,
    pub handling: PortHandling,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum AccessOutcome {
    Allowed,
    Denied,
    Unknown,
}

/// Whether a call is allowed, and by which rule.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessReport {
    #[serde(rename = "access")]
    pub outcome: AccessOutcome,
    #[serde(rename = "accessWhy")]
    pub why: String,
    #[serde(rename = "accessRule")]
    pub rule: Option<Arc<RuleRef>>,
    /// Whether the call is allowed only because the policies are in `Audit` mode.
    pub would_deny: bool,
}

impl Explanation {
    /// The target, with the port's name if it has one.
    pub(super) fn title(&self) -> String {
        match &self.name {
            Some(name) => format!("{} ({name})", self.target),
            None => self.target.clone(),
        }
    }

    pub(super) fn reason_in_words(&self) -> &'static str {
        match self.reason {
            Reason::Override => "the operator's word comes first",
            Reason::Declared => "appProtocol is obeyed, and nothing is sniffed",
            Reason::Conflict => "declarations disagree",
            Reason::DiscoveryUnavailable => "nothing is known yet",
            Reason::Sniffed if self.candidates.is_empty() => "no Service or slice lists this port",
            Reason::Sniffed => "no declaration counts, so each connection's first bytes decide",
        }
    }
}

impl AccessReport {
    pub fn allowed(why: impl Into<String>) -> Self {
        Self::new(AccessOutcome::Allowed, why.into())
    }

    pub fn denied(why: impl Into<String>) -> Self {
        Self::new(AccessOutcome::Denied, why.into())
    }

    pub fn unknown(why: impl Into<String>) -> Self {
        Self::new(AccessOutcome::Unknown, why.into())
    }

    fn new(outcome: AccessOutcome, why: String) -> Self {
        Self {
            outcome,
            why,
            rule: None,
            would_deny: false,
        }
    }
}
