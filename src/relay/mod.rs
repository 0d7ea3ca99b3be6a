//! Moves a connection's bytes, whatever its handling.
//!
//! There is one relay. It reads, shows the bytes to the [`Inspector`], and writes the same bytes on;
//! the handlings differ only in what the inspector makes of them. On a balanced connection it pauses
//! before each request, so that its caller can go on with another upstream.

mod ending;
mod flow;
mod pulse;
mod pump;
mod watcher;

use std::{future::poll_fn, pin::Pin, time::Duration};

pub use ending::GRACE;
use flow::Flow;
pub use flow::{Failure, with_buffer};
pub use pulse::{Alarm, Pulse};
use pump::{Pump, Stop};
use tokio::time::Sleep;
use watcher::Watcher;

use crate::{
    model::{CloseCause, Limits, OnMismatch, Side, Sides},
    net::Socket,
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
    client: &'a Socket,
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
    Lapsed,
}

impl<'a, 'r> Relay<'a, 'r> {
    pub fn new(client: &'a Socket, report: &'a mut Report<'r>, settings: &'a Settings) -> Self {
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

    /// Relays until the connection is over, and says in the report how it ended, or until a pause.
    /// If it `awaits_answers`, a request is held back until the earlier ones are answered.
    pub async fn run(&mut self, server: &Socket, awaits_answers: bool) -> Option<Pause> {
        let mut pump = Pump::new(self, server, awaits_answers);
        loop {
            match poll_fn(|cx| pump.poll(cx)).await {
                Stop::Yield => {
                    tokio::task::yield_now().await;
                    continue;
                }
                Stop::Paused(pause) => return Some(pause),
                Stop::Closed(by) if pump.sockets.client.bare().and(server.bare()).is_some() => {
                    pump.close(by)
                }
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
    pub async fn fail(&mut self, server: &Socket, failure: Failure) {
        Pump::new(self, server, false).pass_on(failure).await;
    }

    pub fn report(&mut self) -> &mut Report<'r> {
        self.watcher.report
    }

    /// Takes the bytes that were read before the relay began.
    pub fn preload(&mut self, from: Side, bytes: &[u8]) {
        self.flows[from].preload(bytes, &mut self.watcher);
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
        let withheld = self.flows.client.withheld(self.watcher.inspector.withheld(Side::Client));
        &withheld[..gate.head_length.min(withheld.len())]
    }

    /// Lets the request that waits go on, to another upstream if it `has_moved`.
    pub fn release(&mut self, has_moved: bool, call: Option<Call>) {
        let withheld = self.flows.client.withheld(self.watcher.inspector.withheld(Side::Client));
        let mut sent = Duration::ZERO;
        self.watcher.tell(|inspector, cx| {
            sent = cx.now;
            inspector.release(withheld, has_moved, cx);
        });
        // Of pipelined requests, the first is timed.
        self.watcher.call = self.watcher.call.take().or(call.map(|it| (it, sent)));
    }
}

impl Drop for Relay<'_, '_> {
    fn drop(&mut self) {
        if let Some((call, sent)) = self.watcher.call.take() {
            call.waited(self.watcher.report.age().saturating_sub(sent));
        }
        self.watcher.tell(Inspector::abandon);
        if !self.orderly {
            self.client.reset_on_close();
        }
    }
}
