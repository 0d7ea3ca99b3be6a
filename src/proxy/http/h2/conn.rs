//! One upstream of an h2c client: its slot in the pool, and the future that drives it.

use std::{
    cell::{Cell, OnceCell, RefCell},
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use h2::{
    SendStream,
    client::{Connection, ResponseFuture, SendRequest},
};
use tokio::time::{Instant, timeout};

use super::{
    H2Session, MAX_RESET_STREAMS, SEND_BUFFER,
    body::Chunk,
    budget::UPLOAD_WINDOWS,
    head::RequestHead,
    io::{BufferedIo, Reading},
};
use crate::{
    core::model::{CloseCause, ConnectError, Side, TlsStatus},
    proxy::{
        connect::Upstream,
        http::NewUpstream,
        lb::{Endpoint, InFlight, PooledConn, record_failure},
    },
};

/// The budget bounds what is held, so the connection's own window need not.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// What the kernel may hold unsent. A request that is there can no longer be cancelled.
const MAX_UNSENT: u32 = 128 * 1024;
/// A connection that its server ends this soon, before it has had a request, has failed.
const MIN_LIFETIME: Duration = Duration::from_secs(1);

pub struct H2Conn {
    pub endpoint: Arc<Endpoint>,
    pub began: Instant,
    state: RefCell<ConnState>,
    established: OnceCell<Established>,
    streams: Rc<Cell<usize>>,
    /// When it was last seen to have a stream, or to have had one since the look before.
    last_active: Cell<Instant>,
    /// The streams that it has been given in all, and at the last look.
    uses: Cell<u64>,
    uses_at_look: Cell<u64>,
    /// The uploads that wait for its socket, and how often they have been woken.
    blocked_uploads: RefCell<Vec<Waker>>,
    unblockings: Cell<u64>,
    is_aborted: Cell<bool>,
    driver: AtomicWaker,
}

enum ConnState {
    Connecting,
    Ready(SendRequest<Chunk>),
    /// The connection takes no more streams, and closes after its last.
    Closing,
}

/// What a connection has once its server's SETTINGS have come.
struct Established {
    io: BufferedIo,
    tls_status: Option<TlsStatus>,
    /// The time from the start of the dial until then.
    took: Duration,
}

/// The right to send one stream on a connection.
pub struct StreamPermit {
    pub conn: Rc<H2Conn>,
    pub io: BufferedIo,
    pub slot: Rc<StreamSlot>,
    /// The stream's part in its endpoint's load. It counts from the admission,
    /// so that the next stream in the queue sees this one.
    pub in_flight: InFlight,
}

/// One place in a server's limit on streams, until it is dropped.
pub struct StreamSlot {
    streams: Rc<Cell<usize>>,
}

impl H2Conn {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        let began = Instant::now();
        Self {
            endpoint,
            began,
            state: RefCell::new(ConnState::Connecting),
            established: OnceCell::new(),
            streams: Rc::default(),
            last_active: Cell::new(began),
            uses: Cell::new(0),
            uses_at_look: Cell::new(0),
            blocked_uploads: RefCell::default(),
            unblockings: Cell::new(0),
            is_aborted: Cell::new(false),
            driver: AtomicWaker::new(),
        }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(*self.state.borrow(), ConnState::Connecting)
    }

    pub fn is_closing(&self) -> bool {
        matches!(*self.state.borrow(), ConnState::Closing)
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.io(), Some(io) if io.is_blocked())
    }

    pub fn is_idle(&self) -> bool {
        self.streams.get() == 0 && self.stream_limit().is_some()
    }

    /// Whether it is closing, and waits for no stream to do so.
    pub fn is_about_to_close(&self) -> bool {
        self.streams.get() == 0 && self.is_closing() && !self.is_blocked()
    }

    pub fn is_unused(&self) -> bool {
        self.uses.get() == 0
    }

    pub fn io(&self) -> Option<&BufferedIo> {
        self.established.get().map(|established| &established.io)
    }

    pub fn tls_status(&self) -> Option<&TlsStatus> {
        self.established.get()?.tls_status.as_ref()
    }

    /// How long its dial and its handshakes took, once they are over.
    pub fn setup_time(&self) -> Option<Duration> {
        Some(self.established.get()?.took)
    }

    /// How many streams its server allows at once, if it is ready.
    pub fn stream_limit(&self) -> Option<usize> {
        self.with_sender(|sender| sender.current_max_send_streams())
    }

    /// Whether a stream would be sent at once. One that the h2 crate had to queue could not be
    /// taken back if its client cancelled it.
    pub fn has_room(&self) -> bool {
        !self.is_blocked()
            && matches!(self.stream_limit(), Some(limit) if self.streams.get() < limit)
    }

    pub fn try_acquire(self: &Rc<Self>) -> Option<StreamPermit> {
        if !self.has_room() {
            return None;
        }
        let io = self.io()?.clone();
        self.streams.update(|count| count + 1);
        self.uses.update(|count| count + 1);
        Some(StreamPermit {
            conn: self.clone(),
            io,
            slot: Rc::new(StreamSlot {
                streams: self.streams.clone(),
            }),
            in_flight: self.endpoint.load.start_request(),
        })
    }

    /// How long it has had no stream, as far as these calls have shown.
    pub fn idle_for(&self, now: Instant) -> Duration {
        let was_used = self.uses_at_look.get() != self.uses.get();
        self.uses_at_look.set(self.uses.get());
        if was_used || self.streams.get() > 0 {
            self.last_active.set(now);
        }
        now - self.last_active.get()
    }

    /// Lets it finish its streams, and take no more.
    pub fn retire(&self) {
        self.state.replace(ConnState::Closing);
        self.wake();
    }

    /// Ends it and its streams at once, with a reset.
    pub fn abort(&self) {
        self.is_aborted.set(true);
        self.retire();
    }

    pub fn wake(&self) {
        self.driver.wake();
    }

    /// Has an upload woken when the socket takes bytes again. `parked` is the upload's own record
    /// of that, so that it is listed only once.
    pub fn park_upload(&self, cx: &mut Context, parked: &mut Option<u64>) {
        let round = Some(self.unblockings.get());
        if *parked != round {
            *parked = round;
            self.blocked_uploads.borrow_mut().push(cx.waker().clone());
        }
    }

    fn wake_uploads(&self) {
        self.unblockings.update(|count| count + 1);
        for upload in self.blocked_uploads.take() {
            upload.wake();
        }
    }

    fn with_sender<T>(&self, ask: impl FnOnce(&mut SendRequest<Chunk>) -> T) -> Option<T> {
        match &mut *self.state.borrow_mut() {
            ConnState::Ready(sender) => Some(ask(sender)),
            ConnState::Connecting | ConnState::Closing => None,
        }
    }
}

impl StreamPermit {
    /// Queues a request's head. Returns `None` if the connection has closed meanwhile.
    pub fn send(
        &self,
        head: RequestHead,
        ends_stream: bool,
    ) -> Option<Result<(ResponseFuture, SendStream<Chunk>), h2::Error>> {
        // A sender remembers its last request, and refuses another until that one is written.
        let mut sender = self.conn.with_sender(|sender| sender.clone())?;
        let sent = sender.send_request(head.request, ends_stream);
        if let (Ok((response, _)), Some(target)) = (&sent, head.target) {
            self.io.restore(response.stream_id().as_u32(), *target);
        }
        Some(sent)
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.streams.update(|count| count - 1);
    }
}

/// Makes the connection and drives it to its end. The error says why it never served.
pub async fn drive(
    conn: &H2Conn,
    start: NewUpstream<'_>,
    session: &H2Session<'_, '_>,
) -> Result<(), ConnectError> {
    let PooledConn { upstream, .. } = match start {
        NewUpstream::Dial(mut dial) => poll_fn(|cx| dial.poll(cx, &mut session.recorder())).await?,
        NewUpstream::Connected(connected) => connected,
    };
    let Upstream {
        leg,
        tls_status,
        loop_guard: _loop_guard,
        ..
    } = upstream;
    leg.socket.limit_unsent(MAX_UNSENT);
    let io = BufferedIo::new(leg, Side::Server, session.worker);
    let mut window = session.budget.downloads.window.get();
    let (sender, mut connection) = Box::pin(handshake(conn, &io, window, session)).await?;
    let io = &conn
        .established
        .get_or_init(|| Established {
            io,
            tls_status,
            took: conn.began.elapsed(),
        })
        .io;
    // Only from here on does the session's keepalive tick reach it.
    if session.has_lasted.get() {
        session.worker.events.keep_alive(io.socket());
    }
    let offers_extended_connect = sender.is_extended_connect_protocol_enabled();
    session
        .service
        .balancer
        .history
        .note_h2_server(offers_extended_connect);
    if offers_extended_connect {
        session.offers_extended_connect.set(true);
    }
    if !session.has_met_server.get() {
        session.has_met_server.set(true);
        session
            .budget
            .uploads
            .follow(io.credits().window(), UPLOAD_WINDOWS);
    }
    conn.state.replace(ConnState::Ready(sender));

    let ready_at = Instant::now();
    let why = poll_fn(|cx| {
        conn.driver.register(cx.waker());
        if conn.is_aborted.get() {
            io.socket().reset_on_close();
            return Poll::Ready(None);
        }
        let ended = turn(&mut connection, io, session.upstream_reading.get(), cx);
        // A sender that has no request of its own is never pending.
        if let Some(Poll::Ready(Err(_))) = conn.with_sender(|sender| sender.poll_ready(cx)) {
            conn.state.replace(ConnState::Closing);
        }
        if !io.is_blocked() {
            conn.wake_uploads();
        }
        // This fails until the server has acknowledged the SETTINGS before.
        let wanted = session.budget.downloads.window.get();
        if window < wanted && connection.set_initial_window_size(wanted).is_ok() {
            window = wanted;
            cx.waker().wake_by_ref();
        }
        ended.map(Some)
    })
    .await;
    match why {
        Some(why) if conn.is_unused() && ready_at.elapsed() < MIN_LIFETIME => {
            let address = conn.endpoint.address;
            Err(CloseCause::Http2Error.because(format!("{address} took no request: {why}")))
        }
        _ => Ok(()),
    }
}

/// Waits for the server's SETTINGS, so that no request is lost on one that does not speak HTTP/2.
async fn handshake(
    conn: &H2Conn,
    io: &BufferedIo,
    window: u32,
    session: &H2Session<'_, '_>,
) -> Result<(SendRequest<Chunk>, Connection<BufferedIo, Chunk>), ConnectError> {
    let _handshake = conn.endpoint.load.start_handshake();
    let address = conn.endpoint.address;
    let not_http2 =
        |why| CloseCause::Http2Error.because(format!("{address} does not speak HTTP/2: {why}"));
    let mut builder = h2::client::Builder::new();
    builder
        .initial_window_size(window)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER)
        .max_header_list_size(session.worker.limits.header_list_size())
        .initial_max_send_streams(0)
        .max_concurrent_reset_streams(MAX_RESET_STREAMS)
        // Answers to cancelled streams count as errors, and must not end the client's other streams.
        .max_local_error_reset_streams(None)
        .data_frame_budget(usize::MAX)
        .enable_push(false);
    let (sender, mut connection) = builder
        .handshake(io.clone())
        .await
        .map_err(|error| not_http2(error.to_string()))?;
    let settled = poll_fn(|cx| match turn(&mut connection, io, Reading::Allowed, cx) {
        Poll::Ready(why) => Poll::Ready(Err(not_http2(why))),
        Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    });
    let limit = session.service.connector.timeout;
    // Only silence ejects: an endpoint that answers in HTTP/1 serves other clients well.
    timeout(limit, settled).await.unwrap_or_else(|_| {
        let failure = not_http2(format!("it allowed no stream within {limit:?}"));
        record_failure(&conn.endpoint, &failure, &mut session.recorder());
        Err(failure)
    })?;
    Ok((sender, connection))
}

/// Gives the connection one turn. Ready with the reason once the connection has ended.
fn turn(
    connection: &mut Connection<BufferedIo, Chunk>,
    io: &BufferedIo,
    reading: Reading,
    cx: &mut Context,
) -> Poll<String> {
    io.begin_turn(reading);
    let ended = Pin::new(connection).poll(cx);
    io.flush(cx);
    ended.map(|ended| match ended {
        Ok(()) => "it closed the connection".into(),
        Err(error) => error.to_string(),
    })
}
