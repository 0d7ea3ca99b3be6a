//! The part of a catalog that decides for one address, which is all that a sidecar is told.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use serde_json::{Value, json};

use super::{Catalog, Change, Endpoint, Name, Object, Slice, Source, manifest::SERVICE_LABEL};

impl Catalog {
    /// Objects that give the same decisions for `ip` as the whole catalog does. They leave out
    /// every other endpoint, so they do not change when another pod comes or goes.
    pub fn excerpt(&self, ip: IpAddr) -> Vec<Object> {
        let mut objects = Vec::new();
        if let Some(services) = self.cluster_ips.get(&ip) {
            for group in services.iter().filter_map(|service| self.groups.get(&service.name)) {
                objects.extend(group.services.iter().cloned().map(Object::Service));
                objects.extend(group.slices.iter().map(|slice| slice.with(Vec::new())));
            }
        } else if let Some(listings) = self.listings.get(&ip) {
            objects.extend(listings.iter().map(|it| it.slice.with(vec![it.endpoint().clone()])));
            // They do not decide, but are where the declarations are edited.
            let names: BTreeSet<_> =
                listings.iter().filter_map(|it| it.slice.service.as_ref()).collect();
            let groups = names.into_iter().filter_map(|name| self.groups.get(name));
            objects.extend(groups.flat_map(|it| it.services.iter().cloned().map(Object::Service)));
        }
        // An updated slice moves to the end of its list, which is no news.
        objects.sort_by(|a, b| a.name().cmp(b.name()));
        objects
    }

    /// The addresses whose excerpts `change` may have changed, some of them more than once.
    pub fn touched_by<'a>(&'a self, change: &'a Change) -> impl Iterator<Item = IpAddr> {
        change.removed.iter().chain(&change.added).flat_map(|object| {
            let mut touched = Vec::new();
            let endpoints = |slice: &'a Arc<Slice>| slice.endpoints.iter().map(|it| it.address);
            let service = match object {
                Object::Service(service) => {
                    let slices =
                        self.groups.get(&service.name).into_iter().flat_map(|it| &it.slices);
                    touched.extend(slices.flat_map(endpoints).chain(service.cluster_ips.clone()));
                    Some(&service.name)
                }
                Object::Slice(slice) => {
                    touched.extend(endpoints(slice));
                    slice.service.as_ref()
                }
            };
            let group = service.and_then(|name| self.groups.get(name)).into_iter();
            touched.extend(group.flat_map(|it| &it.services).flat_map(|it| &it.cluster_ips));
            touched
        })
    }
}

impl Slice {
    fn with(&self, endpoints: Vec<Endpoint>) -> Object {
        let (name, service, ports) = (self.name.clone(), self.service.clone(), self.ports.clone());
        Object::Slice(Arc::new(Self {
            kind: self.kind,
            name,
            service,
            source: self.source,
            ports,
            endpoints,
        }))
    }
}

impl Object {
    /// As a manifest, so that one reader serves, and a release can add fields.
    pub fn to_json(&self) -> Value {
        let mut ports = Vec::new();
        for port in self.ports() {
            // Empty entries stand in for UDP ports, and keep the others in their places.
            ports.resize(ports.len().max(port.index.into()), json!({}));
            ports.push(
                json!({"name": port.name, "port": port.number, "appProtocol": port.app_protocol}),
            );
        }
        let Name { name, namespace } = self.name();
        let mut metadata = json!({"name": name, "namespace": namespace});
        match self {
            Self::Service(service) => {
                let spec = json!({"clusterIPs": service.cluster_ips, "ports": ports});
                json!({"kind": "Service", "metadata": metadata, "spec": spec})
            }
            Self::Slice(slice) => {
                let service = slice.service.as_ref().map(|it| &it.name);
                metadata["labels"] =
                    json!({SERVICE_LABEL: service, Source::LABEL: slice.source.manager()});
                let endpoints: Value = slice.endpoints.iter().map(Endpoint::to_json).collect();
                json!({"kind": "EndpointSlice", "metadata": metadata, "ports": ports, "endpoints": endpoints})
            }
        }
    }

    /// Whether this, from the excerpt for one of a pod's own addresses, is about that pod. Until
    /// its slices catch up, the address is still listed for the pod that had it before.
    pub fn speaks_for(&self, namespace: &str, uid: &str) -> bool {
        let Self::Slice(slice) = self else { return true };
        let mut uids = slice.endpoints.iter().filter_map(|it| it.pod.as_ref()?.uid.as_deref());
        &*slice.name.namespace == namespace && uids.all(|listed| listed == uid)
    }
}

impl Endpoint {
    fn to_json(&self) -> Value {
        let pod = self.pod.as_ref().map(
            |pod| json!({"name": pod.name.name, "namespace": pod.name.namespace, "uid": pod.uid}),
        );
        let conditions = json!({"ready": self.ready, "terminating": self.terminating});
        json!({"addresses": [self.address], "conditions": conditions, "targetRef": pod})
    }
}
