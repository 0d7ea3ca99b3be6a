//! Takes each connection of one client's pool through its dial, its handshake and its close.

use std::{
    io::ErrorKind,
    mem,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;

use super::{call::Call, conn::H2Conn, gate::Gate, link::Link};
use crate::{
    core::{
        model::{CloseCause, ConnectError},
        switch::{Disconnect, PeerId, Switch, UpstreamId},
        wire::http2::ErrorCode,
    },
    proxy::{
        connect::Upstream,
        http::NewUpstream,
        lb::{Dial, Handshake, record_failure},
        relay::GRACE,
        worker::{Worker, WorkerEvent},
    },
};

/// What the kernel may hold unsent. A request that is there can no longer be cancelled.
const MAX_UNSENT: u32 = 128 * 1024;
/// A connection that ends this soon, before it has had a request, has failed.
const MIN_LIFETIME: Duration = Duration::from_secs(1);

pub struct Upstreams<'c> {
    worker: &'c Worker,
    dials: Vec<PendingDial<'c>>,
    #[expect(clippy::vec_box, reason = "an idle client would pay for spare room")]
    connected: Vec<Box<Connected>>,
    /// Whether the client has lasted long enough for its upstreams to need keepalive.
    needs_keepalive: bool,
}

struct PendingDial<'c> {
    conn: Rc<H2Conn>,
    dial: Dial<'c>,
}

/// An upstream that has a socket.
struct Connected {
    conn: Rc<H2Conn>,
    id: UpstreamId,
    upstream: Upstream,
    link: Link,
    stage: Stage,
}

enum Stage {
    /// The server has not yet sent SETTINGS that allow a stream.
    Handshaking {
        until: Instant,
        _load: Handshake,
    },
    Serving {
        since: Instant,
    },
    /// The proxy's GOAWAY is on its way.
    GoingAway,
    /// The proxy has sent its FIN. Closing at once would answer the server's next frame with an
    /// RST, which destroys the end of an upload that is still on its way.
    Lingering {
        until: Instant,
    },
}

impl<'c> Upstreams<'c> {
    pub fn new(worker: &'c Worker) -> Self {
        Self {
            worker,
            dials: Vec::new(),
            connected: Vec::new(),
            needs_keepalive: false,
        }
    }

    /// Drives the dials, and gives the switch what each server has sent.
    pub fn read(
        &mut self,
        cx: &mut Context,
        switch: &mut Switch<Call>,
        gate: &mut Gate<'c, '_, '_>,
    ) {
        self.dial(cx, switch, gate);
        self.connected
            .retain_mut(|connected| connected.read(switch, gate, self.worker));
        // A client that is behind takes only some servers' frames in a turn. The others go next.
        let is_next = |connected: &Connected| connected.link.was_passed_over();
        if let Some(next) = self.connected.iter().map(Box::as_ref).position(is_next) {
            self.connected.rotate_left(next);
        }
    }

    pub fn write(&mut self, switch: &mut Switch<Call>) {
        for connected in &mut self.connected {
            connected.write(switch);
        }
    }

    /// Begins to close the upstreams that take no more streams, and have none.
    pub fn close_unused(&mut self, switch: &mut Switch<Call>, gate: &mut Gate) {
        self.connected
            .retain_mut(|connected| connected.close_if_unused(switch, gate));
    }

    pub fn has_work(&self, switch: &Switch<Call>) -> bool {
        self.connected
            .iter()
            .any(|connected| connected.link.has_work(switch) || connected.is_due_to_close())
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = self
            .connected
            .iter()
            .filter_map(|connected| match connected.stage {
                Stage::Handshaking { until, .. } | Stage::Lingering { until } => Some(until),
                Stage::Serving { .. } | Stage::GoingAway => None,
            });
        deadlines.min()
    }

    pub fn handle_event(&mut self, event: WorkerEvent) {
        self.needs_keepalive = true;
        let events = &self.worker.events;
        for connected in &self.connected {
            let socket = &connected.upstream.leg.socket;
            match event {
                WorkerEvent::KeepaliveTick => events.keep_alive(socket),
                WorkerEvent::PeersLost if events.has_lost(socket) => connected.conn.abort(),
                WorkerEvent::PeersLost => {}
            }
        }
    }

    fn dial(&mut self, cx: &mut Context, switch: &mut Switch<Call>, gate: &mut Gate<'c, '_, '_>) {
        for (conn, upstream) in gate.pool.take_new() {
            match upstream {
                NewUpstream::Dial(dial) => self.dials.push(PendingDial { conn, dial }),
                NewUpstream::Connected(pooled) => self.add(cx, conn, pooled.upstream, switch, gate),
            }
        }
        for mut pending in mem::take(&mut self.dials) {
            match pending.dial.poll(cx, gate.recorder) {
                Poll::Pending => self.dials.push(pending),
                Poll::Ready(Ok(pooled)) => {
                    self.add(cx, pending.conn, pooled.upstream, switch, gate)
                }
                Poll::Ready(Err(failure)) => gate.pool.remove(&pending.conn, Some(failure)),
            }
        }
    }

    fn add(
        &mut self,
        cx: &mut Context,
        conn: Rc<H2Conn>,
        upstream: Upstream,
        switch: &mut Switch<Call>,
        gate: &Gate,
    ) {
        let socket = &upstream.leg.socket;
        socket.limit_unsent(MAX_UNSENT);
        if self.needs_keepalive {
            self.worker.events.keep_alive(socket);
        }
        let id = switch.add_upstream();
        conn.connect(id, upstream.tls_status.clone());
        let stage = Stage::Handshaking {
            until: gate.now + gate.service().connector.timeout,
            _load: conn.endpoint.load.start_handshake(),
        };
        self.connected.push(Box::new(Connected {
            conn,
            id,
            upstream,
            link: Link::new(PeerId::Upstream(id), cx.waker()),
            stage,
        }));
    }
}

impl Connected {
    /// Gives the switch what the server has sent, and returns whether the connection goes on.
    fn read(&mut self, switch: &mut Switch<Call>, gate: &mut Gate, worker: &Worker) -> bool {
        let now = gate.now;
        let on_events = &mut |switch: &mut _| gate.handle_events(switch);
        let leg = &self.upstream.leg;
        let read = self.link.read(leg, switch, worker, now.into(), on_events);
        if matches!(self.stage, Stage::Handshaking { .. }) && self.conn.setup_time().is_some() {
            self.stage = Stage::Serving { since: now };
        }
        if let Err(disconnect) = read {
            if let Disconnect::Protocol(_) = disconnect {
                switch.retire(self.id);
                self.write(switch);
            }
            self.end(disconnect, switch, gate);
            return false;
        }
        match self.stage {
            Stage::Handshaking { until, .. } if now >= until => self.time_out(switch, gate),
            Stage::Lingering { until } if now >= until => {
                self.end(Disconnect::Closed, switch, gate)
            }
            _ => return true,
        }
        false
    }

    fn write(&mut self, switch: &mut Switch<Call>) {
        self.link.write(&self.upstream.leg, switch);
        self.conn.set_blocked(self.link.is_blocked());
    }

    fn is_due_to_close(&self) -> bool {
        let is_open = matches!(
            self.stage,
            Stage::Handshaking { .. } | Stage::Serving { .. }
        );
        self.conn.is_aborted() || (is_open && self.conn.is_finished())
    }

    /// Takes the next step of a close, if one is due. Returns whether the connection goes on.
    fn close_if_unused(&mut self, switch: &mut Switch<Call>, gate: &mut Gate) -> bool {
        if self.conn.is_aborted() {
            self.upstream.leg.socket.reset_on_close();
            self.end(Disconnect::Io(ErrorKind::TimedOut), switch, gate);
            return false;
        }
        if self.is_due_to_close() {
            switch.go_away(PeerId::Upstream(self.id), ErrorCode::NO_ERROR);
            self.write(switch);
            if self.conn.is_unused() {
                self.end(Disconnect::Closed, switch, gate);
                return false;
            }
            self.stage = Stage::GoingAway;
        }
        if matches!(self.stage, Stage::GoingAway) && !self.link.is_blocked() {
            self.link.finish(&self.upstream.leg);
            let until = gate.now + GRACE;
            self.stage = Stage::Lingering { until };
        }
        true
    }

    /// Only silence ejects an endpoint. One that answers in HTTP/1 serves other clients well.
    fn time_out(&self, switch: &mut Switch<Call>, gate: &mut Gate) {
        let limit = gate.service().connector.timeout;
        let failure = self.not_http2(&format!("it allowed no stream within {limit:?}"));
        record_failure(&self.conn.endpoint, &failure, gate.recorder);
        self.remove(Some(failure), Disconnect::Closed, switch, gate);
    }

    fn end(&self, disconnect: Disconnect, switch: &mut Switch<Call>, gate: &mut Gate) {
        let why = switch.explain(PeerId::Upstream(self.id), disconnect);
        let failure = match self.stage {
            Stage::Handshaking { .. } => Some(self.not_http2(&why.to_string())),
            Stage::Serving { since }
                if self.conn.is_unused() && gate.now - since < MIN_LIFETIME =>
            {
                let address = self.conn.endpoint.address;
                Some(CloseCause::Http2Error.because(format!("{address} took no request: {why}")))
            }
            _ => None,
        };
        self.remove(failure, disconnect, switch, gate);
    }

    /// Takes the upstream out of the pool and the switch. `failure` says why it has never served.
    fn remove(
        &self,
        failure: Option<ConnectError>,
        disconnect: Disconnect,
        switch: &mut Switch<Call>,
        gate: &mut Gate,
    ) {
        gate.pool.remove(&self.conn, failure);
        switch.remove_upstream(self.id, disconnect);
        gate.handle_events(switch);
    }

    fn not_http2(&self, why: &str) -> ConnectError {
        let address = self.conn.endpoint.address;
        CloseCause::Http2Error.because(format!("{address} does not speak HTTP/2: {why}"))
    }
}
