//! The messages about access: a pod's policies, and the callers that its sidecar has seen.

use std::{net::IpAddr, sync::Arc};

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

/// The admin route `/callers`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Callers {
    /// When the sidecar began to count, in RFC 3339.
    pub since: String,
    /// False if there were more callers than the sidecar has room for.
    pub is_complete: bool,
    pub callers: Vec<CallerRow>,
}

/// One caller's connections to one of the pod's ports.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallerRow {
    pub identity: Option<Arc<str>>,
    /// The address is given only for a caller with no identity.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// The connections that have reached the application.
    pub connections: u64,
    pub denied: u64,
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
