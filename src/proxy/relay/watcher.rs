//! Joins the inspector, which is pure, to the clock and the connection's recorder.

use std::time::Duration;

use super::{managed::ManagedExchange, usage::Usage};
use crate::{
    core::{
        model::Side,
        route::{InFlight, is_server_failure},
        wire::{Context, Event, Inspector},
    },
    proxy::{telemetry::ConnRecorder, worker::Worker},
};

/// A connection's inspector, with all that its events go to.
pub struct Watcher<'a, 'r> {
    pub inspector: Inspector,
    pub recorder: &'a mut ConnRecorder<'r>,
    /// On a balanced connection, the request whose end its endpoint is to hear of.
    pub request: Option<TimedRequest>,
    /// The same request, if its rule follows it to the end.
    pub managed: Option<Box<ManagedExchange>>,
    pub usage: Usage,
    pub worker: &'a Worker,
}

/// A request that counts towards its endpoint's load.
pub struct TimedRequest {
    pub in_flight: InFlight,
    /// The connection's age when it was sent.
    pub sent: Duration,
}

impl<'a, 'r> Watcher<'a, 'r> {
    pub fn new(recorder: &'a mut ConnRecorder<'r>, worker: &'a Worker) -> Self {
        let handling = recorder.info().decision.handling;
        Self {
            inspector: Inspector::new(handling, worker.on_mismatch, &worker.limits),
            recorder,
            request: None,
            managed: None,
            usage: Usage::Silent,
            worker,
        }
    }

    pub fn accepts(&self, from: Side) -> bool {
        self.inspector.accepts(from, &self.worker.limits) && !self.is_interrupted()
    }

    /// Whether the attempt under way is over, and the relay is to pause.
    pub fn is_interrupted(&self) -> bool {
        self.managed.as_ref().is_some_and(|exchange| exchange.interruption.is_some())
    }

    /// Deals with the loss of the upstream, if the request's rule asks for that.
    pub fn absorb_loss(&mut self) -> bool {
        let exchange = self.managed.as_mut().filter(|exchange| exchange.absorbs_loss());
        exchange.map(|exchange| exchange.lose_upstream(self.recorder)).is_some()
    }

    /// How many of the next bytes from `from` may be relayed unseen.
    pub fn unseen_allowance(&self, from: Side) -> u64 {
        let is_kept =
            from == Side::Client && self.managed.as_ref().is_some_and(|it| it.keeps_request());
        if is_kept { 0 } else { self.inspector.unseen_allowance(from) }
    }

    /// Takes note of bytes that have been cleared for their receiver.
    pub fn cleared(&mut self, from: Side, bytes: &[u8]) {
        if from == Side::Client
            && let Some(exchange) = &mut self.managed
        {
            exchange.keep(bytes, self.inspector.has_whole_request());
        }
    }

    pub fn saw(&mut self, from: Side, bytes: &[u8]) {
        self.recorder.saw(from, bytes);
        self.usage.saw(from, || self.recorder.age());
        self.tell(|inspector, cx| inspector.feed(from, bytes, cx));
    }

    pub fn spliced(&mut self, from: Side, count: usize) {
        self.recorder.received(from, count);
        self.usage.saw(from, || self.recorder.age());
        self.tell(|inspector, cx| inspector.skip(from, count as u64, cx));
    }

    /// Counts the request under way, if there is one, as its endpoint's failure.
    pub fn fail_request(&mut self) {
        if let Some(TimedRequest { in_flight, sent }) = self.request.take() {
            in_flight.waited(self.recorder.age().saturating_sub(sent));
            in_flight.failed();
        }
    }

    /// Runs one `step` of the inspector, and records its events.
    pub fn tell(&mut self, step: impl FnOnce(&mut Inspector, &mut Context)) {
        if self.inspector.is_blind() {
            return;
        }
        let now = if self.inspector.needs_time() { self.recorder.age() } else { Duration::ZERO };
        let describe_requests = self.recorder.describes_requests();
        let emit = &mut |event| {
            if matches!(event, Event::Exchange(_)) {
                self.managed = None;
            }
            if let Event::Exchange(exchange) = &event
                && let Some(TimedRequest { in_flight, sent }) = self.request.take()
            {
                let has_failed = exchange
                    .status
                    .is_none_or(|status| is_server_failure(status, exchange.grpc_status));
                in_flight.answered(now.saturating_sub(sent), has_failed);
            }
            self.recorder.event(event);
        };
        step(
            &mut self.inspector,
            &mut Context { limits: &self.worker.limits, now, describe_requests, emit },
        );
        if self.inspector.is_tunnel() {
            self.recorder.tunnelled();
        }
        if self.inspector.is_blind() {
            self.recorder.naming_ended();
            self.recorder.requests_hidden();
        }
    }
}
