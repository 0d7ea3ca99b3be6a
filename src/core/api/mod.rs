//! What a sidecar and the controller say to each other: JSON messages on a WebSocket.
//!
//! Running sidecars outlive upgrades of the controller, so each side passes over fields and
//! messages that it does not know, and uses a [capability](Capabilities) only once the other has
//! named it. A side that names none speaks version 1.

mod access;
mod answer;
mod network;

use std::{net::IpAddr, time::Duration};

pub use access::{CallerRow, Callers, PodAccess};
pub use answer::{Answer, AnswerFormat, Manifests};
pub use network::Network;
use serde::{Deserialize, Serialize};

use crate::core::{
    catalog::Object,
    model::{Capabilities, MeshMode},
};

pub const PATH: &str = "/v1/discovery";
/// Version 1 has no hello, and its answers are manifests.
pub const VERSION: u32 = 2;
/// The addresses that one sidecar may follow.
pub const MAX_SUBSCRIPTIONS: usize = 4096;
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Either side hangs up when it has heard nothing for this long.
pub const SILENCE: Duration = Duration::from_secs(15);
pub const MAX_CLIENT_MESSAGE_SIZE: usize = 4096;
pub const MAX_SERVER_MESSAGE_SIZE: usize = 16 << 20;

/// A message from a sidecar.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ClientMessage {
    /// The first message, from version 2 on.
    Hello(Hello),
    Subscribe {
        address: IpAddr,
    },
    Unsubscribe {
        address: IpAddr,
    },
    /// A PKCS #10 request in PEM, of which only the public key counts.
    Sign {
        request: String,
    },
    /// Says that the [`ServerMessage::Trust`] with this number is in force.
    Trusted {
        serial: u64,
    },
    /// The answer to a heartbeat. A message from a later release reads as this too.
    #[serde(other)]
    Alive,
}

/// A message from the controller.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ServerMessage {
    /// The first message. It comes again if more of the caller becomes known.
    Welcome {
        #[serde(flatten)]
        caller: Caller,
        /// The controller's own, from version 2 on.
        hello: Option<Hello>,
    },
    /// An answer for a sidecar that has `typed-answers`.
    View(Answer<Vec<Object>>),
    /// An answer for any other.
    Answer(Answer<Manifests>),
    /// The answer to [`ClientMessage::Sign`], and the CAs to trust, both in PEM.
    Certificate { chain: String, ca: String },
    /// The refusal of [`ClientMessage::Sign`].
    Unsigned { why: String },
    /// For a sidecar that has `pushed-trust`. It counts for more than a certificate's `ca`.
    Trust {
        serial: u64,
        #[serde(flatten)]
        roots: Roots,
    },
    /// For a sidecar that has `pushed-trust`.
    Network(Network),
    /// For a sidecar that has `access-policy`: all the policies that select its pod.
    Access(PodAccess),
    /// For a sidecar that has `access-policy`: its namespace's `portwise.io/mtls`, if that has one.
    /// None is sent while the value is invalid.
    NamespaceMode { mode: Option<MeshMode> },
    /// The age of the controller's own state, in milliseconds.
    Heartbeat { age: u32 },
    #[serde(other)]
    Unknown,
}

/// The CAs that a sidecar is to trust, in PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roots {
    /// Those of its peers. `None` if the controller has no CA for the mesh.
    pub mesh: Option<String>,
    /// Those of the controller.
    pub controller: String,
}

/// What one side says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// For logs. No behaviour depends on it.
    pub release: String,
    pub capabilities: Capabilities,
}

/// Who a sidecar's token says that it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    pub namespace: String,
    pub service_account: String,
    /// Absent if the token is bound to no pod.
    pub pod_uid: Option<String>,
    pub node: Option<String>,
    pub zone: Option<String>,
    /// Whether the controller has a CA for the mesh.
    #[serde(default)]
    pub may_enrol: bool,
}

impl Hello {
    /// That of this release.
    pub fn own() -> Self {
        Self {
            version: VERSION,
            release: env!("CARGO_PKG_VERSION").to_owned(),
            capabilities: Capabilities::own(),
        }
    }
}
