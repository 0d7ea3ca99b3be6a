//! The client's connection, and the turn in which it, its streams and its upstreams all move.

use std::{
    future::poll_fn,
    task::{Context, Poll},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use h2::{
    Reason, RecvStream,
    server::{Connection, SendResponse},
};
use hyper::Request;
use tokio::time::Instant;

use super::{
    H2Session, SEND_BUFFER,
    body::Chunk,
    budget::MAX_BACKLOG,
    head::RequestHead,
    io::{BufferedIo, Reading},
    stream::H2Stream,
    upstreams::Upstreams,
};
use crate::{
    core::{
        model::{Fault, Side},
        wire::Event,
    },
    proxy::{
        relay::GRACE,
        transport::Timer,
        worker::{EventWatch, WorkerEvent},
    },
};

/// The client's connection window is set anew when it is out by this much.
const WINDOW_STEP: usize = 1 << 20;

/// How the client's connection has ended.
pub enum DownstreamEnd {
    Closed,
    /// The client has reset it before its first SETTINGS.
    Reset,
    /// The client has vanished.
    Lost,
    Failed(h2::Error),
}

pub struct Downstream<'s, 'c, 'r> {
    session: &'s H2Session<'c, 'r>,
    connection: Connection<BufferedIo, Chunk>,
    streams: FuturesUnordered<H2Stream<'s, 'c, 'r>>,
    upstreams: Upstreams<'s, 'c, 'r>,
    connection_window: usize,
    stream_window: u32,
    offers_extended_connect: bool,
    /// The requests since the client's socket last took all that it was sent.
    requests_while_blocked: usize,
    event_watch: EventWatch<'c>,
    drain: Drain,
    drain_timer: Timer,
}

/// How far the drain has got with this connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    NotBegun,
    /// A first GOAWAY has been sent, and the client is to answer a PING.
    Announced {
        idle_since: Option<Instant>,
    },
    /// The client has not answered, so the last GOAWAY has been sent without that.
    Forced,
}

impl<'s, 'c, 'r> Downstream<'s, 'c, 'r> {
    /// Serves the client until its connection ends.
    pub async fn serve(
        session: &'s H2Session<'c, 'r>,
        mut upstreams: Upstreams<'s, 'c, 'r>,
    ) -> DownstreamEnd {
        if Box::pin(upstreams.await_first_settings()).await.is_err() {
            return DownstreamEnd::Reset;
        }
        let offers_extended_connect = session.offers_extended_connect.get();
        let stream_window = session.budget.uploads.window.get();
        let max_streams = session.worker.limits.observed_streams;
        let mut builder = h2::server::Builder::new();
        builder
            .initial_window_size(stream_window)
            .initial_connection_window_size(MAX_BACKLOG as u32)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(session.worker.limits.header_list_size())
            .max_concurrent_streams(max_streams.try_into().unwrap_or(u32::MAX))
            .max_concurrent_reset_streams(max_streams)
            .max_pending_accept_reset_streams(max_streams)
            .max_local_error_reset_streams(Some(max_streams))
            .data_frame_budget(usize::MAX);
        if offers_extended_connect {
            builder.enable_connect_protocol();
        }
        let connection = match Box::pin(builder.handshake(session.client.clone())).await {
            Ok(connection) => connection,
            Err(error) => return DownstreamEnd::Failed(error),
        };
        let mut downstream = Self {
            session,
            connection,
            streams: FuturesUnordered::new(),
            upstreams,
            connection_window: MAX_BACKLOG,
            stream_window,
            offers_extended_connect,
            requests_while_blocked: 0,
            event_watch: session.worker.events.watch(),
            drain: Drain::NotBegun,
            drain_timer: Timer::default(),
        };
        poll_fn(|cx| downstream.turn(cx)).await
    }

    /// Takes requests to their upstreams and responses to the client, with one write for each.
    fn turn(&mut self, cx: &mut Context) -> Poll<DownstreamEnd> {
        if self.is_lost(cx) {
            return Poll::Ready(DownstreamEnd::Lost);
        }
        let session = self.session;
        // Each request that a client sends without reading leaves frames in the queue for it.
        let may_read = self.requests_while_blocked < session.worker.limits.observed_streams;
        session.client.begin_turn(if may_read {
            Reading::Allowed
        } else {
            Reading::Paused
        });

        self.upstreams.drive(cx);
        let mut ending = self.accept(cx);
        while let Poll::Ready(Some(())) = self.streams.poll_next_unpin(cx) {}
        self.upstreams.drive(cx);
        if ending.is_pending() {
            self.adjust_settings();
            let streams = self.streams.len();
            ending = self.accept(cx);
            if self.streams.len() > streams {
                cx.waker().wake_by_ref();
            }
        }
        session.client.flush(cx);

        if !session.client.is_blocked() {
            self.requests_while_blocked = 0;
        }
        if !may_read && !session.client.is_blocked() {
            cx.waker().wake_by_ref();
        }
        self.follow_drain(cx);
        self.upstreams.maintain(cx);
        let traffic = session.client.take_traffic();
        let recorder = session.recorder();
        recorder.received(Side::Client, traffic.read);
        recorder.received(Side::Server, traffic.written);
        ending
    }

    fn is_lost(&mut self, cx: &mut Context) -> bool {
        let Some(event) = self.event_watch.poll(cx) else {
            return false;
        };
        let client = self.session.client.socket();
        self.upstreams.handle_event(event);
        if event == WorkerEvent::KeepaliveTick {
            self.session.has_lasted.set(true);
            self.session.worker.events.keep_alive(client);
        }
        event == WorkerEvent::PeersLost && self.session.worker.events.has_lost(client)
    }

    /// Keeps the client's windows in step, and offers extended CONNECT once an upstream
    /// does.
    fn adjust_settings(&mut self) {
        // The window bounds the backlog. What has been passed on takes it up too, but no memory.
        let uncredited = self.session.budget.uploads.uncredited.bytes();
        let window = (MAX_BACKLOG + uncredited / WINDOW_STEP * WINDOW_STEP).min(i32::MAX as usize);
        if window != self.connection_window {
            self.connection_window = window;
            self.connection.set_target_window_size(window as u32);
        }
        // This fails until the client has acknowledged the SETTINGS before.
        let wanted = self.session.budget.uploads.window.get();
        if self.stream_window < wanted && self.connection.set_initial_window_size(wanted).is_ok() {
            self.stream_window = wanted;
        }
        if !self.offers_extended_connect && self.session.offers_extended_connect.get() {
            self.offers_extended_connect = self.connection.enable_connect_protocol().is_ok();
        }
    }

    /// Reads and writes the client's connection, and begins a stream for each new request.
    fn accept(&mut self, cx: &mut Context) -> Poll<DownstreamEnd> {
        loop {
            match self.connection.poll_accept(cx) {
                Poll::Ready(Some(Ok((request, respond)))) => self.begin(request, respond),
                Poll::Ready(Some(Err(error))) => return Poll::Ready(DownstreamEnd::Failed(error)),
                Poll::Ready(None) => return Poll::Ready(DownstreamEnd::Closed),
                Poll::Pending => break,
            }
        }
        let refused = self.session.client.take_refused();
        self.requests_while_blocked += refused;
        // Those that cross the drain's GOAWAY are not at fault.
        if self.drain == Drain::NotBegun {
            for _ in 0..refused {
                self.count_refusal();
            }
        }
        Poll::Pending
    }

    fn begin(&mut self, request: Request<RecvStream>, mut respond: SendResponse<Chunk>) {
        let client = &self.session.client;
        self.requests_while_blocked += 1;
        let (mut parts, upload) = request.into_parts();
        client.mark_sensitive(&mut parts.headers);
        let stream = respond.stream_id().as_u32();
        let note = client.take_note(stream);
        match note.and_then(|note| RequestHead::new(Request::from_parts(parts, ()), note)) {
            Some(head) => self
                .streams
                .push(H2Stream::new(self.session, head, upload, respond)),
            None => {
                respond.send_reset(Reason::PROTOCOL_ERROR);
                client.credits().forget(stream);
                self.count_refusal();
            }
        }
    }

    fn count_refusal(&self) {
        self.session
            .recorder()
            .event(Event::Refused(Fault::Http2Request));
    }

    /// Sends GOAWAY once the drain has begun. The h2 crate then waits for the client to answer a
    /// PING, which one that is idle in a blocking program never does.
    fn follow_drain(&mut self, cx: &mut Context) {
        if self.drain == Drain::NotBegun && self.session.worker.events.is_draining() {
            self.connection.graceful_shutdown();
            self.drain = Drain::Announced { idle_since: None };
            cx.waker().wake_by_ref();
        }
        let Drain::Announced { idle_since } = &mut self.drain else {
            return;
        };
        if self.connection.has_streams() {
            *idle_since = None;
            return;
        }
        let deadline = *idle_since.get_or_insert_with(Instant::now) + GRACE;
        if self.drain_timer.poll_until(cx, deadline).is_ready() {
            self.connection.abrupt_shutdown(Reason::NO_ERROR);
            self.drain = Drain::Forced;
            cx.waker().wake_by_ref();
        }
    }
}
