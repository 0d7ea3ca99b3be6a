//! Moves a connection's bytes, whatever its handling.
//!
//! There is one relay. It reads, shows the bytes to the [`Inspector`], and writes the same bytes on;
//! the handlings differ only in what the inspector makes of them. On a balanced connection it pauses
//! before each request, so that its caller can go on with another upstream.

mod balanced;
mod ending;
mod flow;
mod managed;
mod pump;
mod usage;
mod watcher;

use std::{future::poll_fn, pin::Pin, time::Duration};

pub use balanced::{Continuity, Release};
pub use ending::GRACE;
use flow::Flow;
pub use flow::LegFailure;
pub use managed::{Interruption, ManagedExchange};
use pump::{Pump, Stop};
use tokio::time::{Instant, Sleep, sleep};
pub use usage::SILENT_CLIENT_GRACE;
use watcher::{TimedRequest, Watcher};

use crate::{
    core::{
        model::{CloseCause, Sides},
        wire::{Inspector, http1::PendingRequest},
    },
    proxy::{
        telemetry::ConnRecorder,
        transport::{Leg, Socket, Timer},
        worker::{EventWatch, Worker},
    },
};

/// The relay of one connection.
///
/// If it is dropped before the connection has ended in good order, the client is reset, so that it
/// does not take a cut-off stream for a whole one.
pub struct Relay<'a, 'r> {
    client: &'a Leg,
    worker: &'a Worker,
    watcher: Watcher<'a, 'r>,
    flows: Sides<Flow>,
    event_watch: EventWatch<'a>,
    orderly: bool,
    head_timer: Option<HeadTimer>,
    /// Only a balanced connection has them.
    clocks: Option<Box<Clocks>>,
}

/// Times a request head that has begun, and is not whole yet.
struct HeadTimer {
    /// The number of its request.
    request: u64,
    deadline: Pin<Box<Sleep>>,
}

#[derive(Default)]
struct Clocks {
    /// Since when the upstream owes nothing, and is owed nothing.
    idle_since: Option<Instant>,
    idle: Timer,
    /// For the timeouts of a rule.
    deadline: Timer,
}

/// Why a balanced connection's relay has come back before the end.
pub enum Pause {
    /// A request waits to be [released](Relay::release).
    Request(PendingRequest),
    /// The upstream has closed while it owed nothing, or has been idle for too long.
    IdleClosed,
    /// An attempt has failed, and its rule [says what follows](Relay::take_interrupted).
    Interrupted,
}

/// What becomes of a request that arrives before the earlier ones are answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipelining {
    /// The relay pauses for it at once.
    Allowed,
    /// The relay pauses for it after the last response.
    AwaitResponses,
}

impl<'a, 'r> Relay<'a, 'r> {
    pub fn new(client: &'a Leg, recorder: &'a mut ConnRecorder<'r>, worker: &'a Worker) -> Self {
        Self {
            client,
            worker,
            watcher: Watcher::new(recorder, worker),
            flows: Sides::from_fn(Flow::new),
            event_watch: worker.events.watch(),
            orderly: false,
            head_timer: None,
            clocks: None,
        }
    }

    /// Relays a pinned connection until it is over, and records how it ended.
    pub async fn run(&mut self, server: &Leg) {
        self.run_until_pause(Some(server), Pipelining::Allowed).await;
    }

    /// The same for a balanced connection, which may pause first, and may have no upstream.
    pub async fn run_until_pause(
        &mut self,
        server: Option<&Leg>,
        pipelining: Pipelining,
    ) -> Option<Pause> {
        let mut pump = Pump::new(self, server, pipelining);
        loop {
            match poll_fn(|cx| pump.poll(cx)).await {
                Stop::Yield => {
                    tokio::task::yield_now().await;
                    continue;
                }
                Stop::Paused(pause) => return Some(pause),
                Stop::Closed(by) if pump.is_bare() => pump.close(by),
                // Boxed, so that every idle connection does not carry their state.
                Stop::Closed(by) => Box::pin(pump.close_tls(by)).await,
                Stop::Failed(failure) => Box::pin(pump.pass_on(failure)).await,
                Stop::Drained => Box::pin(pump.hang_up(CloseCause::Drained)).await,
                Stop::TimedOut(why) => pump.time_out(why),
                Stop::Refused(refusal) => Box::pin(pump.refuse(refusal)).await,
            }
            return None;
        }
    }

    /// Ends a connection whose client has broken while it had no upstream.
    pub async fn fail(&mut self, failure: LegFailure) {
        Pump::new(self, None, Pipelining::Allowed).pass_on(failure).await;
    }

    pub fn recorder(&mut self) -> &mut ConnRecorder<'r> {
        self.watcher.recorder
    }

    pub fn recorder_ref(&self) -> &ConnRecorder<'r> {
        self.watcher.recorder
    }

    /// Turns on keepalive for an upstream, if the connection has lasted long enough to need it.
    pub fn keep_alive(&self, upstream: &Socket) {
        if self.event_watch.has_lasted() {
            self.worker.events.keep_alive(upstream);
        }
    }

    /// Says that the time for the first request's head is up already.
    pub fn expire_first_head(&mut self) {
        self.head_timer = Some(HeadTimer { request: 0, deadline: Box::pin(sleep(Duration::ZERO)) });
    }
}

impl Drop for Relay<'_, '_> {
    fn drop(&mut self) {
        if let Some(TimedRequest { in_flight, sent }) = self.watcher.request.take() {
            in_flight.waited(self.watcher.recorder.age().saturating_sub(sent));
        }
        self.watcher.tell(Inspector::abandon);
        if !self.orderly {
            self.client.socket.reset_on_close();
        }
    }
}
