//! Drives both flows of a connection until there is a reason to stop.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::time::{Sleep, sleep};

use super::{
    Settings,
    flow::{Failure, Flow, State},
    watcher::Watcher,
};
use crate::{
    model::{Side, Sides},
    net::Socket,
    observe::Report,
    wire::{Inspector, Refusal},
};

/// If it is dropped before one of its endings has run, both legs are reset, so that neither peer
/// takes a cut-off stream for a whole one.
pub struct Pump<'a, 'r> {
    pub(super) sockets: &'a Sides<Socket>,
    pub(super) settings: &'a Settings,
    pub(super) watcher: Watcher<'a, 'r>,
    pub(super) flows: Sides<Flow>,
    pub(super) orderly: bool,
    /// The side whose FIN was passed on first.
    finished: Option<Side>,
    legs: Sides<Leg<'a>>,
    /// The request head that is on the clock, and its deadline.
    head_timer: Option<(u64, Pin<Box<Sleep>>)>,
}

pub enum Stop {
    Yield,
    /// This side began an orderly close, which is now complete.
    Closed(Side),
    Drained,
    Failed(Failure),
    Refused(Refusal),
}

/// How a break in a leg would be noticed.
#[derive(Default)]
enum Leg<'a> {
    /// By reading from it.
    #[default]
    Read,
    Watched(Pin<Box<dyn Future<Output = io::Error> + Send + 'a>>),
    /// It has closed in good order and then gone altogether. Its last bytes are still owed to the
    /// other side, however slowly that reads.
    Gone,
}

impl<'a, 'r> Pump<'a, 'r> {
    pub fn new(
        sockets: &'a Sides<Socket>,
        report: &'a mut Report<'r>,
        settings: &'a Settings,
    ) -> Self {
        Self {
            sockets,
            settings,
            watcher: Watcher::new(report, settings),
            flows: Sides::from_fn(Flow::new),
            orderly: false,
            finished: None,
            legs: Sides::default(),
            head_timer: None,
        }
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<Stop> {
        self.step(cx)
            .unwrap_or_else(|failure| Some(Stop::Failed(failure)))
            .map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn advance(&mut self, from: Side, cx: &mut Context) -> Result<State, Failure> {
        self.flows[from].advance(cx, self.sockets, &mut self.watcher, self.settings.pipes)
    }

    fn step(&mut self, cx: &mut Context) -> Result<Option<Stop>, Failure> {
        // The server first: what it says can release bytes that the client is waiting to send.
        let server = self.advance(Side::Server, cx)?;
        let client = self.advance(Side::Client, cx)?;
        let states = Sides { client, server };

        if let Some(refusal) = self.watcher.inspector.refusal() {
            return Ok(Some(Stop::Refused(refusal)));
        }
        // A paused client waits for a response, which a server that has finished will never send.
        if server == State::Ended && matches!(client, State::Ended | State::Paused) {
            let first = self.finished.unwrap_or(Side::Server);
            return Ok(Some(Stop::Closed(first)));
        }
        for side in [Side::Server, Side::Client] {
            if states[side] == State::Ended && self.finished.is_none() {
                self.finished = Some(side);
                self.sockets[side.other()].finish();
            }
            if self.has_gone(side, states[side], cx)? && states[side] == State::Ended {
                return Ok(Some(Stop::Closed(side)));
            }
        }
        if client == State::Busy || server == State::Busy {
            return Ok(Some(Stop::Yield));
        }
        if self.head_timed_out(client, cx) {
            self.watcher.tell(Inspector::head_timed_out);
            return Ok(Some(Stop::Yield));
        }
        let is_quiet = client == State::Reading && matches!(server, State::Reading | State::Ended);
        if is_quiet && self.settings.pulse.is_draining() && self.watcher.inspector.is_idle_http() {
            return Ok(Some(Stop::Drained));
        }
        Ok(None)
    }

    /// Looks after a leg that is not being read.
    fn has_gone(&mut self, side: Side, state: State, cx: &mut Context) -> Result<bool, Failure> {
        let leg = &mut self.legs[side];
        if matches!(leg, Leg::Read) && !matches!(state, State::Reading | State::Busy) {
            *leg = Leg::Watched(Box::pin(self.sockets[side].failure()));
        }
        if let Leg::Watched(failure) = leg
            && let Poll::Ready(error) = failure.as_mut().poll(cx)
        {
            let failure = Failure { side, error };
            if !failure.follows_fin() || state == State::Paused {
                return Err(failure);
            }
            *leg = Leg::Gone;
        }
        Ok(matches!(leg, Leg::Gone))
    }

    /// The clock runs only while the proxy waits for the client, not while the client waits for it.
    fn head_timed_out(&mut self, client: State, cx: &mut Context) -> bool {
        let head = self.watcher.inspector.unfinished_head().filter(|_| client == State::Reading);
        self.head_timer.take_if(|(timed, _)| Some(*timed) != head);
        let Some(head) = head else { return false };
        let timeout = self.settings.head_timeout;
        let (_, timer) = self.head_timer.get_or_insert_with(|| (head, Box::pin(sleep(timeout))));
        timer.as_mut().poll(cx).is_ready()
    }
}

impl Drop for Pump<'_, '_> {
    fn drop(&mut self) {
        self.watcher.tell(Inspector::abandon);
        if !self.orderly {
            self.sockets.client.reset_on_close();
            self.sockets.server.reset_on_close();
        }
    }
}
