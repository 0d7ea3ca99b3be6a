//! A socket as the h2 crate sees it, with one system call for all the frames of a turn.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    mem,
    ops::Range,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{
    model::{Sides, lock},
    net::Socket,
};

/// Past this, gathering saves nothing more.
const ENOUGH: usize = 64 * 1024;

thread_local! {
    /// A buffer for reading and one for writing, lent for as long as they hold anything.
    static SPARE_INPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static SPARE_OUTPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The h2 crate flushes after nearly every frame, which does nothing here: whoever polls the
/// connection must call [`Self::poll_send`] afterwards.
#[derive(Clone)]
pub struct Wire(Arc<Shared>);

struct Shared {
    socket: Socket,
    buffers: Mutex<Buffers>,
}

#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    unread: Range<usize>,
    unsent: Vec<u8>,
    /// `client` is what was read, and `server` what was written.
    counts: Sides<usize>,
}

impl Wire {
    /// `unread` has been read from `socket` already.
    pub fn new(socket: Socket, unread: Vec<u8>) -> Self {
        let buffers = Buffers { unread: 0..unread.len(), input: unread, ..Buffers::default() };
        Self(Arc::new(Shared { socket, buffers: buffers.into() }))
    }

    pub fn socket(&self) -> &Socket {
        &self.0.socket
    }

    pub fn poll_send(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let Buffers { unsent, counts, .. } = &mut *lock(&self.0.buffers);
        while !unsent.is_empty() {
            let count = ready!(self.0.socket.poll_send(cx, unsent))?;
            counts.server += count;
            unsent.drain(..count);
        }
        if unsent.capacity() > 0 {
            SPARE_OUTPUT.set(mem::take(unsent));
        }
        self.0.socket.poll_flush(cx)
    }

    /// The bytes from and to a client since this was last asked.
    pub fn take_counts(&self) -> Sides<usize> {
        mem::take(&mut lock(&self.0.buffers).counts)
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Buffers { input, unread, counts, .. } = &mut *lock(&self.0.buffers);
        let mut read = Poll::Ready(Ok(()));
        if input.is_empty() {
            *input = SPARE_INPUT.take();
            input.resize(ENOUGH, 0);
            read = self.0.socket.poll_recv(cx, input).map_ok(|count| {
                *unread = 0..count;
                counts.client += count;
            });
        }
        let count = unread.len().min(into.remaining());
        into.put_slice(&input[unread.start..][..count]);
        unread.start += count;
        if unread.start == unread.end {
            *unread = 0..0;
            SPARE_INPUT.set(mem::take(input));
        }
        read
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if lock(&self.0.buffers).unsent.len() >= ENOUGH {
            ready!(self.poll_send(cx))?;
        }
        let unsent = &mut lock(&self.0.buffers).unsent;
        if unsent.capacity() == 0 {
            *unsent = SPARE_OUTPUT.take();
        }
        let before = unsent.len();
        parts.iter().for_each(|part| unsent.extend_from_slice(part));
        Poll::Ready(Ok(unsent.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        self.0.socket.finish();
        self.0.socket.poll_flush(cx)
    }
}
