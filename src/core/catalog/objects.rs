//! Kubernetes objects, cut down to what the proxy uses. Only TCP ports are kept.
//!
//! The controller sends them to sidecars as serde writes them, so a field's name is part of the
//! protocol, and a new field needs a default.

use std::{fmt, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Workload, http_route::HttpRoute};
use crate::core::{
    access::AccessPolicy,
    model::{named_enum, printable},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Object {
    Service(Arc<Service>),
    Slice(Arc<Slice>),
    Route(Arc<HttpRoute>),
    #[serde(rename = "workload")]
    Member(Arc<Workload>),
    /// No view has one. A sidecar is told its own pod's apart.
    #[serde(skip)]
    Policy(Arc<AccessPolicy>),
}

/// A name within a namespace. It sorts by name first, so that one name can be found in any namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub name: Arc<str>,
    pub namespace: Arc<str>,
}

named_enum! {
    /// The kinds of object that can declare a protocol.
    Kind {
        Service = "Service",
        EndpointSlice = "EndpointSlice",
        Endpoints = "Endpoints",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    #[serde(with = "wire_name")]
    pub name: Name,
    pub cluster_ips: Vec<IpAddr>,
    pub ports: Vec<Port>,
    pub policy: TrafficPolicy,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_external_name: bool,
}

/// What a Service asks of the choice among its endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrafficPolicy {
    pub is_headless: bool,
    /// By [`Self::ANNOTATION`].
    pub is_pinned: bool,
    /// `internalTrafficPolicy: Local`.
    pub is_local: bool,
    /// The seconds for which a client keeps its endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<u32>,
}

impl TrafficPolicy {
    pub const ANNOTATION: &str = "portwise.io/balancing";

    /// Whether a value of the annotation asks for pinning.
    pub fn pins(value: &str) -> Result<bool, String> {
        match &*value.trim().to_ascii_lowercase() {
            "pinned" => Ok(true),
            "balanced" | "" => Ok(false),
            _ => Err(format!(
                "annotation {}: {value:?} is not pinned or balanced, and counts as pinned",
                Self::ANNOTATION
            )),
        }
    }
}

/// What a slice's ports are copied from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Service,
    Endpoints,
    /// People write it, or a controller that is not Kubernetes' own.
    Itself,
}

impl Source {
    pub const LABEL: &str = "endpointslice.kubernetes.io/managed-by";

    pub fn manager(self) -> Option<&'static str> {
        match self {
            Self::Service => Some("endpointslice-controller.k8s.io"),
            Self::Endpoints => Some("endpointslicemirroring-controller.k8s.io"),
            Self::Itself => None,
        }
    }

    pub fn of(manager: Option<&str>) -> Self {
        [Self::Service, Self::Endpoints]
            .into_iter()
            .find(|it| it.manager() == manager)
            .unwrap_or(Self::Itself)
    }
}

/// An EndpointSlice, or one subset of an Endpoints object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slice {
    pub kind: Kind,
    #[serde(with = "wire_name")]
    pub name: Name,
    /// The Service that it belongs to, which need not exist.
    #[serde(default, with = "wire_name::optional")]
    pub service: Option<Name>,
    pub source: Source,
    pub ports: Vec<Port>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    /// Empty for the only port of a Service.
    pub name: Box<str>,
    pub number: u16,
    /// Its place among all the object's ports, which a patch needs.
    pub index: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hints: Option<Box<Hints>>,
}

/// Whose clients an endpoint is meant for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hints {
    pub nodes: Box<[Box<str>]>,
    pub zones: Box<[Box<str>]>,
}

/// An endpoint's `targetRef`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    #[serde(with = "wire_name")]
    pub name: Name,
    /// Tells a StatefulSet's pod from its predecessor of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Box<str>>,
}

impl Object {
    pub fn name(&self) -> &Name {
        match self {
            Self::Service(service) => &service.name,
            Self::Slice(slice) => &slice.name,
            Self::Route(route) => &route.name,
            Self::Member(workload) => &workload.name,
            Self::Policy(policy) => &policy.name,
        }
    }

    pub fn ports(&self) -> &[Port] {
        match self {
            Self::Service(service) => &service.ports,
            Self::Slice(slice) => &slice.ports,
            Self::Route(_) | Self::Member(_) | Self::Policy(_) => &[],
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}",
            printable(&self.namespace),
            printable(&self.name)
        )
    }
}

/// For people to read. The protocol has `wire_name`.
impl Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A [`Name`] in the protocol: `[namespace, name]`, since either part may hold a slash.
pub(super) mod wire_name {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Name;

    pub fn serialize<S: Serializer>(name: &Name, serializer: S) -> Result<S::Ok, S::Error> {
        [&name.namespace, &name.name].serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
        let [namespace, name] = Deserialize::deserialize(deserializer)?;
        Ok(Name { name, namespace })
    }

    pub mod optional {
        use super::{Deserialize, Deserializer, Name, Serialize, Serializer};

        pub fn serialize<S: Serializer>(
            name: &Option<Name>,
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            name.as_ref()
                .map(|name| [&name.namespace, &name.name])
                .serialize(serializer)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(
            deserializer: D,
        ) -> Result<Option<Name>, D::Error> {
            let parts: Option<[_; 2]> = Deserialize::deserialize(deserializer)?;
            Ok(parts.map(|[namespace, name]| Name { name, namespace }))
        }
    }
}
