//! Moves a connection's bytes, whatever its handling.
//!
//! There is one relay. It reads, shows the bytes to the [`Inspector`], and writes the same bytes on;
//! the handlings differ only in what the inspector makes of them. On a balanced connection it pauses
//! before each request, so that its caller can go on with another upstream.

mod ending;
mod flow;
mod leg;
mod pulse;
mod pump;
mod watcher;

use std::{future::poll_fn, pin::Pin, time::Duration};

pub use ending::GRACE;
use flow::Flow;
pub use flow::{Failure, with_buffer};
pub use leg::Leg;
pub use pulse::{Alarm, Pulse};
use pump::{Pump, Stop};
use tokio::time::Sleep;
use watcher::Watcher;

use crate::{
    model::{CloseCause, Limits, OnMismatch, Side, Sides},
    observe::Report,
    route::Call,
    wire::{Inspector, http1::Gate},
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

/// If it is dropped before the connection has ended in good order, the client is reset, so that it
/// does not take a cut-off stream for a whole one.
pub struct Relay<'a, 'r> {
    client: &'a Leg,
    settings: &'a Settings,
    watcher: Watcher<'a, 'r>,
    flows: Sides<Flow>,
    alarm: Alarm<'a>,
    orderly: bool,
    /// The request head that is on the clock, and its deadline.
    head_timer: Option<(u64, Pin<Box<Sleep>>)>,
}

/// Why a balanced connection's relay has come back before the end.
pub enum Pause {
    /// A request waits to be [released](Relay::release).
    Request(Gate),
    /// The upstream has gone while it owed nothing.
    IdleClosed,
}

/// What becomes of a request that arrives before the earlier ones are answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipelining {
    /// The relay pauses for it at once.
    Allowed,
    /// The relay pauses for it after the last response.
    AwaitResponses,
}

/// Whether a request's upstream is the one that the request before it had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Continuity {
    Same,
    Moved,
}

impl<'a, 'r> Relay<'a, 'r> {
    pub fn new(client: &'a Leg, report: &'a mut Report<'r>, settings: &'a Settings) -> Self {
        Self {
            client,
            settings,
            watcher: Watcher::new(report, settings),
            flows: Sides::from_fn(Flow::new),
            alarm: settings.pulse.alarm(),
            orderly: false,
            head_timer: None,
        }
    }

    /// Relays a pinned connection until it is over, and says in the report how it ended.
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
                Stop::Refused(refusal) => Box::pin(pump.refuse(refusal)).await,
            }
            return None;
        }
    }

    /// Ends a connection whose leg broke before the relay began.
    pub async fn fail(&mut self, server: &Leg, failure: Failure) {
        Pump::new(self, Some(server), Pipelining::Allowed).pass_on(failure).await;
    }

    pub fn report(&mut self) -> &mut Report<'r> {
        self.watcher.report
    }

    /// Takes the bytes that were read before the relay began.
    pub fn preload(&mut self, from: Side, bytes: &[u8]) {
        self.flows[from].inject(bytes, &mut self.watcher);
    }

    /// Says that the time for the first request's head is up already.
    pub fn head_timed_out(&mut self) {
        self.watcher.tell(Inspector::head_timed_out);
    }

    /// Makes it pause before each request. The client must have proved itself HTTP/1.
    pub fn balance(&mut self) {
        self.watcher.inspector.balance();
    }

    /// The head of the request that waits.
    pub fn head(&self, gate: Gate) -> &[u8] {
        let withheld = self.flows.client.withheld();
        &withheld[..gate.head_length.min(withheld.len())]
    }

    /// Sends the request that waits to `server`.
    pub fn release(&mut self, server: &Leg, continuity: Continuity, call: Call) {
        let sent = self.open_gate(Some(server), continuity);
        // Of pipelined requests, the first is timed.
        self.watcher.call.get_or_insert((call, sent));
    }

    /// Answers the request that waits with `reply`. Its body is read, and goes nowhere.
    pub fn respond(&mut self, gate: Gate, reply: &[u8]) {
        self.open_gate(None, Continuity::Moved);
        self.flows.server.inject(reply, &mut self.watcher);
        if gate.is_last {
            self.flows.server.end(&mut self.watcher);
        }
    }

    /// Clears the request that waits for `server`, and returns the connection's age.
    fn open_gate(&mut self, server: Option<&Leg>, continuity: Continuity) -> Duration {
        let withheld = self.flows.client.withheld();
        let mut now = Duration::ZERO;
        self.watcher.tell(|inspector, cx| {
            now = cx.now;
            inspector.release(withheld, continuity == Continuity::Moved, cx);
        });
        self.flows.client.commit(server, &self.watcher);
        now
    }
}

impl Drop for Relay<'_, '_> {
    fn drop(&mut self) {
        if let Some((call, sent)) = self.watcher.call.take() {
            call.waited(self.watcher.report.age().saturating_sub(sent));
        }
        self.watcher.tell(Inspector::abandon);
        if !self.orderly {
            self.client.socket.reset_on_close();
        }
    }
}
