//! Gives each HTTP/1 request of a balanced connection its upstream.
//!
//! A client's upstreams are its own, and close with it.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::{Caller, Choice, Endpoint, Held, Pool, unreachable};
use crate::{
    model::Side,
    observe::Report,
    relay::{Continuity, Leg, Pause, Pipelining, Relay, Settings},
    route::Denial,
    wire::http1::{self, Gate},
};

/// How many upstreams one client may have open.
const MOST_HELD: usize = 8;
/// With this many to one Service, a client keeps to them, or a large Service would cost a connect
/// for nearly every request.
const ENOUGH_HELD: usize = 4;
/// Even so, one request in this many may go to any endpoint.
const STRAYS: u32 = 64;
/// A client that keeps its connection busy expects no server to close it as idle, so an upstream
/// that it has not used for this long is not used again. Some servers wait only 2 s.
const FRESH: Duration = Duration::from_secs(1);

/// How many more idle upstreams all clients together may keep.
pub struct Spares(pub AtomicUsize);

struct Upstreams<'a> {
    caller: &'a Caller<'a>,
    /// The one in use, and the Service port that it was chosen from.
    current: Option<(Held, Arc<str>)>,
    idle: Idle<'a>,
}

/// The one used longest ago comes first.
struct Idle<'a>(Vec<Held>, &'a Spares);

/// `held` is what has been read of the connection.
pub async fn serve(
    caller: &Caller<'_>,
    client: &Leg,
    held: Vec<u8>,
    early: Option<Held>,
    report: &mut Report<'_>,
    settings: &Settings,
) {
    let mut relay = Relay::new(client, report, settings);
    relay.balance();
    relay.preload(Side::Client, &{ held });
    let live = caller.balancer.live(caller.planner);
    // It was chosen as the first request's would be, unless a route has a say.
    let mut is_chosen = !live.is_routed();
    let current = early.map(|held| (held, live.own().name.clone()));
    drop(live);
    let idle = Idle(Vec::new(), caller.spares);
    let mut upstreams = Upstreams { caller, current, idle };
    // Where a pipelined request goes once the earlier ones are answered.
    let mut deferred = None;
    while let Some(pause) = upstreams.run(&mut relay, deferred.is_some()).await {
        let Pause::Request(gate) = pause else {
            upstreams.current = None;
            continue;
        };
        let current = upstreams.current.as_ref();
        let tie = current.filter(|_| gate.ties.authenticates).map(|it| &*it.1);
        let route = deferred
            .take()
            .unwrap_or_else(|| caller.balancer.live(caller.planner).route(relay.head(gate), tie));
        let is_fit = route.as_ref().is_ok_and(|pool| {
            current.is_some_and(|(held, name)| {
                *name == pool.name && (tie.is_some() || pool.has(&held.endpoint))
            })
        });
        let is_bound = std::mem::take(&mut is_chosen) || tie.is_some() || !gate.is_settled;
        // What follows a `Connection: close` will not be answered anyway.
        let stays = gate.ties.closes || (is_fit && is_bound);
        if !stays && !gate.is_settled {
            deferred = Some(route);
            continue;
        }
        if !stays
            && let Err(Denial { cause, why }) = upstreams.choose(route, gate, relay.report()).await
        {
            relay.report().denied(cause, &why);
            relay.respond(gate, http1::denial(cause, &why, gate).as_bytes());
            continue;
        }
        let Some((held, name)) = &upstreams.current else {
            relay.respond(gate, b"");
            continue;
        };
        let report = relay.report();
        report.routed(name);
        report.endpoint(Some(held.endpoint.address));
        let continuity = if stays { Continuity::Same } else { Continuity::Moved };
        relay.release(&held.upstream.leg, continuity, held.endpoint.load.call());
    }
}

impl Upstreams<'_> {
    async fn run(&mut self, relay: &mut Relay<'_, '_>, awaits_answers: bool) -> Option<Pause> {
        let server = self.current.as_ref().map(|it| &it.0.upstream.leg);
        let pipelining =
            if awaits_answers { Pipelining::AwaitResponses } else { Pipelining::Allowed };
        let mut run = pin!(relay.run_until_pause(server, pipelining));
        poll_fn(|cx| {
            // Whatever an idle upstream says is a goodbye.
            self.idle.retain(|held| held.upstream.leg.socket.poll_recv(cx, &mut [0]).is_pending());
            run.as_mut().poll(cx)
        })
        .await
    }

    /// Makes the request's upstream the current one.
    async fn choose(
        &mut self,
        route: Result<Arc<Pool>, Denial>,
        gate: Gate,
        report: &mut Report<'_>,
    ) -> Result<(), Denial> {
        // One that NTLM has authenticated must serve no request that did not ask for it.
        let earlier = self.current.take().map(|it| it.0).filter(|_| !gate.ties.authenticates);
        let was = earlier.as_ref().map(|it| it.endpoint.address);
        let chosen = match route {
            Ok(pool) => {
                self.upstream(&pool, earlier, report).await.map(|held| (held, pool.name.clone()))
            }
            Err(denial) => {
                earlier.into_iter().for_each(|it| self.idle.keep(it));
                Err(denial)
            }
        };
        let chosen = chosen?;
        if was != Some(chosen.0.endpoint.address) {
            report.protection(chosen.0.upstream.protection.as_ref());
        }
        self.current = Some(chosen);
        Ok(())
    }

    async fn upstream(
        &mut self,
        pool: &Pool,
        earlier: Option<Held>,
        report: &mut Report<'_>,
    ) -> Result<Held, Denial> {
        let now = Instant::now();
        self.idle.retain(|held| held.endpoint.is_listed.load(Relaxed) && now - held.chosen < FRESH);
        let mut near = Vec::new();
        if pool.all().len() > ENOUGH_HELD && fastrand::u32(..STRAYS) > 0 {
            let held = self.idle.0.iter().chain(&earlier).map(|it| &it.endpoint);
            near.extend(held.filter(|it| pool.has(it)).cloned());
        }
        let choice = if near.len() >= ENOUGH_HELD { Choice::Among(&near) } else { Choice::ByLoad };
        let endpoint = pool.pick(self.caller.ip, choice, &[]);
        let leads_there = |held: &Held| {
            endpoint.as_ref().is_some_and(|it: &Arc<Endpoint>| Arc::ptr_eq(it, &held.endpoint))
        };
        let earlier = match earlier {
            Some(held) if leads_there(&held) => return Ok(Held { chosen: now, ..held }),
            other => other,
        };
        let kept = self.idle.take(leads_there);
        if kept.is_none() {
            earlier.iter().for_each(|it| it.upstream.leg.socket.keep_alive());
        }
        earlier.into_iter().for_each(|it| self.idle.keep(it));
        if let Some(held) = kept {
            return Ok(Held { chosen: now, ..held });
        }
        let held = Box::pin(self.caller.connect(pool, endpoint, Choice::ByLoad, report))
            .await
            .map_err(unreachable)?;
        held.upstream.leg.socket.keep_alive();
        // After a failed connect, it may lead where another does.
        self.idle.retain(|other| !Arc::ptr_eq(&other.endpoint, &held.endpoint));
        Ok(held)
    }
}

impl Idle<'_> {
    fn keep(&mut self, held: Held) {
        let has_room = self.0.len() + 1 < MOST_HELD
            && self.1.0.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_ok();
        self.0.push(held);
        if !has_room {
            self.0.remove(0);
        }
    }

    fn take(&mut self, is_wanted: impl Fn(&Held) -> bool) -> Option<Held> {
        let index = self.0.iter().position(is_wanted)?;
        self.1.0.fetch_add(1, Relaxed);
        Some(self.0.remove(index))
    }

    fn retain(&mut self, keeps: impl FnMut(&Held) -> bool) {
        let before = self.0.len();
        self.0.retain(keeps);
        if self.0.len() < before {
            self.1.0.fetch_add(before - self.0.len(), Relaxed);
        }
    }
}

impl Drop for Idle<'_> {
    fn drop(&mut self) {
        self.retain(|_| false);
    }
}
