//! The signal that the proxy is shutting down.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::{Notify, futures::Notified};

#[derive(Default)]
pub struct Drain {
    has_begun: AtomicBool,
    notify: Notify,
}

impl Drain {
    pub fn begin(&self) {
        self.has_begun.store(true, SeqCst);
        self.notify.notify_waiters();
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(SeqCst)
    }

    /// Completes if the drain begins from now on. Check [`Self::has_begun`] after calling this.
    pub fn begun(&self) -> Notified<'_> {
        self.notify.notified()
    }
}
