//! What Kubernetes says of Services and their endpoints, indexed for the decision.

mod excerpt;
pub mod manifest;
mod objects;
mod owner;
mod service_port;
mod update;

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use imbl::OrdMap;
pub use objects::{Endpoint, Kind, Name, Object, Pod, Port, Service, Slice};
use owner::Listing;
pub use service_port::ServicePort;
pub use update::Change;

use crate::model::{PortRef, ServiceTarget, printable};

/// A snapshot. A copy shares all that it does not change, so an update costs what it touches.
///
/// No answer depends on the order in which the objects came, so two objects of one name both
/// count rather than the later replacing the earlier.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    groups: OrdMap<Name, Arc<Group>>,
    cluster_ips: OrdMap<IpAddr, Arc<Vec<Arc<Service>>>>,
    listings: OrdMap<IpAddr, Arc<Vec<Listing>>>,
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

    /// The ports that anything speaks for at an address.
    pub fn ports_at(&self, ip: IpAddr) -> BTreeSet<u16> {
        match (self.cluster_ips.get(&ip), self.listings.get(&ip)) {
            (Some(services), _) => {
                services.iter().flat_map(|it| &it.ports).map(|it| it.number).collect()
            }
            (None, listings) => {
                let listings = listings.into_iter().flat_map(|it| it.iter());
                listings.flat_map(|it| &it.slice.ports).map(|it| it.number).collect()
            }
        }
    }

    /// A target with no namespace means `default`, or else the only namespace that has the name.
    pub fn service_port(&self, target: &ServiceTarget) -> Result<ServicePort<'_>, NotFound> {
        let first = Name { name: target.name.as_str().into(), namespace: "".into() };
        let named = self.groups.range(first.clone()..).map(|(name, _)| name);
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
