//! A pod's quality-of-service class, which the sidecar should not lower.

use serde_json::Value;

use super::quantity::{Quantity, Resource};
use crate::inject::json;

/// Whether a pod has a budget for all its containers together, in `spec.resources`.
pub fn has_pod_level_resources(spec: &Value) -> bool {
    json::entries(&spec["resources"]).next().is_some()
}

/// Whether each container of a pod's spec meets the class Guaranteed.
pub fn is_guaranteed_pod(spec: &Value) -> bool {
    json::containers(spec).all(|container| is_guaranteed(&container["resources"]))
}

/// Whether a container with these `resources` meets the class Guaranteed.
pub fn is_guaranteed(resources: &Value) -> bool {
    Resource::ALL.into_iter().all(|resource| {
        let request = Quantity::from_json(&resources["requests"][resource.name()]);
        let limit = Quantity::from_json(&resources["limits"][resource.name()]);
        match (request, limit) {
            (Some(request), Some(limit)) => request.amount == limit.amount,
            // A limit with no request stands for both.
            (None, Some(_)) => true,
            (_, None) => false,
        }
    })
}
