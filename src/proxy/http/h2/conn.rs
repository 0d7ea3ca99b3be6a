//! What the pool knows of one upstream of an h2c client.

use std::{
    cell::{Cell, OnceCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    core::{model::TlsStatus, switch::UpstreamId},
    proxy::lb::{Endpoint, InFlight},
};

pub struct H2Conn {
    pub endpoint: Arc<Endpoint>,
    pub began: Instant,
    state: Cell<ConnState>,
    connected: OnceCell<Connection>,
    /// The time from the start of the dial until the server allowed a stream.
    setup_time: OnceCell<Duration>,
    streams: Cell<usize>,
    /// Whether its socket has refused bytes that are still unsent.
    is_blocked: Cell<bool>,
    /// When it was last seen to have a stream, or to have had one since the look before.
    last_active: Cell<Instant>,
    /// The streams that it has been given in all, and at the last look.
    uses: Cell<u64>,
    uses_at_look: Cell<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnState {
    /// The connection is being dialled, or its server has not yet allowed a stream.
    Connecting,
    Ready {
        stream_limit: usize,
    },
    /// The connection takes no more streams, and closes after its last.
    Closing,
    /// The connection is to be reset at once.
    Aborted,
}

/// What an upstream has once its dial has succeeded.
struct Connection {
    id: UpstreamId,
    tls_status: Option<TlsStatus>,
}

/// One place in a server's limit on streams, until it is dropped.
pub struct StreamPermit {
    pub conn: Rc<H2Conn>,
    pub upstream: UpstreamId,
    /// The stream's part in its endpoint's load. It counts from the admission, so that the next
    /// stream in the queue sees this one.
    pub in_flight: InFlight,
}

impl H2Conn {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        let began = Instant::now();
        Self {
            endpoint,
            began,
            state: Cell::new(ConnState::Connecting),
            connected: OnceCell::new(),
            setup_time: OnceCell::new(),
            streams: Cell::new(0),
            is_blocked: Cell::new(false),
            last_active: Cell::new(began),
            uses: Cell::new(0),
            uses_at_look: Cell::new(0),
        }
    }

    /// Notes that the dial has succeeded, and the switch knows the connection by `id`.
    pub fn connect(&self, id: UpstreamId, tls_status: Option<TlsStatus>) {
        self.connected.get_or_init(|| Connection { id, tls_status });
    }

    /// Follows the server's SETTINGS. The connection is ready once they have allowed a stream.
    pub fn set_stream_limit(&self, stream_limit: usize) {
        match self.state.get() {
            ConnState::Connecting if stream_limit > 0 => {
                self.setup_time.get_or_init(|| self.began.elapsed());
            }
            ConnState::Ready { .. } => {}
            ConnState::Connecting | ConnState::Closing | ConnState::Aborted => return,
        }
        self.state.set(ConnState::Ready { stream_limit });
    }

    pub fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.set(is_blocked);
    }

    pub fn id(&self) -> Option<UpstreamId> {
        Some(self.connected.get()?.id)
    }

    pub fn is_connecting(&self) -> bool {
        self.state.get() == ConnState::Connecting
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.state.get(), ConnState::Closing | ConnState::Aborted)
    }

    pub fn is_aborted(&self) -> bool {
        self.state.get() == ConnState::Aborted
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked.get()
    }

    pub fn is_idle(&self) -> bool {
        self.streams.get() == 0 && self.stream_limit().is_some()
    }

    /// Whether it is closing, and its last stream is over.
    pub fn is_finished(&self) -> bool {
        self.streams.get() == 0 && self.is_closing()
    }

    /// Whether it is closing, and waits at most a second for its server to close too.
    pub fn is_about_to_close(&self) -> bool {
        self.is_finished() && !self.is_blocked()
    }

    pub fn is_unused(&self) -> bool {
        self.uses.get() == 0
    }

    /// Whether it has been given more streams than its server now allows.
    pub fn is_over_limit(&self) -> bool {
        matches!(self.stream_limit(), Some(limit) if self.streams.get() > limit)
    }

    pub fn tls_status(&self) -> Option<&TlsStatus> {
        self.connected.get()?.tls_status.as_ref()
    }

    /// How long its dial and its handshakes took, once they are over.
    pub fn setup_time(&self) -> Option<Duration> {
        self.setup_time.get().copied()
    }

    /// How many streams its server allows at once, if it is ready.
    pub fn stream_limit(&self) -> Option<usize> {
        match self.state.get() {
            ConnState::Ready { stream_limit } => Some(stream_limit),
            _ => None,
        }
    }

    /// Whether a stream would be sent at once.
    pub fn has_room(&self) -> bool {
        !self.is_blocked()
            && matches!(self.stream_limit(), Some(limit) if self.streams.get() < limit)
    }

    pub fn try_acquire(self: &Rc<Self>) -> Option<StreamPermit> {
        if !self.has_room() {
            return None;
        }
        let upstream = self.id()?;
        self.streams.update(|count| count + 1);
        self.uses.update(|count| count + 1);
        Some(StreamPermit {
            conn: self.clone(),
            upstream,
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
        if !self.is_aborted() {
            self.state.set(ConnState::Closing);
        }
    }

    /// Has it and its streams ended at once, with a reset.
    pub fn abort(&self) {
        self.state.set(ConnState::Aborted);
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.conn.streams.update(|count| count - 1);
    }
}
