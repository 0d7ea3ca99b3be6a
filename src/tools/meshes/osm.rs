//! Open Service Mesh, after `pkg/k8s/client.go` and `pkg/envoy/lds/inmesh.go`.

use super::rules::{Basis, Fate, MeshDecision, PortFacts, Rules};
use crate::{core::model::PortHandling, inject::annotations::Key};

pub const RULES: Rules = Rules {
    title: "OSM",
    version: "1.2.4",
    decide,
    sniff: |_| Fate::Relay,
    h2c: "grpc",
    containers: &["osm-init"],
    domain: "openservicemesh.io",
    equivalents: &[
        (
            "openservicemesh.io/inbound-port-exclusion-list",
            Key::SkipInboundPorts,
        ),
        (
            "openservicemesh.io/outbound-port-exclusion-list",
            Key::SkipOutboundPorts,
        ),
        (
            "openservicemesh.io/outbound-ip-range-exclusion-list",
            Key::SkipOutboundCidrs,
        ),
    ],
};

/// With `tcp`, OSM waits for the client to speak.
pub const SERVER_FIRST: &str = "tcp-server-first";
const PROTOCOLS: [(&str, PortHandling); 4] = [
    (SERVER_FIRST, PortHandling::Opaque),
    ("http", PortHandling::Http1),
    ("tcp", PortHandling::Opaque),
    ("grpc", PortHandling::H2c),
];

fn decide(port: &PortFacts) -> MeshDecision {
    match &port.app_protocol {
        Some(value) => by_app_protocol(value),
        None => by_port_name(&port.name),
    }
}

fn by_app_protocol(value: &str) -> MeshDecision {
    for (protocol, handling) in PROTOCOLS {
        if protocol.eq_ignore_ascii_case(value) {
            let why = format!("appProtocol {value:?} names the protocol");
            return MeshDecision::new(handling, Basis::Declared, why);
        }
    }
    let why = format!("appProtocol {value:?} is unknown, so the port gets no listener");
    MeshDecision::new(PortHandling::Opaque, Basis::Unsupported, why)
}

fn by_port_name(name: &str) -> MeshDecision {
    for (protocol, handling) in PROTOCOLS {
        if name.starts_with(&format!("{protocol}-")) {
            let why = format!("the port's name begins with {protocol}-");
            return MeshDecision::new(handling, Basis::PortName, why);
        }
    }
    let why =
        "it has no appProtocol and no prefix such as tcp- in its name, and the default is HTTP";
    MeshDecision::new(PortHandling::Http1, Basis::Default, why)
}

pub fn is_server_first(port: &PortFacts) -> bool {
    let deciding = port.app_protocol.as_ref().unwrap_or(&port.name);
    deciding.to_ascii_lowercase().starts_with(SERVER_FIRST)
}
