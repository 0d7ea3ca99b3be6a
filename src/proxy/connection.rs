//! One connection from top to bottom: decide, dial, relay, report.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
};

use super::{
    Door, Shared,
    intercept::{self, Dial},
};
use crate::{
    decide::{Destination, decide},
    model::{CloseCause, Closer, Direction, Sides},
    net::{self, Socket},
    observe::{Report, Route},
    relay,
};

/// Why a connection gets no upstream.
pub struct Undialled(pub Closer, pub CloseCause, pub String);

/// Serves a connection that came to the listener with this index.
pub async fn serve(shared: Arc<Shared>, door: usize, client: Socket, peer: SocketAddr) {
    let (mut report, refusal) = open(&shared, &shared.doors[door], &client, peer).await;
    let (sockets, _dial) = match dial(&shared, report.route(), refusal).await {
        Ok((server, dial)) => (Sides { client, server }, dial),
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
async fn open<'a>(
    shared: &'a Shared,
    door: &Door,
    socket: &Socket,
    client: SocketAddr,
) -> (Report<'a>, Option<Undialled>) {
    let (direction, listener) = (door.direction, door.listen);
    let (destination, decision, refusal) = match &door.forwarder {
        Some(forwarder) => {
            let catalog = shared.discovery.catalog();
            let choice = forwarder.choose(&shared.overrides, catalog.as_deref(), listener);
            let refusal =
                choice.no_endpoint.map(|why| Undialled(Closer::Proxy, CloseCause::NoEndpoint, why));
            (choice.address, choice.decision, refusal)
        }
        None => {
            let (address, refusal) = intercept::destination(shared, direction, listener, socket);
            let catalog = match shared.subscriptions.as_ref().filter(|_| refusal.is_none()) {
                None => shared.discovery.catalog(),
                Some(subscriptions) => {
                    match subscriptions.look_up(address.ip()) {
                        Ok(answer) => answer,
                        // An override needs no answer.
                        Err(_) if shared.overrides.contains_key(&address.port()) => None,
                        Err(wait) => wait.await,
                    }
                }
            };
            let to = Destination::Address(address);
            (address, decide(&shared.overrides, catalog.as_deref(), to), refusal)
        }
    };
    let route = Route { direction, client, listener, destination, decision };
    (Report::open(&shared.observatory, route), refusal)
}

async fn dial<'a>(
    shared: &'a Shared,
    route: &Route,
    refusal: Option<Undialled>,
) -> Result<(Socket, Option<Dial<'a>>), Undialled> {
    let (refuse, most) =
        (|cause, why| Err(Undialled(Closer::Proxy, cause, why)), shared.most_connections);
    let destination = route.destination;
    if shared.observatory.open_connections() > most {
        let why = format!(
            "{most} connections are open; raise limits.connections or the limit on open files"
        );
        return refuse(CloseCause::ConnectionLimit, why);
    }
    refusal.map_or(Ok(()), Err)?;
    if shared.is_own(destination) {
        return refuse(CloseCause::Loop, format!("{destination} is portwise's own listener"));
    }
    let laps = (route.direction == Direction::Outbound)
        .then(|| shared.dials.laps(route.client.port(), destination))
        .transpose()?;
    let failed = |error| dial_failure(route.destination, &error);
    let socket = Socket::dial(destination).map_err(failed)?;
    let dial = laps.and_then(|laps| shared.dials.note(&socket, destination, laps));
    socket.connected(shared.connect_timeout).await.map_err(failed)?;
    Ok((socket, dial))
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
