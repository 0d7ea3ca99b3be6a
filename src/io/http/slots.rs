//! Keeps room for new clients on portwise's own HTTP servers, since one of them may be a probe.

use std::{
    cell::Cell,
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    time::{Duration, Instant},
};

use tokio::{net::TcpStream, sync::Notify, task::JoinHandle, time::timeout};

use crate::io::{net::Listener, vital::Vital};

/// For this long after its accept, a connection keeps its place while it sends a handshake or a
/// body.
const SENDING_GRACE: Duration = Duration::from_secs(1);
/// A client with more than this part of all places loses its own first.
const FAIR_SHARE_DIVISOR: usize = 4;

/// One connection's place on a server, which says whether the connection may be closed to make
/// room.
#[derive(Clone)]
pub struct Slot {
    status: Rc<Cell<SlotStatus>>,
    changed: Rc<Notify>,
}

/// Sorts in the order in which connections are closed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SlotStatus {
    activity: Activity,
    since: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    /// The connection's last request has had its response.
    Answered,
    /// The client has sent no whole request.
    Silent,
    /// The client is in its handshake, or is sending a body.
    Sending,
    /// A request is being worked on, or its response has no end. Such a connection is never closed.
    Busy,
}

struct OpenConn {
    client: IpAddr,
    accepted: Instant,
    slot: Slot,
    task: JoinHandle<()>,
}

impl OpenConn {
    fn status(&self) -> SlotStatus {
        self.slot.status.get()
    }
}

impl Slot {
    /// Keeps the connection's place for a moment, while the server waits for its client.
    pub fn await_client(&self) {
        self.set(Activity::Sending);
    }

    /// Keeps the connection's place until its response.
    pub fn hold(&self) {
        self.set(Activity::Busy);
    }

    pub(super) fn set(&self, activity: Activity) {
        self.status.set(SlotStatus {
            activity,
            since: Instant::now(),
        });
        self.changed.notify_one();
    }
}

/// Serves up to `max` connections at once. A further one takes the place of the one that has been
/// idle longest, and waits only while all are busy.
pub async fn accept<F>(
    mut listener: Listener,
    max: usize,
    serve: impl Fn(TcpStream, SocketAddr, Slot) -> F,
) where
    F: Future<Output = ()> + 'static,
{
    let _vital = Vital;
    let changed = Rc::new(Notify::new());
    let mut open = Vec::new();
    loop {
        let (stream, peer) = listener.accept().await;
        while !make_room(&mut open, max).await {
            let _ = timeout(SENDING_GRACE / 10, changed.notified()).await;
        }
        let status = SlotStatus {
            activity: Activity::Silent,
            since: Instant::now(),
        };
        let slot = Slot {
            status: Rc::new(Cell::new(status)),
            changed: changed.clone(),
        };
        let serving = serve(stream, peer, slot.clone());
        let own_slot = slot.clone();
        let task = tokio::task::spawn_local(async move {
            serving.await;
            own_slot.set(Activity::Answered);
        });
        open.push(OpenConn {
            client: peer.ip(),
            accepted: Instant::now(),
            slot,
            task,
        });
        // Lets this connection read its request before the next one can take its place.
        tokio::task::yield_now().await;
    }
}

/// Returns whether there is room for one more, after closing an idle connection if need be.
async fn make_room(open: &mut Vec<OpenConn>, max: usize) -> bool {
    open.retain(|conn| !conn.task.is_finished());
    if open.len() < max {
        return true;
    }
    let Some(index) = first_to_close(open, max) else {
        return false;
    };
    let task = open.swap_remove(index).task;
    task.abort();
    let _ = task.await;
    true
}

/// The index of the connection to close for a new one, if any may be closed.
fn first_to_close(open: &[OpenConn], max: usize) -> Option<usize> {
    let greedy = greedy_client(open, max);
    let may_close = |conn: &OpenConn| match (conn.status().activity, greedy) {
        (Activity::Busy, _) => false,
        (_, Some(client)) => conn.client == client,
        (Activity::Sending, None) => conn.accepted.elapsed() >= SENDING_GRACE,
        (Activity::Answered | Activity::Silent, None) => true,
    };
    let closable = open.iter().enumerate().filter(|(_, conn)| may_close(conn));
    let (index, _) = closable.min_by_key(|(_, conn)| conn.status())?;
    Some(index)
}

/// The client with the most connections that are not busy, if it has more than its fair share.
fn greedy_client(open: &[OpenConn], max: usize) -> Option<IpAddr> {
    let mut counts = HashMap::<IpAddr, usize>::new();
    for conn in open {
        if conn.status().activity != Activity::Busy {
            *counts.entry(conn.client).or_default() += 1;
        }
    }
    let (client, count) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    if count > max / FAIR_SHARE_DIVISOR {
        Some(client)
    } else {
        None
    }
}
