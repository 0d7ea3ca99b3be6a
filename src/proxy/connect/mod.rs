//! Makes an upstream: TCP, then the mesh's tunnel, a PROXY header and the backend's own TLS, each
//! where it is called for.

mod fallback;
mod hop;
mod loops;
mod reuse;
mod source;

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

pub use fallback::Fallbacks;
pub use hop::Offer;
use hop::Protection;
pub use loops::LoopDetector;
use loops::LoopGuard;
pub use reuse::TunnelCounts;
pub use source::SourceKeeper;
use tokio::time::Instant;

use crate::{
    core::model::{CloseCause, Closer, ConnectError, MeshMode, Peer, Side, TlsStatus, TunnelPort},
    io::{
        discovery::Outage,
        net,
        net::Beacon,
        pki::{self, Alpn, Identity, Origination, Reloadable},
    },
    proxy::{
        control::Guard,
        telemetry::ConnRecorder,
        transport::{BareFin, Leg, Path, Socket, Tcp, TlsState},
        tunnel::{self, Lease, Tunnel, TunnelPool},
    },
};

/// Makes the upstreams of every connection.
pub struct Connector {
    pub timeout: Duration,
    pub guard: Arc<Guard>,
    pub identity: Reloadable<Identity>,
    pub loops: LoopDetector,
    pub sources: SourceKeeper,
    /// Asks whether this pod's rules can mark a tunnel.
    pub tunnel_beacon: Option<Beacon>,
    /// Asks whether a sidecar has answered an offer.
    pub offer_beacon: Option<Beacon>,
    pub fallbacks: Fallbacks,
    pub tunnel_counts: TunnelCounts,
    pub outage: Arc<Outage>,
}

/// What is the same for all the upstreams of one client.
#[derive(Clone)]
pub struct ConnectParams<'a> {
    /// Whether they lead to other pods, so that mutual TLS may apply.
    pub is_hop: bool,
    /// How often a redirected outbound client has passed through the proxy already.
    pub passes: Option<u8>,
    /// The inbound client, whose address the application is to see.
    pub source: Option<IpAddr>,
    pub tunnel_port: TunnelPort,
    /// For an address at which there may or may not be a sidecar.
    pub offer: Option<Arc<Offer>>,
    pub proxy_header: Option<Box<[u8]>>,
    /// The TLS to use with the backend itself.
    pub tls: Option<&'a Reloadable<Origination>>,
    pub alpn: Alpn,
}

/// An open connection to a server.
pub struct Upstream {
    pub leg: Leg,
    /// `None` unless it is a hop.
    pub tls_status: Option<TlsStatus>,
    pub originates_tls: bool,
    /// Whether it is a tunnel to the mesh port, which no ClusterIP leads to.
    pub takes_mesh_port: bool,
    /// To be kept for as long as the socket.
    pub loop_guard: Option<LoopGuard>,
}

/// A TCP connection that has been made.
struct Dialled {
    tcp: Tcp,
    loop_guard: Option<LoopGuard>,
}

impl Connector {
    pub fn mode(&self) -> MeshMode {
        self.guard.mode()
    }

    /// This sidecar's certificate, if it has one that is valid.
    pub fn identity(&self) -> Result<Arc<Identity>, ConnectError> {
        let why = match self.identity.load_full() {
            Some(identity) if !identity.has_expired() => return Ok(identity),
            Some(_) => "this sidecar's certificate has expired, and was not renewed",
            None => "this sidecar has no certificate yet: the controller has not signed one",
        };
        Err(CloseCause::NoCertificate.because(why))
    }

    /// Connects to `address`. `timeout` holds for the TCP connect, and again for each handshake.
    /// With a `pool`, it reuses a tunnel from there, and leaves its own there.
    pub async fn connect(
        &self,
        address: SocketAddr,
        peer: &Peer,
        params: &ConnectParams<'_>,
        timeout: Duration,
        pool: Option<&Rc<TunnelPool>>,
    ) -> Result<Upstream, ConnectError> {
        if self.loops.is_listener(address) {
            return Err(CloseCause::Loop.because(format!("{address} is portwise's own listener")));
        }
        let dial = async || self.connect_afresh(address, peer, params, timeout, pool).await;
        // Boxed, like the handshakes, so that plain connections do not carry its state.
        let upstream = match pool.and_then(|pool| self.find_kept(pool, address, peer, params)) {
            Some(reuse) => Box::pin(self.reuse(reuse, timeout, dial)).await?,
            None => dial().await?,
        };
        if params.proxy_header.is_none() && params.tls.is_none() {
            return Ok(upstream);
        }
        let greeting = Box::pin(tokio::time::timeout(timeout, greet(upstream, address, params)));
        greeting.await.map_err(|_| handshake_timeout(address, timeout))?
    }

    /// Dials `address`, and opens a tunnel if it is meshed.
    async fn connect_afresh(
        &self,
        address: SocketAddr,
        peer: &Peer,
        params: &ConnectParams<'_>,
        timeout: Duration,
        pool: Option<&Rc<TunnelPool>>,
    ) -> Result<Upstream, ConnectError> {
        if !params.is_hop {
            let path = params.source.map(|client| self.sources.path(client, address.ip()));
            let path = path.transpose().map_err(|error| connect_error(address, &error))?;
            let dialled = self.dial(address, path.unwrap_or(Path::Plain), params, timeout).await?;
            return Ok(dialled.into_plain(None));
        }
        let began = Instant::now();
        let (dialled, protection) = self.dial_hop(address, peer, params, timeout).await?;
        let (expected, port, has_raced) = match protection {
            Protection::Plain(why) => return Ok(dialled.into_plain(Some(TlsStatus::Plain(why)))),
            Protection::Tunnel { peer, port, has_raced } => (peer, port, has_raced),
        };

        let identity = self.identity()?;
        let socket = Socket::Tcp(dialled.tcp);
        let opening = Box::pin(tunnel::client::open(socket, began, &identity, expected, address));
        let opened = tokio::time::timeout(timeout, opening).await;
        let Tunnel { socket, peer_identity, term, is_resumed } =
            opened.map_err(|_| handshake_timeout(address, timeout))??;
        let counts = &self.tunnel_counts;
        if is_resumed { &counts.resumptions } else { &counts.handshakes }.inc();
        if has_raced {
            self.fallbacks.record(address, port);
        }
        if let Some(pool) = pool.filter(|_| params.offer.is_none()) {
            let lease = Lease { target: address, peer_identity: peer_identity.clone(), port, term };
            pool.expect_back(&socket, Box::new(lease));
        }
        Ok(Upstream {
            loop_guard: dialled.loop_guard,
            ..Upstream::tunnelled(socket, peer_identity, port)
        })
    }

    async fn dial(
        &self,
        address: SocketAddr,
        path: Path,
        params: &ConnectParams<'_>,
        timeout: Duration,
    ) -> Result<Dialled, ConnectError> {
        let tcp = Tcp::dial(address, path).map_err(|error| connect_error(address, &error))?;
        let loop_guard = params.passes.and_then(|passes| self.loops.track(&tcp, address, passes));
        tcp.connected(timeout).await.map_err(|error| connect_error(address, &error))?;
        Ok(Dialled { tcp, loop_guard })
    }
}

impl Dialled {
    fn into_plain(self, tls_status: Option<TlsStatus>) -> Upstream {
        Upstream {
            leg: Socket::Tcp(self.tcp).into(),
            tls_status,
            originates_tls: false,
            takes_mesh_port: false,
            loop_guard: self.loop_guard,
        }
    }
}

impl Upstream {
    fn tunnelled(socket: Socket, peer_identity: Arc<str>, port: TunnelPort) -> Self {
        Self {
            leg: socket.into(),
            tls_status: Some(TlsStatus::Mutual(peer_identity)),
            originates_tls: false,
            takes_mesh_port: port == TunnelPort::Mesh,
            loop_guard: None,
        }
    }

    /// Records how it is protected.
    pub fn record(&self, recorder: &mut ConnRecorder) {
        if let Some(status) = &self.tls_status {
            recorder.hop(status);
        }
        if self.originates_tls {
            recorder.tls(Side::Server);
        }
    }
}

/// Sends the backend its PROXY header, and makes its TLS handshake.
async fn greet(
    mut upstream: Upstream,
    address: SocketAddr,
    params: &ConnectParams<'_>,
) -> Result<Upstream, ConnectError> {
    let mut socket = upstream.leg.socket;
    if let Some(header) = &params.proxy_header {
        socket.send_all(header).await.map_err(|error| connect_error(address, &error))?;
    }
    if let Some(origination) = params.tls {
        socket = originate_tls(socket, origination, params.alpn).await.map_err(|why| {
            CloseCause::TlsFailed.because(format!("no TLS with the backend {address}: {why}"))
        })?;
        upstream.originates_tls = true;
    }
    upstream.leg.socket = socket;
    Ok(upstream)
}

async fn originate_tls(
    socket: Socket,
    origination: &Reloadable<Origination>,
    alpn: Alpn,
) -> Result<Socket, String> {
    let origination = origination.load_full().ok_or("its CA is not loaded")?;
    let config = origination.connector(alpn).config();
    let session = TlsState::connect(&socket, config, origination.name.clone()).await;
    Ok(socket.with_tls(session.map_err(|error| pki::explain(&error))?, BareFin::Close))
}

fn handshake_timeout(address: SocketAddr, timeout: Duration) -> ConnectError {
    CloseCause::ConnectTimeout
        .because(format!("{address} did not finish the handshake in {timeout:?}"))
}

fn connect_error(address: SocketAddr, error: &io::Error) -> ConnectError {
    let cause = match error.kind() {
        ErrorKind::ConnectionRefused => CloseCause::ConnectRefused,
        ErrorKind::TimedOut => CloseCause::ConnectTimeout,
        _ if net::is_exhaustion(error) => CloseCause::OutOfResources,
        _ => CloseCause::ConnectFailed,
    };
    let by = if cause == CloseCause::ConnectRefused { Closer::Server } else { Closer::Proxy };
    ConnectError { by, cause, why: format!("cannot connect to {address}: {error}") }
}
