//! One port of a Service, and what its slices say of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, SocketAddr},
};

use super::{Claim, Endpoint, Group, Kind, Name, Port, Slice, Source, TrafficPolicy, manifest};

/// One port of a Service, joined with its slices by the port's name.
#[derive(Clone, Copy, Debug)]
pub struct ServicePort<'a> {
    pub service: &'a Name,
    pub name: &'a str,
    pub number: u16,
    pub(super) group: &'a Group,
}

impl<'a> ServicePort<'a> {
    /// What the slices say of this port or, where none lists it, what the Service says.
    pub fn claims(self) -> Vec<Claim<'a>> {
        let listed: Vec<_> = self
            .slice_ports()
            .map(|(slice, port)| slice.claim(port))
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

    /// The Service's values that a slice which lists the port does not repeat.
    pub fn overruled(self) -> impl Iterator<Item = &'a str> {
        let values = self
            .own_ports()
            .filter_map(|port| port.app_protocol.as_deref());
        values.filter(move |value| {
            let repeats = |port: &Port| {
                port.app_protocol
                    .as_ref()
                    .is_some_and(|it| it.eq_ignore_ascii_case(value))
            };
            !self.slice_ports().all(|(_, port)| repeats(port))
        })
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
                "no EndpointSlice has the label {} of Service {service}",
                manifest::SERVICE_LABEL
            ));
        }
        let has_pods = group.slices.iter().any(|slice| !slice.endpoints.is_empty());
        (has_pods && self.slice_ports().next().is_none())
            .then(|| format!("no EndpointSlice of Service {service} has a TCP port named {name:?}"))
    }

    pub fn has_slices(self) -> bool {
        !self.group.slices.is_empty()
    }

    /// Each endpoint once, in address order, and whether it is ready.
    pub fn endpoints(self) -> BTreeMap<SocketAddr, bool> {
        let mut endpoints = BTreeMap::new();
        for (address, endpoint) in self.listed() {
            *endpoints.entry(address).or_default() |= endpoint.ready;
        }
        endpoints
    }

    /// Of two Services with one name, each has its wishes granted, whatever their order.
    pub fn policy(self) -> TrafficPolicy {
        self.group
            .services
            .iter()
            .fold(TrafficPolicy::default(), |all, it| TrafficPolicy {
                is_headless: all.is_headless || it.policy.is_headless,
                is_pinned: all.is_pinned || it.policy.is_pinned,
                is_local: all.is_local || it.policy.is_local,
                affinity: all.affinity.max(it.policy.affinity),
            })
    }

    pub(super) fn listed(self) -> impl Iterator<Item = (SocketAddr, &'a Endpoint)> {
        self.slice_ports().flat_map(|(slice, port)| {
            slice
                .endpoints
                .iter()
                .map(|it| ((it.address, port.number).into(), it))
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
        ports.filter(move |port| (&*port.name, port.number) == (self.name, self.number))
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
