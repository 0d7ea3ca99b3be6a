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

/// For this long after its accept, a connection keeps its place while it sends a handshake or a body.
const SENDING_GRACE: Duration = Duration::from_secs(1);
/// A client with more than this part of all places loses its own first.
const FAIR_SHARE_DIVISOR: usize = 4;

/// One connection's place on a server. It says whether the connection may be closed to make room.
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
    /// Its last request has had its response.
    Answered,
    /// It has sent no whole request.
    Silent,
    /// It is in its handshake, or is sending a body.
    Sending,
    /// It is never closed: its request is being worked on, or its response has no end.
    Busy,
}

struct OpenConn {
    client: IpAddr,
    accepted: Instant,
    slot: Slot,
    task: JoinHandle<()>,
}

impl Slot {
    /// Keeps its place for a moment, while the server waits for its client.
    pub fn await_client(&self) {
        self.set(Activity::Sending);
    }

    /// Keeps its place until its response.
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
        // It reads its request before the next can take its place.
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

fn first_to_close(open: &[OpenConn], max: usize) -> Option<usize> {
    let idle = || {
        open.iter()
            .enumerate()
            .filter(|(_, conn)| conn.slot.status.get().activity != Activity::Busy)
    };
    let mut counts = HashMap::<_, usize>::new();
    for (_, conn) in idle() {
        *counts.entry(conn.client).or_default() += 1;
    }
    let greedy = counts.into_iter().max_by_key(|(_, count)| *count);
    let greedy = greedy.filter(|(_, count)| *count > max / FAIR_SHARE_DIVISOR);
    let may_close = |conn: &OpenConn| match (greedy, conn.slot.status.get().activity) {
        (Some((client, _)), _) => conn.client == client,
        (None, Activity::Sending) => conn.accepted.elapsed() >= SENDING_GRACE,
        (None, _) => true,
    };
    let closable = idle().filter(|(_, conn)| may_close(conn));
    closable
        .min_by_key(|(_, conn)| conn.slot.status.get())
        .map(|(index, _)| index)
}
