//! A byte stream: TCP, TLS over another stream, or one connection of a tunnel.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{Tcp, TlsState, TunnelStream, tls::TlsSession};

/// A byte stream. Every method takes `&self`, so that reading, writing and watching for errors can go on at once.
pub enum Socket {
    Tcp(Tcp),
    Tls(Box<TlsSession>),
    Tunnel(Box<TunnelStream>),
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self::Tcp(Tcp::from(stream))
    }
}

impl From<TunnelStream> for Socket {
    fn from(stream: TunnelStream) -> Self {
        Self::Tunnel(Box::new(stream))
    }
}

impl Socket {
    /// Wraps the socket in a TLS session whose handshake has been made on it.
    pub fn with_tls(self, session: Box<TlsState>) -> Self {
        Self::Tls(Box::new(TlsSession::new(self, session)))
    }

    /// The TCP connection, unless TLS or a tunnel lies over it.
    pub fn bare(&self) -> Option<&Tcp> {
        if let Self::Tcp(tcp) = self {
            Some(tcp)
        } else {
            None
        }
    }

    /// Whether it is TLS within a tunnel, or within other TLS.
    pub fn is_nested_tls(&self) -> bool {
        matches!(self, Self::Tls(session) if session.lower.bare().is_none())
    }

    /// The TCP connection at the bottom of all layers.
    pub fn tcp(&self) -> &Tcp {
        match self {
            Self::Tcp(tcp) => tcp,
            Self::Tls(session) => session.lower.tcp(),
            Self::Tunnel(stream) => stream.tunnel.tcp(),
        }
    }

    /// Reads into `buffer`; 0 is the peer's FIN.
    pub fn poll_recv(&self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        match self {
            Self::Tcp(tcp) => tcp.poll_recv(cx, buffer),
            Self::Tls(session) => session.poll_recv(cx, buffer),
            Self::Tunnel(stream) => stream.poll_recv(cx, buffer),
        }
    }

    pub fn poll_send(&self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self {
            Self::Tcp(tcp) => tcp.poll_send(cx, bytes),
            Self::Tls(session) => session.poll_send(cx, bytes),
            Self::Tunnel(stream) => stream.poll_send(cx, bytes),
        }
    }

    /// Writes as much as is taken at once, which may be nothing.
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(tcp) => tcp.try_send(bytes),
            Self::Tls(session) => session.try_send(bytes),
            Self::Tunnel(stream) => stream.try_send(bytes),
        }
    }

    /// Waits until the kernel has all that was written. A call must follow every write, and `finish`.
    pub fn poll_flush(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Tcp(_) => Poll::Ready(Ok(())),
            Self::Tls(session) => session.poll_flush(cx),
            Self::Tunnel(stream) => stream.poll_flush(cx),
        }
    }

    pub async fn send_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = poll_fn(|cx| self.poll_send(cx, bytes)).await?;
            bytes = &bytes[sent..];
        }
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Sends FIN after the bytes already written. If the peer has gone, reading will say so.
    pub fn finish(&self) {
        match self {
            Self::Tcp(tcp) => tcp.finish(),
            Self::Tls(session) => session.finish(),
            Self::Tunnel(stream) => stream.finish(),
        }
    }

    /// Passes on the FIN that `other` has had.
    pub fn finish_like(&self, other: &Self) {
        match (self, other) {
            (Self::Tls(own), Self::Tls(other)) => own.finish_like(other),
            _ => self.finish(),
        }
    }

    /// Passes on a FIN like [`Self::finish_like`], where nothing more is to be read either.
    pub fn close_like(&self, other: Option<&Self>) {
        match (self, other) {
            (Self::Tunnel(stream), _) => stream.close(),
            (_, Some(other)) => self.finish_like(other),
            (_, None) => self.finish(),
        }
    }

    /// Makes the coming close an RST, which discards whatever is unsent.
    pub fn reset_on_close(&self) {
        match self {
            Self::Tcp(tcp) => tcp.reset_on_close(),
            Self::Tls(session) => session.reset_on_close(),
            Self::Tunnel(stream) => stream.reset_on_close(),
        }
    }

    /// Waits for a reset or a keepalive failure, which otherwise only a read or write would show.
    /// Use it only on a socket that is not being read.
    pub async fn failure(&self) -> io::Error {
        match self.tunnel() {
            Some(stream) => stream.failure().await,
            None => self.tcp().failure().await,
        }
    }

    /// Waits until every byte written has left for the peer, so that an RST cannot overtake any.
    pub async fn all_sent(&self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        if let Some(stream) = self.tunnel()
            && stream.is_acknowledged()
        {
            return Ok(());
        }
        self.limit_unsent(1);
        self.tcp().below_limit().await
    }

    /// Has the kernel take no more of this connection's while about `size` bytes are unsent.
    pub fn limit_unsent(&self, size: u32) {
        if let Some(stream) = self.tunnel() {
            stream.limits_unsent.set(true);
        }
        self.tcp().limit_unsent(size);
    }

    /// The tunnel's connection that this socket is, or lies over.
    pub fn tunnel(&self) -> Option<&TunnelStream> {
        match self {
            Self::Tcp(_) => None,
            Self::Tls(session) => session.lower.tunnel(),
            Self::Tunnel(stream) => Some(stream),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let count = ready!(self.poll_recv(cx, buffer.initialize_unfilled()))?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, bytes)
    }

    /// Parts that are sent together leave in one packet.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let parts: Vec<&[u8]> = parts.iter().map(|part| &**part).collect();
        self.poll_send(cx, &parts.concat())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Socket::poll_flush(&self, cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.finish();
        Socket::poll_flush(&self, cx)
    }
}
