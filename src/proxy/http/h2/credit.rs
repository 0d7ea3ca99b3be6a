//! The flow-control credit that a peer has given its streams (RFC 9113, section 6.9).
//!
//! The proxy passes credit on and adds none: a sender may send only what its receiver has made room
//! for. A reader that stalls so stops its sender, as it would without the proxy, and the proxy
//! holds next to nothing for it. The h2 crate does not tell a stream's window, so it is counted here.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    task::{Context, Waker},
};

use crate::core::wire::http2::{DEFAULT_WINDOW, Grant};

/// The credit of one connection's streams.
#[derive(Clone)]
pub struct Credits {
    ledger: Rc<RefCell<Ledger>>,
}

struct Ledger {
    initial: u32,
    /// The most that the peer has given a stream at once.
    largest_grant: u32,
    streams: BTreeMap<u32, StreamCredit>,
}

#[derive(Default)]
struct StreamCredit {
    granted: u64,
    waker: Option<Waker>,
}

/// One stream's credit, which is counted until this is dropped.
pub struct Credit {
    credits: Credits,
    stream: u32,
}

impl Default for Credits {
    fn default() -> Self {
        let ledger = Ledger {
            initial: DEFAULT_WINDOW,
            largest_grant: 0,
            streams: BTreeMap::new(),
        };
        Self {
            ledger: Rc::new(RefCell::new(ledger)),
        }
    }
}

impl Credits {
    /// Begins to count for `stream`, or goes on where that has begun.
    pub fn open(&self, stream: u32) -> Credit {
        self.keep(stream);
        Credit {
            credits: self.clone(),
            stream,
        }
    }

    /// Counts for a stream that is yet to be opened or [forgotten](Self::forget).
    pub fn keep(&self, stream: u32) {
        self.ledger.borrow_mut().streams.entry(stream).or_default();
    }

    pub fn forget(&self, stream: u32) {
        self.ledger.borrow_mut().streams.remove(&stream);
    }

    pub fn add(&self, grant: Grant) {
        let ledger = &mut *self.ledger.borrow_mut();
        match grant {
            Grant::InitialWindow(size) => {
                ledger.initial = size;
                for stream in ledger.streams.values_mut() {
                    stream.wake();
                }
            }
            Grant::WindowUpdate { stream, increment } => {
                let Some(account) = ledger.streams.get_mut(&stream) else {
                    return;
                };
                ledger.largest_grant = ledger.largest_grant.max(increment);
                account.granted += u64::from(increment);
                account.wake();
            }
        }
    }

    /// The window that the peer keeps for a stream, as far as it has shown.
    pub fn window(&self) -> u32 {
        let ledger = self.ledger.borrow();
        ledger.initial.max(ledger.largest_grant)
    }
}

impl Credit {
    /// Whether the stream may be sent more than the `sent` bytes that it has had.
    pub fn exceeds(&self, sent: u64) -> bool {
        let ledger = self.credits.ledger.borrow();
        let Some(account) = ledger.streams.get(&self.stream) else {
            return false;
        };
        u64::from(ledger.initial) + account.granted > sent
    }

    /// How many bytes the stream may be sent in all. If that is less than `wanted`, the task is
    /// woken when it rises.
    pub fn total(&self, cx: &mut Context, wanted: u64) -> u64 {
        let ledger = &mut *self.credits.ledger.borrow_mut();
        let Some(account) = ledger.streams.get_mut(&self.stream) else {
            return 0;
        };
        let total = u64::from(ledger.initial) + account.granted;
        if total < wanted {
            account.waker = Some(cx.waker().clone());
        }
        total
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        self.credits.forget(self.stream);
    }
}

impl StreamCredit {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
