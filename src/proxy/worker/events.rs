//! What wakes a connection from outside: the keepalive tick, the drain, and news of vanished peers.
//!
//! A connection holds one waiter for all three, which takes less memory than a timer and a
//! cancellation token would.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    pin::Pin,
    sync::Arc,
    task::Context,
    time::Duration,
};

use tokio::sync::{Notify, futures::Notified};

use crate::proxy::transport::{Senders, Socket};

/// How often to call [`Events::tick`]. Turning keepalive on takes four system calls for each leg,
/// which a connection that ends before its first tick need not pay.
pub const KEEPALIVE_TICK: Duration = Duration::from_secs(2);

/// The events of one worker.
#[derive(Default)]
pub struct Events {
    /// Wakes the connections that have not seen a tick yet.
    young: Notify,
    /// Wakes the connections that have seen a tick.
    lasting: Notify,
    ticks: Cell<u32>,
    is_draining: Cell<bool>,
    /// The cookies of the sockets whose peers have vanished.
    lost_peers: RefCell<HashSet<u64>>,
    /// How often lost peers have been announced.
    losses: Cell<u32>,
    senders: Arc<Senders>,
}

/// One connection's subscription to its worker's events.
pub struct EventWatch<'a> {
    events: &'a Events,
    wake_up: Pin<Box<Notified<'a>>>,
    is_armed: bool,
    has_lasted: bool,
    /// The count that this watch saw last: of ticks until the connection has lasted, and of losses
    /// from then on.
    seen: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkerEvent {
    /// The connection has lasted long enough to need keepalive. This event comes once.
    KeepaliveTick,
    /// Some sockets' peers have vanished. [`Events::has_lost`] says which.
    PeersLost,
}

impl Events {
    pub fn new(senders: Arc<Senders>) -> Self {
        Self {
            senders,
            ..Self::default()
        }
    }

    pub fn watch(&self) -> EventWatch<'_> {
        EventWatch {
            events: self,
            wake_up: Box::pin(self.young.notified()),
            is_armed: false,
            has_lasted: false,
            seen: self.ticks.get(),
        }
    }

    pub fn tick(&self) {
        self.ticks.update(|count| count.wrapping_add(1));
        self.young.notify_waiters();
    }

    pub fn begin_drain(&self) {
        self.is_draining.set(true);
        self.lasting.notify_waiters();
        self.young.notify_waiters();
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.get()
    }

    /// Completes once the drain has begun.
    pub async fn draining(&self) {
        while !self.is_draining() {
            self.lasting.notified().await;
        }
    }

    /// Sees to it that the socket's peer is found lost, if it vanishes.
    pub fn keep_alive(&self, socket: &Socket) {
        socket.tcp().keep_alive(&self.senders);
    }

    /// Tells every connection of the sockets, by their cookies, whose peers have vanished.
    pub fn announce_lost(&self, cookies: HashSet<u64>) {
        self.lost_peers.replace(cookies);
        self.losses.update(|count| count.wrapping_add(1));
        self.lasting.notify_waiters();
    }

    pub fn has_lost(&self, socket: &Socket) -> bool {
        socket
            .tcp()
            .cookie()
            .is_ok_and(|cookie| self.lost_peers.borrow().contains(&cookie))
    }
}

impl EventWatch<'_> {
    /// Says what has happened since the last call, and sees to it that the drain wakes the task.
    pub fn poll(&mut self, cx: &mut Context) -> Option<WorkerEvent> {
        let events = self.events;
        let event = if self.has_lasted && events.losses.get() != self.seen {
            Some(WorkerEvent::PeersLost)
        } else if !self.has_lasted && events.ticks.get() != self.seen {
            Some(WorkerEvent::KeepaliveTick)
        } else {
            None
        };
        if event.is_some() {
            self.has_lasted = true;
            self.seen = events.losses.get();
            self.wake_up.set(events.lasting.notified());
        }
        // Polling takes a lock, so it is not done at every turn.
        if event.is_some() || !self.is_armed {
            self.is_armed = true;
            let _ = self.wake_up.as_mut().poll(cx);
        }
        event
    }

    pub fn has_lasted(&self) -> bool {
        self.has_lasted
    }
}
