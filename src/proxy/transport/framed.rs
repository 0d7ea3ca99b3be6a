//! A `portwise/2` tunnel: a TLS session that carries one connection after another, in frames.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io::{self, ErrorKind},
    rc::Rc,
    task::{Context, Poll, ready},
};

use super::{
    Socket, Tcp, TlsState,
    tls::{BATCH_SIZE, Input, TlsSession},
};
use crate::core::{
    model::Side,
    wire::tunnel::{Channel, FrameHeader, Reply, Stage},
};

/// A frame up to this size is one TLS record. In a larger one, a copy would cost more than a record.
const FIRST_RECORD_SIZE: usize = 2048;

/// One end of a tunnel, which outlives its connections. Dropping it closes the TCP connection.
pub struct FramedTunnel {
    tls: TlsSession,
    channel: RefCell<Channel>,
    is_aborted: Cell<bool>,
}

/// The tunnel's current connection. Dropping it closes or resets that connection.
pub struct TunnelStream {
    pub tunnel: Rc<FramedTunnel>,
    resets_on_close: Cell<bool>,
    /// Whether this connection has limited the unsent bytes. The next must not inherit that.
    pub(super) limits_unsent: Cell<bool>,
    /// Set only at the client's end of a pooled tunnel.
    return_to_pool: Option<ReturnToPool>,
}

/// Puts a tunnel back in its pool, once its connection has ended.
pub type ReturnToPool = Box<dyn FnOnce(Rc<FramedTunnel>)>;

impl FramedTunnel {
    pub fn new(socket: Socket, state: Box<TlsState>, side: Side) -> Rc<Self> {
        Rc::new(Self {
            tls: TlsSession::new(socket, state),
            channel: RefCell::new(Channel::new(side)),
            is_aborted: Cell::new(false),
        })
    }

    pub fn stage(&self) -> Stage {
        self.channel.borrow().stage()
    }

    pub fn tcp(&self) -> &Tcp {
        self.tls.lower.tcp()
    }

    /// Begins a connection as the client, and waits for the server's reply.
    pub async fn open(&self, port: u16) -> io::Result<Reply> {
        let open = self
            .channel
            .borrow_mut()
            .open(port)
            .ok_or(ErrorKind::ResourceBusy)?;
        self.tls.send(&[&open])?;
        self.until(|channel| match channel.stage() {
            // A short connection can open and end within one read.
            Stage::Open | Stage::Over => Some(Reply::Open),
            Stage::Refused(reply) => Some(reply),
            Stage::New | Stage::Asked { .. } | Stage::Connecting => None,
        })
        .await
    }

    /// Waits for the server's last frame of a connection that the client has closed.
    pub async fn last_frame(&self) -> io::Result<()> {
        self.until(|channel| match channel.stage() {
            Stage::Over => Some(()),
            _ => None,
        })
        .await
    }

    /// Whether the last connection has ended in a way that lets the tunnel carry another.
    pub fn is_reusable(&self) -> bool {
        !self.is_aborted.get() && self.channel.borrow().may_be_kept()
    }

    /// Whether the client may begin a connection. Anything that the server sends on an idle tunnel
    /// means that it is closing.
    pub fn is_free(&self, cx: &mut Context) -> bool {
        let is_free = self.channel.borrow().is_free();
        is_free && self.poll_read(cx, &mut []).is_pending()
    }

    /// Waits as the server for the client's next connection, and returns the port that it asks for.
    pub async fn accept(&self) -> io::Result<u16> {
        self.until(|channel| match channel.stage() {
            Stage::Asked { port } => Some(port),
            _ => None,
        })
        .await
    }

    /// Tells the client that the connect is slow, unless it has had its reply.
    pub fn report_wait(&self) {
        self.send_frame(Channel::wait);
    }

    pub fn reply(&self, reply: Reply) {
        self.send_frame(|channel| channel.reply(reply));
    }

    /// Makes the tunnel's close an RST. A FIN goes first where the connection has sent one, since
    /// that is how a peer that is behind with its reading knows that it has all the bytes.
    pub fn abort(&self) {
        if self.channel.borrow().has_finished() {
            self.tls.finish();
        }
        self.tls.reset_on_close();
        self.is_aborted.set(true);
    }

    /// Reads frames until `find` gives something. Fails if the application's bytes come first.
    async fn until<T>(&self, find: impl Fn(&Channel) -> Option<T>) -> io::Result<T> {
        poll_fn(|cx| {
            // Reading goes on meanwhile, and says why a write has failed.
            let _ = self.tls.poll_flush(cx);
            loop {
                if let Some(found) = find(&self.channel.borrow()) {
                    return Poll::Ready(Ok(found));
                }
                if self.channel.borrow().has_unread_data() {
                    return Poll::Ready(Err(ErrorKind::ConnectionAborted.into()));
                }
                ready!(self.poll_read(cx, &mut []))?;
            }
        })
        .await
    }

    /// Reads frames once, and returns how many of the application's bytes they have put in `buffer`.
    fn poll_read(&self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let channel = &mut *self.channel.borrow_mut();
        if let Some(violation) = channel.violation() {
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, violation)));
        }
        let mut filled = 0;
        let input = ready!(self.tls.poll_offer(cx, &mut |bytes| {
            let progress = channel.read(bytes, &mut buffer[filled..]);
            filled += progress.filled;
            progress.taken
        }))?;
        Poll::Ready(match input {
            Input::Bytes => Ok(filled),
            Input::CloseNotify => Err(ErrorKind::UnexpectedEof.into()),
            // A sidecar never closes without `close_notify`, so the stream was cut off.
            Input::BareFin => Err(ErrorKind::ConnectionReset.into()),
        })
    }

    /// Sends the frame that the channel makes, if any. If the peer has gone, the next read says so.
    fn send_frame(&self, frame: impl FnOnce(&mut Channel) -> Option<FrameHeader>) {
        if let Some(header) = frame(&mut self.channel.borrow_mut()) {
            let _ = self.tls.send(&[&header]);
        }
    }
}

impl TunnelStream {
    pub fn new(tunnel: Rc<FramedTunnel>) -> Self {
        Self {
            tunnel,
            resets_on_close: Cell::new(false),
            limits_unsent: Cell::new(false),
            return_to_pool: None,
        }
    }

    /// A client's connection, after which the tunnel goes back to its pool if it can carry another.
    pub fn pooled(tunnel: Rc<FramedTunnel>, return_to_pool: ReturnToPool) -> Self {
        let mut stream = Self::new(tunnel);
        stream.return_to_pool = Some(return_to_pool);
        stream
    }

    pub fn poll_recv(&self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let channel = &self.tunnel.channel;
        while !buffer.is_empty() && !channel.borrow().peer_has_finished() {
            if channel.borrow().peer_has_reset() {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            let read = ready!(self.tunnel.poll_read(cx, buffer));
            let count = read.map_err(|error| self.as_tcp_would(error))?;
            if count > 0 {
                return Poll::Ready(Ok(count));
            }
        }
        Poll::Ready(Ok(0))
    }

    pub fn poll_send(&self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        Poll::Ready(self.try_send(bytes))
    }

    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        let FramedTunnel { tls, channel, .. } = &*self.tunnel;
        if bytes.is_empty() || !tls.is_flushed() {
            return Ok(0);
        }
        let batch = &bytes[..bytes.len().min(BATCH_SIZE)];
        let header = channel.borrow_mut().data(batch.len());
        let header = header.ok_or_else(|| self.as_tcp_would(ErrorKind::ConnectionReset.into()))?;
        let (start, rest) = batch.split_at(batch.len().min(FIRST_RECORD_SIZE - header.len()));
        let mut record = [0; FIRST_RECORD_SIZE];
        let record = &mut record[..header.len() + start.len()];
        record[..header.len()].copy_from_slice(&header);
        record[header.len()..].copy_from_slice(start);
        tls.send(&[record, rest])
            .map_err(|error| self.as_tcp_would(error))?;
        Ok(batch.len())
    }

    pub fn poll_flush(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.tunnel
            .tls
            .poll_flush(cx)
            .map_err(|error| self.as_tcp_would(error))
    }

    pub fn finish(&self) {
        self.tunnel.send_frame(Channel::finish);
    }

    /// Closes the connection now and not when it is dropped, which saves the packet of a separate FIN.
    pub fn close(&self) {
        self.tunnel.send_frame(Channel::close);
    }

    pub fn reset_on_close(&self) {
        self.resets_on_close.set(true);
    }

    /// Whether the peer is known to have read every byte.
    pub fn is_acknowledged(&self) -> bool {
        self.tunnel.channel.borrow().is_acknowledged()
    }

    /// Waits for a reset, in band or of the tunnel. Must not be polled while bytes are being read.
    pub async fn failure(&self) -> io::Error {
        let error = tokio::select! {
            biased;
            error = poll_fn(|cx| self.poll_reset(cx)) => error,
            error = self.tunnel.tcp().failure() => error,
        };
        self.as_tcp_would(error)
    }

    /// Reads ahead as far as the application's next byte. No reset is sent in band behind that.
    fn poll_reset(&self, cx: &mut Context) -> Poll<io::Error> {
        let channel = &self.tunnel.channel;
        while !channel.borrow().peer_has_reset() {
            if channel.borrow().has_unread_data() || channel.borrow().stage() == Stage::Over {
                return Poll::Pending;
            }
            if let Err(error) = ready!(self.tunnel.poll_read(cx, &mut [])) {
                let has_closed = error.kind() == ErrorKind::UnexpectedEof;
                let is_orderly = has_closed && channel.borrow().peer_has_finished();
                return if is_orderly {
                    Poll::Pending
                } else {
                    Poll::Ready(error)
                };
            }
        }
        Poll::Ready(ErrorKind::ConnectionReset.into())
    }

    /// Turns `error` into the one that plain TCP would give. A tunnel that ends in mid-connection is a
    /// reset, and Linux reports a reset after a FIN as EPIPE.
    fn as_tcp_would(&self, error: io::Error) -> io::Error {
        if !matches!(
            error.kind(),
            ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof
        ) {
            return error;
        }
        if self.tunnel.channel.borrow().peer_has_finished() {
            ErrorKind::BrokenPipe.into()
        } else {
            ErrorKind::ConnectionReset.into()
        }
    }
}

impl Drop for TunnelStream {
    fn drop(&mut self) {
        let tunnel = &self.tunnel;
        if !self.resets_on_close.get() {
            self.close();
        } else if tunnel.channel.borrow().may_reset_in_band() {
            tunnel.send_frame(Channel::reset);
        } else {
            return tunnel.abort();
        }

        if tunnel.channel.borrow().has_unread_data() {
            // A socket that is closed with bytes unread sends a reset too.
            return tunnel.abort();
        }
        if !tunnel.is_reusable() {
            return;
        }
        if self.limits_unsent.get() {
            tunnel.tcp().limit_unsent(0);
        }
        if let Some(return_to_pool) = self.return_to_pool.take() {
            return_to_pool(tunnel.clone());
        }
    }
}
