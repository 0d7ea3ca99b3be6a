//! Writes the status of AccessPolicies.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::{Arc, Mutex},
};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    condition,
    pacing::{PAUSE, skip_object},
    policy::PolicyStatus,
};
use crate::{
    core::{
        access::AccessPolicy,
        catalog::{Catalog, Change, Name, Object},
        model::lock,
    },
    io::discovery::Discovery,
    kube::{Api, ApiError, POLICIES},
};

pub struct PolicyWriter<'a> {
    api: &'a Api,
    discovery: &'a Discovery,
    /// The namespaces in which a policy or a pod has changed.
    due: Mutex<BTreeSet<Arc<str>>>,
}

/// The status that the API server has, by each policy's UID.
type Written = HashMap<Box<str>, PolicyStatus>;

impl<'a> PolicyWriter<'a> {
    pub fn new(api: &'a Api, discovery: &'a Discovery) -> Self {
        Self {
            api,
            discovery,
            due: Mutex::default(),
        }
    }

    /// Follows up a change that is in `catalog` already.
    pub fn changed(&self, catalog: &Catalog, change: &Change) {
        let objects = change.removed.iter().chain(&change.added);
        let relevant =
            objects.filter(|object| matches!(object, Object::Policy(_) | Object::Workload(_)));
        let namespaces = relevant.map(|object| &object.name().namespace);
        let with_policies = namespaces.filter(|name| catalog.policies_in(name).next().is_some());
        lock(&self.due).extend(with_policies.cloned());
    }

    /// Brings every policy up to date, and then those of the namespaces that change.
    pub async fn write_until(&self, end: Instant) -> Result<(), ApiError> {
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
                for policy in due
                    .iter()
                    .flat_map(|namespace| catalog.policies_in(namespace))
                {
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
        let earlier = written
            .entry(policy.uid.clone().unwrap_or_default())
            .or_default();
        let status = PolicyStatus::new(policy, catalog, earlier, &condition::now());
        if status == *earlier {
            return Ok(());
        }
        let Name { name, namespace } = &policy.name;
        let change = json!({"status": status});
        match self
            .api
            .patch_status(&POLICIES.of(Some(namespace)), name, &change)
            .await
        {
            Ok(()) => *earlier = status,
            Err(error) => skip_object(error)?,
        }
        Ok(())
    }
}
