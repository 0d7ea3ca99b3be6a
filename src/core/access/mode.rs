//! How a running pod follows its namespace's `portwise.io/mtls`.

use crate::core::model::MeshMode;

/// What a namespace's setting means for a pod that has none of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModeChange {
    /// The mode that the pod has from now on.
    pub in_force: MeshMode,
    /// The mode that the pod gets only once it is recreated.
    pub after_restart: Option<MeshMode>,
}

/// Works out a running pod's mode. If the namespace names none, the pod's `default` counts.
///
/// A pod that is `off` has other redirect rules, and its peers take it for unmeshed. So only
/// `permissive` and `strict` can replace each other.
pub fn follow(current: MeshMode, default: MeshMode, of_namespace: Option<MeshMode>) -> ModeChange {
    let wanted = of_namespace.unwrap_or(default);
    if (wanted == MeshMode::Off) == (current == MeshMode::Off) {
        ModeChange {
            in_force: wanted,
            after_restart: None,
        }
    } else {
        ModeChange {
            in_force: current,
            after_restart: Some(wanted),
        }
    }
}
