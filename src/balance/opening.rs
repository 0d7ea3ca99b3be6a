//! The start of a connection that may be balanced, until it has shown whether it is HTTP.
//!
//! An upstream is dialled at once, as for any connection, so that a server that speaks first is
//! heard. Only bytes that may yet turn out to be HTTP are held.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::{MaybeDone, maybe_done};
use tokio::time::{Sleep, sleep};

use super::{Caller, Choice, Endpoint, Held};
use crate::{
    model::{CloseCause, OnMismatch, Side, Sides, Unserved},
    net::Socket,
    observe::Report,
    relay::{Failure, Settings, with_buffer},
    wire::{
        Greeting,
        sniff::{Sniffer, Verdict},
    },
};

/// The longest that bytes are held where they would be relayed if they were not HTTP.
const HOLD: Duration = Duration::from_millis(100);
/// How long a client may take to speak when there is no upstream that could speak first.
const STRANDED: Duration = Duration::from_secs(1);

pub struct Opening {
    pub verdict: Verdict,
    pub held: Sides<Vec<u8>>,
    pub early: Result<Held, Unserved>,
    /// A break that the relay would not see again.
    pub failure: Option<Failure>,
    pub has_timed_out: Option<Timeout>,
}

#[derive(Clone, Copy)]
pub struct Timeout {
    /// Otherwise it was the time for a request's head that ran out.
    pub is_unrouted: bool,
}

struct Watch<'a> {
    settings: &'a Settings,
    is_declared: bool,
    sniffer: Sniffer,
    greeting: Greeting,
    held: Sides<Vec<u8>>,
    failure: Option<Failure>,
    /// Whether the early upstream has gone before it was needed.
    has_lapsed: bool,
    timer: Option<(Timeout, Pin<Box<Sleep>>)>,
    has_timed_out: Option<Timeout>,
}

pub async fn watch(
    caller: &Caller<'_>,
    first: Option<Arc<Endpoint>>,
    client: &Socket,
    report: &mut Report<'_>,
    settings: &Settings,
) -> Opening {
    let is_declared = report.route().decision.handling.is_http();
    let pool = caller.balancer.live(caller.planner).own().clone();
    let mut watch = Watch {
        settings,
        is_declared,
        sniffer: Sniffer::new(settings.limits.head_size),
        greeting: Greeting::Silent,
        held: Sides::default(),
        failure: None,
        has_lapsed: false,
        timer: None,
        has_timed_out: None,
    };
    let choice = if is_declared { Choice::ByLoad } else { Choice::InTurn };
    let mut dial = Box::pin(maybe_done(caller.connect(&pool, first, choice, report)));
    let mut alarm = settings.pulse.alarm();
    poll_fn(|cx| {
        if alarm.has_lasted(cx) {
            client.keep_alive();
        }
        let _ = dial.as_mut().poll(cx);
        watch.poll(cx, client, dial.as_mut().output_mut())
    })
    .await;
    let verdict = watch.sniffer.verdict();
    let is_wanted = match verdict {
        Verdict::H2c => false,
        // The dial may as well serve the first request.
        Verdict::Http1 => is_declared && !caller.balancer.live(caller.planner).is_routed(),
        Verdict::Opaque | Verdict::Undecided => true,
    };
    if is_wanted && matches!(*dial, MaybeDone::Future(_)) {
        dial.as_mut().await;
    }
    let mut early = dial.as_mut().take_output().unwrap_or_else(|| Err(unneeded()));
    drop(dial);
    if watch.has_lapsed && matches!(verdict, Verdict::Opaque | Verdict::Undecided) {
        early = Box::pin(caller.pin(None, report)).await;
    }
    let Watch { held, failure, has_timed_out, .. } = watch;
    Opening { verdict, held, early, failure, has_timed_out }
}

fn unneeded() -> Unserved {
    CloseCause::NoEndpoint.because("no upstream was needed")
}

impl Watch<'_> {
    /// Ready once there is no more to wait for.
    fn poll(
        &mut self,
        cx: &mut Context,
        client: &Socket,
        mut early: Option<&mut Result<Held, Unserved>>,
    ) -> Poll<()> {
        if self.read(cx, Side::Client, client).is_ready() {
            return Poll::Ready(());
        }
        if let Some(early) = &mut early
            && early
                .as_ref()
                .is_ok_and(|it| self.read(cx, Side::Server, &it.upstream.leg.socket).is_ready())
        {
            if !self.is_declared || !self.is_goodbye() {
                return Poll::Ready(());
            }
            **early = Err(unneeded());
            self.forget_server();
        }
        if self.settings.pulse.is_draining() && self.held.client.is_empty() {
            return Poll::Ready(());
        }
        let refuses = self.is_declared && self.settings.on_mismatch == OnMismatch::Refuse;
        let holds = !self.held.client.is_empty() || (!refuses && !self.held.server.is_empty());
        // A client that waits for a greeting would wait for ever.
        let is_stranded = !self.is_declared && early.is_some_and(|it| it.is_err());
        if holds || is_stranded {
            let is_unrouted = holds && !refuses;
            self.timer.take_if(|(timeout, _)| timeout.is_unrouted != is_unrouted);
            let span = match (is_unrouted, holds) {
                (true, _) => HOLD,
                (_, true) => self.settings.head_timeout,
                _ => STRANDED,
            };
            let (timeout, timer) =
                self.timer.get_or_insert_with(|| (Timeout { is_unrouted }, Box::pin(sleep(span))));
            return timer.as_mut().poll(cx).map(|()| self.has_timed_out = Some(*timeout));
        }
        Poll::Pending
    }

    /// Whether the server has done only what one may that gives up on an idle connection.
    fn is_goodbye(&self) -> bool {
        self.greeting != Greeting::Foreign
    }

    fn forget_server(&mut self) {
        (self.held.server, self.greeting, self.failure) = Default::default();
        (self.sniffer, self.has_lapsed) = (Sniffer::new(self.settings.limits.head_size), true);
        self.sniffer.feed(Side::Client, &self.held.client);
    }

    fn read(&mut self, cx: &mut Context, from: Side, socket: &Socket) -> Poll<()> {
        with_buffer(|buffer| {
            loop {
                let bytes = match std::task::ready!(socket.poll_recv(cx, buffer)) {
                    Ok(count) => &buffer[..count],
                    Err(error) => break self.failure = Some(Failure { side: from, error }),
                };
                self.held[from].extend_from_slice(bytes);
                if from == Side::Server {
                    self.greeting.feed(bytes);
                }
                let may_hold = from == Side::Client
                    || (matches!(self.greeting, Greeting::Settings(_))
                        && self.held.server.len() <= self.settings.limits.head_size);
                if bytes.is_empty()
                    || self.sniffer.feed(from, bytes) != Verdict::Undecided
                    || !may_hold
                {
                    break;
                }
            }
            Poll::Ready(())
        })
    }
}
