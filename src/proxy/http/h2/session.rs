//! The turn in which a client's connection, its streams and its upstreams all move.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;

use super::{call::Call, gate::Gate, link::Link, upstreams::Upstreams};
use crate::{
    core::{
        model::Side,
        switch::{Disconnect, PeerId, Switch},
        wire::http2::ErrorCode,
    },
    io::pki::Alpn,
    proxy::{
        http::EarlyUpstream,
        relay::GRACE,
        route::Planner,
        telemetry::ConnRecorder,
        transport::{Leg, Timer},
        worker::{EventWatch, Worker, WorkerEvent},
    },
};

/// How long the proxy waits for a peer's first SETTINGS before it sends the other peer its own.
const SETTINGS_WAIT: Duration = Duration::from_millis(100);

/// How the client's connection has ended.
pub enum SessionEnd {
    /// A GOAWAY has been sent or received, and every stream is over.
    ShutDown,
    Disconnected(Disconnect),
    /// The client has vanished.
    Lost,
}

pub struct Session<'c, 's, 'r> {
    switch: Switch<Call>,
    gate: Gate<'c, 's, 'r>,
    client: &'c Leg,
    /// Made in the first turn, since it needs the task's waker.
    client_link: Option<Link>,
    upstreams: Upstreams<'c>,
    worker: &'c Worker,
    event_watch: EventWatch<'c>,
    phase: Phase,
    timer: Timer,
}

/// Where a connection is in its life. It begins by waiting a little for the first SETTINGS of the
/// client and then of a server, so that the proxy can offer each what the other does.
#[derive(Clone, Copy)]
enum Phase {
    AwaitingClient {
        until: Instant,
    },
    AwaitingServer {
        until: Instant,
    },
    Serving,
    /// The first GOAWAY has been sent. A client that is idle in a blocking program never answers
    /// the PING that came with it, so the last GOAWAY follows once it has been idle for a while.
    Draining {
        idle_until: Option<Instant>,
    },
    Drained,
}

impl<'c, 's, 'r> Session<'c, 's, 'r> {
    /// Begins with the upstream that was dialled before the client spoke, if that can carry HTTP/2.
    #[expect(
        clippy::boxed_local,
        reason = "the caller's future would keep room for it"
    )]
    pub fn new(
        planner: Planner<'c>,
        client: &'c Leg,
        early: Box<EarlyUpstream<'c>>,
        recorder: &'s mut ConnRecorder<'r>,
        worker: &'c Worker,
    ) -> Self {
        let service = planner.service;
        let mut switch = Switch::new(&worker.limits);
        let mut gate = Gate::new(planner, recorder);
        if let Some(upstream) = early.for_requests(service, Alpn::Http2) {
            gate.pool.adopt(upstream);
        } else if service.snapshot().is_routed()
            && service.balancer.history.may_take_extended_connect()
        {
            // A client that is not offered it would never send the request that leads to a server.
            switch.offer_extended_connect();
        }
        Self {
            switch,
            phase: Phase::AwaitingClient {
                until: gate.now + SETTINGS_WAIT,
            },
            gate,
            client,
            client_link: None,
            upstreams: Upstreams::new(worker),
            worker,
            event_watch: worker.events.watch(),
            timer: Timer::default(),
        }
    }

    /// Reads from each socket that has news, and then writes what that has brought. Each of those
    /// steps can end a phase.
    pub fn turn(&mut self, cx: &mut Context) -> Poll<SessionEnd> {
        if self.is_client_lost(cx) {
            return Poll::Ready(SessionEnd::Lost);
        }
        self.gate.now = Instant::now();
        if let Err(disconnect) = self.read_client(cx) {
            // The client's last resets still go out, and so does a GOAWAY. No new request does.
            self.switch.close();
            self.write();
            let disconnect = self.switch.explain(PeerId::Client, disconnect);
            return Poll::Ready(SessionEnd::Disconnected(disconnect));
        }
        self.follow_phase();
        if !matches!(self.phase, Phase::AwaitingClient { .. }) {
            self.upstreams.read(cx, &mut self.switch, &mut self.gate);
            self.follow_phase();
        }
        self.gate.run_timers(&mut self.switch);
        self.gate.admit_waiting(&mut self.switch);
        self.write();

        // Writing can end streams and free places.
        self.upstreams
            .close_unused(&mut self.switch, &mut self.gate);
        self.gate.admit_waiting(&mut self.switch);
        self.follow_phase();
        if self.is_shut_down() {
            return Poll::Ready(
                match self.switch.explain(PeerId::Client, Disconnect::Closed) {
                    Disconnect::Closed => SessionEnd::ShutDown,
                    disconnect => SessionEnd::Disconnected(disconnect),
                },
            );
        }
        if self.has_work() || self.is_timer_due(cx) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn is_client_lost(&mut self, cx: &mut Context) -> bool {
        let Some(event) = self.event_watch.poll(cx) else {
            return false;
        };
        let events = &self.worker.events;
        self.upstreams.handle_event(event);
        if event == WorkerEvent::KeepaliveTick {
            events.keep_alive(&self.client.socket);
        }
        event == WorkerEvent::PeersLost && events.has_lost(&self.client.socket)
    }

    fn read_client(&mut self, cx: &mut Context) -> Result<(), Disconnect> {
        let link = self
            .client_link
            .get_or_insert_with(|| Link::new(PeerId::Client, cx.waker()));
        let now = self.gate.now;
        let on_events = &mut |switch: &mut _| self.gate.handle_events(switch);
        link.read(
            self.client,
            &mut self.switch,
            self.worker,
            now.into(),
            on_events,
        )?;
        if matches!(self.head_deadline(), Some(deadline) if deadline <= now) {
            let error = ErrorCode::ENHANCE_YOUR_CALM
                .because_of("a header block that was not finished within timeouts.head");
            self.switch.go_away(PeerId::Client, error.code);
            return Err(error.into());
        }
        Ok(())
    }

    fn write(&mut self) {
        self.upstreams.write(&mut self.switch);
        if let Some(link) = &mut self.client_link {
            link.write(self.client, &mut self.switch);
            let traffic = link.take_traffic();
            for from in [Side::Client, Side::Server] {
                if traffic[from] > 0 {
                    self.gate.recorder.received(from, traffic[from]);
                }
            }
        }
        self.gate.handle_events(&mut self.switch);
    }

    fn follow_phase(&mut self) {
        let now = self.gate.now;
        match self.phase {
            Phase::AwaitingClient { until } => {
                if now >= until || self.switch.settings_of(PeerId::Client).is_some() {
                    let until = now + SETTINGS_WAIT;
                    self.phase = Phase::AwaitingServer { until };
                }
            }
            Phase::AwaitingServer { until } => {
                if now >= until || !self.gate.pool.is_awaiting_first_server() {
                    self.switch.greet_client();
                    self.phase = Phase::Serving;
                }
            }
            Phase::Serving if self.worker.events.is_draining() => {
                self.switch.begin_shutdown();
                self.phase = Phase::Draining { idle_until: None };
            }
            Phase::Serving | Phase::Drained => {}
            Phase::Draining { .. } if self.switch.streams().len() > 0 => {
                self.phase = Phase::Draining { idle_until: None };
            }
            Phase::Draining { idle_until: None } => {
                let idle_until = Some(now + GRACE);
                self.phase = Phase::Draining { idle_until };
            }
            Phase::Draining {
                idle_until: Some(until),
            } => {
                if now >= until {
                    self.switch.finish_shutdown();
                    self.phase = Phase::Drained;
                }
            }
        }
    }

    fn is_shut_down(&self) -> bool {
        let is_flushed = matches!(&self.client_link, Some(link) if !link.is_blocked());
        is_flushed && self.switch.is_shut_down()
    }

    fn has_work(&self) -> bool {
        if matches!(&self.client_link, Some(link) if link.has_work(&self.switch)) {
            return true;
        }
        !matches!(self.phase, Phase::AwaitingClient { .. })
            && (self.gate.pool.has_new() || self.upstreams.has_work(&self.switch))
    }

    /// Sets the session's one timer for whatever is due first.
    fn is_timer_due(&mut self, cx: &mut Context) -> bool {
        let phase_deadline = match self.phase {
            Phase::AwaitingClient { until } | Phase::AwaitingServer { until } => Some(until),
            Phase::Draining { idle_until } => idle_until,
            Phase::Serving | Phase::Drained => None,
        };
        let deadlines = [
            phase_deadline,
            self.head_deadline(),
            self.gate.next_deadline(),
            self.upstreams.next_deadline(),
        ];
        match deadlines.into_iter().flatten().min() {
            Some(deadline) => self.timer.poll_until(cx, deadline).is_ready(),
            None => false,
        }
    }

    /// When the header block that the client is in the middle of must be whole.
    fn head_deadline(&mut self) -> Option<Instant> {
        let since = self.switch.unfinished_block_since(self.gate.now.into())?;
        Instant::from_std(since).checked_add(self.worker.head_timeout)
    }
}

/// The requests that are cut off are reported too, also at the drain's deadline.
impl Drop for Session<'_, '_, '_> {
    fn drop(&mut self) {
        self.gate.now = Instant::now();
        self.switch.close();
        self.gate.handle_events(&mut self.switch);
    }
}
