//! `sniff --mesh`: what another mesh would have done with a connection.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
};

use serde::Serialize;

use crate::{
    core::{
        catalog::Name,
        decide::Place,
        model::{PortHandling, Side},
    },
    tools::meshes::{self, Basis, Fate, Harm, Mesh, Opening, PortFacts, Remedy, Survey},
};

/// As much as any mesh's sniffer reads at once.
const OPENING_SIZE: usize = 1024;

pub struct OtherMesh {
    mesh: Mesh,
    /// The ports of each Service.
    ports: HashMap<Name, Vec<KnownPort>>,
    survey: Survey,
}

struct KnownPort {
    facts: PortFacts,
    place: Place,
}

/// The first bytes that either side has sent.
pub struct FirstBytes {
    from: Side,
    bytes: Vec<u8>,
}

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

/// One connection, as far as another mesh would care.
pub struct Connection<'a> {
    pub service: Option<&'a Name>,
    pub port: u16,
    pub destination: Option<SocketAddr>,
    pub first: Option<&'a FirstBytes>,
    pub is_http: bool,
}

impl FirstBytes {
    pub fn new(from: Side, bytes: &[u8]) -> Self {
        Self {
            from,
            bytes: bytes[..bytes.len().min(OPENING_SIZE)].to_vec(),
        }
    }
}

impl OtherMesh {
    pub fn new(mesh: Mesh, survey: Survey) -> Self {
        let mut ports = HashMap::<_, Vec<_>>::new();
        for port in survey.ports() {
            let known = KnownPort {
                facts: port.facts,
                place: port.place.clone(),
            };
            ports.entry(port.service.clone()).or_default().push(known);
        }
        Self {
            mesh,
            ports,
            survey,
        }
    }

    pub fn remedies(&self, harms: &BTreeMap<Place, Harm>, kubectl: &str) -> Vec<Remedy> {
        meshes::remedies(self.mesh, &self.survey, harms, kubectl)
    }

    /// A port that no known Service has is judged as one with no name and no `appProtocol`.
    pub fn judge(&self, connection: &Connection, is_cluster_ip: bool) -> MeshOutcome {
        let known = connection
            .service
            .and_then(|service| self.ports.get(service));
        let is_it = |port: &PortFacts| match is_cluster_ip || connection.destination.is_none() {
            true => port.number == connection.port,
            false => port.target.unwrap_or(port.number) == connection.port,
        };
        let bare = PortFacts {
            number: connection.port,
            ..PortFacts::default()
        };
        let known = known.into_iter().flatten().find(|port| is_it(&port.facts));
        let facts = known.map_or(&bare, |port| &port.facts);
        let decision = (self.mesh.rules().decide)(facts);
        let fate = |first: &FirstBytes| {
            self.mesh.fate(
                facts,
                &decision,
                &Opening {
                    from: first.from,
                    bytes: &first.bytes,
                    is_http: connection.is_http,
                },
            )
        };
        let action = connection.first.map(fate);
        MeshOutcome {
            name: self.mesh,
            handling: decision.handling,
            reason: decision.reason,
            why: decision.why,
            action,
            place: known.map(|port| port.place.clone()),
            server_spoke_first: connection
                .first
                .is_some_and(|first| first.from == Side::Server),
        }
    }
}

impl MeshOutcome {
    pub fn is_harmful(&self) -> bool {
        matches!(self.action, Some(Fate::Delay | Fate::Stall | Fate::Refuse))
    }

    pub fn describe(&self) -> String {
        let action = match self.action {
            None => "may or may not carry it, since its first bytes are not here",
            Some(Fate::Relay) => "would relay it",
            Some(Fate::Http) => "would handle it as HTTP",
            Some(Fate::Delay) => "would hold it for 10 s",
            Some(Fate::Stall) => "would stall it",
            Some(Fate::Refuse) => "would break it",
        };
        format!("{} {action}, since {}", self.name.rules().title, self.why)
    }
}
