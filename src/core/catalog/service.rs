//! Services and their EndpointSlices, cut down to what the proxy uses. Only TCP ports are kept.

use std::{net::IpAddr, sync::Arc};

use super::name::Name;
use crate::core::model::UnknownName;

/// The label by which an EndpointSlice names its Service.
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// The kinds of object that can declare a protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(serde::Serialize, serde::Deserialize)]
#[derive(
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames
)]
#[strum(const_into_str, ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum Kind {
    Service,
    EndpointSlice,
    Endpoints,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub name: Name,
    pub cluster_ips: Vec<IpAddr>,
    pub ports: Vec<Port>,
    pub policy: TrafficPolicy,
    pub is_external_name: bool,
}

/// What a Service asks of the choice among its endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrafficPolicy {
    pub is_headless: bool,
    /// Whether [`Self::ANNOTATION`] asks that each connection keep one endpoint.
    pub is_pinned: bool,
    /// Whether the Service has `internalTrafficPolicy: Local`.
    pub is_local: bool,
    /// The seconds for which a client keeps its endpoint.
    pub affinity: Option<u32>,
}

/// A value of [`TrafficPolicy::ANNOTATION`] that means nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "annotation {}: {value:?} is not pinned or balanced, and counts as pinned",
    TrafficPolicy::ANNOTATION
)]
pub struct UnknownBalancing {
    value: String,
}

/// An EndpointSlice, or one subset of an Endpoints object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub kind: Kind,
    pub name: Name,
    /// The Service that the slice belongs to, which need not exist.
    pub service: Option<Name>,
    pub source: Source,
    pub ports: Vec<Port>,
    pub endpoints: Vec<Endpoint>,
}

/// What a slice's ports are copied from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Service,
    Endpoints,
    /// People write the slice, or a controller that is not Kubernetes' own does.
    Itself,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The only port of a Service may have an empty name.
    pub name: Box<str>,
    pub number: u16,
    /// The port's place among all of its object's ports, which a patch needs.
    pub index: u16,
    pub app_protocol: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    pub pod: Option<Pod>,
    pub node: Option<Box<str>>,
    pub hints: Option<Box<Hints>>,
}

/// The nodes and zones whose clients an endpoint is meant for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hints {
    pub nodes: Box<[Box<str>]>,
    pub zones: Box<[Box<str>]>,
}

/// An endpoint's `targetRef`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pod {
    pub name: Name,
    /// Distinguishes a StatefulSet's pod from its predecessor of the same name.
    pub uid: Option<Box<str>>,
}

impl TrafficPolicy {
    pub const ANNOTATION: &str = "portwise.io/balancing";

    /// Whether a value of the annotation asks for pinning.
    pub fn pins(value: &str) -> Result<bool, UnknownBalancing> {
        match &*value.trim().to_ascii_lowercase() {
            "pinned" => Ok(true),
            "balanced" | "" => Ok(false),
            _ => Err(UnknownBalancing {
                value: value.to_owned(),
            }),
        }
    }
}

impl Source {
    pub const LABEL: &str = "endpointslice.kubernetes.io/managed-by";

    /// Reads the value of a slice's [`Self::LABEL`].
    pub fn of(manager: Option<&str>) -> Self {
        match manager {
            Some("endpointslice-controller.k8s.io") => Self::Service,
            Some("endpointslicemirroring-controller.k8s.io") => Self::Endpoints,
            _ => Self::Itself,
        }
    }
}
