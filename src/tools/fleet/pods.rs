//! The little that is kept of each pod of a cluster.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::Value;

use crate::{
    core::{
        catalog::{MeshSettings, Name, workload::Template},
        model::Capability,
        yaml::Node,
    },
    inject::annotations::{SWITCH, switch},
    kube::{Api, ApiError, PODS},
    tools::{policy::workload_name, source},
};

/// A running pod with a network of its own.
pub struct Pod {
    pub name: Name,
    pub workload: Name,
    pub ips: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
    pub ports: Vec<(String, u16)>,
    /// `None` if it has no sidecar.
    pub sidecar: Option<MeshSettings>,
    /// What it says itself of injection.
    pub wants_sidecar: Option<bool>,
}

pub async fn list(api: &Api, namespace: Option<&str>) -> Result<Vec<Pod>, ApiError> {
    let mut pods = Vec::new();
    api.list(&PODS.of(namespace), |pod| pods.extend(Pod::read(pod)))
        .await?;
    Ok(pods)
}

impl Pod {
    /// Whether its redirect has reported what it can do, and has left out `capability`.
    pub fn has_lost(&self, capability: Capability) -> bool {
        let Some(sidecar) = &self.sidecar else {
            return false;
        };
        !sidecar.capabilities.is_empty() && !sidecar.capabilities.contains(capability)
    }

    pub(super) fn read(pod: Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        let is_running =
            pod["status"]["phase"] == "Running" && metadata["deletionTimestamp"].is_null();
        if !is_running || pod["spec"]["hostNetwork"] == true {
            return None;
        }
        let owner = metadata["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|owner| owner["controller"] == true);
        let workload = workload_name(metadata, owner).into();
        let says = |key: &str| {
            metadata[key][SWITCH]
                .as_str()
                .and_then(|value| switch(value).ok())
        };
        let wants_sidecar = says("annotations")
            .filter(|wants| !wants)
            .or(says("labels"));
        let node = Node::from(pod);
        let template = Template(&node);
        let name = source::name_of(&node)?;
        Some(Self {
            workload: Name {
                name: workload,
                namespace: name.namespace.clone(),
            },
            name,
            ips: template.ips(),
            labels: template.metadata("labels"),
            ports: template.ports(),
            sidecar: MeshSettings::read(&node),
            wants_sidecar,
        })
    }
}
