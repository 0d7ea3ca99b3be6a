//! Keeps the controller's roots current in the annotation that pods have been injected with.
//!
//! The kubelet keeps a file in step with the annotation. That file is all that a sidecar has when
//! it starts for the first time, or after its node has restarted.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use super::rotation::shares_a_root;
use crate::{
    core::{catalog::Name, model::sidecar},
    kube::{Api, ApiError, PODS},
};

const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const MAX_PATCHES: usize = 8;

pub struct PodRoots {
    wanted: watch::Sender<Option<String>>,
    latest: watch::Sender<Option<Sweep>>,
}

/// One pass over all pods.
#[derive(Clone)]
pub struct Sweep {
    roots: String,
    pub ended: Instant,
    /// The pods that could not be changed.
    pub missed: Vec<Name>,
}

impl PodRoots {
    pub fn new() -> Self {
        Self {
            wanted: watch::Sender::new(None),
            latest: watch::Sender::new(None),
        }
    }

    /// Asks that every pod get these roots. Returns the pass that has tried, once there is one.
    pub fn spread(&self, roots: &str) -> Option<Sweep> {
        let is_new = self.wanted.borrow().as_deref() != Some(roots);
        if is_new {
            self.wanted.send_replace(Some(roots.to_owned()));
        }
        match &*self.latest.borrow() {
            Some(sweep) if sweep.roots == roots => Some(sweep.clone()),
            _ => None,
        }
    }

    /// Makes a pass at each change of the wanted roots, and repeats one that has missed a pod.
    pub async fn run(&self, api: &Api) -> ! {
        let mut wanted = self.wanted.subscribe();
        loop {
            let roots = wanted.borrow_and_update().clone();
            let needs_retry = match roots {
                Some(roots) => self.sweep(api, roots).await,
                None => false,
            };
            if needs_retry {
                let _ = timeout(RETRY_INTERVAL, wanted.changed()).await;
            } else {
                let _ = wanted.changed().await;
            }
        }
    }

    /// Makes one pass, and returns whether it must be repeated.
    async fn sweep(&self, api: &Api, roots: String) -> bool {
        match annotate_pods(api, &roots).await {
            Ok(missed) => {
                let has_missed = !missed.is_empty();
                self.latest.send_replace(Some(Sweep {
                    roots,
                    ended: Instant::now(),
                    missed,
                }));
                has_missed
            }
            Err(error) => {
                warn!("{error}");
                self.latest.send_replace(None);
                true
            }
        }
    }
}

/// Gives every pod of this installation the `roots`, and returns those that could not be changed.
async fn annotate_pods(api: &Api, roots: &str) -> Result<Vec<Name>, ApiError> {
    let mut behind = Vec::new();
    api.list(&PODS.of(None), |pod| {
        behind.extend(name_if_behind(&pod, roots))
    })
    .await?;
    let count = behind.len();
    let change = &json!({"metadata": {"annotations": {sidecar::CA: roots}}});
    let patch = |pod: Name| async move {
        let outcome = api
            .patch(&PODS.of(Some(&pod.namespace)), &pod.name, change)
            .await;
        (pod, outcome)
    };
    let mut outcomes = stream::iter(behind)
        .map(patch)
        .buffer_unordered(MAX_PATCHES);
    let mut missed = Vec::new();
    while let Some((pod, outcome)) = outcomes.next().await {
        if let Err(error) = outcome
            && error.status() != Some(404)
        {
            if missed.is_empty() {
                warn!("{error}");
            }
            missed.push(pod);
        }
    }
    if missed.is_empty() {
        info!("gave {count} pods the controller's roots");
    }
    Ok(missed)
}

/// The pod's name, if its annotation needs the `roots`. A pod that trusts none of them belongs to
/// another installation.
fn name_if_behind(pod: &Value, roots: &str) -> Option<Name> {
    let metadata = &pod["metadata"];
    let has_ended = matches!(
        pod["status"]["phase"].as_str(),
        Some("Succeeded" | "Failed")
    );
    let own = metadata["annotations"][sidecar::CA].as_str()?;
    if has_ended || own == roots || !shares_a_root(own, roots) {
        return None;
    }
    Some(Name {
        namespace: metadata["namespace"].as_str()?.into(),
        name: metadata["name"].as_str()?.into(),
    })
}
