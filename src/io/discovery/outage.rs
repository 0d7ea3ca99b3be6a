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

/// A time without discovery, during which kube-proxy may know the endpoints better than the proxy.
#[derive(Default)]
pub struct Outage {
    /// Whether `since` is set, so that a request need not take the lock to find out.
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

    /// How long the outage has lasted. `None` if there is none.
    pub fn length(&self) -> Option<Duration> {
        if !self.is_on() {
            return None;
        }
        lock(&self.since).map(|since| since.elapsed())
    }
}
