//! The message about access: a pod's policies.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::core::{access::PodPolicies, model::printable};

/// The policies that select one pod.
///
/// Any JSON object decodes. A message that was passed over would leave older, wider policies in
/// force, so one that cannot be understood admits nobody.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PodAccess {
    pub policies: PodPolicies,
}

impl<'de> Deserialize<'de> for PodAccess {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let message = Value::deserialize(deserializer)?;
        let policies = PodPolicies::deserialize(&message["policies"]).unwrap_or_else(|error| {
            let cause = printable(&error.to_string());
            PodPolicies::closed("*", &format!("this sidecar cannot read them ({cause})"))
        });
        Ok(Self { policies })
    }
}
