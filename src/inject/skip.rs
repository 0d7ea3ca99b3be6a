//! The pods that get no sidecar, whatever their namespace says.

use std::fmt;

use serde_json::Value;

use super::{
    annotations::{INJECT_LABEL, NotSwitch, switch},
    error::InjectError,
    json,
};

/// Why a pod is admitted without a sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    OptedOut,
    HostNetwork,
    Windows,
    MirrorPod,
}

/// Why this pod gets no sidecar. `None` if it may have one.
pub fn skip_reason(pod: &Value) -> Result<Option<SkipReason>, InjectError> {
    let metadata = &pod["metadata"];
    let spec = &pod["spec"];
    if opts_out(&metadata["labels"]).map_err(InjectError::InjectLabel)?
        || opts_out(&metadata["annotations"]).map_err(InjectError::InjectAnnotation)?
    {
        return Ok(Some(SkipReason::OptedOut));
    }
    if spec["hostNetwork"] == true {
        return Ok(Some(SkipReason::HostNetwork));
    }
    if spec["os"]["name"] == "windows" || spec["nodeSelector"]["kubernetes.io/os"] == "windows" {
        return Ok(Some(SkipReason::Windows));
    }
    let mirror = metadata["annotations"].get("kubernetes.io/config.mirror");
    if mirror.is_some() {
        return Ok(Some(SkipReason::MirrorPod));
    }
    if json::items(&spec["containers"]).is_empty() {
        return Err(InjectError::NoContainers);
    }
    Ok(None)
}

/// Whether these labels or annotations turn injection off.
fn opts_out(entries: &Value) -> Result<bool, NotSwitch> {
    match json::scalar(&entries[INJECT_LABEL]) {
        Some(value) => Ok(!switch(&value)?),
        None => Ok(false),
    }
}

impl SkipReason {
    /// The reason as a clause about the pod, to follow "since".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::OptedOut => "it has opted out",
            Self::HostNetwork => {
                "it uses hostNetwork, so the redirect would take the node's traffic"
            }
            Self::Windows => "it runs on Windows",
            Self::MirrorPod => "it only mirrors a static pod",
        }
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.explanation())
    }
}
