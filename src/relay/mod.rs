//! Moves a pinned connection's bytes, whatever its handling.
//!
//! There is one relay. It reads, shows the bytes to the [`Inspector`](crate::wire::Inspector), and
//! writes the same bytes on; the handlings differ only in what the inspector makes of them.

mod ending;
mod flow;
mod pulse;
mod pump;
mod watcher;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

pub use pulse::Pulse;
use pump::{Pump, Stop};
use tokio::sync::futures::Notified;

use crate::{
    model::{CloseCause, Limits, OnMismatch, Sides},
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
    let (beats, next_beat) = settings.pulse.next_beat();
    let mut wake_up = pin!(next_beat);
    poll_fn(|cx| {
        arm(wake_up.as_mut(), cx);
        Poll::Ready(())
    })
    .await;
    let mut born = Some(beats);
    loop {
        let stop = poll_fn(|cx| {
            // A beat shows that the connection has lasted. After that, only the drain matters.
            if born.take_if(|born| *born != settings.pulse.beats()).is_some() {
                sockets.client.keep_alive();
                sockets.server.keep_alive();
                wake_up.set(settings.pulse.drain_begun());
                arm(wake_up.as_mut(), cx);
            }
            pump.poll(cx)
        });
        match stop.await {
            Stop::Yield => tokio::task::yield_now().await,
            Stop::Closed(by) => return pump.close(by),
            // Boxed, so that every idle connection does not carry their timers.
            Stop::Failed(failure) => return Box::pin(pump.pass_on(failure)).await,
            Stop::Drained => return Box::pin(pump.hang_up(CloseCause::Drained)).await,
            Stop::Refused(refusal) => return Box::pin(pump.refuse(refusal)).await,
        }
    }
}

/// Polls once, so that the task will be woken. Polling at every turn would take a lock that all
/// connections share, so the pulse's counter and flag are read instead.
fn arm(wake_up: Pin<&mut Notified>, cx: &mut Context) {
    let _ = wake_up.poll(cx);
}
