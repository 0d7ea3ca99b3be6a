//! Balances the streams of an h2c connection. Unlike the relay, this speaks HTTP/2 on both sides.
//!
//! One task drives the client's connection, its streams and its upstreams, which no other client
//! shares.

mod answer;
mod backlog;
mod body;
mod budget;
mod conn;
mod copy;
mod credit;
mod downstream;
mod edit;
mod exchange;
mod failures;
mod head;
mod io;
mod pool;
mod reply;
mod stream;
mod upstreams;

use std::{
    cell::{Cell, RefCell, RefMut},
    future::poll_fn,
    task::{Poll, ready},
};

use answer::ReplyForm;
use budget::Budget;
use downstream::{Downstream, DownstreamEnd};
use io::{BufferedIo, Reading};
use pool::H2Pool;
use tokio::time::timeout;
use upstreams::Upstreams;

use super::EarlyUpstream;
use crate::{
    core::{
        model::{CloseCause, Closer, Handling, Protocol, Side},
        wire::Event,
    },
    proxy::{
        lb::ServiceClient,
        relay::GRACE,
        route::Planner,
        telemetry::ConnRecorder,
        transport::{Leg, Socket},
        worker::Worker,
    },
};

/// The most of one stream that the h2 crate is given before it has written it.
const SEND_BUFFER: usize = 64 * 1024;
/// How many streams that the proxy has reset are remembered, so that their late frames are ignored.
const MAX_RESET_STREAMS: usize = 1024;

/// What the streams and the upstreams of one client share.
struct H2Session<'c, 'r> {
    service: &'c ServiceClient<'c>,
    planner: Planner<'c>,
    worker: &'c Worker,
    recorder: RefCell<&'c mut ConnRecorder<'r>>,
    client: BufferedIo,
    pool: RefCell<H2Pool<'c>>,
    budget: Budget,
    /// Upstreams are not read while the client does not keep up.
    upstream_reading: Cell<Reading>,
    /// Whether the connection has lasted long enough to need keepalive.
    has_lasted: Cell<bool>,
    /// Whether any upstream has offered the CONNECT of RFC 8441, which carries WebSockets.
    offers_extended_connect: Cell<bool>,
    /// Whether the window for uploads has been set by a server's.
    has_met_server: Cell<bool>,
    saw_grpc: Cell<bool>,
}

/// Serves a client whose preface has been read and put back.
pub async fn serve<'c>(
    planner: Planner<'c>,
    client: Leg,
    early: Box<EarlyUpstream<'c>>,
    recorder: &'c mut ConnRecorder<'_>,
    worker: &'c Worker,
) {
    recorder.show(Side::Client, &client.unread());
    recorder.event(Event::Observed(Protocol::H2c));
    recorder.event(Event::Handling(Handling::H2c));
    let service = planner.service;
    let session = H2Session {
        service,
        planner,
        worker,
        recorder: RefCell::new(recorder),
        client: BufferedIo::new(client, Side::Client, worker),
        pool: RefCell::new(H2Pool::new(service)),
        budget: Budget::default(),
        upstream_reading: Cell::new(Reading::Allowed),
        has_lasted: Cell::new(false),
        offers_extended_connect: Cell::new(false),
        has_met_server: Cell::new(false),
        saw_grpc: Cell::new(false),
    };
    let ending = Downstream::serve(&session, Upstreams::new(&session, *early)).await;
    let (by, cause, detail) = match &ending {
        DownstreamEnd::Closed if worker.events.is_draining() => {
            (Closer::Proxy, CloseCause::Drained, None)
        }
        DownstreamEnd::Closed => (Closer::Client, CloseCause::Fin, None),
        DownstreamEnd::Reset => (Closer::Client, CloseCause::Reset, None),
        DownstreamEnd::Lost => (
            Closer::Client,
            CloseCause::PeerLost,
            Some("lost the client: timed out".to_owned()),
        ),
        DownstreamEnd::Failed(error) if error.is_io() => (Closer::Client, CloseCause::Reset, None),
        DownstreamEnd::Failed(error) => {
            let by = if error.is_remote() {
                Closer::Client
            } else {
                Closer::Proxy
            };
            (
                by,
                CloseCause::Http2Error,
                Some(format!("the client's HTTP/2 failed: {error}")),
            )
        }
    };
    match cause {
        CloseCause::PeerLost | CloseCause::Reset => session.client.socket().reset_on_close(),
        _ => Box::pin(linger(session.client.socket(), worker)).await,
    }
    session.recorder().close(by, cause, detail);
}

/// Reads on until the client has been sent everything and has had time to hang up. A WINDOW_UPDATE
/// to a closed socket would draw an RST, which destroys what is still on its way.
async fn linger(client: &Socket, worker: &Worker) {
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

impl<'c, 'r> H2Session<'c, 'r> {
    fn recorder(&self) -> RefMut<'_, &'c mut ConnRecorder<'r>> {
        self.recorder.borrow_mut()
    }

    /// Notes a request, and returns whether anyone wants it described.
    fn saw_request(&self, reply_form: ReplyForm) -> bool {
        let mut recorder = self.recorder();
        if reply_form.is_grpc && !self.saw_grpc.get() {
            self.saw_grpc.set(true);
            recorder.event(Event::Observed(Protocol::Grpc));
        }
        recorder.describes_requests()
    }
}
