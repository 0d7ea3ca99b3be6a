//! Balances the streams of an h2c connection, by driving a [switch](crate::core::switch).
//!
//! One task drives the client's connection and its upstreams, which no other client shares. The
//! `session` moves bytes between their sockets and the switch. The `gate` makes the switch's
//! decisions by the routes, and the `pool` finds each request an upstream.

mod attempts;
mod call;
mod conn;
mod copy;
mod failures;
mod gate;
mod link;
mod pool;
mod queue;
mod session;
mod upstreams;

use std::{
    future::poll_fn,
    task::{Poll, ready},
};

use session::{Session, SessionEnd};
use tokio::time::timeout;

use super::EarlyUpstream;
use crate::{
    core::{
        model::{CloseCause, Closer, Handling, Protocol, Side},
        switch::Disconnect,
        wire::Event,
    },
    proxy::{
        relay::GRACE,
        route::Planner,
        telemetry::ConnRecorder,
        transport::{Leg, Socket},
        worker::Worker,
    },
};

/// Serves a client whose preface has been read and put back.
pub async fn serve<'c>(
    planner: Planner<'c>,
    client: &'c Leg,
    early: Box<EarlyUpstream<'c>>,
    recorder: &mut ConnRecorder<'_>,
    worker: &'c Worker,
) {
    recorder.show(Side::Client, &client.unread());
    recorder.event(Event::Observed(Protocol::H2c));
    recorder.event(Event::Handling(Handling::H2c));
    // The upstreams close with the session, though the client may linger.
    let end = {
        let mut session = Session::new(planner, client, early, recorder, worker);
        poll_fn(|cx| session.turn(cx)).await
    };
    let failed = |disconnect| Some(format!("the client's HTTP/2 failed: {disconnect}"));
    let (by, cause, detail) = match end {
        SessionEnd::ShutDown | SessionEnd::Disconnected(Disconnect::Closed) => {
            if worker.events.is_draining() {
                (Closer::Proxy, CloseCause::Drained, None)
            } else {
                (Closer::Client, CloseCause::Fin, None)
            }
        }
        SessionEnd::Disconnected(Disconnect::Io(_)) => (Closer::Client, CloseCause::Reset, None),
        SessionEnd::Disconnected(disconnect @ Disconnect::GoAway(_)) => {
            (Closer::Client, CloseCause::Http2Error, failed(disconnect))
        }
        SessionEnd::Disconnected(disconnect @ Disconnect::Protocol(_)) => {
            (Closer::Proxy, CloseCause::Http2Error, failed(disconnect))
        }
        SessionEnd::Lost => {
            let detail = "lost the client: timed out".to_owned();
            (Closer::Client, CloseCause::PeerLost, Some(detail))
        }
    };
    match cause {
        CloseCause::PeerLost | CloseCause::Reset => client.socket.reset_on_close(),
        // A client that is at fault might never read its GOAWAY, and never stop sending.
        CloseCause::Http2Error => {
            let _ = Box::pin(timeout(GRACE, linger(&client.socket, worker))).await;
        }
        _ => Box::pin(linger(&client.socket, worker)).await,
    }
    recorder.close(by, cause, detail);
}

/// Closes, and reads on until the client has been sent everything and has had time to hang up. A
/// WINDOW_UPDATE to a closed socket would draw an RST, which destroys what is still on its way.
async fn linger(client: &Socket, worker: &Worker) {
    client.finish();
    let hung_up = || {
        poll_fn(|cx| {
            worker.with_buffer(|buffer| {
                while let Ok(1..) = ready!(client.poll_recv(cx, buffer)) {}
                Poll::Ready(())
            })
        })
    };
    tokio::select! {
        biased;
        () = hung_up() => {}
        _ = client.all_sent() => drop(timeout(GRACE, hung_up()).await),
    }
}
