//! Gives each HTTP/1 request of a balanced connection its upstream.

mod dial;
mod pool;

use std::{future::poll_fn, pin::pin, sync::Arc};

use pool::{H1Conn, H1Pool, Switched};

use super::{EarlyUpstream, unreachable};
use crate::{
    core::{
        model::{CloseCause, ConnectError},
        route::{Http1Head, LocalError, Request, filter},
        wire::{
            http1,
            http1::{Current, Next, PendingRequest, Route},
        },
    },
    io::pki::Alpn,
    proxy::{
        lb::Endpoint,
        relay::{Continuity, LegFailure, Pause, Pipelining, Relay, Release},
        route::{Answer, Plan, Planner},
        telemetry::ConnRecorder,
        transport::Leg,
        worker::Worker,
    },
};

/// What is to be done with the request that waits.
struct H1Plan {
    request: PendingRequest,
    plan: Plan,
    /// Its head, if that is not to be sent as it came.
    head: Option<Box<Http1Head>>,
}

/// A step that has to wait for something.
enum Slow {
    /// With the endpoint to begin with.
    Dial(Box<H1Plan>, Option<Arc<Endpoint>>),
    Recover,
}

struct H1Session<'a, 'c, 'r> {
    planner: Planner<'a>,
    client: &'c Leg,
    relay: Relay<'c, 'r>,
    pool: H1Pool<'a>,
    /// Why the connect that the first request has waited for has failed.
    early_failure: Option<Box<ConnectError>>,
}

pub async fn serve<'a>(
    planner: Planner<'a>,
    client: &Leg,
    early: Box<EarlyUpstream<'a>>,
    recorder: &mut ConnRecorder<'_>,
    worker: &Worker,
) {
    let is_declared = recorder.info().decision.handling.is_http();
    let mut relay = Relay::new(client, recorder, worker);
    relay.balance();
    let mut session = H1Session {
        planner,
        client,
        relay,
        pool: H1Pool::new(planner.service),
        early_failure: None,
    };
    if !is_declared {
        drop(early);
    } else if let Err(failure) = Box::pin(session.adopt(*early)).await {
        return Box::pin(session.relay.fail(failure)).await;
    }

    // The plan of a pipelined request that waits for the earlier ones to be answered.
    let mut deferred: Option<Box<H1Plan>> = None;
    loop {
        let pipelining =
            if deferred.is_some() { Pipelining::AwaitResponses } else { Pipelining::Allowed };
        let step = match session.run(pipelining).await {
            None => return,
            Some(Pause::Request(request)) => session.admit(request, &mut deferred),
            Some(Pause::IdleClosed) => {
                session.pool.close_current();
                None
            }
            Some(Pause::Interrupted) => Some(Slow::Recover),
        };
        // Boxed, so that an idle connection does not carry its state.
        if let Some(step) = step
            && let Err(failure) = Box::pin(session.finish(step)).await
        {
            return Box::pin(session.relay.fail(failure)).await;
        }
    }
}

impl<'a> H1Session<'a, '_, '_> {
    /// Keeps the early upstream for the first request, if it was chosen as that one's would be. It
    /// fails if the client breaks while that still connects.
    async fn adopt(&mut self, early: EarlyUpstream<'a>) -> Result<(), LegFailure> {
        let snapshot = self.planner.service.snapshot();
        let has_other_alpn = self.planner.service.hop_client.preamble.tls.is_some()
            && self.alpn() != self.planner.service.alpn;
        if snapshot.is_routed() || has_other_alpn {
            return Ok(());
        }
        let connected = match early {
            EarlyUpstream::Connected(conn) if !conn.upstream.leg.has_unread() => Ok(conn),
            EarlyUpstream::Connecting(mut connecting) => {
                self.wait(|cx, recorder| connecting.poll(cx, recorder)).await?
            }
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

    /// Sends, answers or defers the request that waits, unless that takes a new upstream.
    fn admit(
        &mut self,
        request: PendingRequest,
        deferred: &mut Option<Box<H1Plan>>,
    ) -> Option<Slow> {
        let planned =
            deferred.take().map_or_else(|| self.plan(request), |planned| planned.resumed());
        let route = match &planned.plan {
            Plan { target: Err(_), .. } => Route::LocalReply,
            Plan { managed: Some(_), .. } => Route::Managed,
            _ => Route::Backend,
        };
        match http1::next(request, self.current(&planned.plan), route) {
            Next::Reuse => self.release(planned, Continuity::Same),
            Next::AwaitResponses => *deferred = Some(Box::new(planned)),
            Next::Close => self.relay.end(),
            Next::Switch | Next::Respond => return self.switch(planned),
        }
        None
    }

    fn plan(&mut self, request: PendingRequest) -> H1Plan {
        let snapshot = self.planner.service.snapshot();
        let tied = self.pool.current().filter(|_| request.ties.authenticates);
        let own_head = self.relay.head(request);
        let routed = snapshot.route(own_head, tied.map(|conn| &*conn.backend));
        let may_escape = request.offers_switch && snapshot.is_routed();
        let mut head =
            may_escape.then(|| Http1Head::without_http_upgrade(own_head)).flatten().map(Box::new);
        let offers_switch = head
            .as_ref()
            .map_or(request.offers_switch, |head| head.values("upgrade").next().is_some());
        let plan =
            self.planner.plan(&snapshot, routed, self.relay.recorder_ref(), |action, arrival| {
                filter::apply(
                    action,
                    arrival,
                    &mut **head.get_or_insert_with(|| Box::new(Http1Head::new(own_head))),
                )
            });
        H1Plan { request: PendingRequest { offers_switch, ..request }, plan, head }
    }

    fn current(&self, plan: &Plan) -> Current {
        let Some(conn) = self.pool.current() else { return Current::None };
        match &plan.target {
            Ok(set) if set.name != conn.backend => Current::OtherBackend,
            Err(_) => Current::OtherBackend,
            Ok(set) if !set.has(conn.endpoint()) => Current::Unlisted,
            Ok(_) if conn.is_unused() => Current::Unused,
            Ok(_) => Current::Listed,
        }
    }

    /// Gives the request an open upstream of its route, or else the proxy's own answer.
    fn switch(&mut self, planned: H1Plan) -> Option<Slow> {
        if planned.request.ties.authenticates {
            // One that NTLM has authenticated must serve no request that did not ask for it.
            self.pool.close_current();
        }
        let earlier = self.pool.current().map(|conn| conn.endpoint().address);
        let idle_since = self.relay.upstream_idle_since();
        let H1Plan { request, plan, .. } = &planned;
        match (&plan.target, self.early_failure.take()) {
            (Ok(_), Some(failure)) => {
                self.respond(*request, plan, &Answer::Error(unreachable(*failure)))
            }
            (Ok(set), None) => match self.pool.switch(set, idle_since) {
                Switched::MustDial(first) => return Some(Slow::Dial(Box::new(planned), first)),
                Switched::Open => {
                    let moved =
                        self.pool.current().filter(|conn| Some(conn.endpoint().address) != earlier);
                    self.relay.recorder().tls_status(moved.and_then(H1Conn::tls_status));
                    self.release(planned, Continuity::Moved);
                }
            },
            (Err(answer), _) => {
                self.pool.retire_current(idle_since);
                self.respond(*request, plan, answer);
            }
        }
        None
    }

    /// Sends the request that waits on the current upstream.
    fn release(&mut self, planned: H1Plan, continuity: Continuity) {
        let H1Plan { request, plan: Plan { action, managed, .. }, head } = planned;
        self.relay.recorder().action(action);
        let Some(conn) = use_current(&mut self.pool, &mut self.relay) else { return };
        let release = Release { request, continuity, head, managed };
        self.relay.release(conn.leg(), release, conn.endpoint().load.call());
    }

    /// Answers the request that waits.
    fn respond(&mut self, request: PendingRequest, plan: &Plan, answer: &Answer) {
        self.relay.recorder().action(plan.action.clone());
        let reply = self.reply(request, answer);
        self.relay.respond(request, &reply);
    }

    /// Records an answer of the proxy's own, and returns its bytes.
    fn reply(&mut self, request: PendingRequest, answer: &Answer) -> Vec<u8> {
        match answer {
            Answer::Error(LocalError { cause, why }) => {
                self.relay.recorder().denied(*cause, why);
                http1::local_reply(*cause, why, request).into_bytes()
            }
            Answer::Filter(response) => {
                self.relay.recorder().endpoint(None);
                http1::local_response(response.status, &response.fields, request)
            }
        }
    }

    /// What to offer a backend with TLS. A port that is declared h2c may still have HTTP/1 clients.
    fn alpn(&self) -> Alpn {
        match self.planner.service.alpn {
            Alpn::Http2 => Alpn::Http1,
            other => other,
        }
    }
}

impl H1Plan {
    /// Its time counts from its turn.
    fn resumed(mut self) -> Self {
        if let Some(managed) = &mut self.plan.managed {
            managed.attempts.start();
        }
        self
    }
}

/// Counts a request for the current upstream.
fn use_current<'p>(pool: &'p mut H1Pool, relay: &mut Relay) -> Option<&'p H1Conn> {
    let conn = pool.use_current()?;
    relay.keep_alive(&conn.leg().socket);
    let recorder = relay.recorder();
    recorder.routed(&conn.backend);
    recorder.endpoint(Some(conn.endpoint().address));
    Some(conn)
}
