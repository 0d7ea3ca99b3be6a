//! What Kubernetes says of Services and their endpoints, indexed for the decision.

pub mod manifest;
mod objects;
mod owner;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

pub use objects::{Endpoint, Kind, Name, Object, Pod, Port, Service, Slice};
use owner::Listing;

use crate::model::{PortRef, ServiceTarget, printable};

/// An immutable snapshot. No answer depends on the order in which the objects came, so two
/// objects of one name both count rather than the later replacing the earlier.
#[derive(Debug, Default)]
pub struct Catalog {
    groups: BTreeMap<Name, Group>,
    cluster_ips: HashMap<IpAddr, Vec<Arc<Service>>>,
    listings: HashMap<IpAddr, Vec<Listing>>,
}

/// What goes under one Service name.
#[derive(Debug, Default)]
struct Group {
    services: Vec<Arc<Service>>,
    slices: Vec<Arc<Slice>>,
}

/// One port of a Service, joined with its slices by the port's name.
#[derive(Clone, Copy, Debug)]
pub struct ServicePort<'a> {
    pub service: &'a Name,
    pub name: &'a str,
    pub number: u16,
    group: &'a Group,
}

/// One object's word on one port.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub kind: Kind,
    pub object: &'a Name,
    pub service: Option<&'a Name>,
    pub app_protocol: Option<&'a Arc<str>>,
}

/// Everything that speaks for one address and port.
#[derive(Debug, Default)]
pub struct Claims<'a> {
    pub all: Vec<Claim<'a>>,
    /// Whether they speak for pods of several namespaces, so that none can be trusted over another.
    pub contested: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotFound {
    #[error("no Service or EndpointSlice is known for {0:?}")]
    Service(String),
    #[error("a Service {name:?} is in several namespaces ({namespaces}); write {name}.NAMESPACE")]
    Ambiguous { name: String, namespaces: String },
    #[error("Service {service} has no TCP port {port}; it has [{known}]")]
    Port { service: Name, port: PortRef, known: String },
}

impl FromIterator<Object> for Catalog {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut catalog = Self::default();
        for object in objects {
            match object {
                Object::Service(service) => catalog.add_service(service),
                Object::Slice(slice) => catalog.add_slice(slice),
            }
        }
        catalog
    }
}

impl Catalog {
    /// What speaks for a pod's address or a ClusterIP.
    pub fn claims(&self, address: SocketAddr) -> Claims<'_> {
        let ip = address.ip().to_canonical();
        if let Some(services) = self.cluster_ips.get(&ip) {
            let ports = services.iter().flat_map(|service| self.ports_of(&service.name));
            let all =
                ports.filter(|port| port.number == address.port()).flat_map(ServicePort::claims);
            return Claims { all: all.collect(), contested: false };
        }
        self.listings.get(&ip).map(|all| owner::claims(all, address.port())).unwrap_or_default()
    }

    /// A target with no namespace means `default`, or else the only namespace that has the name.
    pub fn service_port(&self, target: &ServiceTarget) -> Result<ServicePort<'_>, NotFound> {
        let first = Name { name: target.name.as_str().into(), namespace: "".into() };
        let named = self.groups.range(&first..).map(|(name, _)| name);
        let named: Vec<_> = named.take_while(|it| it.name == first.name).collect();
        let wanted = target.namespace.as_deref().unwrap_or("default");
        let service = match (named.iter().find(|it| &*it.namespace == wanted), &target.namespace) {
            (Some(exact), _) => exact,
            (None, Some(namespace)) => {
                return Err(NotFound::Service(format!("{}.{namespace}", target.name)));
            }
            (None, None) => match &named[..] {
                [only] => only,
                [] => return Err(NotFound::Service(target.name.clone())),
                _ => {
                    let namespaces = list(named.iter().map(|it| printable(&it.namespace)));
                    return Err(NotFound::Ambiguous { name: target.name.clone(), namespaces });
                }
            },
        };
        let found = self.ports_of(service).find(|port| match &target.port {
            PortRef::Number(number) => port.number == *number,
            PortRef::Name(name) => port.name.eq_ignore_ascii_case(name),
        });
        found.ok_or_else(|| NotFound::Port {
            service: (*service).clone(),
            port: target.port.clone(),
            known: list(self.ports_of(service).map(|port| {
                format!("{} {}", port.number, printable(port.name)).trim_end().to_owned()
            })),
        })
    }

    pub fn service_ports(&self) -> impl Iterator<Item = ServicePort<'_>> {
        self.groups.keys().flat_map(|name| self.ports_of(name))
    }

    /// The Service's ports, or its slices' where there is no Service.
    fn ports_of<'a>(&'a self, name: &Name) -> impl Iterator<Item = ServicePort<'a>> + use<'a> {
        self.groups.get_key_value(name).into_iter().flat_map(|(service, group)| {
            let key = |port: &'a Port| (port.number, &*port.name);
            let ports: BTreeSet<_> = if group.services.is_empty() {
                group.slices.iter().flat_map(|slice| &slice.ports).map(key).collect()
            } else {
                group.services.iter().flat_map(|service| &service.ports).map(key).collect()
            };
            ports.into_iter().map(move |(number, name)| ServicePort {
                service,
                name,
                number,
                group,
            })
        })
    }

    fn add_service(&mut self, service: Arc<Service>) {
        for ip in &service.cluster_ips {
            self.cluster_ips.entry(*ip).or_default().push(service.clone());
        }
        self.groups.entry(service.name.clone()).or_default().services.push(service);
    }

    fn add_slice(&mut self, slice: Arc<Slice>) {
        for (index, endpoint) in slice.endpoints.iter().enumerate() {
            let listings =
                self.listings.entry(endpoint.address).or_insert_with(|| Vec::with_capacity(1));
            listings.push(Listing { slice: slice.clone(), index });
        }
        if let Some(service) = &slice.service {
            self.groups.entry(service.clone()).or_default().slices.push(slice.clone());
        }
    }
}

impl<'a> ServicePort<'a> {
    /// What the slices say of this port or, where none lists it, what the Service says.
    pub fn claims(self) -> Vec<Claim<'a>> {
        let listed: Vec<_> = self.slice_ports().map(|(slice, port)| slice.claim(port)).collect();
        if !listed.is_empty() {
            return listed;
        }
        let claim = |port: &'a Port| Claim {
            kind: Kind::Service,
            object: self.service,
            service: Some(self.service),
            app_protocol: port.app_protocol.as_ref(),
        };
        self.own_ports().map(claim).collect()
    }

    /// The Service's values that a slice which lists the port does not repeat.
    pub fn overruled(self) -> impl Iterator<Item = &'a str> {
        let values = self.own_ports().filter_map(|port| port.app_protocol.as_deref());
        values.filter(move |value| {
            let repeats = |port: &Port| {
                port.app_protocol.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(value))
            };
            !self.slice_ports().all(|(_, port)| repeats(port))
        })
    }

    /// Why no slice lists this port, unless the Service simply has no pods.
    pub fn why_unlisted(self) -> Option<String> {
        let Self { service, name, group, .. } = self;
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

    /// Each endpoint once, in address order, and whether it is ready.
    pub fn endpoints(self) -> BTreeMap<SocketAddr, bool> {
        let mut endpoints = BTreeMap::new();
        for (slice, port) in self.slice_ports() {
            for endpoint in &slice.endpoints {
                *endpoints.entry((endpoint.address, port.number).into()).or_default() |=
                    endpoint.ready;
            }
        }
        endpoints
    }

    pub fn cluster_ips(self) -> BTreeSet<IpAddr> {
        self.group.services.iter().flat_map(|service| &service.cluster_ips).copied().collect()
    }

    fn own_ports(self) -> impl Iterator<Item = &'a Port> {
        let ports = self.group.services.iter().flat_map(|service| &service.ports);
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

impl Slice {
    fn claim<'a>(&'a self, port: &'a Port) -> Claim<'a> {
        Claim {
            kind: self.kind,
            object: &self.name,
            service: self.service.as_ref(),
            app_protocol: port.app_protocol.as_ref(),
        }
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
