//! A leg as the h2 crate sees it, with one system call for all the frames of a turn.

use std::{
    cell::{Cell, RefCell, RefMut},
    io,
    io::IoSlice,
    mem,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use hyper::{HeaderMap, header::Entry};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::credit::Credits;
use crate::{
    core::{
        model::Side,
        wire::http2::{Grant, RequestNote, Restorer, Scanner, Target},
    },
    proxy::{
        transport::{Leg, Socket},
        worker::{SpareBuffers, Worker},
    },
};

/// Past this, gathering saves nothing more.
const BUFFER_SIZE: usize = 64 * 1024;
/// After reading this much, a connection gives its streams a turn. The h2 crate spends some hundred
/// bytes on each frame that they have not taken, however small.
const TURN: usize = BUFFER_SIZE / 2;

/// A leg with buffers.
///
/// The h2 crate flushes after nearly every frame, which does nothing here. Whoever polls the
/// connection calls [`Self::begin_turn`] before, and [`Self::flush`] afterwards.
#[derive(Clone)]
pub struct BufferedIo {
    inner: Rc<Inner>,
}

struct Inner {
    leg: Leg,
    input: RefCell<Input>,
    output: RefCell<Output>,
    /// Whether the socket has refused bytes that are still unsent.
    is_blocked: Cell<bool>,
    traffic: Cell<ByteCounts>,
    credits: Credits,
    spare: Rc<SpareBuffers>,
}

/// Counts of bytes.
#[derive(Clone, Copy, Default)]
pub struct ByteCounts {
    pub read: usize,
    pub written: usize,
}

/// Whether a connection may read in a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Allowed,
    /// Whoever pauses it must wake it again.
    Paused,
}

struct Input {
    /// The h2 crate has had it up to `start` and may have it up to `cleared`. It is filled to `end`.
    buffer: Vec<u8>,
    start: usize,
    cleared: usize,
    end: usize,
    scanner: Scanner,
    reading: Reading,
    read_this_turn: usize,
    /// Whether the h2 crate has dealt with every frame that has been scanned.
    has_caught_up: bool,
}

#[derive(Default)]
struct Output {
    unsent: Vec<u8>,
    restorer: Restorer,
}

impl BufferedIo {
    /// `peer` is who is at the leg's other end.
    pub fn new(leg: Leg, peer: Side, worker: &Worker) -> Self {
        let input = Input {
            buffer: Vec::new(),
            start: 0,
            cleared: 0,
            end: 0,
            scanner: Scanner::new(peer, worker.limits.header_list_size() as usize),
            reading: Reading::Allowed,
            read_this_turn: 0,
            has_caught_up: false,
        };
        let inner = Rc::new(Inner {
            leg,
            input: RefCell::new(input),
            output: RefCell::default(),
            is_blocked: Cell::new(false),
            traffic: Cell::default(),
            credits: Credits::default(),
            spare: worker.spare_buffers.clone(),
        });
        Self { inner }
    }

    pub fn socket(&self) -> &Socket {
        &self.inner.leg.socket
    }

    pub fn is_blocked(&self) -> bool {
        self.inner.is_blocked.get()
    }

    pub fn begin_turn(&self, reading: Reading) {
        let mut input = self.inner.input.borrow_mut();
        input.reading = reading;
        input.read_this_turn = 0;
    }

    /// Writes what the socket takes, and has the task woken when it takes more.
    pub fn flush(&self, cx: &mut Context) {
        let unsent = &mut self.inner.output.borrow_mut().unsent;
        // After a failed write, reading gives what the peer had sent, such as an early response or
        // a GOAWAY, and only then the error.
        let is_blocked = self.poll_send(cx, unsent).is_pending();
        self.inner.is_blocked.set(is_blocked);
        if !is_blocked && unsent.capacity() > 0 {
            unsent.clear();
            self.inner.spare.output.set(mem::take(unsent));
        }
    }

    /// The bytes since this was last asked.
    pub fn take_traffic(&self) -> ByteCounts {
        self.inner.traffic.take()
    }

    /// What the peer has made room for.
    pub fn credits(&self) -> &Credits {
        &self.inner.credits
    }

    /// Reads ahead of the h2 crate up to the peer's first SETTINGS, if those come next.
    pub fn poll_settings(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let input = &mut *self.inner.input.borrow_mut();
        while !input.scanner.has_settings && input.end < TURN {
            if ready!(self.poll_scan(cx, input))? == 0 {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Marks the fields that the peer has sent as never to be indexed.
    pub fn mark_sensitive(&self, fields: &mut HeaderMap) {
        let sensitive = &self.scanner().sensitive;
        if sensitive.is_every_name {
            for value in fields.values_mut() {
                value.set_sensitive(true);
            }
            return;
        }
        for name in &sensitive.names {
            if let Ok(Entry::Occupied(mut entry)) = fields.try_entry(name) {
                for value in entry.iter_mut() {
                    value.set_sensitive(true);
                }
            }
        }
    }

    /// Takes the note of a request that the h2 crate has accepted.
    pub fn take_note(&self, stream: u32) -> Option<RequestNote> {
        let requests = &mut self.scanner().requests;
        let index = requests
            .binary_search_by_key(&stream, |note| note.stream)
            .ok()?;
        requests.remove(index)
    }

    /// Counts the requests that the h2 crate has refused. It must have none left to accept.
    pub fn take_refused(&self) -> usize {
        let input = &mut *self.inner.input.borrow_mut();
        if !input.has_caught_up {
            return 0;
        }
        let refused = input.scanner.requests.len();
        for note in input.scanner.requests.drain(..) {
            self.credits().forget(note.stream);
        }
        refused
    }

    /// Has `target` put into the request that has just been queued as `stream`.
    pub fn restore(&self, stream: u32, target: Target) {
        self.inner
            .output
            .borrow_mut()
            .restorer
            .expect(stream, target);
    }

    fn scanner(&self) -> RefMut<'_, Scanner> {
        RefMut::map(self.inner.input.borrow_mut(), |input| &mut input.scanner)
    }

    fn poll_send(&self, cx: &mut Context, unsent: &mut Vec<u8>) -> Poll<io::Result<()>> {
        while !unsent.is_empty() {
            let count = ready!(self.socket().poll_send(cx, unsent))?;
            self.inner.traffic.update(|counts| ByteCounts {
                written: counts.written + count,
                ..counts
            });
            unsent.drain(..count);
        }
        self.socket().poll_flush(cx)
    }

    /// Reads and scans until more is cleared for the h2 crate, or the peer has closed.
    fn poll_fill(&self, cx: &mut Context, input: &mut Input) -> Poll<io::Result<()>> {
        while input.start == input.cleared {
            input.has_caught_up = true;
            if input.reading == Reading::Paused {
                return Poll::Pending;
            }
            if input.read_this_turn >= TURN {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if ready!(self.poll_scan(cx, input))? == 0 {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads once, and scans what has come. It returns how much that was.
    fn poll_scan(&self, cx: &mut Context, input: &mut Input) -> Poll<io::Result<usize>> {
        let count = ready!(self.inner.leg.poll_recv(cx, input.room(&self.inner.spare)))?;
        self.inner.traffic.update(|counts| ByteCounts {
            read: counts.read + count,
            ..counts
        });
        input.has_caught_up = false;
        input.read_this_turn += count;
        input.end += count;
        input.cleared += input
            .scanner
            .scan(&mut input.buffer[input.cleared..input.end]);
        for grant in mem::take(&mut input.scanner.grants) {
            // A client may widen a stream's window before its request has been accepted.
            if let Grant::WindowUpdate { stream, .. } = grant
                && input
                    .scanner
                    .requests
                    .binary_search_by_key(&stream, |note| note.stream)
                    .is_ok()
            {
                self.credits().keep(stream);
            }
            self.credits().add(grant);
        }
        Poll::Ready(Ok(count))
    }
}

impl Input {
    /// Makes room to read into, after the bytes that the scanner has held back.
    fn room(&mut self, spare: &SpareBuffers) -> &mut [u8] {
        if self.buffer.is_empty() {
            self.buffer = spare.input.take();
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.cleared -= self.start;
            self.start = 0;
        }
        if self.buffer.len() < self.end + TURN {
            self.buffer.resize(self.end + BUFFER_SIZE, 0);
        }
        &mut self.buffer[self.end..]
    }

    /// Gives the buffer back, if it holds nothing.
    fn release(&mut self, spare: &SpareBuffers) {
        if self.start < self.end {
            return;
        }
        self.start = 0;
        self.cleared = 0;
        self.end = 0;
        let buffer = mem::take(&mut self.buffer);
        if buffer.len() == BUFFER_SIZE {
            spare.input.set(buffer);
        }
    }
}

impl AsyncRead for BufferedIo {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let input = &mut *self.inner.input.borrow_mut();
        let filled = self.poll_fill(cx, input);
        let count = (input.cleared - input.start).min(into.remaining());
        into.put_slice(&input.buffer[input.start..][..count]);
        input.start += count;
        input.release(&self.inner.spare);
        filled
    }
}

impl AsyncWrite for BufferedIo {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// Takes all of `parts` or nothing, so that each call brings whole frames.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.inner.output.borrow().unsent.len() >= BUFFER_SIZE {
            BufferedIo::flush(&self, cx);
            if self.is_blocked() {
                return Poll::Pending;
            }
        }
        let Output { unsent, restorer } = &mut *self.inner.output.borrow_mut();
        if unsent.capacity() == 0 {
            *unsent = self.inner.spare.output.take();
        }
        let start = unsent.len();
        for part in parts {
            unsent.extend_from_slice(part);
        }
        let taken = unsent.len() - start;
        restorer.restore(unsent, start);
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        BufferedIo::flush(&self, cx);
        if self.is_blocked() {
            return Poll::Pending;
        }
        self.socket().finish();
        self.socket().poll_flush(cx).map(|_| Ok(()))
    }
}
