//! The restrictions that a pod must still have after its node restarts.
//!
//! A sidecar's saved state is in memory, and a pod's spec cannot change. So when a running pod
//! becomes strict, or an enforcing policy selects it, the controller records that in an annotation.
//! The kubelet makes a file of the annotation, which the sidecar reads as it starts.

use serde::{Deserialize, Serialize};

use crate::core::{
    catalog::MeshSettings,
    model::{MeshMode, sidecar},
    yaml::Node,
};

/// The restrictions that a pod has gained since it was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Guards {
    /// Whether an enforcing AccessPolicy selects the pod.
    pub is_guarded: bool,
    /// Whether the pod's namespace makes it strict.
    pub is_strict: bool,
}

/// The annotation's JSON.
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    guards: Guards,
}

/// What a running pod would start with after a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardRecord {
    /// What the pod's annotation says.
    pub recorded: Guards,
    is_guarded_by_spec: bool,
    /// The pod's mode while its namespace names none. `None` if no namespace could make the pod
    /// stricter than its spec does.
    default_mode: Option<MeshMode>,
}

impl Guards {
    const VERSION: u32 = 1;
    /// Every restriction. An annotation that cannot be understood is read as this.
    pub const ALL: Self = Self {
        is_guarded: true,
        is_strict: true,
    };

    /// Reads the annotation. A pod that has none gets an empty file.
    pub fn parse(text: &str) -> Self {
        if text.is_empty() {
            return Self::default();
        }
        match serde_json::from_str(text) {
            Ok(Stored {
                version: Self::VERSION,
                guards,
            }) => guards,
            _ => Self::ALL,
        }
    }

    /// The value of the annotation, or `None` if the pod needs none.
    pub fn annotation(self) -> Option<String> {
        if self == Self::default() {
            return None;
        }
        let stored = Stored {
            version: Self::VERSION,
            guards: self,
        };
        Some(serde_json::json!(stored).to_string())
    }

    /// Every restriction that either has.
    pub fn union(self, other: Self) -> Self {
        Self {
            is_guarded: self.is_guarded || other.is_guarded,
            is_strict: self.is_strict || other.is_strict,
        }
    }
}

impl GuardRecord {
    /// Reads a pod's record. `None` if its sidecar has no file for one, or never hears from a
    /// controller.
    pub fn read(pod: &Node, settings: &MeshSettings) -> Option<Self> {
        if !settings.has_guards_file || !settings.has_controller_ca || settings.lacks_cluster_dns {
            return None;
        }
        let annotation = pod.at(&["metadata", "annotations", sidecar::GUARDS]);
        let is_permissive = settings.mode == MeshMode::Permissive;
        Some(Self {
            recorded: Guards::parse(annotation.and_then(Node::as_str).unwrap_or_default()),
            is_guarded_by_spec: settings.is_guarded,
            default_mode: if is_permissive {
                settings.default_mode
            } else {
                None
            },
        })
    }

    /// Whether the annotation must say that an enforcing policy selects the pod, given that one
    /// does.
    pub fn needs_policy_recorded(self) -> bool {
        !self.is_guarded_by_spec
    }

    /// Whether the annotation must say that the pod is strict, given its namespace's setting.
    pub fn needs_strict_recorded(self, of_namespace: Option<MeshMode>) -> bool {
        let Some(default) = self.default_mode else {
            return false;
        };
        match of_namespace.unwrap_or(default) {
            MeshMode::Strict => true,
            MeshMode::Permissive => false,
            // A running pod cannot turn mutual TLS off, and keeps its last mode.
            MeshMode::Off => self.recorded.is_strict,
        }
    }
}
