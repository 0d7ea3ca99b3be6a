//! Finds the destination for a connection to a `--forward` listener.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    catalog::{Catalog, ServicePort},
    decide::{Decision, Destination, Overrides, decide},
    model::{PortRef, ServiceTarget, Target},
};

pub struct Forwarder {
    pub target: Target,
    turn: AtomicUsize,
}

/// Where a connection goes, or would have gone.
pub struct Choice {
    /// With no endpoint: the ClusterIP, or else 0.0.0.0.
    pub address: SocketAddr,
    pub decision: Decision,
    /// Why there is nothing to dial.
    pub no_endpoint: Option<String>,
}

impl Forwarder {
    pub(super) fn new(target: Target) -> Self {
        Self { target, turn: AtomicUsize::new(0) }
    }

    /// A Service's ready endpoints take turns.
    pub(super) fn choose(
        &self,
        overrides: &Overrides,
        catalog: Option<&Catalog>,
        listen: SocketAddr,
    ) -> Choice {
        let port = match self.resolve(overrides, catalog) {
            Ok(port) => port,
            Err(choice) => return choice,
        };
        let mut ready: Vec<_> =
            port.endpoints().into_iter().filter(|it| it.1).map(|it| it.0).collect();
        // A dual-stack pod is listed once for each family.
        let same_family = |address: &SocketAddr| address.is_ipv4() == listen.is_ipv4();
        if ready.iter().any(same_family) {
            ready.retain(same_family);
        }
        match self.turn.fetch_add(1, Relaxed).checked_rem(ready.len()).map(|turn| ready[turn]) {
            Some(address) => {
                let decision = decide(overrides, catalog, Destination::Endpoint(port, address));
                Choice { address, decision, no_endpoint: None }
            }
            None => Choice::unready(port, decide(overrides, catalog, Destination::Service(port))),
        }
    }

    /// The Service port to choose from, or else the only choice that there is.
    pub fn resolve<'a>(
        &self,
        overrides: &Overrides,
        catalog: Option<&'a Catalog>,
    ) -> Result<ServicePort<'a>, Choice> {
        match (&self.target, catalog) {
            (&Target::Address(address), _) => {
                let decision = decide(overrides, catalog, Destination::Address(address));
                Err(Choice { address, decision, no_endpoint: None })
            }
            (Target::Service(target), Some(catalog)) => catalog
                .service_port(target)
                .map_err(|error| Choice::unknown(overrides, target, error.to_string())),
            (Target::Service(target), None) => {
                Err(Choice::unknown(overrides, target, "discovery has no answer yet".to_owned()))
            }
        }
    }
}

impl Choice {
    fn unknown(overrides: &Overrides, target: &ServiceTarget, why: String) -> Self {
        let port = if let PortRef::Number(number) = target.port { number } else { 0 };
        let address = (Ipv4Addr::UNSPECIFIED, port).into();
        let decision = decide(overrides, None, Destination::Address(address));
        Self { address, decision, no_endpoint: Some(why) }
    }

    fn unready(port: ServicePort, decision: Decision) -> Self {
        let ip = port.cluster_ips().pop_first().unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let why = port.why_unlisted().unwrap_or_else(|| {
            format!("Service {} has no ready endpoint for port {}", port.service, port.number)
        });
        Self { address: (ip, port.number).into(), decision, no_endpoint: Some(why) }
    }
}
