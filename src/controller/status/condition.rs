//! A condition, as Kubernetes objects have them in their status.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: Option<u64>,
    last_transition_time: String,
}

/// What a condition is to say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    /// Makes a finding that holds if its reason is the same word as its type.
    pub fn new(kind: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            kind,
            holds: reason == kind,
            reason,
            message: message.into(),
        }
    }

    /// Makes the condition as of `now`. It keeps its time from `earlier` if its status is the same.
    pub fn condition(self, generation: Option<u64>, earlier: &[Condition], now: &str) -> Condition {
        let status = if self.holds { "True" } else { "False" };
        let same = earlier
            .iter()
            .find(|earlier| earlier.r#type == self.kind && earlier.status == status);
        let since = match same {
            Some(same) => &same.last_transition_time,
            None => now,
        };
        Condition {
            r#type: self.kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.to_owned(),
            message: self.message,
            observed_generation: generation,
            last_transition_time: since.to_owned(),
        }
    }
}

pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
