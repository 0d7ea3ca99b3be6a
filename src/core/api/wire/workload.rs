//! A running pod on the wire. What AccessPolicies select it by stays with the controller.

use std::{net::IpAddr, ops::RangeInclusive, sync::Arc};

use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::core::{catalog, model::Capabilities};

#[derive(Serialize, Deserialize)]
pub struct Workload {
    name: Name,
    ips: Box<[IpAddr]>,
    terminating: bool,
    created: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mesh: Option<TunnelTarget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    capabilities: Option<Capabilities>,
}

#[derive(Serialize, Deserialize)]
struct TunnelTarget {
    account: Arc<str>,
    port: u16,
    skipped: Vec<RangeInclusive<u16>>,
}

impl From<&catalog::Workload> for Workload {
    fn from(workload: &catalog::Workload) -> Self {
        let mesh = workload.mesh.as_ref().map(|target| TunnelTarget {
            account: target.account.clone(),
            port: target.port,
            skipped: target.skipped.clone(),
        });
        Self {
            name: (&workload.name).into(),
            ips: workload.ips.clone(),
            terminating: workload.terminating,
            created: workload.created.clone(),
            mesh,
            capabilities: workload.capabilities.clone(),
        }
    }
}

impl From<Workload> for catalog::Workload {
    fn from(workload: Workload) -> Self {
        let mesh = workload.mesh.map(|target| catalog::TunnelTarget {
            account: target.account,
            port: target.port,
            skipped: target.skipped,
        });
        Self {
            name: workload.name.into(),
            ips: workload.ips,
            terminating: workload.terminating,
            created: workload.created,
            mesh: mesh.map(Box::new),
            capabilities: workload.capabilities,
            profile: None,
        }
    }
}
