//! Where a port's declaration is written, and the command that changes it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::destination::Destination;
use crate::core::{
    catalog::{Catalog, Claim, Kind, Name, Port, Source},
    model::{PortHandling, app_protocol, shell_word},
};

/// One port of one object that people edit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// The port's position among all the object's ports, of any protocol.
    pub index: u16,
    pub port: u16,
    pub app_protocol: Option<String>,
}

/// What would have to be edited to change the decision: the Services, and the slices that do not
/// follow their Service.
pub fn places(catalog: &Catalog, to: Destination) -> Vec<Place> {
    let claims = match to {
        Destination::Address(address) | Destination::Endpoint(_, address) => {
            catalog.claims(address).all
        }
        Destination::Service(port) => port.claims(),
    };
    let mut places: Vec<_> = claims
        .iter()
        .flat_map(|claim| of_claim(catalog, claim))
        .collect();
    places.sort();
    places.dedup();
    places
}

/// The places in which one claim is written.
fn of_claim(catalog: &Catalog, claim: &Claim) -> Vec<Place> {
    let mut places = Vec::new();
    if let Some(service) = claim.service {
        for port in catalog.declared_ports(service, &claim.port.name) {
            places.push(Place::new(Kind::Service, service, port));
        }
    }
    match (claim.source, claim.service) {
        (Source::Endpoints, Some(service)) => {
            places.push(Place::new(Kind::Endpoints, service, claim.port))
        }
        (Source::Itself, _) => places.push(Place::new(claim.kind, claim.object, claim.port)),
        (Source::Service, _) | (Source::Endpoints, None) => {}
    }
    places
}

impl Place {
    pub fn new(kind: Kind, object: &Name, port: &Port) -> Self {
        Self {
            kind,
            namespace: object.namespace.to_string(),
            name: object.name.to_string(),
            index: port.index,
            port: port.number,
            app_protocol: port.app_protocol.as_deref().map(Into::into),
        }
    }

    pub fn handling(&self) -> PortHandling {
        app_protocol::handling_or_opaque(self.app_protocol.as_deref())
    }

    /// A command that sets `appProtocol`, and fails if the ports have been moved since. A merge
    /// patch would not do: it finds a port by number, and so can take 53/UDP for 53/TCP.
    pub fn patch(&self, value: &str, kubectl: &str) -> String {
        let ports = match self.kind {
            Kind::Service => "/spec/ports",
            Kind::EndpointSlice => "/ports",
            Kind::Endpoints => "/subsets/0/ports",
        };
        let patch = json!([
            {"op": "test", "path": format!("{ports}/{}/port", self.index), "value": self.port},
            {"op": "add", "path": format!("{ports}/{}/appProtocol", self.index), "value": value},
        ]);
        let kind = self.kind.into_str().to_ascii_lowercase();
        let object = shell_word(&format!("{kind}/{}", self.name));
        let namespace = shell_word(&self.namespace);
        let patch = shell_word(&patch.to_string());
        format!("{kubectl} --namespace={namespace} patch {object} --type=json -p {patch}")
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = Name {
            name: self.name.as_str().into(),
            namespace: self.namespace.as_str().into(),
        };
        write!(f, "{} {name} port {}", self.kind, self.port)
    }
}
