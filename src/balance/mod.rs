//! Chooses among a Service's endpoints: once for a pinned connection, and for each request of a
//! balanced one.

mod balancer;
mod h2c;
mod http1;
mod opening;
mod pool;

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use balancer::{Balancer, Balancers, Key, Planner};
pub use http1::Spares;
use opening::Opening;
use pool::Pool;
pub use pool::{Choice, Endpoint};

use crate::{
    dial::{Dialer, Order, Upstream},
    model::{Balancing, CloseCause, Closer, DenialCause, Side, Unserved, lock},
    net::Socket,
    observe::Report,
    relay::{Leg, Relay, Settings},
    route::{Call, Denial},
    wire::sniff::Verdict,
};

const MOST_TRIES: usize = 5;
/// How long a connect may take while there are others to try. It outlasts one lost SYN.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);
/// A handshake is no measure of an endpoint, but a wait beyond this is.
const SLOW_CONNECT: Duration = Duration::from_millis(50);

/// One client of a Service port.
pub struct Caller<'a> {
    pub balancer: Arc<Balancer>,
    pub planner: &'a dyn Planner,
    pub dialer: &'a Dialer,
    pub order: Order<'a>,
    pub spares: &'a Spares,
    /// For `sessionAffinity`.
    pub ip: IpAddr,
}

/// A report that the streams or dials of one task write to in turn.
type SharedReport<'a, 'r> = Mutex<&'a mut Report<'r>>;

/// Counts against its endpoint even if the client gives up first, as one with a short deadline does.
struct Attempt(Call, Instant);

impl Drop for Attempt {
    fn drop(&mut self) {
        let waited = self.1.elapsed();
        if waited > SLOW_CONNECT {
            self.0.waited(waited);
        }
    }
}

/// An upstream, and where it leads.
pub struct Held {
    pub upstream: Upstream,
    endpoint: Arc<Endpoint>,
    /// When it was last chosen for a request.
    chosen: Instant,
}

/// Serves a connection that may be balanced, if it proves to be HTTP.
pub async fn serve(
    caller: &Caller<'_>,
    first: Option<Arc<Endpoint>>,
    client: Socket,
    report: &mut Report<'_>,
    settings: &Settings,
) {
    let is_declared = report.route().decision.handling.is_http();
    let Opening { verdict, held, early, failure, has_timed_out } =
        Box::pin(opening::watch(caller, first, &client, report, settings)).await;
    let has_proved = matches!(verdict, Verdict::Http1 | Verdict::H2c);
    if has_proved || has_timed_out.is_some_and(|it| it.is_unrouted) {
        report.balancing(if has_proved { Balancing::Balanced } else { Balancing::Unrouted });
    }
    match verdict {
        Verdict::H2c => {
            drop(early);
            Box::pin(h2c::serve(caller, client, { held }.client, report, settings)).await;
        }
        Verdict::Http1 => {
            let early = early.ok().filter(|_| is_declared && held.server.is_empty());
            let client = Leg::from(client);
            Box::pin(http1::serve(caller, &client, { held }.client, early, report, settings)).await;
        }
        Verdict::Opaque | Verdict::Undecided => {
            let opening = Opening { verdict, held, early, failure, has_timed_out };
            Box::pin(pinned(&client.into(), opening, report, settings)).await;
        }
    }
}

/// Goes on with the upstream that was dialled at the start.
async fn pinned(client: &Leg, opening: Opening, report: &mut Report<'_>, settings: &Settings) {
    let Opening { held, early, failure, has_timed_out, .. } = opening;
    let server = match early {
        Ok(held) => held.upstream,
        Err(_) if settings.pulse.is_draining() && held.client.is_empty() => {
            return report.close(Closer::Proxy, CloseCause::Drained, None);
        }
        Err(unserved) => {
            report.refuse(unserved);
            return client.socket.reset_on_close();
        }
    };
    let mut relay = Relay::new(client, report, settings);
    [Side::Server, Side::Client].into_iter().for_each(|side| relay.preload(side, &held[side]));
    drop(held);
    if has_timed_out.is_some_and(|it| !it.is_unrouted) {
        relay.head_timed_out();
    }
    match failure {
        Some(failure) => Box::pin(relay.fail(&server.leg, failure)).await,
        None => relay.run(&server.leg).await,
    }
}

impl Caller<'_> {
    /// An upstream among the Service port's own endpoints, beginning with `first`.
    pub async fn pin(
        &self,
        first: Option<Arc<Endpoint>>,
        report: &mut Report<'_>,
    ) -> Result<Held, Unserved> {
        let pool = self.balancer.live(self.planner).own().clone();
        self.connect(&pool, first, Choice::InTurn, report).await
    }

    async fn connect(
        &self,
        pool: &Pool,
        first: Option<Arc<Endpoint>>,
        choice: Choice<'_>,
        report: &mut Report<'_>,
    ) -> Result<Held, Unserved> {
        let report = Mutex::new(report);
        let dial = |endpoint: Arc<Endpoint>, patience| {
            let report = &report;
            async move {
                Ok(Held {
                    upstream: self.dial(&endpoint, &self.order, patience, report).await?,
                    endpoint,
                    chosen: Instant::now(),
                })
            }
        };
        let held = self.try_each(pool, first, choice, dial).await?;
        held.endpoint.has_connected();
        lock(&report).endpoint(Some(held.endpoint.address));
        Ok(held)
    }

    /// Makes `attempt` on one endpoint after another. Nothing of the client's may be sent in it.
    async fn try_each<T, F: Future<Output = Result<T, Unserved>>>(
        &self,
        pool: &Pool,
        mut first: Option<Arc<Endpoint>>,
        choice: Choice<'_>,
        attempt: impl Fn(Arc<Endpoint>, Duration) -> F,
    ) -> Result<T, Unserved> {
        let most = pool
            .endpoints
            .as_ref()
            .map_err(|why| CloseCause::NoEndpoint.because(why))?
            .len()
            .min(MOST_TRIES);
        let (mut tried, mut last) = (Vec::<SocketAddr>::new(), None);
        while tried.len() < most
            && let Some(endpoint) = first.take().or_else(|| pool.pick(self.ip, choice, &tried))
        {
            let (address, is_last) = (endpoint.address, tried.len() + 1 == most);
            let patience =
                self.dialer.timeout.min(if is_last { Duration::MAX } else { SHORT_PATIENCE });
            let _timed = Attempt(endpoint.load.call(), Instant::now());
            match attempt(endpoint, patience).await {
                Err(failure) if !is_own_fault(&failure) => last = Some(failure),
                outcome => return outcome,
            }
            tried.push(address);
        }
        let mut last =
            last.unwrap_or_else(|| CloseCause::NoEndpoint.because("no endpoint is left"));
        if tried.len() > 1 {
            last.why = format!(
                "{} endpoints of {} failed; the last: {}",
                tried.len(),
                pool.name,
                last.why
            );
        }
        Err(last)
    }

    async fn dial(
        &self,
        endpoint: &Endpoint,
        order: &Order<'_>,
        patience: Duration,
        report: &SharedReport<'_, '_>,
    ) -> Result<Upstream, Unserved> {
        let dialled = self.dialer.dial(endpoint.address, &endpoint.peer, order, patience).await;
        let mut report = lock(report);
        match &dialled {
            Ok(upstream) => upstream.note_in(&mut report, order),
            Err(failure) => blame(endpoint, failure, &mut report),
        }
        dialled
    }
}

fn blame(endpoint: &Endpoint, failure: &Unserved, report: &mut Report) {
    if !is_own_fault(failure) {
        endpoint.set_aside(failure.clone());
        report.set_aside(failure);
    }
}

fn is_own_fault(failure: &Unserved) -> bool {
    matches!(failure.cause, CloseCause::OutOfResources | CloseCause::NoCertificate)
}

fn unreachable(failure: Unserved) -> Denial {
    Denial { cause: DenialCause::Unreachable, why: failure.why }
}
