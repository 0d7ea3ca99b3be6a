//! One direction of a connection.
//!
//! Bytes are read into a buffer that belongs to the thread and written on at once. A flow owns
//! memory only for what the receiver has not taken, and reads nothing more until it has: that is
//! the back-pressure.

use std::{
    cell::RefCell,
    io,
    task::{Context, Poll, ready},
};

use super::watcher::Watcher;
use crate::{
    model::{Side, Sides},
    net::{Pipe, PipeUser, Socket},
};

const BUFFER_SIZE: usize = 64 * 1024;
/// Below this size, copying costs less than `splice`.
const BULK: usize = 16 * 1024;
/// Reads in one turn, after which the thread's other connections get theirs.
const TURN: usize = 4;

thread_local! {
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; BUFFER_SIZE].into());
}

pub struct Flow {
    from: Side,
    /// Bytes read and not yet written, from `sent` on. The inspector may withhold the last of them.
    queue: Vec<u8>,
    sent: usize,
    pipe: Option<Pipe>,
    pipe_user: Option<PipeUser>,
    /// How many more small reads it takes to stop splicing. One is only the tail of a burst.
    bulk_credit: u8,
    at_end: bool,
    /// The sender has reset, so the end of its bytes is no FIN.
    pub cut_off: bool,
}

/// Where a flow stands when it can do no more for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Waiting for the sender.
    Reading,
    /// Waiting for the receiver to take bytes.
    Blocked,
    /// Waiting for the inspector to accept more.
    Paused,
    /// The sender is a balanced connection's upstream, and owes nothing.
    Resting,
    /// It could go on, but its turn is over.
    Busy,
    /// The sender's FIN has come, and every byte before it has been written.
    Ended,
}

/// One leg has broken.
pub struct Failure {
    pub side: Side,
    pub error: io::Error,
}

impl Flow {
    pub fn new(from: Side) -> Self {
        Self {
            from,
            queue: Vec::new(),
            sent: 0,
            pipe: None,
            pipe_user: None,
            bulk_credit: 0,
            at_end: false,
            cut_off: false,
        }
    }

    pub fn advance(
        &mut self,
        cx: &mut Context,
        sockets: Sides<&Socket>,
        watcher: &mut Watcher,
        most_pipes: usize,
    ) -> Result<State, Failure> {
        let (from, to) = (self.from, self.from.other());
        for _ in 0..TURN {
            let flushed = self.poll_flush(cx, sockets[to], watcher.inspector.withheld(from));
            if flushed.map_err(Failure::of(to))?.is_pending() {
                return Ok(State::Blocked);
            }
            if !watcher.accepts(from) {
                return Ok(State::Paused);
            }
            if self.at_end {
                return Ok(State::Ended);
            }
            if from == Side::Server && watcher.inspector.is_resting() {
                return Ok(State::Resting);
            }
            let read = match self.splice(sockets, watcher, most_pipes) {
                // Whether nothing means EAGAIN, FIN or an urgent mark, only a plain read can tell.
                None | Some(Ok(0)) => with_buffer(|buffer| self.copy(cx, sockets, watcher, buffer)),
                Some(spliced) => Poll::Ready(spliced),
            };
            let Poll::Ready(count) = read? else { return Ok(State::Reading) };
            self.bulk_credit = if count >= BULK { 2 } else { self.bulk_credit.saturating_sub(1) };
            self.at_end = count == 0;
            if self.at_end && !self.cut_off {
                watcher.tell(|inspector, cx| inspector.closed(from, cx));
            }
        }
        Ok(State::Busy)
    }

    /// Writes everything but the last `withheld` bytes.
    pub fn poll_flush(
        &mut self,
        cx: &mut Context,
        to: &Socket,
        withheld: usize,
    ) -> Poll<io::Result<()>> {
        if let (Some(pipe), Some(to)) = (&mut self.pipe, to.bare()) {
            ready!(to.poll_empty(cx, pipe))?;
            self.pipe = None;
        }
        let cleared = self.queue.len().saturating_sub(withheld);
        while self.sent < cleared {
            self.sent += ready!(to.poll_send(cx, &self.queue[self.sent..cleared]))?;
        }
        if self.sent > 0 {
            self.queue = self.queue.split_off(self.sent);
            self.sent = 0;
        }
        to.poll_flush(cx)
    }

    /// The last `count` bytes, which are withheld.
    pub fn withheld(&self, count: usize) -> &[u8] {
        &self.queue[self.queue.len().saturating_sub(count)..]
    }

    /// Takes bytes that were read elsewhere.
    pub fn preload(&mut self, bytes: &[u8], watcher: &mut Watcher) {
        if !bytes.is_empty() {
            watcher.saw(self.from, bytes);
            self.queue.extend_from_slice(bytes);
        }
    }

    /// Drops the last `withheld` bytes, and puts `bytes` in their place.
    pub fn replace_withheld(&mut self, withheld: usize, bytes: &[u8]) {
        self.queue.truncate(self.queue.len().saturating_sub(withheld).max(self.sent));
        self.queue.extend_from_slice(bytes);
    }

    fn copy(
        &mut self,
        cx: &mut Context,
        sockets: Sides<&Socket>,
        watcher: &mut Watcher,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Failure>> {
        let (from, to) = (self.from, self.from.other());
        let count = ready!(sockets[from].poll_recv(cx, buffer)).map_err(Failure::of(from))?;
        let mut bytes = &buffer[..count];
        if count > 0 {
            watcher.saw(from, bytes);
        }
        let cleared = count.saturating_sub(watcher.inspector.withheld(from));
        if self.queue.is_empty() && cleared > 0 {
            bytes = &bytes[sockets[to].try_send(&bytes[..cleared]).map_err(Failure::of(to))?..];
        }
        self.queue.extend_from_slice(bytes);
        Poll::Ready(Ok(count))
    }

    /// `None` where it would not pay, or cannot be done.
    fn splice(
        &mut self,
        sockets: Sides<&Socket>,
        watcher: &mut Watcher,
        most_pipes: usize,
    ) -> Option<Result<usize, Failure>> {
        let from = self.from;
        let allowance =
            if self.bulk_credit > 0 { watcher.inspector.unseen_allowance(from) } else { 0 };
        let sender = sockets[from.other()]
            .bare()
            .and(sockets[from].bare())
            .filter(|_| allowance >= BULK as u64)?;
        let mut pipe = self.pipe_user.get_or_insert_with(PipeUser::new).borrow(most_pipes)?;
        let filled = sender.try_fill(&mut pipe, allowance.min(Pipe::CAPACITY as u64) as usize);
        if let Ok(count @ 1..) = filled {
            watcher.spliced(from, count);
            self.pipe = Some(pipe);
        }
        Some(filled.map_err(Failure::of(from)))
    }
}

/// Lends the thread's buffer.
pub fn with_buffer<T>(borrower: impl FnOnce(&mut [u8]) -> T) -> T {
    BUFFER.with_borrow_mut(|buffer| borrower(buffer))
}

/// Reads bytes that will go nowhere, but may still name the protocol. Ends with the sender's FIN.
pub fn poll_discard(
    cx: &mut Context,
    from: Side,
    socket: &Socket,
    watcher: &mut Watcher,
) -> Poll<io::Result<()>> {
    with_buffer(|buffer| {
        loop {
            match ready!(socket.poll_recv(cx, buffer))? {
                0 => return Poll::Ready(Ok(())),
                count => watcher.saw(from, &buffer[..count]),
            }
        }
    })
}

impl Failure {
    pub fn of(side: Side) -> impl Fn(io::Error) -> Self {
        move |error| Self { side, error }
    }

    /// Whether the peer had sent its FIN, and so all its bytes, before it went. Linux then reports
    /// EPIPE in place of ECONNRESET.
    pub fn follows_fin(&self) -> bool {
        self.error.kind() == io::ErrorKind::BrokenPipe
    }
}
