//! How a finding tells the user to set a port's `appProtocol`.

use crate::core::decide::Place;

pub enum FixStyle {
    /// In words, for manifests.
    Edit,
    /// As a command, for a live cluster.
    Patch { kubectl: String },
}

impl FixStyle {
    pub fn set_app_protocol(&self, place: &Place, value: &str) -> String {
        match self {
            Self::Edit => format!("set appProtocol: {value} on {place}"),
            Self::Patch { kubectl } => place.patch(value, kubectl),
        }
    }
}
