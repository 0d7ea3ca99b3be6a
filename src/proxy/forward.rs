//! Finds the destination for a connection to a `--forward` listener.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    catalog::{Catalog, NotFound, ServicePort},
    decide::Destination,
    model::{PortRef, ServiceTarget, Target},
};

pub struct Forwarder {
    /// The address that was bound, so never port 0.
    pub listen: SocketAddr,
    pub target: Target,
    turn: AtomicUsize,
}

/// Where a connection goes, or would have gone.
pub struct Choice<'a> {
    /// `None` for a Service or port that is unknown.
    pub destination: Option<Destination<'a>>,
    /// With no endpoint: the ClusterIP, or else 0.0.0.0.
    pub address: SocketAddr,
    /// Why there is nothing to dial.
    pub no_endpoint: Option<String>,
}

impl Forwarder {
    pub(super) fn new(listen: SocketAddr, target: Target) -> Self {
        Self { listen, target, turn: AtomicUsize::new(0) }
    }

    /// The target, if it is an address.
    pub fn address(&self) -> Option<SocketAddr> {
        match self.target {
            Target::Address(address) => Some(address),
            Target::Service(_) => None,
        }
    }

    /// A Service's ready endpoints take turns.
    pub(super) fn choose<'a>(&self, catalog: Option<&'a Catalog>) -> Choice<'a> {
        let target = match &self.target {
            &Target::Address(address) => {
                return Choice {
                    destination: Some(Destination::Address(address)),
                    address,
                    no_endpoint: None,
                };
            }
            Target::Service(target) => target,
        };
        let unknown = || NotFound::Service(target.name.clone());
        let port = match catalog.ok_or_else(unknown).and_then(|it| it.service_port(target)) {
            Ok(port) => port,
            Err(error) => return Choice::unknown(target, &error),
        };
        let mut ready: Vec<_> =
            port.endpoints().into_iter().filter(|it| it.1).map(|it| it.0).collect();
        // A dual-stack pod is listed once for each family.
        let same_family = |address: &SocketAddr| address.is_ipv4() == self.listen.is_ipv4();
        if ready.iter().any(same_family) {
            ready.retain(same_family);
        }
        match self.turn.fetch_add(1, Relaxed).checked_rem(ready.len()).map(|turn| ready[turn]) {
            Some(address) => Choice {
                destination: Some(Destination::Endpoint(port, address)),
                address,
                no_endpoint: None,
            },
            None => Choice::unready(port),
        }
    }
}

impl<'a> Choice<'a> {
    fn unknown(target: &ServiceTarget, error: &NotFound) -> Self {
        let port = if let PortRef::Number(number) = target.port { number } else { 0 };
        let address = (Ipv4Addr::UNSPECIFIED, port).into();
        Self { destination: None, address, no_endpoint: Some(error.to_string()) }
    }

    fn unready(port: ServicePort<'a>) -> Self {
        let ip = port.cluster_ips().pop_first().unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let why = port.why_unlisted().unwrap_or_else(|| {
            format!("Service {} has no ready endpoint for port {}", port.service, port.number)
        });
        Self {
            destination: Some(Destination::Service(port)),
            address: (ip, port.number).into(),
            no_endpoint: Some(why),
        }
    }
}
