//! How other meshes handle a port, for `--mesh` and `migrate`. Each mesh's rules are in one file.

mod hazards;
mod hints;
mod istio;
mod kuma;
mod linkerd;
pub mod migrate;
mod osm;
mod remedy;
mod survey;

use std::collections::BTreeMap;

pub use hazards::hazard;
pub use hints::{Hint, by_number};
pub use remedy::{Fix, Harm, Remedy, remedies};
use serde::Serialize;
pub use survey::{Survey, SurveyedPort};

use crate::{
    core::model::{PortHandling, Side, named_enum},
    inject::annotations::Key,
};

named_enum! {
    Mesh {
        Istio = "istio",
        Linkerd = "linkerd",
        Kuma = "kuma",
        Osm = "osm",
    }
}

named_enum! {
    /// What has decided.
    Basis {
        Declared = "declared",
        PortName = "port-name",
        Annotation = "annotation",
        KnownPort = "known-port",
        Default = "default",
        Sniffed = "sniffed",
        /// The mesh drops a port whose value it does not know.
        Unsupported = "unsupported",
    }
}

named_enum! {
    /// What a mesh does with one connection.
    Fate {
        Relay = "relay",
        Http = "http",
        /// It is relayed after a timeout.
        Delay = "delay",
        Stall = "stall",
        Refuse = "refuse",
    }
}

type Annotations = BTreeMap<String, String>;

/// All that any mesh reads of one Service port.
#[derive(Clone, Debug, Default)]
pub struct PortFacts {
    pub number: u16,
    pub name: String,
    pub app_protocol: Option<String>,
    /// The pods' port, if that is known.
    pub target: Option<u16>,
    pub is_headless: bool,
    /// The Service's, and those of its pods, each over those of their namespace.
    pub annotations: Annotations,
    pub pod_annotations: Annotations,
}

#[derive(Clone, Debug, Serialize)]
pub struct MeshDecision {
    pub handling: PortHandling,
    pub reason: Basis,
    /// The field or annotation that has decided, if one has.
    pub field: Option<String>,
    pub why: String,
}

/// The first bytes of a connection, as one read would get them.
pub struct Opening<'a> {
    pub from: Side,
    pub bytes: &'a [u8],
    pub is_http: bool,
}

/// One mesh's rules.
pub struct Rules {
    pub title: &'static str,
    /// The release that they follow.
    pub version: &'static str,
    pub decide: fn(&PortFacts) -> MeshDecision,
    /// What its sniffer makes of an opening that is not HTTP.
    sniff: fn(&Opening) -> Fate,
    /// The `appProtocol` for cleartext HTTP/2 that it and portwise both know.
    h2c: &'static str,
    /// The containers that it injects.
    containers: &'static [&'static str],
    /// The domain that its annotations and labels end in.
    domain: &'static str,
    /// Its annotations that mean the same as one of ours.
    equivalents: &'static [(&'static str, Key)],
}

impl Mesh {
    pub fn rules(self) -> &'static Rules {
        match self {
            Self::Istio => &istio::RULES,
            Self::Linkerd => &linkerd::RULES,
            Self::Kuma => &kuma::RULES,
            Self::Osm => &osm::RULES,
        }
    }

    /// The `appProtocol` that gives `handling` there and in portwise.
    pub fn spelling(self, handling: PortHandling) -> &'static str {
        match handling {
            PortHandling::Http1 | PortHandling::Websocket => "http",
            PortHandling::H2c => self.rules().h2c,
            PortHandling::Opaque | PortHandling::Sniff => "tcp",
        }
    }

    pub fn fate(self, port: &PortFacts, decision: &MeshDecision, opening: &Opening) -> Fate {
        let awaits_client = self == Self::Osm && !osm::is_server_first(port);
        match decision.handling {
            _ if decision.reason == Basis::Unsupported => Fate::Refuse,
            PortHandling::Opaque if awaits_client && opening.from == Side::Server => Fate::Stall,
            PortHandling::Opaque => Fate::Relay,
            _ if opening.is_http => Fate::Http,
            PortHandling::Sniff => (self.rules().sniff)(opening),
            // An HTTP proxy dials no server before it has a request.
            _ if opening.from == Side::Server => Fate::Stall,
            _ => Fate::Refuse,
        }
    }
}

impl MeshDecision {
    fn new(handling: PortHandling, reason: Basis, why: impl Into<String>) -> Self {
        let field = match reason {
            Basis::Declared | Basis::Unsupported => Some("appProtocol".to_owned()),
            Basis::PortName => Some("name".to_owned()),
            Basis::KnownPort => Some("port".to_owned()),
            Basis::Annotation | Basis::Default | Basis::Sniffed => None,
        };
        Self {
            handling,
            reason,
            field,
            why: why.into(),
        }
    }

    fn by_annotation(handling: PortHandling, key: &str, why: impl Into<String>) -> Self {
        Self {
            field: Some(key.to_owned()),
            ..Self::new(handling, Basis::Annotation, why)
        }
    }
}
