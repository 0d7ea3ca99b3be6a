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
    Member(Arc<Workload>),
    /// No view has a policy. The controller sends a pod's policies in a message of their own.
    Policy(Arc<AccessPolicy>),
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

// BRIDGE: in running.rs, drop `Serialize, Deserialize`, every `#[serde]` attribute and the import
// of `objects::wire_name`; then delete this module.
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
}
