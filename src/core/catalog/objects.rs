//! The Kubernetes objects that a catalog holds, cut down to what the proxy uses.

use std::sync::Arc;

use super::{
    http_route::HttpRoute,
    name::Name,
    running::Workload,
    service::{Port, Service, Slice},
};
use crate::core::access::AccessPolicy;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Object {
    Service(Arc<Service>),
    Slice(Arc<Slice>),
    Route(Arc<HttpRoute>),
    Workload(Arc<Workload>),
    /// No view has a policy. The controller sends a pod's policies in a message of their own.
    Policy(Arc<AccessPolicy>),
}

impl Object {
    pub fn name(&self) -> &Name {
        match self {
            Self::Service(service) => &service.name,
            Self::Slice(slice) => &slice.name,
            Self::Route(route) => &route.name,
            Self::Workload(workload) => &workload.name,
            Self::Policy(policy) => &policy.name,
        }
    }

    pub fn ports(&self) -> &[Port] {
        match self {
            Self::Service(service) => &service.ports,
            Self::Slice(slice) => &slice.ports,
            Self::Route(_) | Self::Workload(_) | Self::Policy(_) => &[],
        }
    }
}
