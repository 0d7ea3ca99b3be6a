//! Balances a connection request by request, once it has proved to be HTTP.

mod detect;
mod early;
mod h1;
mod h2;

use std::sync::Arc;

use detect::Detected;
use early::{EarlyUpstream, NewUpstream};

use crate::{
    core::{
        model::{Balancing, CloseCause, Closer, ConnectError, LocalErrorCause, OnMismatch},
        route::LocalError,
    },
    proxy::{
        lb::{Endpoint, ServiceClient},
        relay::{Pipelining, Relay},
        route::Planner,
        telemetry::ConnRecorder,
        transport::Leg,
        worker::Worker,
    },
};

/// Serves a connection that may be balanced, if it proves to be HTTP.
pub async fn serve(
    planner: Planner<'_>,
    first: Option<Arc<Endpoint>>,
    client: Leg,
    recorder: &mut ConnRecorder<'_>,
    worker: &Worker,
) {
    let service = planner.service;
    // Each phase is boxed, so that an idle connection carries only the one that it is in.
    let (outcome, early) = Box::pin(detect::watch(service, first, &client, recorder, worker)).await;
    match outcome {
        Detected::Http1 => {
            recorder.balancing(Balancing::Balanced);
            Box::pin(h1::serve(planner, &client, early, recorder, worker)).await;
        }
        Detected::H2c => {
            recorder.balancing(Balancing::Balanced);
            Box::pin(h2::serve(planner, &client, early, recorder, worker)).await;
        }
        Detected::Other | Detected::Unproven | Detected::HeadTimedOut => {
            Box::pin(serve_pinned(
                service, &client, outcome, early, recorder, worker,
            ))
            .await;
        }
        Detected::Drained => recorder.close(Closer::Proxy, CloseCause::Drained, None),
    }
}

/// Relays a connection that has not proved to be HTTP, to the upstream that was dialled first.
async fn serve_pinned(
    service: &ServiceClient<'_>,
    client: &Leg,
    outcome: Detected,
    early: Box<EarlyUpstream<'_>>,
    recorder: &mut ConnRecorder<'_>,
    worker: &Worker,
) {
    if outcome == Detected::Unproven {
        recorder.balancing(Balancing::Unrouted);
    }
    let is_declared = recorder.info().decision.handling.is_http();
    let has_nothing_to_relay =
        is_declared && (worker.on_mismatch == OnMismatch::Refuse || client.unread().is_empty());
    let connected = match *early {
        EarlyUpstream::Connected(server) => Ok(Some(server)),
        EarlyUpstream::Connecting(connecting) => {
            Box::pin(connecting.finish(recorder)).await.map(Some)
        }
        EarlyUpstream::Failed(failure) if !is_declared => Err(failure),
        EarlyUpstream::Failed(_) | EarlyUpstream::Absent if has_nothing_to_relay => Ok(None),
        EarlyUpstream::Failed(_) | EarlyUpstream::Absent => {
            Box::pin(service.pin(None, recorder)).await.map(Some)
        }
    };
    let server = match connected {
        Ok(server) => server,
        Err(failure) => {
            recorder.refuse(failure);
            return client.socket.reset_on_close();
        }
    };
    let mut relay = Relay::new(client, recorder, worker);
    if outcome == Detected::HeadTimedOut {
        relay.expire_first_head();
    }
    let leg = server.as_ref().map(|server| &server.upstream.leg);
    relay.run_until_pause(leg, Pipelining::Allowed).await;
}

/// The answer to a request that has got no upstream.
fn unreachable(failure: ConnectError) -> LocalError {
    let cause = match failure.cause {
        CloseCause::AccessDenied => LocalErrorCause::AccessDenied,
        _ => LocalErrorCause::Unreachable,
    };
    LocalError {
        cause,
        why: failure.why,
    }
}
