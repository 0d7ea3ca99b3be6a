//! The policies that select one pod, with its ports' names resolved.
//!
//! The controller sends them as serde writes them. A field that a sidecar does not know makes them
//! unreadable to it, so a new one needs a capability.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AccessPolicy, PodProfile, PolicyMode, Rule, Source};
use crate::core::model::PortRef;

/// How many pairs of a source and a port one pod's policies may have. A policy counts as one more.
pub const MAX_GRANTS: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PodPolicies {
    /// Those that enforce come first.
    pub all: Vec<PodPolicy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PodPolicy {
    /// `NAMESPACE/NAME`.
    pub name: Arc<str>,
    pub mode: PolicyMode,
    pub rules: Vec<PodRule>,
    /// Why it admits nobody, whatever its author has meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PodRule {
    pub from: Vec<Source>,
    /// `None` for all. It is empty if the pod has none of the names.
    pub ports: Option<Vec<u16>>,
}

impl PodPolicies {
    /// Picks those of a namespace's policies that select `pod`.
    pub fn select<'a>(
        policies: impl Iterator<Item = &'a Arc<AccessPolicy>>,
        pod: &PodProfile,
    ) -> Self {
        let mut selecting: Vec<_> = policies
            .filter(|policy| policy.selects(&pod.labels))
            .collect();
        selecting.sort_by_key(|policy| (policy.mode, &policy.name));
        let mut all = Vec::new();
        let mut grants = 0;
        for policy in selecting {
            let mut resolved = PodPolicy {
                name: policy.name.to_string().into(),
                mode: policy.mode,
                rules: policy
                    .rules
                    .iter()
                    .map(|rule| PodRule::resolve(rule, pod))
                    .collect(),
                flaw: policy.flaw_and_effect(),
            };
            grants += 1 + resolved.rules.iter().map(PodRule::grants).sum::<usize>();
            if grants > MAX_GRANTS {
                resolved.rules.clear();
                resolved.flaw = Some(format!(
                    "a pod's policies may pair {MAX_GRANTS} callers and ports, so this one and those after it admit nobody"
                ));
                all.push(resolved);
                break;
            }
            all.push(resolved);
        }
        Self { all }
    }

    /// Stands for policies that cannot be told. It admits nobody.
    pub fn closed(name: &str, why: &str) -> Self {
        let flaw = Some(format!("{why}, so nobody is admitted"));
        let mode = PolicyMode::Enforce;
        Self {
            all: vec![PodPolicy {
                name: name.into(),
                mode,
                rules: Vec::new(),
                flaw,
            }],
        }
    }

    /// Whether any of them is more than an audit.
    pub fn enforces(&self) -> bool {
        self.all
            .iter()
            .any(|policy| policy.mode == PolicyMode::Enforce)
    }

    /// The name of the first policy that has a flaw, and that flaw.
    pub fn first_flaw(&self) -> Option<(&str, &str)> {
        self.all
            .iter()
            .find_map(|policy| Some((&*policy.name, policy.flaw.as_deref()?)))
    }
}

impl PodRule {
    fn resolve(rule: &Rule, pod: &PodProfile) -> Self {
        let numbers = |port: &PortRef| match port {
            PortRef::Number(number) => vec![*number],
            PortRef::Name(name) => pod.ports_named(name).collect(),
        };
        let ports = rule
            .ports
            .as_ref()
            .map(|ports| ports.iter().flat_map(numbers).collect());
        Self {
            from: rule.from.clone(),
            ports,
        }
    }

    pub fn covers(&self, port: u16) -> bool {
        self.ports
            .as_ref()
            .is_none_or(|ports| ports.contains(&port))
    }

    fn grants(&self) -> usize {
        self.from.len() * self.ports.as_ref().map_or(1, |ports| ports.len().max(1))
    }
}
