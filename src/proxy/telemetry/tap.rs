//! Live events for `portwise tap`. With no tap open, they cost traffic one relaxed load.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::SystemTime,
};

use tokio::sync::mpsc;

use super::Record;
use crate::core::{
    model::{Side, TlsStatus, lock},
    wire::Exchange,
};

pub const MAX_TAPS: usize = 8;
/// How much of each side's opening a tap can ask for.
pub const FIRST_BYTES: usize = 256;
/// Events wait here for a slow reader, and are dropped and counted past this many.
const QUEUED_EVENTS: usize = 4096;

#[derive(Clone)]
pub enum TapEventKind {
    Open,
    /// What it carries has got a name.
    Seen,
    /// Its leg to or from another pod is made, or is now another.
    Peer(TlsStatus),
    /// With its endpoint, if the proxy chose one.
    Request(Exchange, Option<SocketAddr>),
    Bytes(Side, Box<[u8]>),
    /// It would be denied if its pod's policies were enforced.
    Audit,
    Close,
}

pub struct TapEvent {
    pub time: SystemTime,
    pub record: Arc<Record>,
    pub what: TapEventKind,
}

/// What a tap is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TapDetail {
    Events,
    /// Each side's first bytes too.
    FirstBytes,
}

/// The taps that are open.
#[derive(Default)]
pub struct Taps {
    outlets: Mutex<Vec<Outlet>>,
    open: AtomicUsize,
    wanting_bytes: AtomicUsize,
}

struct Outlet {
    events: mpsc::Sender<TapEvent>,
    dropped: Arc<AtomicU64>,
    wants_bytes: bool,
}

/// The reading end of one tap.
pub struct Tap {
    pub events: mpsc::Receiver<TapEvent>,
    dropped: Arc<AtomicU64>,
}

impl Taps {
    /// Opens a tap, unless there are too many.
    pub fn open(&self, detail: TapDetail) -> Option<Tap> {
        let mut outlets = lock(&self.outlets);
        self.tidy(&mut outlets);
        if outlets.len() >= MAX_TAPS {
            return None;
        }
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let dropped = Arc::<AtomicU64>::default();
        let wants_bytes = detail == TapDetail::FirstBytes;
        outlets.push(Outlet {
            events: sender,
            dropped: dropped.clone(),
            wants_bytes,
        });
        self.tidy(&mut outlets);
        Some(Tap { events, dropped })
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.load(Relaxed) > 0
    }

    pub(super) fn wants_bytes(&self) -> bool {
        self.wanting_bytes.load(Relaxed) > 0
    }

    #[inline]
    pub(super) fn send(&self, record: &Arc<Record>, what: impl FnOnce() -> TapEventKind) {
        if self.is_open() {
            self.deliver(record, &what());
        }
    }

    #[cold]
    fn deliver(&self, record: &Arc<Record>, what: &TapEventKind) {
        let time = SystemTime::now();
        let mut outlets = lock(&self.outlets);
        self.tidy(&mut outlets);
        for outlet in outlets
            .iter()
            .filter(|outlet| outlet.wants_bytes || !matches!(what, TapEventKind::Bytes(..)))
        {
            let event = TapEvent {
                time,
                record: record.clone(),
                what: what.clone(),
            };
            if outlet.events.try_send(event).is_err() {
                outlet.dropped.fetch_add(1, Relaxed);
            }
        }
    }

    fn tidy(&self, outlets: &mut Vec<Outlet>) {
        outlets.retain(|outlet| !outlet.events.is_closed());
        self.open.store(outlets.len(), Relaxed);
        self.wanting_bytes.store(
            outlets.iter().filter(|outlet| outlet.wants_bytes).count(),
            Relaxed,
        );
    }
}

impl Tap {
    /// How many events have been dropped since this was last asked.
    pub fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Relaxed)
    }
}
