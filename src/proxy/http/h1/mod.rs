//! Gives each HTTP/1 request of a balanced connection its upstream.

mod pool;

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use pool::{H1Conn, H1Pool, Switched};
use tokio::time::Instant;

use super::{EarlyUpstream, unreachable};
use crate::{
    core::{
        model::{CloseCause, ConnectError, Side},
        route::LocalError,
        wire::{
            http1,
            http1::{Current, Next, PendingRequest, Route},
        },
    },
    io::pki::Alpn,
    proxy::{
        lb::{Choice, Connecting, EndpointSet, PooledConn, ServiceClient},
        relay::{Continuity, LegFailure, Pause, Pipelining, Relay},
        telemetry::ConnRecorder,
        transport::Leg,
        worker::Worker,
    },
};

/// Where a request goes, or why the proxy answers it.
type Routed = Result<Arc<EndpointSet>, LocalError>;

struct H1Session<'a, 'c, 'r> {
    service: &'a ServiceClient<'a>,
    client: &'c Leg,
    relay: Relay<'c, 'r>,
    pool: H1Pool<'a>,
    /// Why the connect that the first request has waited for has failed.
    early_failure: Option<Box<ConnectError>>,
}

pub async fn serve<'a>(
    service: &'a ServiceClient<'a>,
    client: &Leg,
    early: Box<EarlyUpstream<'a>>,
    recorder: &mut ConnRecorder<'_>,
    worker: &Worker,
) {
    let is_declared = recorder.info().decision.handling.is_http();
    let mut relay = Relay::new(client, recorder, worker);
    relay.balance();
    let mut session =
        H1Session { service, client, relay, pool: H1Pool::new(service), early_failure: None };
    if !is_declared {
        drop(early);
    } else if let Err(failure) = Box::pin(session.adopt(*early)).await {
        return Box::pin(session.relay.fail(failure)).await;
    }

    // The route of a pipelined request that waits for the earlier ones to be answered.
    let mut deferred = None;
    loop {
        let pipelining =
            if deferred.is_some() { Pipelining::AwaitResponses } else { Pipelining::Allowed };
        let request = match session.run(pipelining).await {
            None => return,
            Some(Pause::Request(request)) => request,
            Some(Pause::IdleClosed) => {
                session.pool.close_current();
                continue;
            }
        };
        let routed = deferred.take().unwrap_or_else(|| session.route(request));
        let route = if routed.is_ok() { Route::Backend } else { Route::LocalReply };
        match (http1::next(request, session.current(&routed), route), routed) {
            (Next::Reuse, _) => session.release(Continuity::Same),
            (Next::AwaitResponses, routed) => deferred = Some(routed),
            (Next::Switch | Next::Respond, routed) => {
                if let Err(failure) = session.switch(request, routed).await {
                    return Box::pin(session.relay.fail(failure)).await;
                }
            }
        }
    }
}

impl<'a> H1Session<'a, '_, '_> {
    /// Keeps the early upstream for the first request, if it was chosen as that one's would be. It
    /// fails if the client breaks while that still connects.
    async fn adopt(&mut self, early: EarlyUpstream<'a>) -> Result<(), LegFailure> {
        let snapshot = self.service.snapshot();
        let has_other_alpn =
            self.service.params.tls.is_some() && self.alpn() != self.service.params.alpn;
        if snapshot.is_routed() || has_other_alpn {
            return Ok(());
        }
        let connected = match early {
            EarlyUpstream::Connected(conn) if !conn.upstream.leg.has_unread() => Ok(conn),
            EarlyUpstream::Connecting(connecting) => self.connect(Box::new(connecting)).await?,
            EarlyUpstream::Failed(denial) if denial.cause == CloseCause::AccessDenied => {
                Err(denial)
            }
            EarlyUpstream::Connected(_) | EarlyUpstream::Failed(_) | EarlyUpstream::Closed => {
                return Ok(());
            }
        };
        match connected {
            Ok(conn) => self.pool.set_current(H1Conn::new(conn, snapshot.own())),
            Err(failure) => self.early_failure = Some(Box::new(failure)),
        }
        Ok(())
    }

    /// Relays until the next pause, and looks after the spare upstreams meanwhile.
    async fn run(&mut self, pipelining: Pipelining) -> Option<Pause> {
        let (current, spares) = self.pool.parts();
        let mut run = pin!(self.relay.run_until_pause(current.map(H1Conn::leg), pipelining));
        poll_fn(|cx| {
            let pause = run.as_mut().poll(cx);
            if pause.is_pending() {
                spares.close_idle(cx);
            }
            pause
        })
        .await
    }

    fn route(&self, request: PendingRequest) -> Routed {
        let tied = self.pool.current().filter(|_| request.ties.authenticates);
        self.service.snapshot().route(self.relay.head(request), tied.map(|conn| &*conn.backend))
    }

    fn current(&self, routed: &Routed) -> Current {
        let Some(conn) = self.pool.current() else { return Current::None };
        match routed {
            Ok(set) if set.name != conn.backend => Current::OtherBackend,
            Err(_) => Current::OtherBackend,
            Ok(set) if !set.has(conn.endpoint()) => Current::Unlisted,
            Ok(_) if conn.is_unused() => Current::Unused,
            Ok(_) => Current::Listed,
        }
    }

    /// Sends the request that waits on the current upstream.
    fn release(&mut self, continuity: Continuity) {
        if self.relay.has_lasted() {
            self.pool.keep_current_alive();
        }
        let Some(conn) = self.pool.use_current() else { return };
        let recorder = self.relay.recorder();
        recorder.routed(&conn.backend);
        recorder.endpoint(Some(conn.endpoint().address));
        self.relay.release(conn.leg(), continuity, conn.endpoint().load.call());
    }

    /// Gives the request an upstream of its route, or else the proxy's own answer. It is the one
    /// way in which the upstream changes. It fails if the client breaks meanwhile.
    async fn switch(&mut self, request: PendingRequest, routed: Routed) -> Result<(), LegFailure> {
        if request.ties.authenticates {
            // One that NTLM has authenticated must serve no request that did not ask for it.
            self.pool.close_current();
        }
        let earlier = self.pool.current().map(|conn| conn.endpoint().address);
        let idle_since = self.relay.upstream_idle_since();
        let outcome = match (routed, self.early_failure.take()) {
            (Ok(_), Some(failure)) => Err(unreachable(*failure)),
            (Ok(set), None) => self.open(set, idle_since).await?.map_err(unreachable),
            (Err(local_error), _) => {
                self.pool.retire_current(idle_since);
                Err(local_error)
            }
        };
        match outcome {
            Ok(()) => {
                let moved =
                    self.pool.current().filter(|conn| Some(conn.endpoint().address) != earlier);
                self.relay.recorder().tls_status(moved.and_then(H1Conn::tls_status));
                self.release(Continuity::Moved);
            }
            Err(LocalError { cause, why }) => {
                self.relay.recorder().denied(cause, &why);
                self.relay.respond(request, http1::local_reply(cause, &why, request).as_bytes());
            }
        }
        Ok(())
    }

    /// Makes an upstream of `set` the current one, or says why there is none.
    async fn open(
        &mut self,
        set: Arc<EndpointSet>,
        idle_since: Instant,
    ) -> Result<Result<(), ConnectError>, LegFailure> {
        let Switched::MustDial(first) = self.pool.switch(&set, idle_since) else {
            return Ok(Ok(()));
        };
        let connecting =
            Box::new(Connecting::new(self.service, set.clone(), first, Choice::P2c, self.alpn()));
        let connected = Box::pin(self.connect(connecting)).await?;
        Ok(connected.map(|conn| self.pool.set_current(H1Conn::new(conn, &set))))
    }

    /// Waits for a new upstream, unless the client breaks first: its request is then not sent.
    async fn connect(
        &mut self,
        mut connecting: Box<Connecting<'_>>,
    ) -> Result<Result<PooledConn, ConnectError>, LegFailure> {
        let mut broken = pin!(self.client.socket.failure());
        let (_, spares) = self.pool.parts();
        poll_fn(|cx| {
            spares.close_idle(cx);
            if let Poll::Ready(connected) = connecting.poll(cx, self.relay.recorder()) {
                return Poll::Ready(Ok(connected));
            }
            broken.as_mut().poll(cx).map(|error| Err(LegFailure { side: Side::Client, error }))
        })
        .await
    }

    /// What to offer a backend with TLS. A port that is declared h2c may still have HTTP/1 clients.
    fn alpn(&self) -> Alpn {
        match self.service.params.alpn {
            Alpn::Http2 => Alpn::Http1,
            other => other,
        }
    }
}
