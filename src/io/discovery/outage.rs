//! Whether a sidecar has lost its source, and since when.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use crate::core::model::lock;

/// While it is on, kube-proxy may know better than the proxy does.
#[derive(Default)]
pub struct Outage {
    /// Saves every request the lock.
    is_on: AtomicBool,
    since: Mutex<Option<Instant>>,
}

impl Outage {
    /// Notes that what is known is `age` old, unless an outage is on already.
    pub fn begin(&self, age: Duration) {
        let now = Instant::now();
        lock(&self.since).get_or_insert(now.checked_sub(age).unwrap_or(now));
        self.is_on.store(true, Relaxed);
    }

    pub fn end(&self) {
        self.is_on.store(false, Relaxed);
        *lock(&self.since) = None;
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// How long it has been on.
    pub fn length(&self) -> Option<Duration> {
        self.is_on()
            .then(|| lock(&self.since).map(|since| since.elapsed()))
            .flatten()
    }
}
