//! What `sniff` says of one connection. These types are also its JSON.

use std::net::SocketAddr;

use serde::Serialize;

use crate::{
    core::{
        admin::{HTTP_TUNNEL, UNKNOWN_PROTOCOL},
        catalog::Name,
        decide::{Decision, Place},
        model::{Fault, Handling, PortHandling, Protocol, Reason, Sides},
        wire::name::Detail,
    },
    tools::meshes::{Basis, Fate, Mesh},
};

/// What the proxy would do with a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ProxyAction {
    Relay,
    Refuse,
}

/// One connection. The fields have the names and meanings of those of `/connections`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlowReport {
    pub id: u64,
    pub client: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    pub service: Option<Name>,
    pub handling: Handling,
    pub reason: Reason,
    pub declared: Option<PortHandling>,
    pub observed: Option<Protocol>,
    pub detail: Option<Box<Detail>>,
    pub mismatch: bool,
    pub fault: Option<Fault>,
    pub action: ProxyAction,
    pub requests: u64,
    pub bytes_from: Sides<u64>,
    /// Whether every byte that could matter was there.
    pub complete: bool,
    /// Whether the connection's HTTP/1 has ended in a CONNECT or an unknown upgrade.
    #[serde(skip)]
    pub is_http_tunnel: bool,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mesh: Option<MeshOutcome>,
}

/// What another mesh would have done with a connection.
#[derive(Serialize)]
pub struct MeshOutcome {
    pub name: Mesh,
    pub handling: PortHandling,
    pub reason: Basis,
    pub why: String,
    /// `None` if the connection's first bytes are not known.
    pub action: Option<Fate>,
    /// The Service's port, if it is known.
    #[serde(skip)]
    pub place: Option<Place>,
    #[serde(skip)]
    pub server_spoke_first: bool,
}

impl FlowReport {
    /// The report on a connection that has carried nothing yet.
    pub fn new(decision: &Decision) -> Self {
        Self {
            id: 1,
            client: None,
            destination: None,
            service: decision.service.clone(),
            handling: decision.handling.initial(),
            reason: decision.reason,
            declared: match decision.handling {
                PortHandling::Sniff => None,
                declared => Some(declared),
            },
            observed: None,
            detail: None,
            mismatch: false,
            fault: None,
            action: ProxyAction::Relay,
            requests: 0,
            bytes_from: Sides::default(),
            complete: true,
            is_http_tunnel: false,
            notes: Vec::new(),
            mesh: None,
        }
    }

    /// The name of the protocol that the connection has carried. `None` if its bytes say nothing.
    pub fn content(&self) -> Option<&'static str> {
        if self.is_http_tunnel {
            return Some(HTTP_TUNNEL);
        }
        let is_opaque = self.handling == Handling::Opaque;
        let lost_framing = self.mismatch || (is_opaque && self.fault.is_some());
        if let Some(protocol) = self.observed
            && !(protocol.is_http() && lost_framing)
        {
            return Some(protocol.into_str());
        }
        let has_bytes = self.bytes_from != Sides::default();
        if self.complete && has_bytes && (lost_framing || is_opaque) {
            return Some(UNKNOWN_PROTOCOL);
        }
        None
    }

    /// The other mesh's outcome, if that mesh would have held up or broken the connection.
    pub fn harm(&self) -> Option<&MeshOutcome> {
        let mesh = self.mesh.as_ref()?;
        match mesh.action? {
            Fate::Delay | Fate::Stall | Fate::Refuse => Some(mesh),
            Fate::Relay | Fate::Http => None,
        }
    }
}
