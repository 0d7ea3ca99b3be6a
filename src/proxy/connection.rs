//! One connection from top to bottom: decide, dial, relay, report.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
};

use super::Shared;
use crate::{
    decide::decide,
    model::{CloseCause, Closer, Sides},
    net::{self, Socket},
    observe::{Report, Route},
    relay,
};

/// Why a connection gets no upstream.
struct Undialled(Closer, CloseCause, String);

/// Serves a connection that came to the forwarder with this index.
pub async fn serve(shared: Arc<Shared>, forwarder: usize, client: Socket, peer: SocketAddr) {
    let (mut report, obstacle) = admit(&shared, forwarder, peer);
    let destination = report.route().destination;
    let dialled = match obstacle {
        Some(obstacle) => Err(obstacle),
        None => Socket::connect(destination, shared.connect_timeout)
            .await
            .map_err(|error| dial_failure(destination, &error)),
    };
    let sockets = match dialled {
        Ok(server) => Sides { client, server },
        Err(Undialled(by, cause, detail)) => {
            // The nearest thing to the refusal that the client would have met without the proxy.
            report.close(by, cause, Some(detail));
            return client.reset_on_close();
        }
    };
    relay::run(&sockets, &mut report, &shared.relay).await;
}

/// Decides, and opens the record. The catalog is let go of here, so no connection keeps an old one alive.
fn admit(shared: &Shared, forwarder: usize, client: SocketAddr) -> (Report<'_>, Option<Undialled>) {
    let (forwarder, catalog) = (&shared.forwarders[forwarder], shared.discovery.catalog());
    let choice = forwarder.choose(catalog.as_deref());
    let decision = decide(&shared.overrides, catalog.as_deref(), choice.destination);
    let (destination, most) = (choice.address, shared.most_connections);
    let route = Route { client, listener: forwarder.listen, destination, decision };
    let report = Report::open(&shared.observatory, route);

    let obstacle = if shared.observatory.open_connections() > most {
        let why = format!(
            "{most} connections are open; raise limits.connections or the limit on open files"
        );
        Some((CloseCause::ConnectionLimit, why))
    } else if let Some(why) = choice.no_endpoint {
        Some((CloseCause::NoEndpoint, why))
    } else {
        shared
            .is_own(destination)
            .then(|| (CloseCause::Loop, format!("{destination} is portwise's own listener")))
    };
    (report, obstacle.map(|(cause, why)| Undialled(Closer::Proxy, cause, why)))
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
