//! The time in which a tunnel may begin new connections.

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use crate::{
    core::model::Side,
    io::pki::{Identity, ProvenPeer},
};

/// An open TCP connection escapes a later NetworkPolicy, so this is how late one can take effect.
const SERVER_MAX_AGE: Duration = Duration::from_millis(1900);
/// The client stops sooner, so that it does not meet a tunnel which the server has just closed.
const CLIENT_MAX_AGE: Duration = Duration::from_millis(1750);

/// The time in which a tunnel may begin new connections. Both ends enforce it.
///
/// The window closes within two seconds of the tunnel's dial, when either certificate expires, or
/// when this sidecar gets another certificate or other roots. A connection that has begun goes on.
pub struct ReuseWindow {
    pub end: Instant,
    /// The certificate and the roots with which the handshake was made.
    identity: Weak<Identity>,
}

impl ReuseWindow {
    pub fn new(side: Side, dialled: Instant, identity: &Arc<Identity>, peer: &ProvenPeer) -> Self {
        let max_age = match side {
            Side::Client => CLIENT_MAX_AGE,
            Side::Server => SERVER_MAX_AGE,
        };
        let expiry = identity.validity.until.min(peer.until);
        let valid_for = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let end = (dialled + max_age).min(Instant::now() + valid_for.min(max_age));
        Self {
            end,
            identity: Arc::downgrade(identity),
        }
    }

    pub fn has_expired(&self) -> bool {
        self.end <= Instant::now()
    }

    /// Whether a connection may begin now, given the sidecar's `current` identity.
    pub fn is_open(&self, current: &Arc<Identity>) -> bool {
        !self.has_expired() && self.identity.as_ptr() == Arc::as_ptr(current)
    }
}
