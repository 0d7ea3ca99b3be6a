//! One connection from top to bottom: decide, dial, relay, report.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
};

use super::Shared;
use crate::{
    decide::{Destination, decide},
    model::{CloseCause, Closer, Sides},
    net::{self, Socket},
    observe::{Report, Route},
    relay,
};

/// Why a connection gets no upstream.
struct Undialled(Closer, CloseCause, String);

/// Serves a connection that came to the forwarder with this index.
pub async fn serve(shared: Arc<Shared>, forwarder: usize, client: Socket, peer: SocketAddr) {
    let (mut report, no_endpoint) = open(&shared, forwarder, peer);
    let sockets = match dial(&shared, report.route().destination, no_endpoint).await {
        Ok(server) => Sides { client, server },
        Err(Undialled(by, cause, detail)) => {
            // The nearest thing to the refusal that the client would have met without the proxy.
            report.close(by, cause, Some(detail));
            return client.reset_on_close();
        }
    };
    relay::run(&sockets, &mut report, &shared.relay).await;
}

/// Decides, and opens the record. The catalog is let go of here, so that no connection keeps an
/// old one alive.
fn open(shared: &Shared, forwarder: usize, client: SocketAddr) -> (Report<'_>, Option<String>) {
    let (forwarder, catalog) = (&shared.forwarders[forwarder], shared.discovery.catalog());
    let choice = forwarder.choose(catalog.as_deref());
    let decision = match choice.destination {
        Some(destination) => decide(&shared.overrides, catalog.as_deref(), destination),
        None => decide(&shared.overrides, None, Destination::Address(choice.address)),
    };
    let route = Route { client, listener: forwarder.listen, destination: choice.address, decision };
    (Report::open(&shared.observatory, route), choice.no_endpoint)
}

async fn dial(
    shared: &Shared,
    destination: SocketAddr,
    no_endpoint: Option<String>,
) -> Result<Socket, Undialled> {
    let (refuse, most) =
        (|cause, why| Err(Undialled(Closer::Proxy, cause, why)), shared.most_connections);
    if shared.observatory.open_connections() > most {
        let why = format!(
            "{most} connections are open; raise limits.connections or the limit on open files"
        );
        return refuse(CloseCause::ConnectionLimit, why);
    }
    if let Some(why) = no_endpoint {
        return refuse(CloseCause::NoEndpoint, why);
    }
    if shared.is_own(destination) {
        return refuse(CloseCause::Loop, format!("{destination} is portwise's own listener"));
    }
    let dialled = Socket::connect(destination, shared.connect_timeout).await;
    dialled.map_err(|error| dial_failure(destination, &error))
}

fn dial_failure(destination: SocketAddr, error: &io::Error) -> Undialled {
    let (by, cause) = match error.kind() {
        ErrorKind::ConnectionRefused => (Closer::Server, CloseCause::ConnectRefused),
        ErrorKind::TimedOut => (Closer::Proxy, CloseCause::ConnectTimeout),
        _ if net::is_exhaustion(error) => (Closer::Proxy, CloseCause::OutOfResources),
        _ => (Closer::Proxy, CloseCause::ConnectFailed),
    };
    Undialled(by, cause, format!("cannot connect to {destination}: {error}"))
}
