//! What a balanced connection does to its relay while that is paused.

use std::time::Duration;

use tokio::time::Instant;

use super::{ManagedExchange, Relay, watcher::TimedRequest};
use crate::{
    core::{
        route::{Http1Head, InFlight},
        wire::http1::PendingRequest,
    },
    proxy::{route::Managed, transport::Leg},
};

/// Whether a request's upstream is the one that the request before it had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Continuity {
    Same,
    Moved,
}

/// How the request that waits is to be sent.
pub struct Release {
    pub request: PendingRequest,
    pub continuity: Continuity,
    /// What is sent in place of its own head.
    pub head: Option<Box<Http1Head>>,
    pub managed: Option<Box<Managed>>,
}

impl Relay<'_, '_> {
    /// Makes it pause before each request. The client must have proved itself HTTP/1.
    pub fn balance(&mut self) {
        self.watcher.inspector.balance();
        self.clocks = Some(Box::default());
    }

    /// Since when the upstream has been idle. It must owe nothing.
    pub fn upstream_idle_since(&self) -> Instant {
        self.clocks.as_ref().and_then(|clocks| clocks.idle_since).unwrap_or_else(Instant::now)
    }

    /// The head of the request that waits.
    pub fn head(&self, request: PendingRequest) -> &[u8] {
        let withheld = self.flows.client.withheld();
        &withheld[..request.head_length.min(withheld.len())]
    }

    /// Sends the request that waits to `server`.
    pub fn release(&mut self, server: &Leg, release: Release, in_flight: InFlight) {
        let Release { request, continuity, head, managed } = release;
        let head_length = head.as_ref().map_or(request.head_length, |head| head.bytes().len());
        self.watcher.managed =
            managed.map(|managed| Box::new(ManagedExchange::new(managed, request, head_length)));
        let sent = self.clear_request(continuity);
        if let Some(head) = head {
            self.flows.client.replace_head(request.head_length, head.bytes(), &self.watcher);
        }
        self.flows.client.commit(Some(server), &mut self.watcher);
        // Of pipelined requests, the first is timed.
        self.watcher.request.get_or_insert(TimedRequest { in_flight, sent });
    }

    /// Answers the request that waits with `reply`. Its body is read, and goes nowhere.
    pub fn respond(&mut self, request: PendingRequest, reply: &[u8]) {
        self.clear_request(Continuity::Moved);
        self.flows.client.commit(None, &mut self.watcher);
        self.answer(request, reply);
    }

    /// Takes out the exchange whose attempt has failed, and counts that against its endpoint.
    pub fn take_interrupted(&mut self) -> Option<Box<ManagedExchange>> {
        self.watcher.fail_request();
        self.watcher.managed.take()
    }

    /// Sends that exchange's request again, to `server`.
    pub fn resend(
        &mut self,
        server: &Leg,
        mut exchange: Box<ManagedExchange>,
        in_flight: InFlight,
    ) {
        server.enqueue(exchange.rewind().into());
        self.watcher.managed = Some(exchange);
        self.watcher.request = Some(TimedRequest { in_flight, sent: self.watcher.recorder.age() });
    }

    /// Answers a request that has been released, and has no upstream.
    pub fn answer(&mut self, request: PendingRequest, reply: &[u8]) {
        self.flows.server.inject(reply, &mut self.watcher);
        if request.is_last {
            self.flows.server.end(&mut self.watcher);
        }
    }

    /// Ends the connection as its server would have, had it closed.
    pub fn end(&mut self) {
        self.flows.server.end(&mut self.watcher);
    }

    /// Has the inspector clear the request that waits, and returns the connection's age.
    fn clear_request(&mut self, continuity: Continuity) -> Duration {
        if let Some(clocks) = &mut self.clocks {
            clocks.idle_since = None;
        }
        let withheld = self.flows.client.withheld();
        let mut now = Duration::ZERO;
        self.watcher.tell(|inspector, cx| {
            now = cx.now;
            inspector.release(withheld, continuity == Continuity::Moved, cx);
        });
        now
    }
}
