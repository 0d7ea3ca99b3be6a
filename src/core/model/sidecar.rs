//! The names, ports and paths on which the proxy, the redirect and the injection must agree.

/// The user that the image runs as, and whose connections are not redirected.
pub const UID: u32 = 4140;

/// The port to which the pod's outbound connections are redirected.
pub const OUTBOUND_PORT: u16 = 4140;
/// The port to which the pod's inbound connections are redirected.
pub const INBOUND_PORT: u16 = 4143;
/// The port on which other sidecars open their tunnels.
pub const MESH_PORT: u16 = 4144;
/// The port that serves `/ready`, `/live` and `/metrics` to other hosts.
pub const HEALTH_PORT: u16 = 4190;
/// The port that serves every admin route, on loopback.
pub const ADMIN_PORT: u16 = 4191;

/// The name of the container that runs the proxy.
pub const CONTAINER: &str = "portwise-proxy";
/// The name of the init container that installs the redirect, or waits for it.
pub const REDIRECT_CONTAINER: &str = "portwise-redirect";

/// The annotation in which injection records how to undo itself.
pub const RECEIPT: &str = "portwise.io/injected";
/// The annotation that holds the CA by which the sidecar verifies the controller.
pub const CA: &str = "portwise.io/controller-ca";
/// The annotation in which the controller keeps a pod's [`Guards`](crate::core::access::Guards).
/// The prefix differs because injection takes every `portwise.io/` annotation for a setting.
pub const GUARDS: &str = "state.portwise.io/guards";
/// The label that holds the tag of the sidecar's image.
pub const VERSION_LABEL: &str = "portwise.io/version";

/// The audience of the token with which a sidecar calls the controller.
pub const AUDIENCE: &str = "portwise.io/discovery";
/// The folder that holds [`TOKEN_FILE`], [`CA_FILE`] and [`GUARDS_FILE`].
pub const CREDENTIALS: &str = "/var/run/portwise";
pub const TOKEN_FILE: &str = "token";
pub const CA_FILE: &str = "ca.crt";
pub const GUARDS_FILE: &str = "guards.json";
/// The folder, in memory, where a sidecar keeps what it needs after a restart.
pub const STATE: &str = "/var/run/portwise-state";
