//! The catalog's indexes, and the look-ups of Services and addresses in them.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use imbl::OrdMap;

use super::{
    claim::{Claim, Claims},
    http_route::HttpRoute,
    name::Name,
    owner::{self, Listing},
    running::Workload,
    service::{Port, Service},
    service_port::{Group, ServicePort},
};
use crate::core::{
    access::AccessPolicy,
    model::{PortRef, ServiceTarget, printable},
};

/// A snapshot of the cluster. A copy shares all that it does not change, so an update costs only
/// what it touches.
///
/// No answer depends on the order in which the objects came, so two objects of one name both
/// count rather than the later replacing the earlier.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(super) groups: OrdMap<Name, Arc<Group>>,
    pub(super) cluster_ips: Index<IpAddr, Arc<Service>>,
    pub(super) listings: Index<IpAddr, Listing>,
    /// Each route is under every Service that it names, as a parent, a backend or a mirror.
    pub(super) routes: Index<Name, Arc<HttpRoute>>,
    pub(super) workloads: Index<IpAddr, Arc<Workload>>,
    /// The workloads that have a profile.
    pub(super) profiles: Index<NamespaceFirst, Arc<Workload>>,
    pub(super) policies: Index<NamespaceFirst, Arc<AccessPolicy>>,
    /// The namespace whose consumer routes count.
    pub(super) client_namespace: Option<Arc<str>>,
    pub gaps: Gaps,
}

/// A persistent map with any number of values under each key.
pub(super) type Index<K, T> = OrdMap<K, Arc<Vec<T>>>;

/// A [`Name`] that sorts by its namespace first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NamespaceFirst {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

/// The kinds of object that the source leaves out, so that their absence says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gaps {
    pub endpoints: bool,
    pub pods: bool,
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
    /// The claims on a pod's address or a ClusterIP.
    pub fn claims(&self, address: SocketAddr) -> Claims<'_> {
        let ip = address.ip().to_canonical();
        if let Some(services) = self.cluster_ips.get(&ip) {
            let all = services
                .iter()
                .flat_map(|service| self.ports_of(&service.name))
                .filter(|port| port.number == address.port())
                .flat_map(ServicePort::claims)
                .collect();
            return Claims {
                all,
                contested: false,
            };
        }
        match self.listings.get(&ip) {
            Some(listings) => owner::claims(listings, address.port()),
            None => Claims::default(),
        }
    }

    /// The claims on a pod's address and port that do not count, each with the reason.
    pub fn silenced(&self, address: SocketAddr) -> Vec<(Claim<'_>, &'static str)> {
        let ip = address.ip().to_canonical();
        if self.cluster_ips.contains_key(&ip) {
            return Vec::new();
        }
        owner::silenced(self.listings_at(ip), address.port())
    }

    /// The ports of this name that a Service itself has.
    pub fn declared_ports(&self, service: &Name, name: &str) -> impl Iterator<Item = &Port> {
        self.services_named(service)
            .iter()
            .flat_map(|service| &service.ports)
            .filter(move |port| &*port.name == name)
    }

    /// Each address that a slice lists for a pod, with that pod.
    pub fn pods(&self) -> impl Iterator<Item = (IpAddr, &Name)> {
        self.listings
            .keys()
            .flat_map(|ip| self.pods_at(*ip).map(|pod| (*ip, pod)))
    }

    /// The pods for which a slice lists `ip`.
    pub fn pods_at(&self, ip: IpAddr) -> impl Iterator<Item = &Name> {
        self.listings_at(ip)
            .iter()
            .filter_map(|listing| listing.endpoint().pod.as_ref())
            .map(|pod| &pod.name)
    }

    /// The ports that any Service or slice has at an address.
    pub fn ports_at(&self, ip: IpAddr) -> Vec<&Port> {
        if let Some(services) = self.cluster_ips.get(&ip) {
            return services.iter().flat_map(|service| &service.ports).collect();
        }
        let listings = self.listings_at(ip).iter();
        listings.flat_map(|listing| &listing.slice.ports).collect()
    }

    /// The Service that has this ClusterIP.
    pub fn service_at(&self, ip: IpAddr) -> Option<&Name> {
        let services = self.cluster_ips.get(&ip)?;
        services.iter().map(|service| &service.name).min()
    }

    /// Finds a Service. With no namespace given, it looks in `default`, and then in the only
    /// namespace that has the name.
    pub fn service(&self, name: &str, namespace: Option<&str>) -> Result<&Name, NotFound> {
        let first = Name {
            name: name.into(),
            namespace: "".into(),
        };
        let candidates: Vec<&Name> = self
            .groups
            .range(first..)
            .map(|(service, _)| service)
            .take_while(|service| &*service.name == name)
            .collect();
        let wanted = namespace.unwrap_or("default");
        if let Some(exact) = candidates
            .iter()
            .find(|service| &*service.namespace == wanted)
        {
            return Ok(exact);
        }
        if let Some(namespace) = namespace {
            return Err(NotFound::Service(format!("{name}.{namespace}")));
        }
        match candidates[..] {
            [] => Err(NotFound::Service(name.to_owned())),
            [only] => Ok(only),
            _ => Err(NotFound::Ambiguous {
                name: name.to_owned(),
                namespaces: list(
                    candidates
                        .iter()
                        .map(|service| printable(&service.namespace)),
                ),
            }),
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
            known: list(self.ports_of(service).map(number_and_name)),
        })
    }

    /// The Service port that a ClusterIP and port stand for.
    pub fn port_at(&self, address: SocketAddr) -> Option<ServicePort<'_>> {
        let service = self.service_at(address.ip().to_canonical())?;
        self.ports_of(service)
            .find(|port| port.number == address.port())
    }

    pub fn is_external_name(&self, service: &Name) -> bool {
        self.services_named(service)
            .iter()
            .any(|service| service.is_external_name)
    }

    pub fn service_ports(&self) -> impl Iterator<Item = ServicePort<'_>> {
        self.groups.keys().flat_map(|name| self.ports_of(name))
    }

    /// The Service's ports, or its slices' ports where there is no Service.
    pub fn ports_of<'a>(&'a self, name: &Name) -> impl Iterator<Item = ServicePort<'a>> + use<'a> {
        self.groups
            .get_key_value(name)
            .into_iter()
            .flat_map(|(service, group)| group.ports(service))
    }

    /// Every Service of this name. Only manifests can have more than one.
    pub(super) fn services_named(&self, name: &Name) -> &[Arc<Service>] {
        match self.groups.get(name) {
            Some(group) => &group.services,
            None => &[],
        }
    }

    pub(super) fn listings_at(&self, ip: IpAddr) -> &[Listing] {
        match self.listings.get(&ip) {
            Some(listings) => listings,
            None => &[],
        }
    }
}

impl From<&Name> for NamespaceFirst {
    fn from(name: &Name) -> Self {
        Self {
            namespace: name.namespace.clone(),
            name: name.name.clone(),
        }
    }
}

fn number_and_name(port: ServicePort) -> String {
    if port.name.is_empty() {
        return port.number.to_string();
    }
    format!("{} {}", port.number, printable(port.name))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
