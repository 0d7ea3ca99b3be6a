//! Init containers whose wait for a server a sidecar would cut short.

use super::finding::{Code, Remark};
use crate::{
    core::{catalog::workload::Template, yaml::Node},
    inject::{
        annotations::{Options, SWITCH, switch},
        hazards::{CONNECT_WAIT, CONNECT_WAIT_FIX, waits_by_connecting},
    },
};

pub fn check(template: Template, options: &Options) -> Vec<Remark> {
    let opts_out = |place| {
        template
            .metadata(place)
            .get(SWITCH)
            .is_some_and(|value| switch(value) == Ok(false))
    };
    if opts_out("labels") || opts_out("annotations") {
        return Vec::new();
    }
    let containers = template
        .0
        .at(&["spec", "initContainers"])
        .into_iter()
        .flat_map(Node::items);
    let waits = |container: &&Node| {
        let lists = ["command", "args"]
            .into_iter()
            .filter_map(|key| container.at(&[key]));
        let words: Vec<_> = lists
            .flat_map(Node::items)
            .filter_map(Node::as_str)
            .collect();
        waits_by_connecting(&words, options)
    };
    let remark = |container: &Node| {
        let name = container
            .at(&["name"])
            .and_then(Node::as_str)
            .unwrap_or_default();
        Code::ConnectWait.at(
            container.line,
            format!("init container {name:?} {CONNECT_WAIT}"),
            CONNECT_WAIT_FIX,
        )
    };
    containers.filter(waits).map(remark).collect()
}
