//! Balances the streams of an h2c connection. Unlike the relay, this speaks HTTP/2 on both sides.

mod answer;
mod body;
mod link;
mod request;
mod stream;
mod wire;

use std::{
    future::poll_fn,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Poll, ready},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
pub use link::Links;
use link::Owner;
use stream::Stream;
use wire::Wire;

use super::{Caller, SharedReport};
use crate::{
    model::{CloseCause, Closer, Handling, Limits, Protocol, Side, lock},
    net::Socket,
    observe::Report,
    relay::{GRACE, Settings, with_buffer},
    wire::Event,
};

/// The most that is kept of one stream, in each direction, for a reader that has stalled.
const STREAM_WINDOW: u32 = 256 * 1024;
/// It takes 1,024 stalled streams to hold up the others.
const CONNECTION_WINDOW: u32 = 1024 * STREAM_WINDOW;
const SEND_BUFFER: usize = 64 * 1024;

/// What the streams of one connection share.
struct Client<'c, 'r> {
    caller: &'c Caller<'c>,
    report: SharedReport<'c, 'r>,
    limits: &'c Limits,
    owner: Owner,
    saw_grpc: AtomicBool,
}

/// `held` is what has been read of the connection, from its preface on.
pub async fn serve(
    caller: &Caller<'_>,
    socket: Socket,
    held: Vec<u8>,
    report: &mut Report<'_>,
    settings: &Settings,
) {
    report.saw(Side::Client, &held);
    report.event(Event::Observed(Protocol::H2c));
    report.event(Event::Handling(Handling::H2c));
    let id = caller.order.proxy_header.as_ref().map(|_| report.id());
    let owner = Owner { worker: std::thread::current().id(), client: id };
    let client = Client {
        caller,
        report: Mutex::new(report),
        limits: &settings.limits,
        owner,
        saw_grpc: false.into(),
    };
    let wire = Wire::new(socket, held);
    let ended = client.run(&wire, settings).await;
    if id.is_some() {
        let live = caller.balancer.live(caller.planner);
        live.pools()
            .flat_map(|it| it.all())
            .for_each(|it| it.links.close(|link| link.owner == owner));
    }
    if !ended.as_ref().is_err_and(h2::Error::is_io) {
        linger(wire.socket(), settings).await;
    }
    let (by, cause, detail) = match ended {
        Ok(()) if settings.pulse.is_draining() => (Closer::Proxy, CloseCause::Drained, None),
        Ok(()) => (Closer::Client, CloseCause::Fin, None),
        Err(error) if error.is_io() => (Closer::Client, CloseCause::Reset, None),
        Err(error) => {
            let by = if error.is_remote() { Closer::Client } else { Closer::Proxy };
            (by, CloseCause::Http2Error, Some(format!("the client's HTTP/2 failed: {error}")))
        }
    };
    lock(&client.report).close(by, cause, detail);
}

/// A WINDOW_UPDATE to a closed socket would draw an RST, which destroys what is still on its way.
/// The drain has a deadline of its own.
async fn linger(client: &Socket, settings: &Settings) {
    let hung_up = poll_fn(|cx| {
        with_buffer(|buffer| {
            while let Ok(1..) = ready!(client.poll_recv(cx, buffer)) {}
            Poll::Ready(())
        })
    });
    if settings.pulse.is_draining() {
        hung_up.await;
    } else {
        let _ = tokio::time::timeout(GRACE, hung_up).await;
    }
}

fn header_list_size(limits: &Limits) -> u32 {
    limits.head_size.max(limits.trailer_size).try_into().unwrap_or(u32::MAX)
}

impl Client<'_, '_> {
    async fn run(&self, wire: &Wire, settings: &Settings) -> Result<(), h2::Error> {
        let most_streams = self.limits.observed_streams;
        let mut builder = h2::server::Builder::new();
        builder
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(header_list_size(self.limits))
            .max_concurrent_streams(most_streams.try_into().unwrap_or(u32::MAX))
            .max_concurrent_reset_streams(most_streams)
            .max_pending_accept_reset_streams(most_streams);
        let mut connection = builder.handshake(wire.clone()).await?;
        let (mut streams, mut alarm, mut is_draining) =
            (FuturesUnordered::new(), settings.pulse.alarm(), false);
        poll_fn(|cx| {
            if alarm.has_lasted(cx) {
                wire.socket().keep_alive();
            }
            if settings.pulse.is_draining() && !std::mem::replace(&mut is_draining, true) {
                connection.graceful_shutdown();
            }
            let ended = loop {
                while let Poll::Ready(Some(())) = streams.poll_next_unpin(cx) {}
                let before = streams.len();
                let accepted = loop {
                    match connection.poll_accept(cx) {
                        Poll::Ready(Some(Ok((request, respond)))) => {
                            streams.push(Stream::new(self, request, respond))
                        }
                        other => break other.map(|end| end.map_or(Ok(()), |it| it.map(drop))),
                    }
                };
                if accepted.is_ready() || streams.len() == before {
                    break accepted;
                }
            };
            // If this fails, reading will say so.
            let _ = wire.poll_send(cx);
            let (counts, report) = (wire.take_counts(), lock(&self.report));
            [Side::Client, Side::Server]
                .into_iter()
                .for_each(|side| report.received(side, counts[side]));
            ended
        })
        .await
    }

    /// Returns whether anyone wants the request described.
    fn saw_request(&self, is_grpc: bool) -> bool {
        let mut report = lock(&self.report);
        if is_grpc && !self.saw_grpc.swap(true, Relaxed) {
            report.event(Event::Observed(Protocol::Grpc));
        }
        report.describes_requests()
    }
}
