//! A client that waits for its upstream, and the one place where it learns the outcome.

use std::{future::pending, net::SocketAddr};

use super::{PortConfig, handshake};
use crate::{
    core::{
        model::{CloseCause, Closer, ConnectError},
        wire::{proxy_header::Ends, tunnel::Reply},
    },
    proxy::{
        relay::GRACE,
        telemetry::{ConnInfo, ConnRecorder},
        transport::{Leg, Socket, TlsState, TunnelStream},
        tunnel,
        worker::Worker,
    },
};

/// A client's connection while it is being set up.
pub struct ClientConn {
    socket: Socket,
    /// Whether the client is a sidecar that waits to hear how the connect has gone.
    awaits_reply: bool,
    /// The TLS that has been terminated, which is laid over the socket when the setup ends.
    tls: Option<Box<TlsState>>,
    /// What the client's PROXY header has named.
    proxied_ends: Option<Ends>,
}

/// Why a connection ends before it is relayed.
pub enum Abort {
    /// The connection may not have an upstream, or none could be made. The client is told so.
    Refused(ConnectError),
    /// The client's PROXY header or TLS handshake was bad.
    Handshake(ConnectError),
    /// The client has left without a word, as a load balancer's health check does.
    Left,
    /// The proxy is stopping, and the connection has nothing under way.
    Drained,
}

/// A connection that is ready to be relayed.
pub struct Established<'a, U> {
    pub client: Leg,
    pub recorder: ConnRecorder<'a>,
    pub upstream: U,
}

impl ClientConn {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            awaits_reply: false,
            tls: None,
            proxied_ends: None,
        }
    }

    /// A client at the other end of a tunnel.
    pub fn tunnelled(stream: TunnelStream) -> Self {
        Self {
            awaits_reply: true,
            ..Self::new(stream.into())
        }
    }

    /// Takes the client's PROXY header and its TLS, on a port that is set up for them.
    pub async fn handshake(
        &mut self,
        port: &PortConfig,
        recorder: &mut ConnRecorder<'_>,
        worker: &Worker,
    ) -> Result<(), Abort> {
        if !port.has_handshake() {
            return Ok(());
        }
        // A sidecar sends nothing of its client's until it has its reply.
        self.confirm().await;
        let handshake = Box::pin(handshake::run(
            &self.socket,
            port,
            recorder,
            worker.head_timeout,
        ));
        let done = tokio::select! {
            biased;
            done = handshake => done?,
            () = drain_grace(worker) => return Err(Abort::Drained),
        };
        self.tls = done.tls;
        self.proxied_ends = done.proxied_ends;
        Ok(())
    }

    /// The client, if a PROXY header has named one.
    pub fn proxied_source(&self) -> Option<SocketAddr> {
        self.proxied_ends.map(|ends| ends.source)
    }

    /// The ends to name in a PROXY header for the backend. `dialled` is the address that the client
    /// dialled, where that is not the listener's.
    pub fn ends(&self, info: &ConnInfo, dialled: Option<SocketAddr>) -> Ends {
        if let Some(ends) = self.proxied_ends {
            return ends;
        }
        let dialled = dialled.or_else(|| self.socket.tcp().local_address().ok());
        let dialled = dialled.unwrap_or(info.listener);
        Ends {
            source: info.client,
            destination: SocketAddr::new(dialled.ip().to_canonical(), dialled.port()),
        }
    }

    /// Completes when a drain will wait no longer for this client's connect. A drain does wait if the
    /// client has something to send.
    pub async fn drained(&self, worker: &Worker) {
        drain_grace(worker).await;
        if self.socket.tcp().has_input() {
            pending::<()>().await;
        }
    }

    /// Ends the setup. A tunnel's client gets its reply. A failure is recorded, and passed on to the
    /// client.
    pub async fn conclude<'a, U>(
        mut self,
        outcome: Result<U, Abort>,
        mut recorder: ConnRecorder<'a>,
    ) -> Option<Established<'a, U>> {
        match outcome {
            Ok(upstream) => {
                self.confirm().await;
                return Some(Established {
                    client: self.into_socket().into(),
                    recorder,
                    upstream,
                });
            }
            Err(Abort::Refused(error)) => {
                let refusal = tunnel::server::refusal(error.cause);
                recorder.refuse(error);
                if self.awaits_reply {
                    tunnel::server::reply(&self.socket, refusal).await;
                } else {
                    // The nearest thing to the refusal that it would have met without the proxy.
                    self.socket.reset_on_close();
                }
                return None;
            }
            Err(Abort::Handshake(error)) => recorder.refuse(error),
            Err(Abort::Left) => recorder.close(Closer::Client, CloseCause::Fin, None),
            Err(Abort::Drained) => recorder.close(Closer::Proxy, CloseCause::Drained, None),
        }
        // A TLS session says goodbye as it is dropped.
        drop(self.into_socket());
        None
    }

    /// Tells a sidecar that its tunnel is open, unless that has been done.
    async fn confirm(&mut self) {
        if self.awaits_reply {
            self.awaits_reply = false;
            tunnel::server::reply(&self.socket, Reply::Open).await;
        }
    }

    fn into_socket(self) -> Socket {
        match self.tls {
            Some(session) => self.socket.with_tls(session),
            None => self.socket,
        }
    }
}

/// Completes when a drain will wait no longer for a connection that has carried nothing yet.
pub async fn drain_grace(worker: &Worker) {
    worker.events.draining().await;
    tokio::time::sleep(GRACE).await;
}

impl From<ConnectError> for Abort {
    fn from(error: ConnectError) -> Self {
        Self::Refused(error)
    }
}
