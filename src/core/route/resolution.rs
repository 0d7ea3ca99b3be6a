//! Resolves a Service port to its routes, their backends, and the endpoints of each.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use super::{
    backend::{self, BackendError},
    balancing::{service_handling, why_pinned},
    table::Table,
};
use crate::core::{
    catalog::{Catalog, Family, Locality, Name, ServicePort, http_route::BackendRef},
    decide::Decider,
    model::{Peer, Plaintext},
};

/// All that the connections to one Service port need of the catalog.
pub struct Resolution {
    pub table: Table,
    /// The Service port itself, and then those that its routes name.
    pub backends: Vec<Backend>,
}

/// A Service port that requests can be sent to.
#[derive(Debug)]
pub struct Backend {
    /// `NAMESPACE/NAME:PORT`.
    pub name: String,
    /// The eligible endpoints, or the words for a 503 if there is none.
    pub endpoints: Result<Vec<(SocketAddr, Peer)>, String>,
    /// The timeout of `sessionAffinity: ClientIP`.
    pub affinity: Option<Duration>,
}

/// The client that a Service port is resolved for.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    decider: Decider<'a>,
    locality: &'a Locality,
    family: Family,
}

/// Collects the backends of one resolution, each only once.
struct Resolver<'a> {
    catalog: &'a Catalog,
    client: Client<'a>,
    backends: Vec<Backend>,
    /// What each reference so far has come to: an index in `backends`, or an error.
    resolved: HashMap<BackendKey, Result<usize, BackendError>>,
    /// The addresses found to be outside the mesh. To find that out takes a look at every slice
    /// that lists an address, so it is done once for each.
    outside_mesh: HashMap<IpAddr, Plaintext>,
}

#[derive(PartialEq, Eq, Hash)]
struct BackendKey {
    service: Name,
    port: Option<u16>,
}

impl Resolution {
    pub fn new(catalog: &Catalog, port: ServicePort, client: Client) -> Self {
        let mut resolver = Resolver {
            catalog,
            client,
            backends: Vec::new(),
            resolved: HashMap::new(),
            outside_mesh: HashMap::new(),
        };
        let own_index = resolver.add(port, client.family);
        let own_key = BackendKey {
            service: port.service.clone(),
            port: Some(port.number),
        };
        resolver.resolved.insert(own_key, Ok(own_index));

        let handling = service_handling(client.decider, catalog, port);
        let mut routes = Vec::new();
        if why_pinned(port, handling).is_none() {
            routes.extend(catalog.governing_routes(port).into_iter().cloned());
        }
        let table = Table::new(port.number, routes, |reference| resolver.resolve(reference));
        Self {
            table,
            backends: resolver.backends,
        }
    }

    /// The resolution of a Service port that is not known. Every request fails with `why`.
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

impl<'a> Client<'a> {
    /// A client of the listener that `decider` decides for.
    pub fn new(decider: Decider<'a>, locality: &'a Locality, family: Family) -> Self {
        Self {
            decider,
            locality,
            family,
        }
    }
}

impl Resolver<'_> {
    /// Returns the index of the backend that a route's reference names.
    fn resolve(&mut self, reference: &BackendRef) -> Result<usize, BackendError> {
        // An object of another kind may have the name of a Service.
        if reference.other_kind.is_some() {
            return self.add_referenced(reference);
        }
        let key = BackendKey {
            service: reference.name.clone(),
            port: reference.port,
        };
        if let Some(earlier) = self.resolved.get(&key) {
            return earlier.clone();
        }
        let outcome = self.add_referenced(reference);
        self.resolved.insert(key, outcome.clone());
        outcome
    }

    fn add_referenced(&mut self, reference: &BackendRef) -> Result<usize, BackendError> {
        let port = backend::resolve(self.client.decider, self.catalog, reference)?;
        // A single-stack backend behind a dual-stack parent should work.
        let family = Family {
            may_differ: true,
            ..self.client.family
        };
        Ok(self.add(port, family))
    }

    /// Adds `port` as a backend, and returns its index.
    fn add(&mut self, port: ServicePort, family: Family) -> usize {
        let endpoints = match port.eligible(family, self.client.locality) {
            Ok(addresses) => Ok(addresses
                .into_iter()
                .map(|address| (address, self.peer_at(address)))
                .collect()),
            Err(why) => Err(why.to_string()),
        };
        let affinity = port.policy().affinity;
        self.backends.push(Backend {
            name: port.to_string(),
            endpoints,
            affinity: affinity.map(|seconds| Duration::from_secs(seconds.into())),
        });
        self.backends.len() - 1
    }

    fn peer_at(&mut self, address: SocketAddr) -> Peer {
        if let Some(why) = self.outside_mesh.get(&address.ip()) {
            return Peer::Plain(*why);
        }
        let peer = self.catalog.peer(address);
        if let Peer::Plain(why @ (Plaintext::Unknown | Plaintext::NotMeshed)) = peer {
            self.outside_mesh.insert(address.ip(), why);
        }
        peer
    }
}
