//! Finds out whether the API server reaches the webhook, which neither side can see for itself.
//!
//! The probe is the dry run of a ConfigMap, since the right to try a pod is the right to make one.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::kube::{Api, CONFIG_MAPS};

/// This label brings a ConfigMap to the webhook, which changes the label's value.
const LABEL: &str = "portwise.io/webhook-check";
const PASSED: &str = "passed";
/// A cluster may have several API servers, and each learns of the webhook for itself.
const PASSES_IN_A_ROW: u32 = 10;
const INTERVAL: Duration = Duration::from_millis(100);

/// Returns a probe as the webhook admits it.
pub(super) fn passed(probe: &Value) -> Value {
    let mut probe = probe.clone();
    if let Some(label) = probe
        .pointer_mut("/metadata/labels")
        .and_then(|labels| labels.get_mut(LABEL))
    {
        *label = PASSED.into();
    }
    probe
}

/// Waits until the webhook answers for `namespace`, which is the controller's.
pub async fn wait(api: &Api, namespace: &str, timeout: Duration) -> Result<()> {
    let metadata = json!({"name": "portwise-webhook-check", "labels": {LABEL: "pending"}});
    let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let deadline = Instant::now() + timeout;
    let mut passes = 0;
    while passes < PASSES_IN_A_ROW {
        let failure = match api
            .try_create(&CONFIG_MAPS.of(Some(namespace)), &probe)
            .await
        {
            Ok(admitted) if admitted["metadata"]["labels"][LABEL] == PASSED => None,
            Ok(_) => Some("the API server goes on without it".to_owned()),
            Err(error) => Some(error.to_string()),
        };
        match failure {
            None => passes += 1,
            Some(cause) if Instant::now() >= deadline => {
                bail!("the webhook does not answer: {cause}")
            }
            Some(_) => passes = 0,
        }
        sleep(INTERVAL).await;
    }
    Ok(())
}
