//! A pod, or the pods that a workload would make. The proxy reads neither; its tools do.

use std::{collections::BTreeMap, net::IpAddr};

use super::manifest::{Entry, is_built_in};
use crate::core::{model::parse_port, yaml::Node};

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
    pub fn of(entry: Entry<'a>) -> Option<Self> {
        entry
            .node
            .at(path_to_pod(entry.kind).filter(|_| is_built_in(entry.group))?)
            .map(Self)
    }

    /// Its `labels` or its `annotations`.
    pub fn metadata(self, key: &str) -> BTreeMap<String, String> {
        self.0
            .at(&["metadata", key])
            .map(Node::strings)
            .unwrap_or_default()
    }

    pub fn containers(self) -> impl Iterator<Item = &'a Node> {
        let lists = ["initContainers", "containers"].into_iter();
        lists
            .filter_map(move |key| self.0.at(&["spec", key]))
            .flat_map(Node::items)
    }

    /// Each TCP container port's name, which may be empty, and its number.
    pub fn ports(self) -> Vec<(String, u16)> {
        let text = |node: &'a Node, key| node.at(&[key]).and_then(Node::as_str);
        let all = self
            .containers()
            .filter_map(|it| it.at(&["ports"]))
            .flat_map(Node::items);
        let tcp =
            all.filter(|it| text(it, "protocol").is_none_or(|it| it.eq_ignore_ascii_case("TCP")));
        tcp.filter_map(|it| {
            Some((
                text(it, "name").unwrap_or_default().to_owned(),
                parse_port(text(it, "containerPort")?).ok()?,
            ))
        })
        .collect()
    }

    pub fn ips(self) -> Vec<IpAddr> {
        let listed = self
            .0
            .at(&["status", "podIPs"])
            .into_iter()
            .flat_map(Node::items);
        let nodes = listed
            .filter_map(|it| it.at(&["ip"]))
            .chain(self.0.at(&["status", "podIP"]));
        nodes
            .filter_map(|it| it.as_str()?.trim().parse().ok())
            .collect()
    }
}
