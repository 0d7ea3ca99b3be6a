//! Encodes the view of one address, at a size that its sidecar takes.
//!
//! Any tenant can write slices that list another's pod, as many and as large as it likes. A
//! message past the limit would end that pod's link each time that it came back.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::IpAddr,
};

use tracing::warn;

use crate::{
    core::{
        api::{MAX_SERVER_MESSAGE_SIZE, ServerMessage, View},
        catalog::{AddressView, Catalog, Object},
    },
    io::log::Throttle,
};

/// What other namespaces may add to the view of a pod's address, all together.
const MAX_FOREIGN_SIZE: usize = 1 << 20;

/// Whether the controller watches pods, as it does for mutual TLS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PodWatch {
    On,
    Off,
}

pub struct Encoder {
    pods: PodWatch,
    warnings: Throttle,
}

/// The part of a view that one namespace has written.
struct Share {
    objects: Vec<Object>,
    size: usize,
}

/// A buffer that refuses to grow past its limit.
struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl Encoder {
    pub fn new(pods: PodWatch) -> Self {
        Self {
            pods,
            warnings: Throttle::default(),
        }
    }

    /// Returns a message of at most [`MAX_SERVER_MESSAGE_SIZE`] bytes.
    pub fn encode(&self, catalog: &Catalog, address: IpAddr) -> String {
        let view = catalog.view(address);
        let encoded = match catalog.service_at(address) {
            Some(_) => self.for_cluster_ip(address, view),
            None => self.for_pod(catalog, address, view),
        };
        if let Some(text) = encoded {
            return text;
        }
        self.warn(address, "everything");
        let nothing = View {
            address,
            objects: Vec::new(),
            has_endpoints: false,
            // With its pod left out, the address must not pass for one outside the mesh.
            has_pods: false,
            decode_error: None,
        };
        to_json(nothing, MAX_SERVER_MESSAGE_SIZE).unwrap_or_default()
    }

    /// Encodes a Service's view. To make it fit, it leaves out the endpoints, and then all but the
    /// Service.
    fn for_cluster_ip(&self, address: IpAddr, view: AddressView) -> Option<String> {
        if let Some(whole) = self.within(MAX_SERVER_MESSAGE_SIZE, address, &view) {
            return Some(whole);
        }
        self.warn(address, "the endpoints");
        let mut view = view.without_endpoints();
        if let Some(text) = self.within(MAX_SERVER_MESSAGE_SIZE, address, &view) {
            return Some(text);
        }
        view.objects.retain(|object| {
            matches!(object, Object::Service(service) if service.cluster_ips.contains(&address))
        });
        self.within(MAX_SERVER_MESSAGE_SIZE, address, &view)
    }

    /// Encodes a pod's view, with the pod's own namespace and as many others as fit, the smallest
    /// first. Where the pod is not known, the smallest namespace counts as its own.
    fn for_pod(&self, catalog: &Catalog, address: IpAddr, view: AddressView) -> Option<String> {
        if let Some(whole) = self.within(MAX_FOREIGN_SIZE, address, &view) {
            return Some(whole);
        }
        let workload = catalog.workload_at(address);
        let home = workload.map(|workload| &workload.name.namespace);
        let mut shares = self.shares(address, view);
        shares.sort_by_key(|share| {
            let is_foreign = Some(&share.objects[0].name().namespace) != home;
            (is_foreign, share.size)
        });

        let mut shares = shares.into_iter();
        let mut kept = AddressView {
            objects: shares.next()?.objects,
            has_endpoints: true,
        };
        let mut foreign_size = 0;
        for share in shares {
            foreign_size += share.size;
            if foreign_size > MAX_FOREIGN_SIZE {
                self.warn(
                    address,
                    &format!("{} and its like", share.objects[0].name()),
                );
                break;
            }
            kept.objects.extend(share.objects);
        }
        if let Some(text) = self.within(MAX_SERVER_MESSAGE_SIZE, address, &kept) {
            return Some(text);
        }
        self.warn(address, "the slices");
        kept.objects
            .retain(|object| matches!(object, Object::Workload(_)));
        self.within(MAX_SERVER_MESSAGE_SIZE, address, &kept)
    }

    /// Splits a view by namespace, and measures each part.
    fn shares(&self, address: IpAddr, view: AddressView) -> Vec<Share> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for object in view.objects {
            let namespace = object.name().namespace.clone();
            by_namespace.entry(namespace).or_default().push(object);
        }
        let measure = |objects| {
            let part = AddressView {
                objects,
                has_endpoints: true,
            };
            let size = match self.within(MAX_FOREIGN_SIZE, address, &part) {
                Some(text) => text.len(),
                None => MAX_FOREIGN_SIZE + 1,
            };
            Share {
                objects: part.objects,
                size,
            }
        };
        by_namespace.into_values().map(measure).collect()
    }

    /// Encodes `view`, unless that takes more than `limit` bytes.
    fn within(&self, limit: usize, address: IpAddr, view: &AddressView) -> Option<String> {
        let view = View {
            address,
            objects: view.objects.clone(),
            has_endpoints: view.has_endpoints,
            has_pods: self.pods == PodWatch::On,
            decode_error: None,
        };
        to_json(view, limit)
    }

    fn warn(&self, address: IpAddr, left_out: &str) {
        if self.warnings.admit() {
            warn!("the answer for {address} is too large, and leaves out {left_out}");
        }
    }
}

fn to_json(view: View, limit: usize) -> Option<String> {
    let mut buffer = Bounded {
        bytes: Vec::new(),
        limit,
    };
    serde_json::to_writer(&mut buffer, &ServerMessage::View(view)).ok()?;
    buffer.bytes.shrink_to_fit();
    String::from_utf8(buffer.bytes).ok()
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::core::catalog::{Slice, manifest};

    const POD: [u8; 4] = [10, 0, 0, 1];
    const CLUSTER_IP: [u8; 4] = [10, 96, 0, 1];

    fn read(object: Value) -> Object {
        manifest::object(&object.into(), "")
            .unwrap()
            .objects
            .remove(0)
    }

    /// A slice of Service `web` with long ports, which lists [`POD`] under many names.
    fn slice(namespace: &str, ports: u16, listings: u16) -> Object {
        let port = |number| json!({"port": number, "appProtocol": format!("a.io/{:x<300}", "")});
        let endpoint = |at| json!({"addresses": ["10.0.0.1"], "targetRef": {"name": at}});
        read(json!({
            "kind": "EndpointSlice",
            "metadata": {
                "name": "web-1",
                "namespace": namespace,
                "labels": {manifest::SERVICE_LABEL: "web"},
            },
            "ports": Value::from_iter((1..=ports).map(port)),
            "endpoints": Value::from_iter((1..=listings).map(endpoint)),
        }))
    }

    fn copies(object: &Object, count: usize) -> Vec<Object> {
        let Object::Slice(slice) = object else {
            panic!("not a slice")
        };
        (0..count)
            .map(|_| Object::Slice(Arc::new(Slice::clone(slice))))
            .collect()
    }

    fn pod() -> Object {
        let metadata = json!({"name": "web", "namespace": "home"});
        read(json!({"kind": "Pod", "metadata": metadata, "status": {"podIP": "10.0.0.1"}}))
    }

    /// The names of the objects in the view, and whether it has endpoints.
    fn ask(objects: &[Object], address: [u8; 4]) -> (Vec<String>, bool) {
        let catalog = objects.iter().cloned().collect();
        let text = Encoder::new(PodWatch::On).encode(&catalog, address.into());
        assert!(text.len() <= MAX_SERVER_MESSAGE_SIZE);
        let ServerMessage::View(view) = serde_json::from_str(&text).unwrap() else {
            panic!("not a view")
        };
        let names = view.objects.iter().map(|object| object.name().to_string());
        (names.collect(), view.has_endpoints)
    }

    #[test]
    fn a_slice_that_lists_an_address_a_thousand_times_comes_once() {
        let objects = [slice("home", 1, 1), slice("other", 100, 1000)];
        let (names, _) = ask(&objects, POD);
        assert_eq!(names, ["home/web-1", "other/web-1"]);
    }

    #[test]
    fn a_namespace_that_floods_a_pod_is_left_out() {
        let mut objects = copies(&slice("flood", 100, 1), 600);
        objects.extend([slice("home", 1, 1), slice("other", 2, 1)]);
        let (names, _) = ask(&objects, POD);
        assert_eq!(names, ["home/web-1", "other/web-1"]);
    }

    #[test]
    fn a_pod_keeps_its_own_large_slices_until_they_pass_the_limit() {
        for (count, kept) in [(50, 51), (600, 1)] {
            let mut objects = copies(&slice("home", 100, 1), count);
            objects.extend(copies(&slice("flood", 100, 1), 40));
            objects.push(pod());
            let (names, _) = ask(&objects, POD);
            assert_eq!(names.len(), kept);
            assert!(names.iter().all(|name| name.starts_with("home/")));
        }
    }

    #[test]
    fn a_service_that_is_too_large_is_left_to_kube_proxy() {
        let mut objects = copies(&slice("home", 100, 1), 600);
        let metadata = json!({"name": "web", "namespace": "home"});
        let spec = json!({"clusterIP": "10.96.0.1"});
        objects.push(read(
            json!({"kind": "Service", "metadata": metadata, "spec": spec}),
        ));
        let answer = ask(&objects, CLUSTER_IP);
        assert_eq!(answer, (vec!["home/web".to_owned()], false));
    }
}
