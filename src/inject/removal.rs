//! Takes the sidecar out of a pod.

use serde_json::Value;

use super::{
    annotations::INJECT_LABEL, containers, error::InjectError, json::prune, probes,
    receipt::Receipt,
};
use crate::core::model::sidecar;

/// Undoes an injection, and returns whether there was anything to undo.
pub fn remove(pod: &mut Value) -> Result<bool, InjectError> {
    let before = pod.clone();
    let receipt = Receipt::read(pod)?;
    if let Some(spec) = pod.get_mut("spec") {
        prune(spec, "initContainers", remove_injected_items);
        prune(spec, "volumes", remove_injected_items);
        probes::restore(spec, &receipt.probes)?;
    }
    prune(pod, "metadata", |metadata| {
        prune(metadata, "annotations", remove_annotations);
        prune(metadata, "labels", |labels| remove_labels(labels, &receipt));
    });
    Ok(*pod != before)
}

fn remove_injected_items(list: &mut Value) {
    if let Some(items) = list.as_array_mut() {
        items.retain(|item| !containers::is_injected(item));
    }
}

fn remove_annotations(annotations: &mut Value) {
    let Some(annotations) = annotations.as_object_mut() else {
        return;
    };
    for name in [sidecar::RECEIPT, sidecar::CA, sidecar::GUARDS] {
        annotations.shift_remove(name);
    }
}

fn remove_labels(labels: &mut Value, receipt: &Receipt) {
    // A pod that has opted out since its injection keeps that label.
    let has_added_label = receipt.labelled && labels[INJECT_LABEL] == "enabled";
    let Some(labels) = labels.as_object_mut() else {
        return;
    };
    labels.shift_remove(sidecar::VERSION_LABEL);
    if has_added_label {
        labels.shift_remove(INJECT_LABEL);
    }
}
