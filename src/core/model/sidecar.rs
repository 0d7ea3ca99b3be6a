//! What the proxy, the redirect and the injection must agree on.

use serde::{Deserialize, Serialize};

use super::{Capabilities, MeshMode};

/// The user that the image runs as, and whose connections are not redirected.
pub const UID: u32 = 4140;

pub const OUTBOUND_PORT: u16 = 4140;
pub const INBOUND_PORT: u16 = 4143;
/// Where other sidecars open their tunnels.
pub const MESH_PORT: u16 = 4144;
/// `/ready`, `/live` and `/metrics`, for other hosts.
pub const HEALTH_PORT: u16 = 4190;
/// Every admin route, on loopback.
pub const ADMIN_PORT: u16 = 4191;

/// How many ports, ranges and CIDRs a redirect may skip.
pub const MAX_SKIPS: usize = 1000;

pub const CONTAINER: &str = "portwise-proxy";
pub const REDIRECT_CONTAINER: &str = "portwise-redirect";
/// The annotations that injection writes.
pub const RECEIPT: &str = "portwise.io/injected";
pub const CA: &str = "portwise.io/controller-ca";
/// The annotation in which the controller keeps a pod's [`Guards`](crate::core::access::Guards).
/// It has a prefix of its own, since the last release takes every `portwise.io/` name for a setting.
pub const GUARDS: &str = "state.portwise.io/guards";
/// Of the token with which a sidecar calls the controller.
pub const AUDIENCE: &str = "portwise.io/discovery";
/// The folder of the three files below.
pub const CREDENTIALS: &str = "/var/run/portwise";
pub const TOKEN_FILE: &str = "token";
pub const CA_FILE: &str = "ca.crt";
pub const GUARDS_FILE: &str = "guards.json";
/// The folder, in memory, where a sidecar keeps what it needs after a restart.
pub const STATE: &str = "/var/run/portwise-state";

/// The label that injection writes.
pub const VERSION_LABEL: &str = "portwise.io/version";
/// The environment variable of both containers that holds [`Settings`].
pub const SETTINGS_VARIABLE: &str = "PORTWISE_SETTINGS";
/// The file that the kubelet copies into a container's status when the container ends.
pub const TERMINATION_LOG: &str = "/dev/termination-log";

/// The settings that have no flag, in JSON.
///
/// A released image refuses a flag that it does not know, but passes over a variable. A later
/// version may add fields, and changes the meaning of none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub version: u32,
    /// Whether injection gave the pod the CA with which it can call the controller.
    pub has_controller_ca: bool,
    /// Without that, the sidecar cannot find the controller.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_cluster_dns: bool,
    #[serde(default)]
    pub source_address: SourceAddress,
    #[serde(flatten)]
    pub mesh_port: StoredMeshPort,
    /// Whether an enforcing AccessPolicy selected the pod when it was admitted. Such a pod admits
    /// nobody until it has been told its policies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guarded: bool,
    /// The pod's mode while its namespace names none. `None` if the pod has a setting of its own,
    /// and so does not follow its namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_mode: Option<MeshMode>,
}

named_enum! {
    /// Whose address the application sees as its client's.
    #[derive(Default)]
    SourceAddress {
        #[default]
        Client = "client",
        Pod = "pod",
    }
}

named_enum! {
    /// Which ports of the pod a tunnel to the mesh port may name.
    #[derive(Default)]
    MeshPortAccess {
        /// Only a port to which a SYN from the client's address has lately arrived.
        #[default]
        Knock = "knock",
        /// Any port, whatever the network allows.
        Open = "open",
        /// None, since other pods cannot connect to the mesh port.
        Closed = "closed",
    }
}

/// A [`MeshPortAccess`] as [`Settings`] stores it. `meshPort` is only ever `open` or `closed`,
/// because a CNI agent of the last release refuses any other value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredMeshPort {
    #[serde(default)]
    mesh_port: MeshPortAccess,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    needs_knock: bool,
}

impl From<MeshPortAccess> for StoredMeshPort {
    fn from(access: MeshPortAccess) -> Self {
        if access == MeshPortAccess::Knock {
            return Self {
                mesh_port: MeshPortAccess::Open,
                needs_knock: true,
            };
        }
        Self {
            mesh_port: access,
            needs_knock: false,
        }
    }
}

impl From<StoredMeshPort> for MeshPortAccess {
    fn from(stored: StoredMeshPort) -> Self {
        if stored.mesh_port == Self::Open && stored.needs_knock {
            return Self::Knock;
        }
        stored.mesh_port
    }
}

named_enum! {
    /// Who installs a pod's rules.
    #[derive(Default)]
    Installer {
        /// The pod's first init container, which needs `NET_ADMIN`.
        #[default]
        Init = "init",
        /// The node's CNI agent. The init container only waits for that.
        Cni = "cni",
    }
}

impl Settings {
    pub const VERSION: u32 = 1;
}

/// What `portwise redirect` leaves in [`TERMINATION_LOG`], in JSON.
///
/// A sidecar's hello reaches one replica of the controller, but its pod's status reaches them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub capabilities: Capabilities,
}

impl Report {
    pub const VERSION: u32 = 1;
}

// The names that the first release had.
#[doc(hidden)]
pub use self::MAX_SKIPS as MOST_SKIPS;
