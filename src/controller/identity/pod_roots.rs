//! Keeps the controller's roots current in the annotation that pods have been injected with.
//!
//! The kubelet keeps a file in step with it. That file is all that a sidecar has when it starts for
//! the first time or after its node has, and all that one of the first release ever reads.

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

    /// Asks that every pod get these roots. It returns the pass that has tried, once there is one.
    pub fn spread(&self, roots: &str) -> Option<Sweep> {
        self.wanted
            .send_if_modified(|wanted| wanted.replace(roots.to_owned()).as_deref() != Some(roots));
        self.latest
            .borrow()
            .clone()
            .filter(|sweep| sweep.roots == roots)
    }

    pub async fn run(&self, api: &Api) -> ! {
        let mut wanted = self.wanted.subscribe();
        loop {
            let roots = wanted.borrow_and_update().clone();
            let mut is_done = true;
            if let Some(roots) = roots {
                let missed = sweep(api, &roots)
                    .await
                    .inspect_err(|error| warn!("{error}"))
                    .ok();
                is_done = missed.as_ref().is_some_and(Vec::is_empty);
                self.latest.send_replace(missed.map(|missed| Sweep {
                    roots,
                    ended: Instant::now(),
                    missed,
                }));
            }
            while timeout(RETRY_INTERVAL, wanted.changed()).await.is_err() && is_done {}
        }
    }
}

/// Returns the pods that could not be changed.
async fn sweep(api: &Api, roots: &str) -> Result<Vec<Name>, ApiError> {
    let mut behind = Vec::new();
    api.list(&PODS.of(None), |pod| {
        behind.extend(name_if_behind(&pod, roots))
    })
    .await?;
    let count = behind.len();
    let change = &json!({"metadata": {"annotations": {sidecar::CA: roots}}});
    let patches = stream::iter(behind).map(|pod| async move {
        let outcome = api
            .patch(&PODS.of(Some(&pod.namespace)), &pod.name, change)
            .await;
        outcome
            .err()
            .filter(|error| error.status() != Some(404))
            .map(|error| (pod, error))
    });
    let failures: Vec<_> = patches
        .buffer_unordered(MAX_PATCHES)
        .filter_map(async |failure| failure)
        .collect()
        .await;
    match failures.first() {
        Some((_, error)) => warn!("{error}"),
        None => info!("gave {count} pods the controller's roots"),
    }
    Ok(failures.into_iter().map(|(pod, _)| pod).collect())
}

/// A pod that trusts none of `roots` belongs to another installation.
fn name_if_behind(pod: &Value, roots: &str) -> Option<Name> {
    let metadata = &pod["metadata"];
    let has_ended = matches!(
        pod["status"]["phase"].as_str(),
        Some("Succeeded" | "Failed")
    );
    let own = metadata["annotations"][sidecar::CA].as_str()?;
    let name = Name {
        namespace: metadata["namespace"].as_str()?.into(),
        name: metadata["name"].as_str()?.into(),
    };
    (!has_ended && own != roots && shares_a_root(own, roots)).then_some(name)
}
