//! A container's probe, as injection hands it to the sidecar.

use serde::{Deserialize, Serialize};

/// The kubelet asks for a probe at this route, followed by the probe's name.
pub const ROUTE: &str = "/probes/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    /// `CONTAINER/KIND`. A lifecycle hook has `/SECRET` after that, since anyone may call.
    pub name: String,
    pub port: u16,
    pub timeout_seconds: u32,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Action {
    Tcp,
    Http {
        https: bool,
        path: String,
        headers: Vec<Header>,
    },
    Grpc {
        service: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    #[serde(default)]
    pub value: String,
}

impl Probe {
    /// The probe's name without a hook's secret, which is safe to log.
    pub fn public_name(&self) -> &str {
        match self.name.match_indices('/').nth(1) {
            Some((end, _)) => &self.name[..end],
            None => &self.name,
        }
    }
}

impl std::str::FromStr for Probe {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}
