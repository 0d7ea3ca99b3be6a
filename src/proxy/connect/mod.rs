//! Makes an upstream: TCP, then the mesh's tunnel, a PROXY header and the backend's own TLS, each
//! where it is called for.

mod fallback;
mod hop;
mod knock;
mod loops;
mod reuse;
mod source;

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

pub use fallback::Fallbacks;
pub use hop::Hop;
pub use loops::LoopDetector;
use loops::LoopGuard;
pub use reuse::TunnelCounts;
pub use source::SourceAddresses;

use crate::{
    core::model::{
        CloseCause, Closer, ConnectError, MeshMode, Plaintext, Side, TlsStatus, TunnelPort,
    },
    io::{
        discovery::Outage,
        net,
        net::RuleProbe,
        pki::{self, Alpn, Identity, Origination, Reloadable},
    },
    proxy::{
        control::Authorizer,
        telemetry::ConnRecorder,
        transport::{Leg, Path, Socket, Tcp, TlsState},
    },
};

/// Makes the upstreams of every connection.
pub struct Connector {
    pub timeout: Duration,
    pub authorizer: Arc<Authorizer>,
    pub identity: Reloadable<Identity>,
    pub loops: LoopDetector,
    pub sources: SourceAddresses,
    /// Asks whether this pod's rules can mark a tunnel.
    pub tunnel_probe: Option<RuleProbe>,
    /// Asks whether a sidecar has answered an offer.
    pub offer_probe: Option<RuleProbe>,
    pub fallbacks: Fallbacks,
    pub tunnel_counts: TunnelCounts,
    pub outage: Arc<Outage>,
}

/// What a backend gets ahead of its client's bytes, by the settings of the client's listener.
#[derive(Clone)]
pub struct Preamble {
    pub proxy_header: Option<Box<[u8]>>,
    /// The TLS to use with the backend itself.
    pub tls: Option<Reloadable<Origination>>,
}

/// What is the same for all the hops of one outbound client.
#[derive(Clone)]
pub struct HopClient {
    pub listener: HopListener,
    pub preamble: Preamble,
}

/// The kind of listener that an outbound client has come to.
#[derive(Clone, Copy)]
pub enum HopListener {
    Redirect {
        /// How often the client has passed through the proxy already.
        passes: u8,
    },
    Forward,
}

/// An open connection to a server.
pub struct Upstream {
    pub leg: Leg,
    /// How the hop to another pod is protected. `None` for this pod's own application.
    pub tls_status: Option<TlsStatus>,
    pub originates_tls: bool,
    /// Whether this is a tunnel to the mesh port, which no ClusterIP leads to.
    pub takes_mesh_port: bool,
    /// Keeps the dial known to the loop detector, so it must live as long as the socket.
    #[expect(dead_code, reason = "it acts when it is dropped")]
    pub loop_guard: Option<LoopGuard>,
}

/// A TCP connection that has been made.
struct Dialled {
    tcp: Tcp,
    loop_guard: Option<LoopGuard>,
}

impl Connector {
    pub fn mode(&self) -> MeshMode {
        self.authorizer.mode()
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

    /// Connects to this pod's application, which is to see `client` as its peer.
    pub async fn connect_application(
        &self,
        address: SocketAddr,
        client: IpAddr,
        preamble: &Preamble,
        alpn: Alpn,
    ) -> Result<Upstream, ConnectError> {
        self.check_not_listener(address)?;
        let path = self.sources.path(client, address.ip());
        let path = path.map_err(|error| connect_error(address, &error))?;
        let dialled = self.dial(address, path, None, self.timeout).await?;
        preamble
            .send(dialled.into_plain(None), address, alpn, self.timeout)
            .await
    }

    /// Connects to another pod, or to an address outside the cluster.
    pub async fn connect_hop(&self, hop: &Hop<'_>, alpn: Alpn) -> Result<Upstream, ConnectError> {
        let address = hop.target.address;
        self.check_not_listener(address)?;
        let upstream = self.connect_as_planned(hop).await?;
        hop.client
            .preamble
            .send(upstream, address, alpn, hop.timeout)
            .await
    }

    fn check_not_listener(&self, address: SocketAddr) -> Result<(), ConnectError> {
        if self.loops.is_listener(address) {
            return Err(CloseCause::Loop.because(format!("{address} is portwise's own listener")));
        }
        Ok(())
    }

    /// Makes a TCP connection. With `passes`, the loop detector follows it.
    async fn dial(
        &self,
        address: SocketAddr,
        path: Path,
        passes: Option<u8>,
        timeout: Duration,
    ) -> Result<Dialled, ConnectError> {
        let tcp = Tcp::dial(address, path).map_err(|error| connect_error(address, &error))?;
        let loop_guard = match passes {
            Some(passes) => self.loops.track(&tcp, address, passes),
            None => None,
        };
        tcp.connected(timeout)
            .await
            .map_err(|error| connect_error(address, &error))?;
        Ok(Dialled { tcp, loop_guard })
    }
}

impl HopClient {
    fn passes(&self) -> Option<u8> {
        match self.listener {
            HopListener::Redirect { passes } => Some(passes),
            HopListener::Forward => None,
        }
    }

    /// What to record of a plaintext hop. A forward of a proxy that is in no mesh owes no reason.
    fn plaintext_status(&self, reason: Plaintext) -> Option<TlsStatus> {
        match (self.listener, reason) {
            (HopListener::Forward, Plaintext::Off) => None,
            _ => Some(TlsStatus::Plain(reason)),
        }
    }
}

impl Preamble {
    async fn send(
        &self,
        upstream: Upstream,
        address: SocketAddr,
        alpn: Alpn,
        timeout: Duration,
    ) -> Result<Upstream, ConnectError> {
        if self.proxy_header.is_none() && self.tls.is_none() {
            return Ok(upstream);
        }
        let greeting = Box::pin(tokio::time::timeout(
            timeout,
            greet(upstream, address, self, alpn),
        ));
        greeting
            .await
            .map_err(|_| handshake_timeout(address, timeout))?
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

    /// Records how the upstream is protected.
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
    preamble: &Preamble,
    alpn: Alpn,
) -> Result<Upstream, ConnectError> {
    let mut socket = upstream.leg.socket;
    if let Some(header) = &preamble.proxy_header {
        socket
            .send_all(header)
            .await
            .map_err(|error| connect_error(address, &error))?;
    }
    if let Some(origination) = &preamble.tls {
        socket = originate_tls(socket, address, origination, alpn).await?;
        upstream.originates_tls = true;
    }
    upstream.leg.socket = socket;
    Ok(upstream)
}

async fn originate_tls(
    socket: Socket,
    address: SocketAddr,
    origination: &Reloadable<Origination>,
    alpn: Alpn,
) -> Result<Socket, ConnectError> {
    let failed = |why: &str| {
        CloseCause::TlsFailed.because(format!("no TLS with the backend {address}: {why}"))
    };
    let Some(origination) = origination.load_full() else {
        return Err(failed("its CA is not loaded"));
    };
    let config = origination.connector(alpn).config();
    match TlsState::connect(&socket, config, origination.name.clone()).await {
        Ok(session) => Ok(socket.with_tls(session)),
        Err(error) => Err(failed(&pki::explain(&error))),
    }
}

fn handshake_timeout(address: SocketAddr, timeout: Duration) -> ConnectError {
    CloseCause::ConnectTimeout.because(format!(
        "{address} did not finish the handshake in {timeout:?}"
    ))
}

fn connect_error(address: SocketAddr, error: &io::Error) -> ConnectError {
    let cause = match error.kind() {
        ErrorKind::ConnectionRefused => CloseCause::ConnectRefused,
        ErrorKind::TimedOut => CloseCause::ConnectTimeout,
        _ if net::is_exhaustion(error) => CloseCause::OutOfResources,
        _ => CloseCause::ConnectFailed,
    };
    let by = if cause == CloseCause::ConnectRefused {
        Closer::Server
    } else {
        Closer::Proxy
    };
    ConnectError {
        by,
        cause,
        why: format!("cannot connect to {address}: {error}"),
    }
}
