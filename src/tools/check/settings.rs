//! Checks the `portwise.io/` settings of namespaces and pods, and what a sidecar would break in a pod.

use crate::{
    core::{
        catalog::{
            manifest::{Entry, is_built_in},
            workload::Template,
        },
        yaml::Node,
    },
    inject::{
        annotations::{PREFIX, PodSettings},
        hazards::{CONNECT_WAIT, CONNECT_WAIT_FIX, waits_by_connecting},
        namespace::Namespace,
    },
    tools::{
        cluster::{Injection, requested_settings, would_inject},
        finding::{Code, Remark},
    },
};

pub fn check_namespace(entry: Entry) -> Vec<Remark> {
    if !is_built_in(entry.group) {
        return Vec::new();
    }
    let line = line_of(entry.node, &["metadata"]);
    match Namespace::read(entry.node).pod_defaults() {
        Ok(defaults) => {
            let fix = "Correct the spelling of the name, or remove it from the Namespace";
            let remark = |warning| Code::BadAnnotation.at(line, warning, fix);
            defaults.warnings.into_iter().map(remark).collect()
        }
        Err(cause) => {
            let fix = "Give the setting one valid value, or remove it. Until then, injection refuses the namespace's pods";
            vec![Code::BadAnnotation.at(line, cause.to_string(), fix)]
        }
    }
}

/// Checks a Pod, or a workload and its pod template.
pub fn check_workload(
    entry: Entry,
    template: Template,
    namespace: Option<&Namespace>,
) -> Vec<Remark> {
    let Template(pod) = template;
    let mut remarks = Vec::new();
    match requested_settings(template, namespace) {
        Ok(options) => {
            if would_inject(template, namespace) != Injection::OptedOut {
                remarks.extend(connect_waits(pod, &options));
            }
        }
        Err(cause) => {
            let fix = "Correct the annotation that the message names, or remove it. Until then, injection refuses the pod";
            let line = line_of(pod, &["metadata", "annotations"]);
            remarks.push(Code::BadAnnotation.at(line, cause.to_string(), fix));
        }
    }
    if entry.kind != "pod" {
        remarks.extend(misplaced_annotations(entry.node));
    }
    remarks
}

/// Finds init containers whose wait for a server a sidecar would cut short.
fn connect_waits(pod: &Node, options: &PodSettings) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for container in pod
        .at(&["spec", "initContainers"])
        .into_iter()
        .flat_map(Node::items)
    {
        let words: Vec<_> = ["command", "args"]
            .into_iter()
            .filter_map(|key| container.at(&[key]))
            .flat_map(Node::items)
            .filter_map(Node::as_str)
            .collect();
        if waits_by_connecting(&words, options) {
            let name = container
                .at(&["name"])
                .and_then(Node::as_str)
                .unwrap_or_default();
            let message = format!("init container {name:?} {CONNECT_WAIT}");
            remarks.push(Code::ConnectWait.at(container.line, message, CONNECT_WAIT_FIX));
        }
    }
    remarks
}

/// Finds settings on a workload itself, where injection never sees them.
fn misplaced_annotations(workload: &Node) -> Vec<Remark> {
    let Some(annotations) = workload.at(&["metadata", "annotations"]) else {
        return Vec::new();
    };
    let mut remarks = Vec::new();
    for (key, value) in annotations.pairs("").into_iter().flatten() {
        if key.starts_with(PREFIX) {
            let message = format!("annotation {key} does nothing here");
            let fix = "Move it to the pod template's metadata.annotations";
            remarks.push(Code::BadAnnotation.at(value.line, message, fix));
        }
    }
    remarks
}

fn line_of(node: &Node, keys: &[&str]) -> u64 {
    match node.at(keys) {
        Some(found) => found.line,
        None => 0,
    }
}
