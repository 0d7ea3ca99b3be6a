//! How long a tunnel may begin new connections.

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use crate::io::pki::{Identity, ProvenPeer};

/// An open TCP connection escapes a later NetworkPolicy, so this is how late one can take effect.
const MAX_AGE: Duration = Duration::from_secs(60);

/// It ends after a minute, with either certificate, or when this sidecar gets another certificate
/// or other roots. Both ends keep to it. A connection that has begun goes on.
pub struct Term {
    pub end: Instant,
    identity: Weak<Identity>,
}

impl Term {
    pub fn new(dialled: Instant, identity: &Arc<Identity>, peer: &ProvenPeer) -> Self {
        let expiry = identity.validity.until.min(peer.until);
        let valid_for = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let end = (dialled + MAX_AGE).min(Instant::now() + valid_for.min(MAX_AGE));
        Self { end, identity: Arc::downgrade(identity) }
    }

    pub fn has_ended(&self) -> bool {
        self.end <= Instant::now()
    }

    /// Whether a connection may begin, given the sidecar's `current` identity.
    pub fn holds(&self, current: &Arc<Identity>) -> bool {
        !self.has_ended() && self.identity.as_ptr() == Arc::as_ptr(current)
    }
}
