//! What the redirect container reports back, through its termination message.

use serde::{Deserialize, Serialize};

use crate::core::model::{Capabilities, RedirectFeature};

/// The file that the kubelet copies into a container's status when the container ends.
pub const TERMINATION_LOG: &str = "/dev/termination-log";

const VERSION: u32 = 1;

/// The JSON that `portwise redirect` leaves in [`TERMINATION_LOG`].
///
/// A sidecar's hello reaches one replica of the controller, but its pod's status reaches them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedirectReport {
    version: u32,
    pub capabilities: Capabilities,
}

impl RedirectReport {
    /// The report of a pod that has this release's sidecar, and these features in its redirect.
    pub fn new(installed: &[RedirectFeature]) -> Self {
        Self {
            version: VERSION,
            capabilities: Capabilities::with_installed(installed),
        }
    }
}
