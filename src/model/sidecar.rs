//! What the proxy, the redirect and the injection must agree on.

/// The user that the image runs as, and whose connections are not redirected.
pub const UID: u32 = 4140;

pub const OUTBOUND_PORT: u16 = 4140;
pub const INBOUND_PORT: u16 = 4143;
/// `/ready`, `/live` and `/metrics`, for other hosts.
pub const HEALTH_PORT: u16 = 4190;
