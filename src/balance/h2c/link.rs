//! HTTP/2 connections to an endpoint, which the clients of one worker share.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
    thread::ThreadId,
    time::Duration,
};

use bytes::Bytes;
use h2::client::{Connection, SendRequest};

use super::{CONNECTION_WINDOW, SEND_BUFFER, STREAM_WINDOW, wire::Wire};
use crate::{
    dial::Upstream,
    model::{Limits, Protection, lock},
};

/// When this many are at the server's limit on streams, further streams wait on one of them.
const MOST_LINKS: usize = 32;

#[derive(Default)]
pub struct Links {
    open: Mutex<Vec<Link>>,
    /// Held while one is made, so that a burst of streams makes one and not one each.
    pub(super) dialling: tokio::sync::Mutex<()>,
}

/// Whose streams a link may carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub worker: ThreadId,
    /// Set where a PROXY header has named one client.
    pub client: Option<u64>,
}

pub struct Link {
    pub owner: Owner,
    lease: Lease,
    /// Since the last sweep.
    is_used: bool,
}

/// Room for one stream.
#[derive(Clone)]
pub struct Lease {
    pub sender: SendRequest<Bytes>,
    /// Its count of references is that of the streams.
    pub protection: Arc<Option<Protection>>,
}

impl Links {
    pub(super) fn lease(&self, owner: Owner) -> Option<Lease> {
        let (mut open, cx) = (lock(&self.open), &mut Context::from_waker(Waker::noop()));
        // One that has had GOAWAY takes no more streams, and closes after its last.
        open.retain_mut(|it| {
            it.owner != owner || !matches!(it.lease.sender.poll_ready(cx), Poll::Ready(Err(_)))
        });
        let is_full = open.iter().filter(|it| it.owner == owner).count() >= MOST_LINKS;
        let own = open.iter_mut().filter(|it| it.owner == owner);
        let link = match is_full {
            true => own.min_by_key(|it| it.streams()),
            false => { own }.find(|it| it.streams() < it.lease.sender.current_max_send_streams()),
        }?;
        link.is_used = true;
        Some(link.lease.clone())
    }

    pub(super) fn add(&self, owner: Owner, lease: Lease) {
        lock(&self.open).push(Link { owner, lease, is_used: true });
    }

    /// Their streams go on to their ends.
    pub fn close(&self, closes: impl Fn(&Link) -> bool) {
        lock(&self.open).retain(|it| !closes(it));
    }

    pub fn close_idle(&self) {
        lock(&self.open).retain_mut(|it| std::mem::take(&mut it.is_used) || it.streams() > 0);
    }
}

impl Link {
    fn streams(&self) -> usize {
        Arc::strong_count(&self.lease.protection) - 1
    }
}

/// Waits for the server's SETTINGS, so that no request is lost on one that does not speak HTTP/2,
/// and leaves the connection to a task of its own.
pub async fn open(
    upstream: Upstream,
    limits: &Limits,
    patience: Duration,
) -> Result<Lease, String> {
    let Upstream { leg, protection, dial } = upstream;
    let socket = leg.socket;
    socket.keep_alive();
    let wire = Wire::new(socket, Vec::new());
    let mut builder = h2::client::Builder::new();
    builder
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER)
        .max_header_list_size(super::header_list_size(limits))
        .initial_max_send_streams(0)
        .max_concurrent_reset_streams(limits.observed_streams)
        // One client's cancellations must not end the streams of the others.
        .max_local_error_reset_streams(None)
        .enable_push(false);
    let (sender, mut connection) =
        builder.handshake(wire.clone()).await.map_err(|it| it.to_string())?;
    let settled = poll_fn(|cx| match drive(&mut connection, &wire, cx) {
        Poll::Ready(why) => Poll::Ready(Err(why)),
        Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    });
    tokio::time::timeout(patience, settled)
        .await
        .map_err(|_| format!("it allowed no stream within {patience:?}"))??;
    tokio::spawn(async move {
        poll_fn(|cx| drive(&mut connection, &wire, cx)).await;
        drop(dial);
    });
    Ok(Lease { sender, protection: Arc::new(protection) })
}

/// Ends with the connection, and says why.
fn drive(connection: &mut Connection<Wire>, wire: &Wire, cx: &mut Context) -> Poll<String> {
    match (Pin::new(connection).poll(cx), wire.poll_send(cx)) {
        (Poll::Ready(Err(error)), _) => Poll::Ready(error.to_string()),
        (Poll::Ready(Ok(())), _) => Poll::Ready("it closed the connection".into()),
        // After a failed write, reading gives what the server had sent, and then ends too.
        (Poll::Pending, _) => Poll::Pending,
    }
}
