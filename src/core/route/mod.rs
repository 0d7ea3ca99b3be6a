//! Where the requests to one Service port go: its routes, and the endpoints behind them.

mod action;
pub mod attempts;
mod backend;
pub mod choice;
mod cors;
pub mod describe;
pub mod filter;
mod head;
pub mod load;
mod path;
mod request;
mod response;
mod review;
mod table;

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

pub use action::{Action, MirrorTarget};
pub use backend::{RefReason, Unresolved};
pub use head::Http1Head;
pub use request::Request;
pub use response::{LocalError, LocalResponse, is_server_failure};
pub use review::{Detached, Flaw, ParentReason, Routing, detached, flaws, unresolved};
pub use table::{Selected, Split, Table};

use crate::core::{
    catalog::{Catalog, Family, Locality, ServicePort},
    decide::{Decider, Destination, ListenerTls, Overrides},
    model::{Balancing, Peer, Plaintext, PortHandling},
};

/// All that a connection needs of the catalog.
pub struct Resolution {
    pub table: Table,
    /// The Service port itself, and then those that its routes name.
    pub backends: Vec<Backend>,
}

#[derive(Debug)]
pub struct Backend {
    /// `NAMESPACE/NAME:PORT`.
    pub name: String,
    /// Never an empty list.
    pub endpoints: Result<Vec<(SocketAddr, Peer)>, String>,
    pub affinity: Option<Duration>,
}

/// Who asks.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub overrides: &'a Overrides,
    pub locality: &'a Locality,
    pub family: Family,
    /// Whether its listener terminates TLS, so that `https` means HTTP.
    pub is_decrypted: bool,
    /// Whether it uses TLS to its backends.
    pub is_encrypted_again: bool,
}

/// Whether a connection with this handling may be balanced. One that is sniffed has yet to prove
/// itself HTTP.
pub fn balancing(catalog: &Catalog, port: ServicePort, handling: PortHandling) -> Balancing {
    let is_routed =
        || handling == PortHandling::Sniff && !catalog.governing_routes(port).is_empty();
    if why_pinned(port, handling).is_none() && (handling.is_http() || is_routed()) {
        Balancing::Balanced
    } else {
        Balancing::Pinned
    }
}

/// The handling of a Service port as a whole.
fn handling(decider: Decider, catalog: &Catalog, port: ServicePort) -> PortHandling {
    decider
        .decide(Some(catalog), Destination::Service(port))
        .handling
}

/// Why no route can govern this port.
fn why_pinned(port: ServicePort, handling: PortHandling) -> Option<&'static str> {
    let policy = port.policy();
    let causes = [
        (handling == PortHandling::Opaque, "the port is opaque"),
        (policy.is_headless, "the Service is headless"),
        (
            policy.is_pinned,
            "the Service's annotation asks for pinning",
        ),
    ];
    causes
        .into_iter()
        .find_map(|(holds, why)| holds.then_some(why))
}

impl Resolution {
    pub fn new(catalog: &Catalog, port: ServicePort, client: Client) -> Self {
        let decider = client.decider();
        let mut peers = Peers {
            catalog,
            outside: HashMap::new(),
        };
        let mut backends = vec![Backend::new(port, client, &mut peers)];
        let mut indexes = HashMap::from([((port.service.clone(), Some(port.number)), Ok(0))]);
        let is_routed = why_pinned(port, handling(decider, catalog, port)).is_none();
        let routes = catalog
            .governing_routes(port)
            .into_iter()
            .filter(|_| is_routed);
        // A single-stack backend behind a dual-stack parent should work.
        let client = Client {
            family: Family {
                may_differ: true,
                ..client.family
            },
            ..client
        };
        let table = Table::new(port.number, routes.cloned().collect(), |reference| {
            let mut add = || {
                backends.push(Backend::new(
                    backend::resolve(decider, catalog, reference).map_err(|error| error.why)?,
                    client,
                    &mut peers,
                ));
                Ok(backends.len() - 1)
            };
            if reference.other_kind.is_some() {
                return add();
            }
            indexes
                .entry((reference.name.clone(), reference.port))
                .or_insert_with(add)
                .clone()
        });
        Self { table, backends }
    }

    /// For a Service port that is not known.
    pub fn nowhere(why: String) -> Self {
        let backend = Backend {
            name: String::new(),
            endpoints: Err(why),
            affinity: None,
        };
        Self {
            table: Table::default(),
            backends: vec![backend],
        }
    }
}

impl Backend {
    fn new(port: ServicePort, client: Client, peers: &mut Peers) -> Self {
        let addresses = port.eligible(client.family, client.locality);
        let with_peer = |address| (address, peers.at(address));
        Self {
            name: port.to_string(),
            endpoints: addresses.map(|all| all.into_iter().map(with_peer).collect()),
            affinity: port
                .policy()
                .affinity
                .map(|seconds| Duration::from_secs(seconds.into())),
        }
    }
}

impl<'a> Client<'a> {
    /// A client of the listener that `decider` decides for.
    pub fn new(decider: Decider<'a>, locality: &'a Locality, family: Family) -> Self {
        Self {
            overrides: decider.overrides,
            locality,
            family,
            is_decrypted: decider.tls != ListenerTls::Passthrough,
            is_encrypted_again: decider.tls == ListenerTls::Reencrypt,
        }
    }

    fn decider(&self) -> Decider<'a> {
        let tls = match (self.is_decrypted, self.is_encrypted_again) {
            (false, _) => ListenerTls::Passthrough,
            (true, false) => ListenerTls::Terminate,
            (true, true) => ListenerTls::Reencrypt,
        };
        Decider {
            overrides: self.overrides,
            tls,
        }
    }
}

/// The catalog's peers. To find an address outside the mesh takes a look at every slice that lists
/// it, so that is done once for each.
struct Peers<'a> {
    catalog: &'a Catalog,
    outside: HashMap<IpAddr, Plaintext>,
}

impl Peers<'_> {
    fn at(&mut self, address: SocketAddr) -> Peer {
        if let Some(why) = self.outside.get(&address.ip()) {
            return Peer::Plain(*why);
        }
        let peer = self.catalog.peer(address);
        if let Peer::Plain(why @ (Plaintext::Unknown | Plaintext::NotMeshed)) = peer {
            self.outside.insert(address.ip(), why);
        }
        peer
    }
}
