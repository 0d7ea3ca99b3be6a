//! A pod, or the template of the pods that a workload would make.

use std::{collections::BTreeMap, net::IpAddr};

use super::entry::{Entry, is_built_in};
use crate::core::{model::parse_port, yaml::Node};

/// A Pod object, or the pod template inside a workload.
#[derive(Clone, Copy)]
pub struct Template<'a>(pub &'a Node);

/// The keys that lead from an object of this kind, in lower case, to its pod.
pub fn path_to_pod(kind: &str) -> Option<&'static [&'static str]> {
    match kind {
        "pod" => Some(&[]),
        "deployment"
        | "statefulset"
        | "daemonset"
        | "job"
        | "replicaset"
        | "replicationcontroller" => Some(&["spec", "template"]),
        "cronjob" => Some(&["spec", "jobTemplate", "spec", "template"]),
        _ => None,
    }
}

impl<'a> Template<'a> {
    /// Finds the pod in an object. `None` for a kind that has no pod.
    pub fn of(entry: Entry<'a>) -> Option<Self> {
        if !is_built_in(entry.group) {
            return None;
        }
        entry.node.at(path_to_pod(entry.kind)?).map(Self)
    }

    /// The pod's `labels` or `annotations`, as `key` says.
    pub fn metadata(self, key: &str) -> BTreeMap<String, String> {
        match self.at(&["metadata", key]) {
            Some(mapping) => mapping.strings(),
            None => BTreeMap::new(),
        }
    }

    /// The init containers, and then the others.
    pub fn containers(self) -> impl Iterator<Item = &'a Node> {
        ["initContainers", "containers"]
            .into_iter()
            .filter_map(move |key| self.at(&["spec", key]))
            .flat_map(Node::items)
    }

    /// Each TCP container port's name, which may be empty, and its number.
    pub fn ports(self) -> Vec<(String, u16)> {
        self.containers()
            .filter_map(|container| container.at(&["ports"]))
            .flat_map(Node::items)
            .filter_map(tcp_port)
            .collect()
    }

    pub fn ips(self) -> Vec<IpAddr> {
        let listed = self
            .at(&["status", "podIPs"])
            .into_iter()
            .flat_map(Node::items);
        listed
            .filter_map(|entry| entry.at(&["ip"]))
            .chain(self.at(&["status", "podIP"]))
            .filter_map(|ip| ip.as_str()?.trim().parse().ok())
            .collect()
    }

    fn at(self, keys: &[&str]) -> Option<&'a Node> {
        let Self(pod) = self;
        pod.at(keys)
    }
}

/// Reads a container port's name and number. `None` for another protocol than TCP.
fn tcp_port(port: &Node) -> Option<(String, u16)> {
    let text = |key| port.at(&[key]).and_then(Node::as_str);
    if !text("protocol")
        .unwrap_or("TCP")
        .eq_ignore_ascii_case("TCP")
    {
        return None;
    }
    let number = parse_port(text("containerPort")?).ok()?;
    Some((text("name").unwrap_or_default().to_owned(), number))
}
