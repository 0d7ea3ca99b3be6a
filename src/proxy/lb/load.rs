//! Joins an endpoint's load, which is pure, to the clock and to the requests of all workers.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::core::{
    model::lock,
    route::load::{Load, LoadSnapshot, Ticket},
};

/// A handshake is no measure of an endpoint, but a wait beyond this is.
const SLOW_CONNECT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct SharedLoad {
    load: Arc<Mutex<Load>>,
}

/// A request under way. Unless it has failed, dropping it after its response's head is a success,
/// and dropping it before is a client that has given up.
pub struct InFlight {
    load: Arc<Mutex<Load>>,
    ticket: Ticket,
    stage: RequestStage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestStage {
    Unanswered,
    Answered,
    /// The load has been told all that it will be.
    Over,
}

/// A handshake under way. A slow one counts against its endpoint even if
/// the client gives up first, as one with a short deadline does.
pub struct Handshake {
    in_flight: InFlight,
}

/// A request that waits for a handshake. It counts as load, and is no measure of its endpoint.
pub struct QueuedRequest {
    in_flight: InFlight,
}

impl SharedLoad {
    pub fn start_request(&self) -> InFlight {
        let ticket = lock(&self.load).start(now());
        InFlight {
            load: self.load.clone(),
            ticket,
            stage: RequestStage::Unanswered,
        }
    }

    pub fn start_handshake(&self) -> Handshake {
        Handshake {
            in_flight: self.start_request(),
        }
    }

    pub fn queue_request(&self) -> QueuedRequest {
        QueuedRequest {
            in_flight: self.start_request(),
        }
    }

    pub fn snapshot(&self, now: Instant) -> LoadSnapshot {
        lock(&self.load).snapshot(now)
    }

    pub fn is_failing(&self) -> bool {
        lock(&self.load).is_failing()
    }

    pub fn is_probe_due(&self) -> bool {
        lock(&self.load).is_probe_due()
    }

    /// See [`Load::miss_turn`].
    pub(super) fn miss_turn(&self, patience: u32, most: u32) -> bool {
        lock(&self.load).miss_turn(patience, most)
    }
}

impl InFlight {
    /// Notes a response's head that blames no one.
    pub fn answer(&mut self) {
        if self.stage == RequestStage::Unanswered {
            lock(&self.load).answer(self.ticket, now());
            self.stage = RequestStage::Answered;
        }
    }

    /// Counts the request as its endpoint's failure.
    pub fn fail(&mut self) {
        if self.stage != RequestStage::Over {
            let mut load = lock(&self.load);
            load.abandon(self.ticket, now());
            load.fail();
            self.stage = RequestStage::Over;
        }
    }

    /// Ends the request in a way that says nothing of its endpoint.
    pub fn withdraw(&mut self) {
        lock(&self.load).withdraw(self.ticket);
        self.stage = RequestStage::Over;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        match self.stage {
            RequestStage::Unanswered => lock(&self.load).abandon(self.ticket, now()),
            RequestStage::Answered => lock(&self.load).succeed(),
            RequestStage::Over => {}
        }
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        if now() - self.in_flight.ticket.sent <= SLOW_CONNECT {
            self.in_flight.withdraw();
        }
    }
}

impl Drop for QueuedRequest {
    fn drop(&mut self) {
        self.in_flight.withdraw();
    }
}

/// The runtime's clock, which tests can pause.
pub(super) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
