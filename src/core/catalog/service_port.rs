//! One port of a Service, and what its slices say of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use super::{
    claim::Claim,
    name::Name,
    service::{Endpoint, Kind, Port, SERVICE_LABEL, Service, Slice, Source, TrafficPolicy},
};

/// One port of a Service, joined with its slices by the port's name.
#[derive(Clone, Copy, Debug)]
pub struct ServicePort<'a> {
    pub service: &'a Name,
    pub name: &'a str,
    pub number: u16,
    group: &'a Group,
}

/// The Services and slices that go under one Service name.
#[derive(Clone, Debug, Default)]
pub(super) struct Group {
    pub services: Vec<Arc<Service>>,
    pub slices: Vec<Arc<Slice>>,
}

/// An endpoint, with its address and the number that its slice gives a Service's port.
#[derive(Clone, Copy)]
pub(super) struct ListedEndpoint<'a> {
    pub address: SocketAddr,
    pub endpoint: &'a Endpoint,
}

impl<'a> ServicePort<'a> {
    /// What the slices say of this port or, where none lists it, what the Service says.
    pub fn claims(self) -> Vec<Claim<'a>> {
        let listed: Vec<_> = self
            .slice_ports()
            .map(|(slice, port)| Claim::of_slice(slice, port))
            .collect();
        if !listed.is_empty() {
            return listed;
        }
        let claim = |port: &'a Port| Claim {
            kind: Kind::Service,
            object: self.service,
            service: Some(self.service),
            source: Source::Service,
            port,
        };
        self.own_ports().map(claim).collect()
    }

    /// The Service's `appProtocol` values that a slice which lists the port does not repeat.
    pub fn overruled(self) -> impl Iterator<Item = &'a str> {
        self.own_ports()
            .filter_map(|port| port.app_protocol.as_deref())
            .filter(move |value| !self.slice_ports().all(|(_, port)| declares(port, value)))
    }

    /// Why no slice lists this port, unless the Service simply has no pods.
    pub fn why_unlisted(self) -> Option<String> {
        let Self {
            service,
            name,
            group,
            ..
        } = self;
        if group.slices.is_empty() {
            return Some(format!(
                "no EndpointSlice has the label {SERVICE_LABEL} of Service {service}"
            ));
        }
        let has_pods = group.slices.iter().any(|slice| !slice.endpoints.is_empty());
        if has_pods && self.slice_ports().next().is_none() {
            return Some(format!(
                "no EndpointSlice of Service {service} has a TCP port named {name:?}"
            ));
        }
        None
    }

    pub fn has_slices(self) -> bool {
        !self.group.slices.is_empty()
    }

    /// Each endpoint once, in address order, and whether it is ready.
    pub fn endpoints(self) -> BTreeMap<SocketAddr, bool> {
        let mut endpoints = BTreeMap::new();
        for ListedEndpoint { address, endpoint } in self.listed() {
            *endpoints.entry(address).or_default() |= endpoint.ready;
        }
        endpoints
    }

    /// The Service's traffic policy. If two Services have one name, each gets what it asks for.
    pub fn policy(self) -> TrafficPolicy {
        let mut merged = TrafficPolicy::default();
        for service in &self.group.services {
            merged.is_headless |= service.policy.is_headless;
            merged.is_pinned |= service.policy.is_pinned;
            merged.is_local |= service.policy.is_local;
            merged.affinity = merged.affinity.max(service.policy.affinity);
        }
        merged
    }

    pub(super) fn listed(self) -> impl Iterator<Item = ListedEndpoint<'a>> {
        self.slice_ports().flat_map(|(slice, port)| {
            slice.endpoints.iter().map(|endpoint| ListedEndpoint {
                address: SocketAddr::new(endpoint.address, port.number),
                endpoint,
            })
        })
    }

    pub fn cluster_ips(self) -> BTreeSet<IpAddr> {
        self.group
            .services
            .iter()
            .flat_map(|service| &service.cluster_ips)
            .copied()
            .collect()
    }

    fn own_ports(self) -> impl Iterator<Item = &'a Port> {
        let ports = self
            .group
            .services
            .iter()
            .flat_map(|service| &service.ports);
        ports.filter(move |port| &*port.name == self.name && port.number == self.number)
    }

    fn slice_ports(self) -> impl Iterator<Item = (&'a Slice, &'a Port)> {
        let slices = self.group.slices.iter();
        let ports = slices.flat_map(|slice| slice.ports.iter().map(move |port| (&**slice, port)));
        // Without a Service, the port was taken from the slices, and its number is theirs too.
        let any_number = !self.group.services.is_empty() || !self.name.is_empty();
        ports.filter(move |(_, port)| {
            &*port.name == self.name && (any_number || port.number == self.number)
        })
    }
}

impl fmt::Display for ServicePort<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.service, self.number)
    }
}

impl Group {
    /// The ports of the Services, or of the slices where there is no Service, in order.
    pub fn ports<'a>(&'a self, service: &'a Name) -> impl Iterator<Item = ServicePort<'a>> {
        let key = |port: &'a Port| (port.number, &*port.name);
        let ports: BTreeSet<_> = if self.services.is_empty() {
            self.slices
                .iter()
                .flat_map(|slice| &slice.ports)
                .map(key)
                .collect()
        } else {
            self.services
                .iter()
                .flat_map(|service| &service.ports)
                .map(key)
                .collect()
        };
        ports.into_iter().map(move |(number, name)| ServicePort {
            service,
            name,
            number,
            group: self,
        })
    }
}

fn declares(port: &Port, app_protocol: &str) -> bool {
    matches!(&port.app_protocol, Some(declared) if declared.eq_ignore_ascii_case(app_protocol))
}
