//! `sniff --mesh`: what another mesh would have done with a connection.

use std::collections::{BTreeMap, HashMap};

use super::report::{FlowReport, MeshOutcome};
use crate::{
    core::{catalog::Name, decide::Place, model::Side},
    tools::{
        advice::is_http,
        cluster::Cluster,
        meshes::{self, Harm, Mesh, Opening, PortFacts, Remedy},
    },
};

/// As much as any mesh's sniffer reads at once.
const OPENING_SIZE: usize = 1024;

pub struct OtherMesh {
    pub(super) mesh: Mesh,
    cluster: Cluster,
    /// The ports of each Service.
    ports: HashMap<Name, Vec<MeshPort>>,
}

struct MeshPort {
    facts: PortFacts,
    place: Place,
}

/// The first bytes that either side has sent.
pub struct FirstBytes {
    from: Side,
    bytes: Vec<u8>,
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
    pub fn new(mesh: Mesh, cluster: Cluster) -> Self {
        let mut ports = HashMap::<_, Vec<_>>::new();
        for port in meshes::survey(&cluster) {
            let of_service = ports.entry(port.service.name.clone()).or_default();
            of_service.push(MeshPort {
                facts: port.facts,
                place: port.place.clone(),
            });
        }
        Self {
            mesh,
            cluster,
            ports,
        }
    }

    pub(super) fn remedies(&self, harms: &BTreeMap<Place, Harm>, kubectl: &str) -> Vec<Remedy> {
        meshes::remedies(self.mesh, &meshes::survey(&self.cluster), harms, kubectl)
    }

    /// A port that no known Service has is judged as one with no name and no `appProtocol`.
    pub(super) fn judge(
        &self,
        flow: &FlowReport,
        port: u16,
        first: Option<&FirstBytes>,
    ) -> MeshOutcome {
        let known = self.find_port(flow, port);
        let facts = match known {
            Some(known) => &known.facts,
            None => &PortFacts {
                number: port,
                ..PortFacts::default()
            },
        };
        let decision = self.mesh.decide(facts);
        let is_http = flow.is_http_tunnel || is_http(flow.content().unwrap_or_default());
        let action = first.map(|first| {
            let opening = Opening {
                from: first.from,
                bytes: &first.bytes,
                is_http,
            };
            self.mesh.fate(facts, &decision, &opening)
        });
        MeshOutcome {
            name: self.mesh,
            handling: decision.handling,
            reason: decision.reason,
            why: decision.why,
            action,
            place: known.map(|known| known.place.clone()),
            server_spoke_first: matches!(first, Some(first) if first.from == Side::Server),
        }
    }

    /// The Service port that a connection was for. One to a pod has the number of the target port.
    fn find_port(&self, flow: &FlowReport, number: u16) -> Option<&MeshPort> {
        let is_to_service = match flow.destination {
            Some(address) => self.cluster.catalog().service_at(address.ip()).is_some(),
            None => true,
        };
        self.ports.get(flow.service.as_ref()?)?.iter().find(|port| {
            let dialled = if is_to_service {
                port.facts.number
            } else {
                port.facts.target_or_number()
            };
            dialled == number
        })
    }
}
