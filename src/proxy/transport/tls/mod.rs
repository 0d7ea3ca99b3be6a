//! TLS over another socket.
//!
//! The relay reads and writes one leg at once, and asks of it what a stream cannot give: a write
//! that does not wait, and one system call for many records. So the session is driven here.

mod handshake;
mod records;

use std::{
    cell::{Cell, RefCell},
    io::{self, ErrorKind},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
pub use records::TlsState;
use records::{Message, Sink};

use super::Socket;

/// The most that is encrypted at once. It is also what the relay reads at once, so what as many
/// records decrypt to need not be kept.
pub(super) const BATCH_SIZE: usize = 64 * 1024;
/// The least that is read at once.
const MIN_READ_SIZE: usize = 16 * 1024;
/// Room for the largest handshake message that rustls takes, and for the records of a batch.
const BUFFER_SIZE: usize = 128 * 1024;

thread_local! {
    /// Buffers for records, one for each session that lies within another. They are not the
    /// worker's, since `AsyncRead` has no way to be given one, and probes run outside any worker.
    static BUFFERS: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// A TLS session, and the socket that its records cross.
pub struct TlsSession {
    pub(super) lower: Socket,
    state: RefCell<Box<TlsState>>,
    output: Cell<WriteState>,
    /// Whether a FIN has come with no `close_notify`.
    has_ended_bare: Cell<bool>,
}

/// What a read has found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    Bytes,
    CloseNotify,
    /// A FIN with no `close_notify` before it.
    BareFin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WriteState {
    Open,
    /// FIN is to follow the last record.
    Closing,
    Closed,
}

/// How the proxy ends its side of a session.
#[derive(PartialEq, Eq)]
enum Shutdown {
    CloseNotify,
    BareFin,
}

impl TlsSession {
    pub fn new(lower: Socket, state: Box<TlsState>) -> Self {
        Self {
            lower,
            state: RefCell::new(state),
            output: Cell::new(WriteState::Open),
            has_ended_bare: Cell::new(false),
        }
    }

    /// Reads into `buffer`; 0 is the peer's end. Many programs send no `close_notify` before that.
    pub fn poll_recv(&self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut filled = 0;
        ready!(self.poll_offer(cx, &mut |bytes| {
            let count = bytes.len().min(buffer.len() - filled);
            buffer[filled..][..count].copy_from_slice(&bytes[..count]);
            filled += count;
            count
        }))?;
        Poll::Ready(Ok(filled))
    }

    /// Offers `sink` the next decrypted bytes, in one or more pieces. What it leaves comes first in
    /// the next call.
    pub(super) fn poll_offer(&self, cx: &mut Context, sink: Sink) -> Poll<io::Result<Input>> {
        let state = &mut **self.state.borrow_mut();
        let plaintext = &mut state.queues.plaintext;
        if !plaintext.is_empty() {
            let taken = sink(plaintext);
            consume(plaintext, taken);
            return Poll::Ready(Ok(Input::Bytes));
        }
        let mut has_offered = false;
        while !has_offered {
            state.check()?;
            if state.queues.has_close_notify {
                return Poll::Ready(Ok(Input::CloseNotify));
            }
            let mut offer = |bytes: &[u8]| {
                has_offered = true;
                sink(bytes)
            };
            if ready!(state.poll_records(cx, &self.lower, &mut offer))? == 0 {
                self.has_ended_bare.set(true);
                return Poll::Ready(Ok(Input::BareFin));
            }
        }
        Poll::Ready(Ok(Input::Bytes))
    }

    pub fn poll_send(&self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        Poll::Ready(self.try_send(bytes))
    }

    /// Encrypts and sends one batch. What the socket does not take at once is kept for
    /// [`Self::poll_flush`].
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() || !self.is_flushed() {
            return Ok(0);
        }
        let batch = &bytes[..bytes.len().min(BATCH_SIZE)];
        self.send(&[batch])?;
        Ok(batch.len())
    }

    /// Takes all of `parts`, which are at most a batch and a few bytes.
    pub(super) fn send(&self, parts: &[&[u8]]) -> io::Result<()> {
        if self.output.get() != WriteState::Open {
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.write(Message::Bytes(parts))
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.state.borrow().queues.unsent.is_empty()
    }

    pub fn poll_flush(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let unsent = &mut self.state.borrow_mut().queues.unsent;
        while !unsent.is_empty() {
            let sent = ready!(self.lower.poll_send(cx, unsent))?;
            consume(unsent, sent);
        }
        self.finish_lower();
        self.lower.poll_flush(cx)
    }

    pub fn finish(&self) {
        self.end(Shutdown::CloseNotify);
    }

    /// Ends as `other` has been ended, so that a stream that was cut off does not look whole.
    pub fn finish_like(&self, other: &Self) {
        if other.has_ended_bare.get() {
            self.end(Shutdown::BareFin);
        } else {
            self.end(Shutdown::CloseNotify);
        }
    }

    pub fn reset_on_close(&self) {
        self.output.set(WriteState::Closed);
        self.lower.reset_on_close();
    }

    fn end(&self, shutdown: Shutdown) {
        if self.output.get() != WriteState::Open {
            return;
        }
        self.output.set(WriteState::Closing);
        if shutdown == Shutdown::CloseNotify {
            // If the peer has gone, reading will say so.
            let _ = self.write(Message::CloseNotify);
        }
        if self.is_flushed() {
            self.finish_lower();
        }
    }

    /// Sends the FIN that was to follow the last record.
    fn finish_lower(&self) {
        if self.output.get() == WriteState::Closing {
            self.output.set(WriteState::Closed);
            self.lower.finish();
        }
    }

    fn write(&self, message: Message) -> io::Result<()> {
        let state = &mut **self.state.borrow_mut();
        with_buffer(|buffer| {
            let length = state.encrypt(message, buffer)?;
            let records = &buffer[..length];
            let unsent = &mut state.queues.unsent;
            if unsent.is_empty() {
                let sent = self.lower.try_send(records)?;
                unsent.extend_from_slice(&records[sent..]);
            } else {
                unsent.extend_from_slice(records);
                let sent = self.lower.try_send(unsent)?;
                consume(unsent, sent);
            }
            Ok(())
        })
    }
}

impl Drop for TlsSession {
    fn drop(&mut self) {
        self.finish();
    }
}

impl TlsState {
    /// Reads from `socket` once, and decrypts what has come. Returns how many bytes were read.
    fn poll_records(
        &mut self,
        cx: &mut Context,
        socket: &Socket,
        sink: Sink,
    ) -> Poll<io::Result<usize>> {
        with_buffer(|buffer| {
            let start = self.partial.len();
            let Some(room) = buffer.get_mut(start..BATCH_SIZE.max(start + MIN_READ_SIZE)) else {
                let error = io::Error::new(ErrorKind::InvalidData, "a TLS message is too large");
                return Poll::Ready(Err(error));
            };
            let count = ready!(socket.poll_recv(cx, room))?;
            buffer[..start].copy_from_slice(&self.partial);
            self.decrypt(&mut buffer[..start + count], sink);
            Poll::Ready(Ok(count))
        })
    }
}

fn with_buffer<T>(borrower: impl FnOnce(&mut [u8]) -> T) -> T {
    let spare = BUFFERS.with_borrow_mut(Vec::pop);
    let mut buffer = spare.unwrap_or_else(|| vec![0; BUFFER_SIZE].into());
    let result = borrower(&mut buffer);
    BUFFERS.with_borrow_mut(|all| all.push(buffer));
    result
}

/// Drops the first `count` bytes, and frees a queue that is then empty.
fn consume(queue: &mut BytesMut, count: usize) {
    if count == queue.len() {
        *queue = BytesMut::new();
    } else {
        queue.advance(count);
    }
}
