//! The status of an AccessPolicy: whether it is understood, and whether its pods enforce it.

use serde::{Deserialize, Serialize};

use crate::core::{
    access::{AccessPolicy, Gap, PolicyMode},
    catalog::Catalog,
};

/// How many pods a status names. The counts have them all.
const MAX_LISTED: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    observed_generation: Option<u64>,
    selected_pods: usize,
    enforcing_pods: usize,
    not_enforcing: Vec<Exception>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Exception {
    pod: String,
    reason: Gap,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: Option<u64>,
    last_transition_time: String,
}

/// A condition's reason and message. It holds if its reason is its type.
struct Finding {
    reason: &'static str,
    message: String,
}

impl PolicyStatus {
    /// The status that follows the `earlier` one, `now`.
    pub fn new(policy: &AccessPolicy, catalog: &Catalog, earlier: &Self, now: &str) -> Self {
        let pods = catalog.pods_in(&policy.name.namespace);
        let selected = pods.filter(|(_, pod)| !pod.is_pending && policy.selects(&pod.labels));
        let mut status = Self { observed_generation: policy.generation, ..Self::default() };
        for (name, pod) in selected {
            status.selected_pods += 1;
            match pod.gap {
                None => status.enforcing_pods += 1,
                Some(reason) if status.not_enforcing.len() < MAX_LISTED => {
                    status.not_enforcing.push(Exception { pod: name.name.to_string(), reason });
                }
                Some(_) => {}
            }
        }
        let findings = [("Accepted", acceptance(policy)), ("Enforced", status.enforcement(policy))];
        for (kind, Finding { reason, message }) in findings {
            let holds = if reason == kind { "True" } else { "False" };
            let mut conditions = earlier.conditions.iter();
            let same = conditions.find(|earlier| earlier.r#type == kind && earlier.status == holds);
            status.conditions.push(Condition {
                r#type: kind.to_owned(),
                status: holds.to_owned(),
                reason: reason.to_owned(),
                message,
                observed_generation: policy.generation,
                last_transition_time: same
                    .map_or(now, |same| &same.last_transition_time)
                    .to_owned(),
            });
        }
        status
    }

    fn enforcement(&self, policy: &AccessPolicy) -> Finding {
        let Self { selected_pods: selected, enforcing_pods: enforcing, .. } = self;
        if *selected == 0 {
            Finding { reason: "NoPods", message: "it selects no running pod".to_owned() }
        } else if let Some(Exception { pod, reason }) = self.not_enforcing.first() {
            let why = reason.explanation();
            let message = format!("{enforcing} of {selected} pods enforce it; pod {pod} {why}");
            Finding { reason: reason.as_str(), message }
        } else if policy.mode == PolicyMode::Audit {
            Finding { reason: "Audit", message: "it only reports what it would deny".to_owned() }
        } else {
            Finding { reason: "Enforced", message: "every selected pod enforces it".to_owned() }
        }
    }
}

fn acceptance(policy: &AccessPolicy) -> Finding {
    match policy.flaw_and_effect() {
        Some(message) => Finding { reason: "Invalid", message },
        None => Finding { reason: "Accepted", message: "it is understood".to_owned() },
    }
}
