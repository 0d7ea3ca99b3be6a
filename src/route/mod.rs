//! Where the requests to one Service port go: its routes, and the endpoints behind them.

mod load;
mod request;
mod review;
mod table;

use std::{net::SocketAddr, time::Duration};

pub use load::{Call, Load};
pub use request::Request;
pub use review::{Flaw, Routing, flaws};
pub use table::{Denial, Split, Table};

use crate::{
    catalog::{Catalog, Family, Locality, Name, ServicePort, http_route::BackendRef},
    decide::{Destination, Overrides, decide},
    model::{Balancing, Peer, PortHandling},
};

/// All that a connection needs of the catalog.
pub struct Plan {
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
    let is_routed = || {
        handling == PortHandling::Sniff && catalog.routes_of(port).any(|it| it.lacking.is_empty())
    };
    if why_pinned(port, handling).is_none() && (handling.is_http() || is_routed()) {
        Balancing::Balanced
    } else {
        Balancing::Pinned
    }
}

/// Why no route can govern this port.
fn why_pinned(port: ServicePort, handling: PortHandling) -> Option<&'static str> {
    let policy = port.policy();
    let causes = [
        (handling == PortHandling::Opaque, "the port is opaque"),
        (policy.is_headless, "the Service is headless"),
        (policy.is_pinned, "the Service's annotation asks for pinning"),
    ];
    causes.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

impl Plan {
    pub fn new(catalog: &Catalog, port: ServicePort, client: Client) -> Self {
        let mut backends = vec![Backend::new(catalog, port, client)];
        let is_routed = why_pinned(port, client.handling(catalog, port)).is_none();
        let routes = catalog.routes_of(port).filter(|it| is_routed && it.lacking.is_empty());
        // A single-stack backend behind a dual-stack parent should work.
        let client = Client { family: Family { may_differ: true, ..client.family }, ..client };
        let table = Table::new(routes.cloned().collect(), |reference| {
            let port = resolve(catalog, reference, |port| client.handling(catalog, port))?;
            if !client.is_encrypted_again && client.decide(catalog, port).1 {
                return Err(format!(
                    "backend {port} is declared to need TLS, and this listener has no backend-ca"
                ));
            }
            let known = backends.iter().position(|it| it.name == port.to_string());
            Ok(known.unwrap_or_else(|| {
                backends.push(Backend::new(catalog, port, client));
                backends.len() - 1
            }))
        });
        Self { table, backends }
    }

    /// For a Service port that is not known.
    pub fn nowhere(why: String) -> Self {
        let backend = Backend { name: String::new(), endpoints: Err(why), affinity: None };
        Self { table: Table::default(), backends: vec![backend] }
    }
}

impl Backend {
    fn new(catalog: &Catalog, port: ServicePort, client: Client) -> Self {
        let addresses = port.eligible(client.family, client.locality);
        let with_peer = |address| (address, catalog.peer(address));
        Self {
            name: port.to_string(),
            endpoints: addresses.map(|all| all.into_iter().map(with_peer).collect()),
            affinity: port.policy().affinity.map(|seconds| Duration::from_secs(seconds.into())),
        }
    }
}

impl Client<'_> {
    fn handling(&self, catalog: &Catalog, port: ServicePort) -> PortHandling {
        self.decide(catalog, port).0
    }

    /// The handling, and whether what has been decrypted must be encrypted again.
    fn decide(&self, catalog: &Catalog, port: ServicePort) -> (PortHandling, bool) {
        let mut decision = decide(self.overrides, Some(catalog), Destination::Service(port));
        let needs_tls = self.is_decrypted && decision.decrypt();
        (decision.handling, needs_tls)
    }
}

/// The Service port that a route names, or why the reference is invalid.
fn resolve<'a>(
    catalog: &'a Catalog,
    reference: &BackendRef,
    handling: impl Fn(ServicePort) -> PortHandling,
) -> Result<ServicePort<'a>, String> {
    let name: &Name = &reference.name;
    if let Some(kind) = &reference.other_kind {
        return Err(format!("backend {name} is of kind {kind:?}, not Service"));
    }
    let number = reference.port.ok_or_else(|| format!("backend {name} is given no port"))?;
    let mut ports = catalog.ports_of(name).peekable();
    ports.peek().ok_or_else(|| format!("backend Service {name} is not known"))?;
    let port = ports.find(|it| it.number == number);
    let port = port.ok_or_else(|| format!("backend Service {name} has no TCP port {number}"))?;
    if handling(port) == PortHandling::Opaque {
        return Err(format!("port {number} of backend Service {name} is opaque"));
    }
    Ok(port)
}
