//! Moves a pinned connection's bytes, whatever its handling.
//!
//! There is one relay. It reads, shows the bytes to the [`Inspector`](crate::wire::Inspector), and
//! writes the same bytes on; the handlings differ only in what the inspector makes of them.

mod ending;
mod flow;
mod pulse;
mod pump;
mod watcher;

use std::{future::poll_fn, pin::pin, time::Duration};

pub use pulse::Pulse;
use pump::{Pump, Stop};

use crate::{
    model::{Limits, OnMismatch, Sides},
    net::Socket,
    observe::Report,
};

/// What is the same for every connection.
pub struct Settings {
    pub limits: Limits,
    pub on_mismatch: OnMismatch,
    pub head_timeout: Duration,
    /// How many pipes one thread may have.
    pub pipes: usize,
    pub pulse: Pulse,
}

/// Relays until the connection is over, and says in `report` how it ended.
pub async fn run(sockets: &Sides<Socket>, report: &mut Report<'_>, settings: &Settings) {
    let mut pump = Pump::new(sockets, report, settings);
    // The next beat shows that the connection has lasted; after that, only the drain matters.
    let mut wake_up = pin!(settings.pulse.next_beat());
    let mut has_lasted = false;
    loop {
        let stop = poll_fn(|cx| {
            if !has_lasted && wake_up.as_mut().poll(cx).is_ready() {
                has_lasted = true;
                sockets.client.keep_alive();
                sockets.server.keep_alive();
                // Polled this once, to be woken; the pump itself looks at the flag.
                wake_up.set(settings.pulse.drain_begun());
                let _ = wake_up.as_mut().poll(cx);
            }
            pump.poll(cx)
        });
        match stop.await {
            Stop::Yield => tokio::task::yield_now().await,
            Stop::Closed(by, cause) => return pump.close(by, cause),
            // Boxed, so that every idle connection does not carry their timers.
            Stop::Failed(failure) => return Box::pin(pump.pass_on(failure)).await,
            Stop::Refused(refusal) => return Box::pin(pump.refuse(refusal)).await,
        }
    }
}
