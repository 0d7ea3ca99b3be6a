//! Services and their slices on the wire.

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::core::catalog;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    name: Name,
    cluster_ips: Vec<IpAddr>,
    ports: Vec<Port>,
    policy: TrafficPolicy,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_external_name: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TrafficPolicy {
    is_headless: bool,
    is_pinned: bool,
    is_local: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    affinity: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Slice {
    kind: Kind,
    name: Name,
    service: Option<Name>,
    source: Source,
    ports: Vec<Port>,
    endpoints: Vec<Endpoint>,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Service,
    EndpointSlice,
    Endpoints,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Source {
    Service,
    Endpoints,
    Itself,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    name: Box<str>,
    number: u16,
    index: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    app_protocol: Option<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
struct Endpoint {
    address: IpAddr,
    ready: bool,
    serving: bool,
    terminating: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Pod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hints: Option<Hints>,
}

#[derive(Serialize, Deserialize)]
struct Pod {
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<Box<str>>,
}

#[derive(Serialize, Deserialize)]
struct Hints {
    nodes: Box<[Box<str>]>,
    zones: Box<[Box<str>]>,
}

impl From<&catalog::Service> for Service {
    fn from(service: &catalog::Service) -> Self {
        Self {
            name: (&service.name).into(),
            cluster_ips: service.cluster_ips.clone(),
            ports: service.ports.iter().map(Port::from).collect(),
            policy: TrafficPolicy {
                is_headless: service.policy.is_headless,
                is_pinned: service.policy.is_pinned,
                is_local: service.policy.is_local,
                affinity: service.policy.affinity,
            },
            is_external_name: service.is_external_name,
        }
    }
}

impl From<Service> for catalog::Service {
    fn from(service: Service) -> Self {
        Self {
            name: service.name.into(),
            cluster_ips: service.cluster_ips,
            ports: service.ports.into_iter().map(Into::into).collect(),
            policy: catalog::TrafficPolicy {
                is_headless: service.policy.is_headless,
                is_pinned: service.policy.is_pinned,
                is_local: service.policy.is_local,
                affinity: service.policy.affinity,
            },
            is_external_name: service.is_external_name,
        }
    }
}

impl From<&catalog::Slice> for Slice {
    fn from(slice: &catalog::Slice) -> Self {
        Self {
            kind: match slice.kind {
                catalog::Kind::Service => Kind::Service,
                catalog::Kind::EndpointSlice => Kind::EndpointSlice,
                catalog::Kind::Endpoints => Kind::Endpoints,
            },
            name: (&slice.name).into(),
            service: slice.service.as_ref().map(Name::from),
            source: match slice.source {
                catalog::Source::Service => Source::Service,
                catalog::Source::Endpoints => Source::Endpoints,
                catalog::Source::Itself => Source::Itself,
            },
            ports: slice.ports.iter().map(Port::from).collect(),
            endpoints: slice.endpoints.iter().map(Endpoint::from).collect(),
        }
    }
}

impl From<Slice> for catalog::Slice {
    fn from(slice: Slice) -> Self {
        let mut endpoints: Vec<_> = slice.endpoints.into_iter().map(Into::into).collect();
        // `collect` may reuse the larger allocation, and a sidecar keeps this for long.
        endpoints.shrink_to_fit();
        Self {
            kind: match slice.kind {
                Kind::Service => catalog::Kind::Service,
                Kind::EndpointSlice => catalog::Kind::EndpointSlice,
                Kind::Endpoints => catalog::Kind::Endpoints,
            },
            name: slice.name.into(),
            service: slice.service.map(Into::into),
            source: match slice.source {
                Source::Service => catalog::Source::Service,
                Source::Endpoints => catalog::Source::Endpoints,
                Source::Itself => catalog::Source::Itself,
            },
            ports: slice.ports.into_iter().map(Into::into).collect(),
            endpoints,
        }
    }
}

impl From<&catalog::Port> for Port {
    fn from(port: &catalog::Port) -> Self {
        Self {
            name: port.name.clone(),
            number: port.number,
            index: port.index,
            app_protocol: port.app_protocol.clone(),
        }
    }
}

impl From<Port> for catalog::Port {
    fn from(port: Port) -> Self {
        Self {
            name: port.name,
            number: port.number,
            index: port.index,
            app_protocol: port.app_protocol,
        }
    }
}

impl From<&catalog::Endpoint> for Endpoint {
    fn from(endpoint: &catalog::Endpoint) -> Self {
        Self {
            address: endpoint.address,
            ready: endpoint.ready,
            serving: endpoint.serving,
            terminating: endpoint.terminating,
            pod: endpoint.pod.as_ref().map(|pod| Pod {
                name: (&pod.name).into(),
                uid: pod.uid.clone(),
            }),
            node: endpoint.node.clone(),
            hints: endpoint.hints.as_ref().map(|hints| Hints {
                nodes: hints.nodes.clone(),
                zones: hints.zones.clone(),
            }),
        }
    }
}

impl From<Endpoint> for catalog::Endpoint {
    fn from(endpoint: Endpoint) -> Self {
        let hints = endpoint.hints.map(|hints| catalog::Hints {
            nodes: hints.nodes,
            zones: hints.zones,
        });
        Self {
            address: endpoint.address,
            ready: endpoint.ready,
            serving: endpoint.serving,
            terminating: endpoint.terminating,
            pod: endpoint.pod.map(|pod| catalog::Pod {
                name: pod.name.into(),
                uid: pod.uid,
            }),
            node: endpoint.node,
            hints: hints.map(Box::new),
        }
    }
}
