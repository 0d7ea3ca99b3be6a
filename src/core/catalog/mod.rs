//! What Kubernetes says of Services and their endpoints, indexed for the decision.

mod eligible;
pub mod http_route;
mod lazy_regex;
pub mod manifest;
mod mesh_settings;
mod objects;
mod owner;
mod policies;
pub mod route_filter;
pub(crate) mod route_manifest;
mod routes;
mod running;
mod service_port;
mod to_manifest;
mod update;
mod view;
pub mod workload;

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

pub use eligible::{Family, Locality};
use http_route::HttpRoute;
use imbl::OrdMap;
pub use mesh_settings::MeshSettings;
pub use objects::{
    Endpoint, Hints, Kind, Name, Object, Pod, Port, Service, Slice, Source, TrafficPolicy,
};
use owner::Listing;
use policies::ByNamespace;
pub use running::{TunnelTarget, Workload};
pub use service_port::ServicePort;
pub use update::Change;
pub use view::AddressView;

use crate::core::{
    access::AccessPolicy,
    model::{PortRef, ServiceTarget, printable},
};

/// A snapshot. A copy shares all that it does not change, so an update costs what it touches.
///
/// No answer depends on the order in which the objects came, so two objects of one name both
/// count rather than the later replacing the earlier.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    groups: OrdMap<Name, Arc<Group>>,
    cluster_ips: OrdMap<IpAddr, Arc<Vec<Arc<Service>>>>,
    listings: OrdMap<IpAddr, Arc<Vec<Listing>>>,
    /// Under each Service that they name, as a parent, a backend or a mirror.
    routes: OrdMap<Name, Arc<Vec<Arc<HttpRoute>>>>,
    workloads: OrdMap<IpAddr, Arc<Vec<Arc<Workload>>>>,
    /// The workloads that have a profile.
    profiles: ByNamespace<Workload>,
    policies: ByNamespace<AccessPolicy>,
    /// Whose consumer routes count.
    client_namespace: Option<Arc<str>>,
    pub gaps: Gaps,
}

/// What the source leaves out, so that its absence says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gaps {
    pub endpoints: bool,
    pub pods: bool,
}

/// What goes under one Service name.
#[derive(Clone, Debug, Default)]
struct Group {
    services: Vec<Arc<Service>>,
    slices: Vec<Arc<Slice>>,
}

/// One object's word on one port.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub kind: Kind,
    pub object: &'a Name,
    pub service: Option<&'a Name>,
    pub source: Source,
    pub port: &'a Port,
}

impl<'a> Claim<'a> {
    pub fn app_protocol(&self) -> Option<&'a str> {
        self.port.app_protocol.as_deref()
    }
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
    Port {
        service: Name,
        port: PortRef,
        known: String,
    },
}

impl Catalog {
    /// What speaks for a pod's address or a ClusterIP.
    pub fn claims(&self, address: SocketAddr) -> Claims<'_> {
        let ip = address.ip().to_canonical();
        if let Some(services) = self.cluster_ips.get(&ip) {
            let ports = services
                .iter()
                .flat_map(|service| self.ports_of(&service.name));
            let all = ports
                .filter(|port| port.number == address.port())
                .flat_map(ServicePort::claims);
            return Claims {
                all: all.collect(),
                contested: false,
            };
        }
        self.listings
            .get(&ip)
            .map(|all| owner::claims(all, address.port()))
            .unwrap_or_default()
    }

    /// What lists a pod's address and port but may not speak for it, and why.
    pub fn silenced(&self, address: SocketAddr) -> Vec<(Claim<'_>, &'static str)> {
        let ip = address.ip().to_canonical();
        let listings = self
            .listings
            .get(&ip)
            .filter(|_| !self.cluster_ips.contains_key(&ip));
        listings
            .map(|all| owner::silenced(all, address.port()))
            .unwrap_or_default()
    }

    /// The ports of this name that a Service itself has.
    pub fn declared_ports(&self, service: &Name, name: &str) -> impl Iterator<Item = &Port> {
        let services = self
            .groups
            .get(service)
            .into_iter()
            .flat_map(|group| &group.services);
        services
            .flat_map(|it| &it.ports)
            .filter(move |port| &*port.name == name)
    }

    /// Each address that a slice lists for a pod, with that pod.
    pub fn pods(&self) -> impl Iterator<Item = (IpAddr, &Name)> {
        self.listings
            .keys()
            .flat_map(|ip| self.pods_at(*ip).map(|pod| (*ip, pod)))
    }

    pub fn pods_at(&self, ip: IpAddr) -> impl Iterator<Item = &Name> {
        let listings = self.listings.get(&ip).into_iter().flat_map(|it| it.iter());
        listings.filter_map(|it| Some(&it.endpoint().pod.as_ref()?.name))
    }

    /// The ports that anything speaks for at an address.
    pub fn ports_at(&self, ip: IpAddr) -> Vec<&Port> {
        match (self.cluster_ips.get(&ip), self.listings.get(&ip)) {
            (Some(services), _) => services.iter().flat_map(|it| &it.ports).collect(),
            (None, Some(listings)) => listings.iter().flat_map(|it| &it.slice.ports).collect(),
            (None, None) => Vec::new(),
        }
    }

    /// The Service that has this ClusterIP.
    pub fn service_at(&self, ip: IpAddr) -> Option<&Name> {
        self.cluster_ips.get(&ip)?.iter().map(|it| &it.name).min()
    }

    /// With no namespace: `default`, or else the only namespace that has the name.
    pub fn service(&self, name: &str, namespace: Option<&str>) -> Result<&Name, NotFound> {
        let first = Name {
            name: name.into(),
            namespace: "".into(),
        };
        let named = self.groups.range(first..).map(|(name, _)| name);
        let named: Vec<_> = named.take_while(|it| &*it.name == name).collect();
        let exact = named
            .iter()
            .find(|it| &*it.namespace == namespace.unwrap_or("default"));
        match (exact, namespace, &named[..]) {
            (Some(found), ..) | (None, None, [found]) => Ok(found),
            (None, Some(namespace), _) => Err(NotFound::Service(format!("{name}.{namespace}"))),
            (None, None, []) => Err(NotFound::Service(name.to_owned())),
            (None, None, _) => {
                let namespaces = list(named.iter().map(|it| printable(&it.namespace)));
                Err(NotFound::Ambiguous {
                    name: name.to_owned(),
                    namespaces,
                })
            }
        }
    }

    pub fn service_port(&self, target: &ServiceTarget) -> Result<ServicePort<'_>, NotFound> {
        let service = self.service(&target.name, target.namespace.as_deref())?;
        let found = self.ports_of(service).find(|port| match &target.port {
            PortRef::Number(number) => port.number == *number,
            PortRef::Name(name) => port.name.eq_ignore_ascii_case(name),
        });
        found.ok_or_else(|| NotFound::Port {
            service: service.clone(),
            port: target.port.clone(),
            known: list(self.ports_of(service).map(|port| {
                format!("{} {}", port.number, printable(port.name))
                    .trim_end()
                    .to_owned()
            })),
        })
    }

    /// The Service port that a ClusterIP and port stand for.
    pub fn port_at(&self, address: SocketAddr) -> Option<ServicePort<'_>> {
        let service = self.service_at(address.ip().to_canonical())?;
        self.ports_of(service)
            .find(|port| port.number == address.port())
    }

    pub fn is_external_name(&self, service: &Name) -> bool {
        let mut services = self
            .groups
            .get(service)
            .into_iter()
            .flat_map(|group| &group.services);
        services.any(|service| service.is_external_name)
    }

    pub fn service_ports(&self) -> impl Iterator<Item = ServicePort<'_>> {
        self.groups.keys().flat_map(|name| self.ports_of(name))
    }

    /// The Service's ports, or its slices' where there is no Service.
    pub fn ports_of<'a>(&'a self, name: &Name) -> impl Iterator<Item = ServicePort<'a>> + use<'a> {
        self.groups
            .get_key_value(name)
            .into_iter()
            .flat_map(|(service, group)| {
                let key = |port: &'a Port| (port.number, &*port.name);
                let ports: BTreeSet<_> = if group.services.is_empty() {
                    group
                        .slices
                        .iter()
                        .flat_map(|slice| &slice.ports)
                        .map(key)
                        .collect()
                } else {
                    group
                        .services
                        .iter()
                        .flat_map(|service| &service.ports)
                        .map(key)
                        .collect()
                };
                ports.into_iter().map(move |(number, name)| ServicePort {
                    service,
                    name,
                    number,
                    group,
                })
            })
    }
}

impl Slice {
    fn claim<'a>(&'a self, port: &'a Port) -> Claim<'a> {
        Claim {
            kind: self.kind,
            object: &self.name,
            service: self.service.as_ref(),
            source: self.source,
            port,
        }
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

// The names that the first release had.
#[doc(hidden)]
pub use self::{AddressView as Excerpt, TrafficPolicy as Policy, Workload as Member};
