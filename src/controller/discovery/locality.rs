//! Finds the node and the zone of a sidecar's pod.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tracing::debug;

use crate::{
    controller::{Controller, inventory::Node},
    core::{api::Caller, catalog::Name},
    io::backoff::Backoff,
    kube::{ApiError, NODES, PODS},
};

/// The most calls at once for what neither the token nor the watch on Nodes has.
pub const MAX_LOOKUPS: usize = 32;
/// How long the welcome waits for the sidecar's zone. If that comes later, a second welcome
/// follows.
pub const WELCOME_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns `caller` with its node and zone. A failed look-up is repeated for as long as that may
/// help.
pub async fn locate(controller: &Controller, mut caller: Caller, pod: Option<&Name>) -> Caller {
    let mut backoff = Backoff::default();
    loop {
        match fill_in(controller, &mut caller, pod).await {
            Ok(()) => return caller,
            Err(error) => {
                debug!("no zone for a sidecar: {error}");
                if matches!(error.status(), Some(403 | 404)) {
                    return caller;
                }
            }
        }
        backoff.pause().await;
    }
}

async fn fill_in(
    controller: &Controller,
    caller: &mut Caller,
    pod: Option<&Name>,
) -> Result<(), ApiError> {
    let Controller {
        api,
        inventory,
        locality_lookups,
        ..
    } = controller;
    // Before Kubernetes 1.30, a token names no node.
    if caller.node.is_none()
        && let Some(pod) = pod
    {
        let _permit = locality_lookups.acquire().await;
        let object: Value = api.get(&PODS.of(Some(&pod.namespace)), &pod.name).await?;
        caller.node = object["spec"]["nodeName"].as_str().map(String::from);
    }
    let Some(node) = &caller.node else {
        return Ok(());
    };
    caller.zone = match inventory.node(node) {
        Some(watched) => watched.zone,
        None => {
            let _permit = locality_lookups.acquire().await;
            Node::read(&api.get(&NODES.of(None), node).await?).zone
        }
    };
    Ok(())
}
