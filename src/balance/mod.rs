//! Chooses among a Service's endpoints: once for a pinned connection, and for each request of a
//! balanced one.
//!
//! A client's upstreams are its own, and close with it. Clients share only what is learnt of the
//! endpoints: their load, their failures and their ejection.

mod balancer;
mod connect;
mod endpoint;
mod endpoint_set;
mod h2c;
mod http1;
mod opening;
mod snapshot;

use std::{net::IpAddr, sync::Arc};

pub use balancer::{Balancer, Balancers, Key, Resolver};
use connect::{Connecting, PooledConn};
pub use endpoint::Endpoint;
pub use endpoint_set::Choice;
use endpoint_set::EndpointSet;
use opening::{Early, Outcome};
use snapshot::Snapshot;

use crate::{
    dial::{Dialer, Order},
    model::{Balancing, CloseCause, Closer, DenialCause, Unserved},
    net::UpstreamBudget,
    observe::Report,
    relay::{Leg, Relay, Settings},
    route::Denial,
};

/// One client of a Service port.
pub struct Caller<'a> {
    pub balancer: Arc<Balancer>,
    pub resolver: &'a dyn Resolver,
    pub dialer: &'a Dialer,
    pub order: Order<'a>,
    pub upstream_budget: &'a UpstreamBudget,
    /// For `sessionAffinity`.
    pub ip: IpAddr,
}

/// Serves a connection that may be balanced, if it proves to be HTTP.
pub async fn serve(
    caller: &Caller<'_>,
    first: Option<Arc<Endpoint>>,
    client: Leg,
    report: &mut Report<'_>,
    settings: &Settings,
) {
    // Each phase is boxed, so that an idle connection carries only the one that it is in.
    let (outcome, early) = Box::pin(opening::watch(caller, first, &client, report, settings)).await;
    match outcome {
        Outcome::Http1 => {
            report.balancing(Balancing::Balanced);
            Box::pin(http1::serve(caller, &client, early, report, settings)).await;
        }
        Outcome::H2c => {
            report.balancing(Balancing::Balanced);
            Box::pin(h2c::serve(caller, client, early, report, settings)).await;
        }
        Outcome::Other | Outcome::Unproven | Outcome::HeadTimedOut => {
            Box::pin(serve_pinned(caller, &client, outcome, early, report, settings)).await;
        }
        Outcome::Drained => report.close(Closer::Proxy, CloseCause::Drained, None),
    }
}

/// Relays a connection that has not proved to be HTTP, to the upstream that was dialled first.
async fn serve_pinned(
    caller: &Caller<'_>,
    client: &Leg,
    outcome: Outcome,
    early: Box<Early<'_>>,
    report: &mut Report<'_>,
    settings: &Settings,
) {
    if outcome == Outcome::Unproven {
        report.balancing(Balancing::Unrouted);
    }
    let connected = match *early {
        Early::Connected(server) => Ok(server),
        Early::Connecting(connecting) => Box::pin(connecting.finish(report)).await,
        Early::Failed(failure) => Err(failure),
        Early::Closed => Box::pin(caller.pin(None, report)).await,
    };
    let server = match connected {
        Ok(server) => server,
        Err(failure) => {
            report.refuse(failure);
            return client.socket.reset_on_close();
        }
    };
    let mut relay = Relay::new(client, report, settings);
    if outcome == Outcome::HeadTimedOut {
        relay.expire_first_head();
    }
    relay.run(&server.upstream.leg).await;
}

impl Caller<'_> {
    /// Connects to one of the Service port's own endpoints, beginning with `first`.
    pub async fn pin(
        &self,
        first: Option<Arc<Endpoint>>,
        report: &mut Report<'_>,
    ) -> Result<PooledConn, Unserved> {
        let set = self.snapshot().own().clone();
        Connecting::new(self, set, first, Choice::RoundRobin, self.order.alpn).finish(report).await
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        self.balancer.snapshot(self.resolver)
    }
}

fn unreachable(failure: Unserved) -> Denial {
    Denial { cause: DenialCause::Unreachable, why: failure.why }
}
