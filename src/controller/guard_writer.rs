//! Keeps each pod's [`Guards`] in its annotation, where they survive a restart of its node.
//!
//! Every replica writes, so that no election can delay a guard. They all write the same.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Mutex,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::inventory::Inventory;
use crate::{
    core::{
        access::{GuardRecord, Guards, PodProfile},
        catalog::{Catalog, Change, Name},
        model::{lock, sidecar},
    },
    io::{backoff::Backoff, discovery::Discovery},
    kube::{Api, ApiError, PODS},
};

/// Changes that come within this long of each other are written as one.
const PAUSE: Duration = Duration::from_millis(200);
/// How long a guard must have been needless before it is taken out. A replica can see another's
/// annotation before it sees the policy that has called for it.
const LOWERING_DELAY: Duration = Duration::from_secs(3);
const MAX_PATCHES: usize = 8;

pub struct GuardWriter<'a> {
    api: &'a Api,
    discovery: &'a Discovery,
    inventory: &'a Inventory,
    /// The pods whose annotations may be wrong.
    due: Mutex<BTreeSet<Name>>,
}

/// A change to one pod's annotation.
struct Patch {
    pod: Name,
    uid: Option<Box<str>>,
    guards: Guards,
}

impl<'a> GuardWriter<'a> {
    pub fn new(api: &'a Api, discovery: &'a Discovery, inventory: &'a Inventory) -> Self {
        Self {
            api,
            discovery,
            inventory,
            due: Mutex::default(),
        }
    }

    /// Follows up a change that is in `catalog` already.
    pub fn changed(&self, catalog: &Catalog, change: &Change) {
        lock(&self.due).extend(catalog.pods_touched_by(change).into_iter().cloned());
    }

    pub async fn run(&self) -> ! {
        let mut namespace_changes = self.inventory.namespace_changes();
        namespace_changes.mark_changed();
        let mut known_modes = HashMap::new();
        let mut needless_since = HashMap::new();
        let mut backoff = Backoff::default();
        let mut is_first_pass = true;
        loop {
            sleep(PAUSE).await;
            let Some(catalog) = self.discovery.catalog() else {
                continue;
            };
            if is_first_pass {
                lock(&self.due).extend(catalog.workloads().map(|pod| pod.name.clone()));
                is_first_pass = false;
            }
            if namespace_changes.has_changed().unwrap_or(false) {
                namespace_changes.mark_unchanged();
                let modes = self.inventory.last_modes();
                for (namespace, mode) in &modes {
                    if known_modes.get(namespace) != Some(mode) {
                        let pods = catalog.pods_in(namespace).map(|(name, _)| name.clone());
                        lock(&self.due).extend(pods);
                    }
                }
                known_modes = modes;
            }
            let patches = self.plan(&catalog, &mut needless_since).await;
            match self.write_all(patches).await {
                Ok(()) => backoff.reset(),
                Err(error) => {
                    warn!("{error}; after a reboot, that pod may start without its guards");
                    backoff.pause().await;
                }
            }
        }
    }

    /// Returns the patches that the due pods need now. A pod with a guard that seems needless stays
    /// due, and `needless_since` has the time at which the guard first seemed so.
    async fn plan(
        &self,
        catalog: &Catalog,
        needless_since: &mut HashMap<Name, Instant>,
    ) -> Vec<Patch> {
        let due = mem::take(&mut *lock(&self.due));
        let earlier = mem::take(needless_since);
        let mut patches = Vec::new();
        for pod in due {
            // This thread also follows the cluster.
            tokio::task::coop::consume_budget().await;
            let Some(profile) = catalog.profile_of(&pod) else {
                continue;
            };
            let Some(record) = profile.guard_record else {
                continue;
            };
            let needed = self.needed_guards(catalog, &pod, profile, record);
            let mut guards = needed.union(record.recorded);
            if guards != needed {
                let since = earlier.get(&pod).copied().unwrap_or_else(Instant::now);
                if since.elapsed() >= LOWERING_DELAY && self.is_current() {
                    guards = needed;
                } else {
                    needless_since.insert(pod.clone(), since);
                    lock(&self.due).insert(pod.clone());
                }
            }
            if guards != record.recorded {
                patches.push(Patch {
                    pod,
                    uid: profile.uid.clone(),
                    guards,
                });
            }
        }
        patches
    }

    /// What the annotation should say, by the last that this replica has seen.
    fn needed_guards(
        &self,
        catalog: &Catalog,
        pod: &Name,
        profile: &PodProfile,
        record: GuardRecord,
    ) -> Guards {
        let mut policies = catalog.policies_in(&pod.namespace);
        let is_guarded =
            record.needs_policy_recorded() && policies.any(|policy| policy.guards(&profile.labels));
        let is_strict = match self.inventory.last_mode(&pod.namespace) {
            Some(setting) => record.needs_strict_recorded(setting.mode),
            // A running pod keeps its mode while its namespace's setting is invalid.
            None => record.recorded.is_strict,
        };
        Guards {
            is_guarded,
            is_strict,
        }
    }

    /// Whether this replica can have missed no change to a policy or a namespace.
    fn is_current(&self) -> bool {
        self.discovery.has_current_policies() && self.inventory.has_current_namespaces()
    }

    /// Applies the patches, and returns the last failure. A pod whose patch has failed is due
    /// again.
    async fn write_all(&self, patches: Vec<Patch>) -> Result<(), ApiError> {
        let writes = stream::iter(patches).map(|patch| self.write(patch));
        let mut outcomes = writes.buffer_unordered(MAX_PATCHES);
        let mut last = Ok(());
        while let Some(outcome) = outcomes.next().await {
            if outcome.is_err() {
                last = outcome;
            }
        }
        last
    }

    async fn write(&self, patch: Patch) -> Result<(), ApiError> {
        let Patch { pod, uid, guards } = patch;
        let mut change =
            json!({"metadata": {"annotations": {sidecar::GUARDS: guards.annotation()}}});
        // A UID cannot change, so the patch fails for a later pod of the same name.
        if let Some(uid) = uid {
            change["metadata"]["uid"] = json!(uid);
        }
        match self
            .api
            .patch(&PODS.of(Some(&pod.namespace)), &pod.name, &change)
            .await
        {
            Err(error) if error.status() != Some(404) => {
                lock(&self.due).insert(pod);
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
