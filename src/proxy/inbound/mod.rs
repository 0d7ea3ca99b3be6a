//! Connections to this pod: accept, find the port, authorize, handshake, connect, relay.

mod access;
mod ingress;
mod knocks;
mod reuse;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    sync::Arc,
};

use access::AccessWatch;
use ingress::Incoming;
pub use ingress::{Ingress, MAX_HANDSHAKES};
pub use knocks::Knocks;
use reuse::TunnelOrigin;
use tokio::sync::Semaphore;

use crate::{
    core::{
        decide::{Decider, Destination, Overrides},
        model::{CloseCause, ConnectError, Direction},
        wire::proxy_header::Ends,
    },
    io::pki::Alpn,
    proxy::{
        accept::{
            Abort, Accepted, Addresses, ClientConn, ConnLimit, ConnPermit, Established, PortConfig,
        },
        connect::{Connector, Upstream},
        control::{Guard, Resolver, Wait},
        relay::Relay,
        telemetry::{ConnRecorder, Telemetry},
        transport::{FramedTunnel, Socket},
        tunnel::server::AcceptError,
        worker::Worker,
    },
};

/// What all inbound connections share.
pub struct Inbound {
    pub overrides: Overrides,
    pub resolver: Resolver,
    pub connector: Arc<Connector>,
    pub telemetry: Arc<Telemetry>,
    pub guard: Arc<Guard>,
    /// The ports that have settings of their own.
    pub ports: BTreeMap<u16, PortConfig>,
    pub default_port: PortConfig,
    /// One permit for each tunnel that may be in its handshake.
    pub handshakes: Semaphore,
    pub knocks: Knocks,
    pub limit: ConnLimit,
}

/// How a connection has begun.
enum Arrival {
    Accepted(Accepted, Ingress),
    /// In a tunnel that an earlier one has left.
    Reused {
        tunnel: Rc<FramedTunnel>,
        origin: Box<TunnelOrigin>,
    },
}

/// A connection that has reached the application.
struct Admitted<'a> {
    upstream: Upstream,
    watch: Box<AccessWatch<'a>>,
}

/// Serves one inbound connection to its end.
pub fn serve(
    inbound: Arc<Inbound>,
    worker: Rc<Worker>,
    accepted: Accepted,
    ingress: Ingress,
    permit: ConnPermit,
) -> impl Future<Output = ()> {
    serve_arrival(
        inbound,
        worker,
        Box::new(Arrival::Accepted(accepted, ingress)),
        permit,
    )
}

async fn serve_arrival(
    inbound: Arc<Inbound>,
    worker: Rc<Worker>,
    arrival: Box<Arrival>,
    _permit: ConnPermit,
) {
    // Boxed, like `arrival`, so that an idle connection carries only what its relay needs.
    let established = Box::pin(establish(&inbound, &worker, *arrival));
    let Some(mut conn) = established.await else {
        return;
    };
    let Admitted { upstream, watch } = &mut conn.upstream;
    let access = conn.recorder.for_access();
    // A relay that is dropped resets both of its sides.
    let revocation = {
        let mut relay = Relay::new(&conn.client, &mut conn.recorder, &worker);
        tokio::select! {
            biased;
            revocation = Box::pin(watch.revoked(&access)) => revocation,
            () = relay.run(&upstream.leg) => return,
        }
    };
    conn.recorder.refuse(revocation);
}

/// Takes a connection from its arrival to its upstream. If it ends before, its record says why.
async fn establish<'a>(
    inbound: &'a Arc<Inbound>,
    worker: &Rc<Worker>,
    arrival: Arrival,
) -> Option<Established<'a, Admitted<'a>>> {
    let (addresses, incoming, reused) = match arrival {
        Arrival::Accepted(accepted, Ingress::Redirect) => (
            accepted.addresses,
            ingress::redirected(inbound, accepted),
            None,
        ),
        Arrival::Accepted(accepted, Ingress::Tunnel) => {
            let addresses = accepted.addresses;
            let local = accepted.local_address();
            match Box::pin(ingress::tunnelled(inbound, worker, accepted)).await {
                Ok(incoming) => (addresses, incoming, None),
                Err(AcceptError::Left) => return None,
                Err(AcceptError::Failed(error)) => {
                    inbound.record_unresolved(addresses, local).refuse(error);
                    return None;
                }
            }
        }
        Arrival::Reused { tunnel, origin } => (
            origin.addresses,
            origin.incoming(tunnel.clone().into()),
            Some(tunnel),
        ),
    };
    tokio::select! {
        biased;
        established = admit(inbound, worker, addresses, incoming) => established,
        never = reuse::report_wait(reused) => never,
    }
}

/// Authorizes a client, opens its record, and connects it to the application.
async fn admit<'a>(
    inbound: &'a Inbound,
    worker: &Worker,
    addresses: Addresses,
    mut incoming: Incoming,
) -> Option<Established<'a, Admitted<'a>>> {
    let dialled = incoming.dialled;
    let mut watch = Box::new(AccessWatch::new(
        &inbound.guard,
        &incoming,
        addresses.client.ip(),
    ));
    let ruling = inbound.check_destination(&incoming).map(|()| watch.rule());
    let mut recorder = match &ruling {
        Ok(ruling) if ruling.verdict.admits() => inbound.resolve(addresses, dialled).await,
        _ => inbound.record_unresolved(addresses, dialled),
    };
    recorder.hop(&incoming.tls_status);
    let access = recorder.for_access();
    let connected = match ruling.and_then(|ruling| watch.apply(ruling, &access)) {
        Ok(()) => tokio::select! {
            biased;
            revocation = watch.revoked(&access) => Err(Abort::Refused(revocation)),
            connected = connect(inbound, worker, &mut incoming.client, dialled, &mut recorder) => connected,
        },
        Err(error) => Err(Abort::Refused(error)),
    };
    if connected.is_ok() {
        inbound.telemetry.callers.connected(&watch.call);
    }
    let admitted = connected.map(|upstream| Admitted { upstream, watch });
    incoming.client.conclude(admitted, recorder).await
}

/// Makes the handshake with an authorized client, and connects to the application.
async fn connect(
    inbound: &Inbound,
    worker: &Worker,
    client: &mut ClientConn,
    dialled: SocketAddr,
    recorder: &mut ConnRecorder<'_>,
) -> Result<Upstream, Abort> {
    let port = inbound.port(dialled.port());
    if let Some(why) = port
        .decider(&inbound.overrides)
        .why_unfit(&recorder.info().decision)
    {
        return Err(CloseCause::TlsFailed.because(why).into());
    }
    client.handshake(port, recorder, worker).await?;

    let info = recorder.info();
    let alpn = Alpn::of(info.decision.handling);
    let preamble = port.preamble(|| client.ends(info, Some(dialled)));
    // The packets' own address: neither a tunnel nor a PROXY header can claim another.
    let source = info.client.ip();
    let connector = &inbound.connector;
    let upstream = tokio::select! {
        biased;
        connected = connector.connect_application(info.destination, source, &preamble, alpn) => connected?,
        () = client.drained(worker) => return Err(Abort::Drained),
    };
    upstream.record(recorder);
    Ok(upstream)
}

impl Inbound {
    /// Records a connection that there is no room for.
    pub fn record_rejected(&self, accepted: &Accepted, error: ConnectError) {
        self.record_unresolved(accepted.addresses, accepted.original_destination())
            .refuse(error);
    }

    /// The settings of one of this pod's ports.
    pub fn port(&self, number: u16) -> &PortConfig {
        self.ports.get(&number).unwrap_or(&self.default_port)
    }

    /// Connects to the application as for a `caller` that has dialled `dialled`, but with no record.
    pub async fn connect_for_probe(
        &self,
        caller: IpAddr,
        dialled: SocketAddr,
        alpn: Alpn,
    ) -> Result<Socket, ConnectError> {
        let port = self.port(dialled.port());
        let preamble = port.preamble(|| Ends {
            source: dialled,
            destination: dialled,
        });
        let address = port.application_address(dialled);
        let upstream = self
            .connector
            .connect_application(address, caller, &preamble, alpn)
            .await?;
        Ok(upstream.leg.socket)
    }

    /// Checks that a client asks for one of the application's ports.
    fn check_destination(&self, incoming: &Incoming) -> Result<(), ConnectError> {
        self.connector.loops.check_destination(incoming.dialled)?;
        incoming.objection.clone().map_or(Ok(()), Err)
    }

    /// Decides how a connection is handled, and opens its record.
    async fn resolve(&self, addresses: Addresses, dialled: SocketAddr) -> ConnRecorder<'_> {
        let port = self.port(dialled.port());
        let destination = port.application_address(dialled);
        let is_overridden = self.overrides.contains_key(&destination.port());
        let wait = if is_overridden {
            Wait::No
        } else {
            Wait::ForAnswer
        };
        let catalog = self.resolver.look_up(destination.ip(), wait).await;
        let decider = port.decider(&self.overrides);
        let decision = decider.decide(catalog.as_deref(), Destination::Address(destination));
        self.telemetry
            .open(addresses.info(Direction::Inbound, destination, decision))
    }

    /// Opens the record of a connection that is refused, which is no reason to ask discovery.
    fn record_unresolved(&self, addresses: Addresses, dialled: SocketAddr) -> ConnRecorder<'_> {
        let catalog = self.resolver.cached(dialled.ip());
        let decider = Decider::plain(&self.overrides);
        let decision = decider.decide(catalog.as_deref(), Destination::Address(dialled));
        self.telemetry
            .open(addresses.info(Direction::Inbound, dialled, decision))
    }
}
