//! A TCP connection.

use std::{
    cell::OnceCell,
    io::{self, ErrorKind},
    net::{IpAddr, Shutdown, SocketAddr},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{RecvFlags, SendFlags, recv, send},
    pipe::{SpliceFlags, splice},
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{io::Interest, net::TcpStream};

use super::{Path, Pipe, Senders, senders::SendReporter};
use crate::io::net;

/// Probes come well within the 60 s for which conntrack remembers a half-closed connection, and
/// find a vanished host about a minute after its last word.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// A TCP connection whose methods all take `&self`.
pub struct Tcp {
    stream: TcpStream,
    /// Lists the socket's sends, once keepalive is on.
    reporter: OnceCell<SendReporter>,
}

impl From<TcpStream> for Tcp {
    fn from(stream: TcpStream) -> Self {
        Self {
            stream,
            reporter: OnceCell::new(),
        }
    }
}

impl Tcp {
    /// Begins to connect. [`Self::connected`] tells how that went.
    pub fn dial(address: SocketAddr, path: Path) -> io::Result<Self> {
        let (socket, target) = path.prepare(address)?;
        match rustix::net::connect(&socket, &target) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        TcpStream::from_std(socket.into()).map(Self::from)
    }

    pub async fn connected(&self, timeout: Duration) -> io::Result<()> {
        let stream = &self.stream;
        let ready = tokio::time::timeout(timeout, stream.ready(Interest::WRITABLE)).await??;
        // A server that has accepted, spoken and reset by now did connect, and its words count.
        if ready.is_write_closed() && !self.has_input() {
            return Err(stream
                .take_error()?
                .unwrap_or_else(|| ErrorKind::ConnectionReset.into()));
        }
        Ok(())
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    /// The number by which the kernel's socket diagnostics know this socket.
    pub fn cookie(&self) -> io::Result<u64> {
        SockRef::from(&self.stream).cookie()
    }

    /// Whether bytes from the peer wait to be read.
    pub fn has_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.stream).is_ok_and(|count| count > 0)
    }

    /// Whether the peer's FIN or RST has arrived, even behind bytes that have not been read.
    pub fn has_peer_closed(&self) -> bool {
        let mut watched = [PollFd::new(&self.stream, PollFlags::RDHUP)];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Has the kernel take no more while about `size` bytes are unsent; 0 is the system's own limit.
    /// If the socket has broken, reading will say so.
    pub(super) fn limit_unsent(&self, size: u32) {
        let _ = SockRef::from(&self.stream).set_tcp_notsent_lowat(size);
    }

    /// Where the client meant to go before its redirect to `listener`, if conntrack knows that.
    pub fn original_destination(&self, listener: IpAddr) -> Option<SocketAddr> {
        net::original_destination(&self.stream, listener)
    }

    /// Reads into `buffer`; 0 is the peer's FIN.
    pub fn poll_recv(&self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let room = buffer.len();
        self.poll_io(cx, Interest::READABLE, room, || {
            Ok(recv(&self.stream, &mut *buffer, RecvFlags::empty())?.0)
        })
    }

    pub fn poll_send(&self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_io(cx, Interest::WRITABLE, bytes.len(), || self.send(bytes))
    }

    /// Writes as much as the kernel takes at once, which may be nothing.
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        match self.send(bytes) {
            Err(Errno::AGAIN) => Ok(0),
            sent => Ok(sent?),
        }
    }

    /// Moves up to `max` bytes into an empty pipe, which may be none.
    pub fn try_fill(&self, pipe: &mut Pipe, max: usize) -> io::Result<usize> {
        let fill = || match splice(
            &self.stream,
            None,
            &pipe.ends().writer,
            None,
            max,
            SpliceFlags::NONBLOCK,
        ) {
            // Readiness stays set, so that the caller's next read does look.
            Err(Errno::AGAIN) => Ok(0),
            moved => Ok(moved?),
        };
        pipe.filled = match self.stream.try_io(Interest::READABLE, fill) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            moved => moved?,
        };
        Ok(pipe.filled)
    }

    /// Sends everything that a pipe holds.
    pub fn poll_empty(&self, cx: &mut Context, pipe: &mut Pipe) -> Poll<io::Result<()>> {
        while pipe.filled > 0 {
            let empty = || {
                splice(
                    &pipe.ends().reader,
                    None,
                    &self.stream,
                    None,
                    pipe.filled,
                    SpliceFlags::NONBLOCK,
                )
            };
            let sent = ready!(self.poll_io(cx, Interest::WRITABLE, 0, empty))?;
            pipe.filled -= sent;
            self.report_send();
        }
        Poll::Ready(Ok(()))
    }

    /// Sees to it that a peer that vanishes is noticed: by keepalive while nothing is in flight, and
    /// through `senders` otherwise. Only the first call does anything.
    pub fn keep_alive(&self, senders: &Arc<Senders>) {
        if self.reporter.get().is_some() {
            return;
        }
        // If the socket has broken, reading will say so.
        let _ = SockRef::from(&self.stream).set_tcp_keepalive(&KEEPALIVE);
        let reporter = self
            .reporter
            .get_or_init(|| SendReporter::new(senders.clone()));
        reporter.report(&self.stream);
    }

    /// Sends FIN after the bytes already written. If the peer has gone, reading will say so.
    pub fn finish(&self) {
        let _ = SockRef::from(&self.stream).shutdown(Shutdown::Write);
        self.report_send();
    }

    /// Makes the coming close an RST, which discards whatever is unsent.
    pub fn reset_on_close(&self) {
        let _ = self.stream.set_zero_linger();
    }

    /// Waits for a reset or a keepalive failure, which otherwise only a read or write would show.
    pub async fn failure(&self) -> io::Error {
        match self
            .stream
            .ready(Interest::ERROR)
            .await
            .and_then(|_| self.stream.take_error())
        {
            Ok(Some(error)) | Err(error) => error,
            Ok(None) => ErrorKind::ConnectionReset.into(),
        }
    }

    /// Waits until the kernel has less unsent than its [limit](Self::limit_unsent).
    pub(super) async fn below_limit(&self) -> io::Result<()> {
        let check = || match poll(
            &mut [PollFd::new(&self.stream, PollFlags::OUT)],
            Some(&Timespec::default()),
        )? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        self.stream.async_io(Interest::WRITABLE, check).await
    }

    fn send(&self, bytes: &[u8]) -> Result<usize, Errno> {
        let sent = send(&self.stream, bytes, SendFlags::NOSIGNAL)?;
        self.report_send();
        Ok(sent)
    }

    fn report_send(&self) {
        if let Some(reporter) = self.reporter.get() {
            reporter.report(&self.stream);
        }
    }

    /// Runs `call` once the socket is ready. A result short of `full` shows that the kernel's
    /// buffer is used up, which saves the further call that would only return EAGAIN.
    fn poll_io(
        &self,
        cx: &mut Context,
        interest: Interest,
        full: usize,
        mut call: impl FnMut() -> Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(if interest.is_readable() {
                self.stream.poll_read_ready(cx)
            } else {
                self.stream.poll_write_ready(cx)
            })?;
            let mut short = None;
            let result = self.stream.try_io(interest, || match call()? {
                count if 0 < count && count < full => {
                    short = Some(count);
                    Err(ErrorKind::WouldBlock.into())
                }
                count => Ok(count),
            });
            match (short, result) {
                (Some(count), _) => return Poll::Ready(Ok(count)),
                (None, Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                (None, result) => return Poll::Ready(result),
            }
        }
    }
}
