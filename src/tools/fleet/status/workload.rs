//! Sums up the pods of one workload, and what their sidecars say of themselves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use crate::{
    core::{catalog::Name, model::MeshMode},
    tools::{
        cluster::{Injection, PodInfo},
        fleet::samples::Samples,
    },
};

/// What a sidecar says of itself.
pub struct SidecarStatus {
    /// `None` for a sidecar that is older than the controller supports.
    version: Option<String>,
    mode: Option<MeshMode>,
    /// The seconds since it last heard from the controller.
    discovery_age: Option<f64>,
    needs_restart: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub name: Name,
    pub pods: usize,
    pub meshed_pods: usize,
    pub versions: BTreeSet<String>,
    pub modes: BTreeSet<MeshMode>,
    /// The greatest among its sidecars, in seconds.
    pub discovery_age: Option<f64>,
    #[serde(skip)]
    pub symptoms: Symptoms,
}

/// What is wrong with some pod of a workload.
#[derive(Default)]
pub struct Symptoms {
    /// How many pods should have a sidecar, and have none.
    pub uninjected: usize,
    /// The pods whose sidecar is older than the controller supports.
    pub unsupported: BTreeSet<Name>,
    pub needs_restart: bool,
    /// Whether a pod runs on a kernel whose nftables cannot match sockets.
    pub lacks_socket_match: bool,
    /// The greatest discovery age among the supported sidecars, in seconds.
    pub discovery_age: f64,
    /// The pods whose sidecar does not answer, each with the cause.
    pub unanswered: BTreeMap<String, String>,
}

impl SidecarStatus {
    pub fn from_metrics(text: &str) -> Self {
        let samples = Samples::read(text);
        Self {
            version: samples
                .active_label("build_info", "version")
                .map(String::from),
            mode: samples
                .active_label("mtls_mode", "mode")
                .and_then(|mode| mode.parse().ok()),
            discovery_age: samples.value("discovery_age_seconds"),
            needs_restart: samples.value("mtls_needs_restart") == Some(1.),
        }
    }
}

/// The mTLS mode that a pod's sidecar reports, or else the one that it was started with.
pub fn mode_in_force(pod: &PodInfo, answer: Option<&Result<SidecarStatus>>) -> Option<MeshMode> {
    if let Some(Ok(status)) = answer
        && status.mode.is_some()
    {
        return status.mode;
    }
    Some(pod.sidecar()?.initial_mode)
}

impl WorkloadStatus {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            pods: 0,
            meshed_pods: 0,
            versions: BTreeSet::new(),
            modes: BTreeSet::new(),
            discovery_age: None,
            symptoms: Symptoms::default(),
        }
    }

    pub fn add(&mut self, pod: &PodInfo, answer: Option<&Result<SidecarStatus>>) {
        self.pods += 1;
        let Some(sidecar) = pod.sidecar() else {
            if pod.injection == Injection::Enabled {
                self.symptoms.uninjected += 1;
            }
            return;
        };
        self.meshed_pods += 1;
        self.modes.extend(mode_in_force(pod, answer));
        self.symptoms.lacks_socket_match |= sidecar.lacks_socket_match;
        match answer {
            Some(Ok(status)) => self.add_status(pod, status),
            Some(Err(error)) => {
                self.symptoms
                    .unanswered
                    .insert(pod.name.name.to_string(), format!("{error:#}"));
                // Without an answer, only the pod's containers can show the sidecar's age.
                if sidecar.lacks_settings_variable {
                    self.symptoms.unsupported.insert(pod.name.clone());
                }
            }
            None => {}
        }
    }

    fn add_status(&mut self, pod: &PodInfo, status: &SidecarStatus) {
        if status.discovery_age > self.discovery_age {
            self.discovery_age = status.discovery_age;
        }
        let symptoms = &mut self.symptoms;
        let Some(version) = &status.version else {
            symptoms.unsupported.insert(pod.name.clone());
            return;
        };
        self.versions.insert(version.clone());
        symptoms.needs_restart |= status.needs_restart;
        symptoms.discovery_age = symptoms
            .discovery_age
            .max(status.discovery_age.unwrap_or_default());
    }
}
