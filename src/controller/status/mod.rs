//! Writes the status of AccessPolicies, from one elected replica, and only where it changes.

mod election;
mod policy;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use election::Election;
use policy::PolicyStatus;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::{
    core::{
        access::AccessPolicy,
        catalog::{Catalog, Change, Name, Object},
        model::lock,
    },
    io::{backoff::Backoff, discovery::Discovery},
    kube::{Api, ApiError, POLICIES},
};

/// Changes that come within this long of each other are written as one.
const PAUSE: Duration = Duration::from_millis(500);
/// How often all is read afresh, to mend what others have overwritten.
const RESYNC: Duration = Duration::from_secs(10 * 60);

pub struct StatusWriter<'a> {
    api: &'a Api,
    discovery: &'a Discovery,
    lease: Name,
    /// The namespaces in which a policy or a pod has changed.
    due: Mutex<BTreeSet<Arc<str>>>,
}

/// What the API server has, by each policy's UID.
type Written = HashMap<Box<str>, PolicyStatus>;

impl<'a> StatusWriter<'a> {
    pub fn new(api: &'a Api, discovery: &'a Discovery, lease: Name) -> Self {
        Self { api, discovery, lease, due: Mutex::default() }
    }

    /// Follows up a change that is in `catalog` already.
    pub fn changed(&self, catalog: &Catalog, change: &Change) {
        let objects = change.removed.iter().chain(&change.added);
        let relevant =
            objects.filter(|object| matches!(object, Object::Policy(_) | Object::Member(_)));
        let namespaces = relevant.map(|object| &object.name().namespace);
        let with_policies = namespaces.filter(|name| catalog.policies_in(name).next().is_some());
        lock(&self.due).extend(with_policies.cloned());
    }

    pub async fn run(&self) -> ! {
        // A cluster with no policy needs no Lease, and no right to one.
        while self.discovery.catalog().is_none_or(|catalog| catalog.policies().next().is_none()) {
            sleep(PAUSE).await;
        }
        let mut election = Election::new(self.api, &self.lease);
        loop {
            election.win().await;
            tokio::select! {
                () = election.hold() => {}
                never = self.lead() => never,
            }
        }
    }

    async fn lead(&self) -> ! {
        let mut backoff = Backoff::default();
        loop {
            match self.write_until(Instant::now() + RESYNC).await {
                Ok(()) => backoff.reset(),
                Err(error) => warn!("{error}"),
            }
            backoff.pause().await;
        }
    }

    /// Brings every policy up to date, and then those of the namespaces that change.
    async fn write_until(&self, end: Instant) -> Result<(), ApiError> {
        let mut written = Written::new();
        let note = |policy: Value| {
            let uid = policy["metadata"]["uid"].as_str().unwrap_or_default();
            let status = PolicyStatus::deserialize(&policy["status"]).unwrap_or_default();
            written.insert(uid.into(), status);
            let namespace = policy["metadata"]["namespace"].as_str();
            lock(&self.due).extend(namespace.map(Arc::from));
        };
        self.api.list(&POLICIES.of(None), note).await?;
        while Instant::now() < end {
            if self.discovery.has_current_policies() {
                let due = mem::take(&mut *lock(&self.due));
                let catalog = self.discovery.catalog().unwrap_or_default();
                for policy in due.iter().flat_map(|namespace| catalog.policies_in(namespace)) {
                    self.write(policy, &catalog, &mut written).await?;
                }
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }

    async fn write(
        &self,
        policy: &AccessPolicy,
        catalog: &Catalog,
        written: &mut Written,
    ) -> Result<(), ApiError> {
        // This thread also follows the cluster.
        tokio::task::coop::consume_budget().await;
        let earlier = written.entry(policy.uid.clone().unwrap_or_default()).or_default();
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let status = PolicyStatus::new(policy, catalog, earlier, &now);
        if status == *earlier {
            return Ok(());
        }
        let Name { name, namespace } = &policy.name;
        let change = json!({"status": status});
        match self.api.patch_status(&POLICIES.of(Some(namespace)), name, &change).await {
            Ok(()) => *earlier = status,
            Err(error) if error.status() == Some(404) => {}
            // One that the API server will not take must not hold up the others.
            Err(error) if matches!(error.status(), Some(400 | 413 | 422)) => warn!("{error}"),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
