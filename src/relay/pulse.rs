//! The two things that wake a connection from outside: a slow beat, and the drain.

use std::{
    pin::Pin,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    task::Context,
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

/// One connection's share in the pulse.
pub struct Alarm<'a> {
    pulse: &'a Pulse,
    wake_up: Pin<Box<Notified<'a>>>,
    is_armed: bool,
    /// The beats so far when it was made, until there has been another.
    born: Option<u32>,
}

impl Alarm<'_> {
    /// Sees to it that the drain wakes the task. Returns true once, when a beat has shown that the
    /// connection lasts.
    pub fn has_lasted(&mut self, cx: &mut Context) -> bool {
        let has_lasted = self.born.take_if(|born| *born != self.pulse.beats()).is_some();
        if has_lasted {
            self.wake_up.set(self.pulse.drain_begun());
        }
        // Polling at every turn would take a lock that all connections share.
        if has_lasted || !self.is_armed {
            self.is_armed = true;
            let _ = self.wake_up.as_mut().poll(cx);
        }
        has_lasted
    }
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

    fn beats(&self) -> u32 {
        self.beats.load(SeqCst)
    }

    pub fn alarm(&self) -> Alarm<'_> {
        let _held = self.beating.lock();
        let wake_up = Box::pin(self.beat.notified());
        Alarm { pulse: self, wake_up, is_armed: false, born: Some(self.beats()) }
    }

    /// Completes if the drain begins from now on. Check [`Self::is_draining`] after calling this.
    pub fn drain_begun(&self) -> Notified<'_> {
        self.drain.notified()
    }
}
