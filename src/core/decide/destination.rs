//! What a decision is asked about.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::core::{catalog::ServicePort, model::PortHandling};

/// The handlings that the operator has set for destination ports, by number.
pub type Overrides = BTreeMap<u16, PortHandling>;

/// Where a connection is going.
#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    /// A pod's address, a ClusterIP, or any other.
    Address(SocketAddr),
    /// The endpoint that was picked for a Service port.
    Endpoint(ServicePort<'a>, SocketAddr),
    /// A Service port as a whole.
    Service(ServicePort<'a>),
}

impl Destination<'_> {
    /// The override that applies. One for an endpoint's own port comes before one for its
    /// Service's.
    pub(super) fn overridden(self, overrides: &Overrides) -> Option<PortHandling> {
        let of_port = |number| overrides.get(&number).copied();
        match self {
            Self::Address(address) => of_port(address.port()),
            Self::Endpoint(port, address) => {
                of_port(address.port()).or_else(|| of_port(port.number))
            }
            Self::Service(port) => of_port(port.number),
        }
    }
}
