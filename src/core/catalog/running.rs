//! A running pod, cut down to what says whether and how it takes mutual TLS, and from whom.

use std::{cmp::Ordering, net::IpAddr, ops::RangeInclusive, sync::Arc};

use super::{mesh_settings::MeshSettings, name::Name, workload::Template};
use crate::core::{
    access::PodProfile,
    model::{Capabilities, show_port_range},
    yaml::Node,
};

/// A pod that has an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub name: Name,
    pub ips: Box<[IpAddr]>,
    pub terminating: bool,
    /// When the pod was created, in RFC 3339, which sorts as text.
    pub created: Box<str>,
    /// How to open a tunnel to the pod. `None` if it takes plaintext only.
    pub mesh: Option<Box<TunnelTarget>>,
    /// What the pod's sidecar can do. `None` if it has no sidecar.
    pub capabilities: Option<Capabilities>,
    /// What AccessPolicies select by. This is never sent to a sidecar.
    pub profile: Option<Arc<PodProfile>>,
}

/// What a client needs to know to open a tunnel to a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TunnelTarget {
    pub account: Arc<str>,
    pub port: u16,
    /// The ports that are reached without the sidecar.
    pub skipped: Vec<RangeInclusive<u16>>,
}

impl Workload {
    /// `None` for a pod that has no address, or has ended and given it up.
    pub(super) fn read(name: Name, pod: &Node) -> Option<Self> {
        let mut ips: Vec<_> = Template(pod)
            .ips()
            .iter()
            .map(IpAddr::to_canonical)
            .collect();
        ips.sort();
        ips.dedup();
        if ips.is_empty() || has_ended(pod) {
            return None;
        }
        let settings = MeshSettings::read(pod);
        let mesh = match &settings {
            Some(settings) if settings.takes_tunnels() => {
                Some(Box::new(TunnelTarget::new(pod, settings)))
            }
            _ => None,
        };
        let created = pod.str_at(&["metadata", "creationTimestamp"]);
        Some(Self {
            name,
            ips: ips.into(),
            terminating: pod.str_at(&["metadata", "deletionTimestamp"]).is_some(),
            created: created.unwrap_or_default().into(),
            mesh,
            profile: Some(PodProfile::read(pod, settings.as_ref()).into()),
            capabilities: settings.map(|settings| settings.capabilities),
        })
    }

    /// Orders the pods that list one address, with the one that really has it first.
    pub(super) fn precedence(&self, other: &Self) -> Ordering {
        (self.terminating.cmp(&other.terminating))
            .then_with(|| other.created.cmp(&self.created))
            .then_with(|| self.name.cmp(&other.name))
            // Two files can describe one pod. Then the one that asks for mutual TLS counts.
            .then_with(|| other.mesh.is_some().cmp(&self.mesh.is_some()))
            .then_with(|| self.tie_breaker().cmp(&other.tie_breaker()))
    }

    /// An arbitrary key, so that the order in which two files are read decides nothing.
    fn tie_breaker(&self) -> Option<impl Ord> {
        let mesh = self.mesh.as_deref()?;
        let skipped: Vec<_> = mesh.skipped.iter().map(show_port_range).collect();
        Some((skipped, &mesh.account, mesh.port))
    }
}

impl TunnelTarget {
    fn new(pod: &Node, settings: &MeshSettings) -> Self {
        let account = pod.str_at(&["spec", "serviceAccountName"]);
        Self {
            account: account.unwrap_or("default").into(),
            port: settings.mesh_port,
            skipped: settings.skipped_inbound.clone(),
        }
    }
}

fn has_ended(pod: &Node) -> bool {
    let phase = pod.str_at(&["status", "phase"]).unwrap_or_default();
    phase.eq_ignore_ascii_case("Succeeded") || phase.eq_ignore_ascii_case("Failed")
}
