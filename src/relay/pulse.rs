//! The two things that wake a connection from outside: a slow beat, and the drain.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::sync::{Notify, futures::Notified};

const BEAT: Duration = Duration::from_secs(2);

/// Turning keepalive on takes four system calls for each leg, which a short connection need not
/// pay. One beat for all costs less than a timer for each.
#[derive(Default)]
pub struct Pulse {
    beat: Notify,
    beats: AtomicU32,
    /// Held so that a connection sees a beat's count and its wake-up both, or neither.
    beating: Mutex<()>,
    drain: Notify,
    is_draining: AtomicBool,
}

impl Pulse {
    /// Beats for ever.
    pub async fn beat(&self) {
        loop {
            tokio::time::sleep(BEAT).await;
            let _held = self.beating.lock();
            self.beats.fetch_add(1, SeqCst);
            self.beat.notify_waiters();
        }
    }

    pub fn begin_drain(&self) {
        self.is_draining.store(true, SeqCst);
        self.drain.notify_waiters();
        self.beat.notify_waiters();
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(SeqCst)
    }

    pub(super) fn beats(&self) -> u32 {
        self.beats.load(SeqCst)
    }

    /// The beats so far, and a future that completes at the next or when the drain begins.
    pub(super) fn next_beat(&self) -> (u32, Notified<'_>) {
        let _held = self.beating.lock();
        (self.beats(), self.beat.notified())
    }

    /// Completes if the drain begins from now on. Check [`Self::is_draining`] after calling this.
    pub fn drain_begun(&self) -> Notified<'_> {
        self.drain.notified()
    }
}
