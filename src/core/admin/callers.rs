//! `/callers`: who has called a pod.

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Callers {
    /// When the sidecar began to count, in RFC 3339.
    pub since: String,
    /// False if there were more callers than the sidecar has room for.
    pub is_complete: bool,
    pub callers: Vec<CallerRow>,
}

/// One caller's connections to one of the pod's ports.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallerRow {
    pub identity: Option<Arc<str>>,
    /// Set only for a caller with no identity.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// How many connections have reached the application.
    pub connections: u64,
    pub denied: u64,
}
