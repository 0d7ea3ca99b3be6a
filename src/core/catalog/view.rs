//! The part of a catalog that decides for one address, which is all that a sidecar is sent.

use std::{
    collections::{BTreeSet, HashSet},
    net::IpAddr,
    sync::Arc,
};

use super::{
    http_route::HttpRoute,
    index::Catalog,
    name::Name,
    objects::Object,
    service::{Endpoint, Service, Slice},
    update::Change,
};

/// The most endpoints in one view, of a Service and its routes' backends together. A view with more
/// would be too large to send.
pub const MAX_ENDPOINTS: usize = 10_000;
/// A slice can list an address for a pod and for its predecessors. Each listing comes as a slice of
/// its own, so that the pod can [pick its own](Object::speaks_for). Past this many they come as
/// one, or the slice's ports would be repeated a thousand times.
const MAX_SEPARATE_LISTINGS: usize = 8;

/// The objects that decide for one address.
pub struct AddressView {
    pub objects: Vec<Object>,
    /// False for a Service with too many endpoints, which is left to kube-proxy.
    pub has_endpoints: bool,
}

impl Catalog {
    /// Returns objects that give the same decisions for `ip` as the whole catalog does.
    ///
    /// The view of a pod's address leaves out every other endpoint, so it does not change when
    /// another pod comes or goes.
    pub fn view(&self, ip: IpAddr) -> AddressView {
        let mut view = match self.cluster_ips.get(&ip) {
            Some(services) => self.cluster_ip_view(services),
            None => self.pod_view(ip),
        };
        // An updated slice moves to the end of its list, and that must not change the view.
        view.objects
            .sort_by(|one, other| one.name().cmp(other.name()));
        view
    }

    fn cluster_ip_view(&self, services: &[Arc<Service>]) -> AddressView {
        let mut names: BTreeSet<_> = services.iter().map(|service| &service.name).collect();
        let routes: Vec<_> = names
            .iter()
            .flat_map(|name| self.applied_routes(name))
            .collect();
        names.extend(routes.iter().flat_map(|route| route.services()));
        let groups = || names.iter().filter_map(|name| self.groups.get(*name));
        let slices = || groups().flat_map(|group| &group.slices);
        let endpoints = || slices().flat_map(|slice| &slice.endpoints);

        let mut objects: Vec<_> = routes.into_iter().cloned().map(Object::Route).collect();
        objects.extend(
            groups()
                .flat_map(|group| &group.services)
                .cloned()
                .map(Object::Service),
        );
        objects.extend(slices().cloned().map(Object::Slice));
        if endpoints().count() > MAX_ENDPOINTS {
            let whole = AddressView {
                objects,
                has_endpoints: true,
            };
            return whole.without_endpoints();
        }
        let ips: BTreeSet<_> = endpoints().map(|endpoint| endpoint.address).collect();
        let workloads = ips.into_iter().filter_map(|ip| self.workload_at(ip));
        objects.extend(workloads.cloned().map(Object::Workload));
        AddressView {
            objects,
            has_endpoints: true,
        }
    }

    fn applied_routes<'a>(&'a self, parent: &'a Name) -> impl Iterator<Item = &'a Arc<HttpRoute>> {
        self.routes_naming(parent).filter(move |route| {
            let home = &route.name.namespace;
            let is_for_client =
                *home == parent.namespace || Some(home) == self.client_namespace.as_ref();
            route.lacking.is_empty() && is_for_client && route.has_parent(parent)
        })
    }

    fn pod_view(&self, ip: IpAddr) -> AddressView {
        let listings = self.listings_at(ip);
        let mut objects = Vec::new();
        let mut services = BTreeSet::new();
        for same_slice in listings.chunk_by(|one, next| Arc::ptr_eq(&one.slice, &next.slice)) {
            let slice = &same_slice[0].slice;
            let endpoints = distinct(same_slice.iter().map(|listing| listing.endpoint()));
            if endpoints.len() > MAX_SEPARATE_LISTINGS {
                objects.push(slice.with_endpoints(endpoints));
            } else {
                for endpoint in endpoints {
                    objects.push(slice.with_endpoints(vec![endpoint]));
                }
            }
            services.extend(&slice.service);
        }
        // The Services do not decide, but are where the declarations are edited.
        for name in services {
            objects.extend(
                self.services_named(name)
                    .iter()
                    .cloned()
                    .map(Object::Service),
            );
        }
        if let Some(workload) = self.workload_at(ip) {
            objects.push(Object::Workload(workload.clone()));
        }
        AddressView {
            objects,
            has_endpoints: true,
        }
    }

    /// The addresses whose views `change` may have changed.
    pub fn touched_by(&self, change: &Change) -> BTreeSet<IpAddr> {
        let mut touched = BTreeSet::new();
        for object in change.removed.iter().chain(&change.added) {
            match object {
                Object::Service(service) => {
                    let group = self.groups.get(&service.name);
                    let slices = group.into_iter().flat_map(|group| &group.slices);
                    touched.extend(slices.flat_map(|slice| slice.addresses()));
                    touched.extend(&service.cluster_ips);
                }
                Object::Slice(slice) => touched.extend(slice.addresses()),
                Object::Route(_) | Object::Policy(_) => {}
                Object::Workload(workload) => touched.extend(&workload.ips),
            }
        }
        for name in self.services_touched_by(change) {
            let services = self.services_named(name).iter();
            touched.extend(services.flat_map(|service| &service.cluster_ips));
        }
        touched
    }

    /// The Services whose endpoints, routes or routes' backends `change` may have changed.
    pub fn services_touched_by<'a>(&'a self, change: &'a Change) -> BTreeSet<&'a Name> {
        let mut services = BTreeSet::new();
        let mut parents = Vec::new();
        let mut pod_ips = BTreeSet::new();
        for object in change.removed.iter().chain(&change.added) {
            match object {
                Object::Service(service) => services.extend([&service.name]),
                Object::Slice(slice) => services.extend(&slice.service),
                Object::Route(route) => parents.extend(&route.parents),
                Object::Workload(workload) => pod_ips.extend(workload.ips.iter()),
                Object::Policy(_) => {}
            }
        }
        for listings in pod_ips.into_iter().filter_map(|ip| self.listings.get(ip)) {
            services.extend(listings.iter().flat_map(|listing| &listing.slice.service));
        }
        let routes = services.iter().flat_map(|name| self.routes_naming(name));
        parents.extend(routes.flat_map(|route| &route.parents));
        services.extend(parents.into_iter().map(|parent| &parent.service));
        services
    }
}

impl AddressView {
    /// Keeps what the ports declare, and leaves the choice of an endpoint to kube-proxy.
    pub fn without_endpoints(self) -> Self {
        let strip = |object| match object {
            Object::Slice(slice) => Some(slice.with_endpoints(Vec::new())),
            Object::Workload(_) | Object::Policy(_) => None,
            Object::Service(_) | Object::Route(_) => Some(object),
        };
        Self {
            objects: self.objects.into_iter().filter_map(strip).collect(),
            has_endpoints: false,
        }
    }
}

impl Slice {
    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.endpoints.iter().map(|endpoint| endpoint.address)
    }

    fn with_endpoints(&self, endpoints: Vec<Endpoint>) -> Object {
        Object::Slice(Arc::new(Self {
            kind: self.kind,
            name: self.name.clone(),
            service: self.service.clone(),
            source: self.source,
            ports: self.ports.clone(),
            endpoints,
        }))
    }
}

impl Object {
    /// Whether an object in the view of a pod's own address is about that pod. Until its
    /// slices catch up, the address is still listed for the pod that had it before.
    pub fn speaks_for(&self, namespace: &str, uid: &str) -> bool {
        let Self::Slice(slice) = self else {
            return true;
        };
        let pods = slice
            .endpoints
            .iter()
            .filter_map(|endpoint| endpoint.pod.as_ref());
        let mut uids = pods.filter_map(|pod| pod.uid.as_deref());
        &*slice.name.namespace == namespace && uids.all(|listed| listed == uid)
    }
}

/// Copies each endpoint once, in the order in which they first come.
fn distinct<'a>(endpoints: impl Iterator<Item = &'a Endpoint>) -> Vec<Endpoint> {
    let mut seen = HashSet::new();
    let mut distinct = Vec::new();
    for endpoint in endpoints {
        let is_new = seen.insert(endpoint);
        if is_new {
            distinct.push(endpoint.clone());
        }
    }
    distinct
}
