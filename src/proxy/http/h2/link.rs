//! Moves bytes between one socket and the switch.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    task::{Context, Poll, Wake, Waker, ready},
    time::Instant,
};

use crate::{
    core::{
        model::Sides,
        switch::{Disconnect, PeerId, StreamContext, Switch},
    },
    proxy::{transport::Leg, worker::Worker},
};

/// After reading this much from one socket, a session writes, and lets other sessions run.
const TURN_SIZE: usize = 64 * 1024;

/// What is known of the socket of one of a switch's peers.
///
/// Each link has a waker of its own, so that a turn polls only the sockets that have news.
pub struct Link {
    peer: PeerId,
    signal: Arc<Signal>,
    waker: Waker,
    may_have_input: bool,
    may_take_output: bool,
    /// Whether the socket has refused bytes that are still unsent.
    is_blocked: bool,
    /// Whether the switch refused all of the peer's input in the latest turn.
    was_passed_over: bool,
    /// The bytes that have been read and written since they were last counted.
    read: usize,
    written: usize,
}

/// Notes that one socket has news, and wakes the session's task.
struct Signal {
    is_raised: AtomicBool,
    task: Waker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_raised.store(true, Release);
        self.task.wake_by_ref();
    }
}

impl Link {
    /// `task` must be the waker of the task that will always drive this link.
    pub fn new(peer: PeerId, task: &Waker) -> Self {
        let signal = Arc::new(Signal {
            is_raised: AtomicBool::new(false),
            task: task.clone(),
        });
        Self {
            peer,
            waker: signal.clone().into(),
            signal,
            may_have_input: true,
            may_take_output: true,
            is_blocked: false,
            was_passed_over: false,
            read: 0,
            written: 0,
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn was_passed_over(&self) -> bool {
        self.was_passed_over
    }

    /// The bytes that a client has sent and has been sent since the last call, by who sent them.
    pub fn take_traffic(&mut self) -> Sides<usize> {
        Sides {
            client: mem::take(&mut self.read),
            server: mem::take(&mut self.written),
        }
    }

    /// Whether another turn would move bytes, with no news from the socket.
    pub fn has_work<C: StreamContext>(&self, switch: &Switch<C>) -> bool {
        (self.has_input(switch) && switch.may_read(self.peer))
            || (!self.is_blocked && switch.wants_write(self.peer))
    }

    /// Begins a turn: takes the socket's news, and gives the switch what the peer has sent.
    pub fn read<C: StreamContext>(
        &mut self,
        leg: &Leg,
        switch: &mut Switch<C>,
        worker: &Worker,
        now: Instant,
        on_events: &mut impl FnMut(&mut Switch<C>),
    ) -> Result<(), Disconnect> {
        if self.signal.is_raised.load(Acquire) {
            self.signal.is_raised.store(false, Release);
            self.may_have_input = true;
            self.may_take_output = true;
        }
        self.was_passed_over = false;
        if !self.has_input(switch) {
            return Ok(());
        }
        if !switch.may_read(self.peer) {
            self.was_passed_over = true;
            return Ok(());
        }
        if switch.has_unread_frames(self.peer) {
            switch.receive(self.peer, &[], now, on_events)?;
        }
        let turn_end = self.read + TURN_SIZE;
        while self.may_have_input
            && self.read < turn_end
            && switch.may_read(self.peer)
            && !switch.has_unread_frames(self.peer)
        {
            worker.with_buffer(|buffer| {
                match leg.poll_recv(&mut Context::from_waker(&self.waker), buffer) {
                    Poll::Pending => self.may_have_input = false,
                    Poll::Ready(Ok(0)) => return Err(Disconnect::Closed),
                    Poll::Ready(Err(error)) => return Err(Disconnect::Io(error.kind())),
                    Poll::Ready(Ok(count)) => {
                        self.read += count;
                        switch.receive(self.peer, &buffer[..count], now, on_events)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Writes what the switch has for the peer, as far as the socket takes it.
    pub fn write<C: StreamContext>(&mut self, leg: &Leg, switch: &mut Switch<C>) {
        if self.may_take_output && (self.is_blocked || switch.wants_write(self.peer)) {
            self.is_blocked = self.poll_write(leg, switch).is_pending();
            self.may_take_output = !self.is_blocked;
        }
    }

    /// Sends FIN. Under TLS that is a record, which later writes flush if the socket is full.
    pub fn finish(&mut self, leg: &Leg) {
        leg.socket.finish();
        let flushed = leg.socket.poll_flush(&mut Context::from_waker(&self.waker));
        self.is_blocked = flushed.is_pending();
    }

    fn has_input<C: StreamContext>(&self, switch: &Switch<C>) -> bool {
        self.may_have_input || switch.has_unread_frames(self.peer)
    }

    /// After a failed write the output is dropped. Reading then gives what the peer had sent, such
    /// as an early response or a GOAWAY, and only then the error.
    fn poll_write<C: StreamContext>(&mut self, leg: &Leg, switch: &mut Switch<C>) -> Poll<()> {
        let cx = &mut Context::from_waker(&self.waker);
        while switch.wants_write(self.peer) {
            let output = switch.output(self.peer);
            if output.is_empty() {
                break;
            }
            let count = match ready!(leg.socket.poll_send(cx, output)) {
                Ok(count) => {
                    self.written += count;
                    count
                }
                Err(_) => output.len(),
            };
            switch.wrote(self.peer, count);
        }
        leg.socket.poll_flush(cx).map(|_| ())
    }
}
