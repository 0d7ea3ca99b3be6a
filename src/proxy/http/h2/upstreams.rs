//! Drives the connections of one client's pool, side by side.

use std::{
    future::poll_fn,
    io,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, timeout};

use super::{
    H2Session,
    budget::{DOWNLOAD_WINDOWS, MAX_BACKLOG, UPLOAD_WINDOWS},
    conn,
    io::Reading,
};
use crate::{
    core::wire::http2::DEFAULT_WINDOW,
    io::pki::Alpn,
    proxy::{http::EarlyUpstream, transport::Timer, worker::WorkerEvent},
};

/// How long the proxy waits for a peer's first SETTINGS before it sends the other peer its own.
const SETTINGS_WAIT: Duration = Duration::from_millis(100);

pub struct Upstreams<'s, 'c, 'r> {
    session: &'s H2Session<'c, 'r>,
    drivers: FuturesUnordered<LocalBoxFuture<'s, ()>>,
    last_tick: Instant,
    timer: Timer,
}

impl<'s, 'c, 'r> Upstreams<'s, 'c, 'r> {
    /// Begins with the upstream that was dialled before the client spoke, if that can carry HTTP/2.
    pub fn new(session: &'s H2Session<'c, 'r>, early: EarlyUpstream<'c>) -> Self {
        let service = session.service;
        if let Some(upstream) = early.for_requests(service, Alpn::Http2) {
            session.pool.borrow_mut().adopt(upstream);
        } else if service.snapshot().is_routed() {
            // A client that is not offered it would never send the request that leads to a server.
            session
                .offers_extended_connect
                .set(service.balancer.history.may_take_extended_connect());
        }
        let drivers = FuturesUnordered::new();
        Self {
            session,
            drivers,
            last_tick: Instant::now(),
            timer: Timer::default(),
        }
    }

    /// Waits a little for the client's SETTINGS and the first upstream's, so that the proxy can
    /// offer each what the other does.
    pub async fn await_first_settings(&mut self) -> io::Result<()> {
        let H2Session {
            client,
            budget,
            pool,
            ..
        } = self.session;
        timeout(SETTINGS_WAIT, poll_fn(|cx| client.poll_settings(cx)))
            .await
            .unwrap_or(Ok(()))?;
        budget
            .downloads
            .follow(client.credits().window(), DOWNLOAD_WINDOWS);
        let settled = poll_fn(|cx| {
            self.drive(cx);
            let is_connecting = pool
                .borrow()
                .conns()
                .iter()
                .any(|conn| conn.is_connecting());
            if is_connecting {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        });
        let _ = timeout(SETTINGS_WAIT, settled).await;
        budget.uploads.follow(DEFAULT_WINDOW, UPLOAD_WINDOWS);
        Ok(())
    }

    /// Gives each connection that has something to do a turn, and then the waiting streams the
    /// places that have come free.
    pub fn drive(&mut self, cx: &mut Context) {
        self.start_new();
        loop {
            while let Poll::Ready(Some(())) = self.drivers.poll_next_unpin(cx) {}
            self.session.pool.borrow_mut().dispatch();
            if !self.start_new() {
                return;
            }
        }
    }

    /// Does what is due by the clock, and pauses or resumes reading. It ends a turn.
    pub fn maintain(&mut self, cx: &mut Context) {
        let session = self.session;
        let downloads = &session.budget.downloads;
        let is_behind = session.client.is_blocked() || downloads.backlog.bytes() >= MAX_BACKLOG;
        let reading = if is_behind {
            Reading::Paused
        } else {
            Reading::Allowed
        };
        let is_resumed = session.upstream_reading.get() == Reading::Paused && !is_behind;
        session.upstream_reading.set(reading);
        let has_widened = downloads.follow(session.client.credits().window(), DOWNLOAD_WINDOWS);
        let pool = &mut *session.pool.borrow_mut();
        if is_resumed || has_widened {
            for conn in pool.conns() {
                conn.wake();
            }
        }
        if let Some(interval) = pool.tick_interval()
            && self
                .timer
                .poll_until(cx, self.last_tick + interval)
                .is_ready()
        {
            self.last_tick = Instant::now();
            pool.tick(self.last_tick);
            cx.waker().wake_by_ref();
        }
    }

    pub fn handle_event(&self, event: WorkerEvent) {
        for conn in self.session.pool.borrow().conns() {
            let Some(socket) = conn.io().map(|io| io.socket()) else {
                continue;
            };
            match event {
                WorkerEvent::KeepaliveTick => self.session.worker.events.keep_alive(socket),
                WorkerEvent::PeersLost if self.session.worker.events.has_lost(socket) => {
                    conn.abort()
                }
                WorkerEvent::PeersLost => {}
            }
        }
    }

    /// Begins to drive the connections that the pool has added, and returns whether there were any.
    fn start_new(&mut self) -> bool {
        let session = self.session;
        let new = session.pool.borrow_mut().take_new();
        let has_new = !new.is_empty();
        for (conn, start) in new {
            self.drivers.push(Box::pin(async move {
                let outcome = conn::drive(&conn, start, session).await;
                session.pool.borrow_mut().remove(&conn, outcome);
            }));
        }
        has_new
    }
}

/// The upstreams close with their client, though it may linger.
impl Drop for Upstreams<'_, '_, '_> {
    fn drop(&mut self) {
        self.drivers.clear();
        self.session
            .pool
            .replace(super::H2Pool::new(self.session.service));
    }
}
