//! A `--forward` listener, and where it leads.

use std::net::{Ipv4Addr, SocketAddr};

use crate::{
    core::{
        catalog::{Catalog, ServicePort},
        decide::{Decision, Destination, Overrides},
        model::{PortRef, ServiceTarget, Target},
    },
    proxy::accept::PortConfig,
};

/// One `--forward`.
pub struct Forwarder {
    /// The address that was bound, so never port 0.
    pub listen: SocketAddr,
    pub target: Target,
    pub port: PortConfig,
}

/// What a forward's target is in one catalog.
pub enum ForwardTarget<'a> {
    /// A Service port, whose endpoints are to be chosen from.
    Service {
        port: ServicePort<'a>,
        catalog: &'a Catalog,
    },
    /// The one address that there is to record.
    Address {
        /// This is 0.0.0.0 for a Service that is not known.
        address: SocketAddr,
        decision: Decision,
        /// Why there is nothing to dial.
        no_endpoint: Option<String>,
    },
}

impl Forwarder {
    /// Looks the target up in `catalog`.
    pub fn target<'a>(
        &self,
        overrides: &Overrides,
        catalog: Option<&'a Catalog>,
    ) -> ForwardTarget<'a> {
        let at = |address, catalog, no_endpoint| {
            let decision = self
                .port
                .decider(overrides)
                .decide(catalog, Destination::Address(address));
            ForwardTarget::Address {
                address,
                decision,
                no_endpoint,
            }
        };
        let service = match &self.target {
            Target::Address(address) => return at(*address, catalog, None),
            Target::Service(service) => service,
        };
        let why = match catalog {
            Some(catalog) => match catalog.service_port(service) {
                Ok(port) => return ForwardTarget::Service { port, catalog },
                Err(error) => error.to_string(),
            },
            None => "discovery has no answer yet".to_owned(),
        };
        let port = if let PortRef::Number(number) = service.port {
            number
        } else {
            0
        };
        at((Ipv4Addr::UNSPECIFIED, port).into(), None, Some(why))
    }

    /// The Service that the forward leads to, unless it leads to an address.
    pub fn service(&self) -> Option<&ServiceTarget> {
        match &self.target {
            Target::Service(service) => Some(service),
            Target::Address(_) => None,
        }
    }
}
