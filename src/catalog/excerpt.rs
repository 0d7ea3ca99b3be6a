//! The part of a catalog that decides for one address, which is all that a sidecar is told.

use std::{net::IpAddr, sync::Arc};

use serde_json::{Value, json};

use super::{Catalog, Change, Endpoint, Name, Object, Port, Slice, manifest::SERVICE_LABEL};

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
        }
        // An updated slice moves to the end of its list, which is no news.
        objects.sort_by(|a, b| a.name().cmp(b.name()));
        objects
    }

    /// The addresses whose excerpts `change` may have changed, some of them more than once.
    pub fn touched_by<'a>(&'a self, change: &'a Change) -> impl Iterator<Item = IpAddr> {
        change.removed.iter().chain(&change.added).flat_map(|object| {
            let (own, endpoints, service) = match object {
                Object::Service(service) => {
                    (&service.cluster_ips[..], &[][..], Some(&service.name))
                }
                Object::Slice(slice) => (&[][..], &slice.endpoints[..], slice.service.as_ref()),
            };
            let services = service.and_then(|name| self.groups.get(name)).into_iter();
            let cluster_ips = services.flat_map(|it| &it.services).flat_map(|it| &it.cluster_ips);
            own.iter().chain(cluster_ips).chain(endpoints.iter().map(|it| &it.address)).copied()
        })
    }
}

impl Slice {
    fn with(&self, endpoints: Vec<Endpoint>) -> Object {
        let (name, service, ports) = (self.name.clone(), self.service.clone(), self.ports.clone());
        Object::Slice(Arc::new(Self { kind: self.kind, name, service, ports, endpoints }))
    }
}

impl Object {
    /// As a manifest, so that one reader serves, and a release can add fields.
    pub fn to_json(&self) -> Value {
        let port =
            |it: &Port| json!({"name": it.name, "port": it.number, "appProtocol": it.app_protocol});
        let ports: Value = self.ports().iter().map(port).collect();
        let Name { name, namespace } = self.name();
        let mut metadata = json!({"name": name, "namespace": namespace});
        match self {
            Self::Service(service) => {
                let spec = json!({"clusterIPs": service.cluster_ips, "ports": ports});
                json!({"kind": "Service", "metadata": metadata, "spec": spec})
            }
            Self::Slice(slice) => {
                metadata["labels"] =
                    json!({SERVICE_LABEL: slice.service.as_ref().map(|it| &it.name)});
                let endpoints: Value = slice.endpoints.iter().map(Endpoint::to_json).collect();
                json!({"kind": "EndpointSlice", "metadata": metadata, "ports": ports, "endpoints": endpoints})
            }
        }
    }

    /// Whether this, from the excerpt for one of a pod's own addresses, is about that pod. Until
    /// its slices catch up, the address is still listed for the pod that had it before.
    pub fn speaks_for(&self, namespace: &str, uid: &str) -> bool {
        let Self::Slice(slice) = self else { return false };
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
