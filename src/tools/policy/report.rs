//! Makes one suggested policy for each workload of which some sidecar has answered.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{draft::Draft, read::Observations};
use crate::core::access::PolicyMode;

pub struct SuggestedPolicy {
    pub(super) manifest: Value,
    /// What the reader should know before applying it.
    pub(super) notes: Vec<String>,
}

pub fn suggest(observations: &Observations) -> Vec<SuggestedPolicy> {
    // A suggestion is in Audit mode, so one with an enforcing policy's name would turn that off.
    let mut taken_names: BTreeSet<_> = observations
        .cluster
        .policies()
        .filter(|policy| policy.mode == PolicyMode::Enforce)
        .map(|policy| policy.name.clone())
        .collect();
    let mut pods_by_address = BTreeMap::new();
    for pod in observations
        .all_pods
        .pods
        .iter()
        .filter(|pod| pod.has_own_address())
    {
        pods_by_address.extend(pod.ips.iter().map(|ip| (*ip, &pod.name)));
    }

    let mut policies = Vec::new();
    for target in &observations.targets {
        let mut draft = Draft::new(target);
        for seen in target
            .pods
            .iter()
            .filter_map(|pod| observations.callers.get(pod))
        {
            draft.add(seen);
        }
        if draft.has_answers() {
            draft.take_free_name(&mut taken_names);
            policies.push(SuggestedPolicy {
                manifest: draft.manifest(),
                notes: draft.notes(&pods_by_address),
            });
        }
    }
    policies
}
