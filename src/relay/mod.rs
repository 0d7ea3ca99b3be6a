//! Moves a pinned connection's bytes, whatever its handling.
//!
//! There is one relay. It reads, shows the bytes to the [`Inspector`](crate::wire::Inspector), and
//! writes the same bytes on; the handlings differ only in what the inspector makes of them.

mod drain;
mod ending;
mod flow;
mod pump;
mod watcher;

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

pub use drain::Drain;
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
    pub drain: Drain,
}

/// Relays until the connection is over, and says in `report` how it ended.
pub async fn run(sockets: &Sides<Socket>, report: &mut Report<'_>, settings: &Settings) {
    let mut pump = Pump::new(sockets, report, settings);
    // Polled once, to be woken when the drain begins; the pump itself looks at the flag.
    let mut drain = pin!(settings.drain.begun());
    let _ = poll_fn(|cx| Poll::Ready(drain.as_mut().poll(cx))).await;
    loop {
        match poll_fn(|cx| pump.poll(cx)).await {
            Stop::Yield => tokio::task::yield_now().await,
            Stop::Closed(by, cause) => return pump.close(by, cause),
            // Boxed, so that every idle connection does not carry their timers.
            Stop::Failed(failure) => return Box::pin(pump.pass_on(failure)).await,
            Stop::Refused(refusal) => return Box::pin(pump.refuse(refusal)).await,
        }
    }
}
