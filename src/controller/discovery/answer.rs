//! Encodes the answer for one address, at a size that its sidecar takes.
//!
//! Any tenant can write slices that list another's pod, as many and as large as it likes. An
//! answer past the limit would end that pod's link each time that it came back.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::IpAddr,
};

use tracing::warn;

use crate::{
    core::{
        api::{Answer, AnswerFormat, MAX_SERVER_MESSAGE_SIZE, Manifests, ServerMessage},
        catalog::{AddressView, Catalog, Object},
    },
    io::log::Throttle,
};

/// What other namespaces may add to the answer for a pod's address, all together.
const MAX_FOREIGN_SIZE: usize = 1 << 20;

/// What a sidecar has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub address: IpAddr,
    pub format: AnswerFormat,
}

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
    pub fn encode(&self, catalog: &Catalog, question: Question) -> String {
        let view = match question.format {
            AnswerFormat::Typed => catalog.view(question.address),
            AnswerFormat::TypedBasic | AnswerFormat::Manifests => {
                catalog.basic_view(question.address)
            }
        };
        let encoded = match catalog.service_at(question.address) {
            Some(_) => self.for_cluster_ip(question, view),
            None => self.for_pod(catalog, question, view),
        };
        encoded.unwrap_or_else(|| {
            self.warn(question, "everything");
            let nothing = AddressView {
                objects: Vec::new(),
                has_endpoints: false,
            };
            // With the pod left out too, the address must not pass for one outside the mesh.
            let encoder = Self::new(PodWatch::Off);
            encoder
                .within(MAX_SERVER_MESSAGE_SIZE, question, &nothing)
                .unwrap_or_default()
        })
    }

    /// Leaves out the endpoints, and then all but the Service.
    fn for_cluster_ip(&self, question: Question, view: AddressView) -> Option<String> {
        if let Some(whole) = self.within(MAX_SERVER_MESSAGE_SIZE, question, &view) {
            return Some(whole);
        }
        self.warn(question, "the endpoints");
        let mut view = view.without_endpoints();
        self.within(MAX_SERVER_MESSAGE_SIZE, question, &view).or_else(|| {
            view.objects.retain(|object| {
                matches!(object, Object::Service(service) if service.cluster_ips.contains(&question.address))
            });
            self.within(MAX_SERVER_MESSAGE_SIZE, question, &view)
        })
    }

    /// Keeps the pod's own namespace, and as many others as fit, the smallest first. Where the
    /// pod is not known, the smallest counts as its own.
    fn for_pod(&self, catalog: &Catalog, question: Question, view: AddressView) -> Option<String> {
        if let Some(whole) = self.within(MAX_FOREIGN_SIZE, question, &view) {
            return Some(whole);
        }
        let workload = catalog.workload_at(question.address);
        let home = workload.map(|workload| &workload.name.namespace);
        let mut shares = self.shares(question, view);
        shares.sort_by_key(|share| (Some(&share.objects[0].name().namespace) != home, share.size));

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
                    question,
                    &format!("{} and its like", share.objects[0].name()),
                );
                break;
            }
            kept.objects.extend(share.objects);
        }
        self.within(MAX_SERVER_MESSAGE_SIZE, question, &kept)
            .or_else(|| {
                self.warn(question, "the slices");
                kept.objects = workload.cloned().map(Object::Member).into_iter().collect();
                self.within(MAX_SERVER_MESSAGE_SIZE, question, &kept)
            })
    }

    fn shares(&self, question: Question, view: AddressView) -> Vec<Share> {
        let mut namespaces = BTreeMap::<_, Vec<_>>::new();
        for object in view.objects {
            namespaces
                .entry(object.name().namespace.clone())
                .or_default()
                .push(object);
        }
        let measure = |objects| {
            let part = AddressView {
                objects,
                has_endpoints: true,
            };
            let encoded = self.within(MAX_FOREIGN_SIZE, question, &part);
            let size = encoded.map_or(MAX_FOREIGN_SIZE + 1, |text| text.len());
            Share {
                objects: part.objects,
                size,
            }
        };
        namespaces.into_values().map(measure).collect()
    }

    /// Encodes `view`, unless that takes more than `limit` bytes.
    fn within(&self, limit: usize, question: Question, view: &AddressView) -> Option<String> {
        let objects = view.objects.clone();
        let message = match question.format {
            AnswerFormat::Typed | AnswerFormat::TypedBasic => {
                ServerMessage::View(self.answer(question, view, objects))
            }
            AnswerFormat::Manifests => {
                ServerMessage::Answer(self.answer(question, view, Manifests { objects }))
            }
        };
        let mut buffer = Bounded {
            bytes: Vec::new(),
            limit,
        };
        serde_json::to_writer(&mut buffer, &message).ok()?;
        buffer.bytes.shrink_to_fit();
        String::from_utf8(buffer.bytes).ok()
    }

    fn answer<T>(&self, question: Question, view: &AddressView, objects: T) -> Answer<T> {
        Answer {
            address: question.address,
            objects,
            has_endpoints: view.has_endpoints,
            has_pods: self.pods == PodWatch::On,
        }
    }

    fn warn(&self, question: Question, left_out: &str) {
        if self.warnings.admit() {
            warn!(
                "the answer for {} is too large, and leaves out {left_out}",
                question.address
            );
        }
    }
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
    const FORMATS: [AnswerFormat; 2] = [AnswerFormat::Typed, AnswerFormat::Manifests];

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

    /// The names of the objects in the answer, and whether it has endpoints.
    fn ask(objects: &[Object], address: [u8; 4], format: AnswerFormat) -> (Vec<String>, bool) {
        let question = Question {
            address: address.into(),
            format,
        };
        let text = Encoder::new(PodWatch::On).encode(&objects.iter().cloned().collect(), question);
        assert!(text.len() <= MAX_SERVER_MESSAGE_SIZE);
        let (objects, has_endpoints) = match serde_json::from_str(&text).unwrap() {
            ServerMessage::View(answer) => (answer.objects, answer.has_endpoints),
            ServerMessage::Answer(answer) => (answer.objects.objects, answer.has_endpoints),
            other => panic!("{other:?}"),
        };
        (
            objects
                .iter()
                .map(|object| object.name().to_string())
                .collect(),
            has_endpoints,
        )
    }

    #[test]
    fn a_slice_that_lists_an_address_a_thousand_times_comes_once() {
        let objects = [slice("home", 1, 1), slice("other", 100, 1000)];
        for format in FORMATS {
            assert_eq!(ask(&objects, POD, format).0, ["home/web-1", "other/web-1"]);
        }
    }

    #[test]
    fn a_namespace_that_floods_a_pod_is_left_out() {
        let mut objects = copies(&slice("flood", 100, 1), 600);
        objects.extend([slice("home", 1, 1), slice("other", 2, 1)]);
        for format in FORMATS {
            assert_eq!(ask(&objects, POD, format).0, ["home/web-1", "other/web-1"]);
        }
    }

    #[test]
    fn a_pod_keeps_its_own_large_slices_until_they_pass_the_limit() {
        for (count, kept) in [(50, 51), (600, 1)] {
            let mut objects = copies(&slice("home", 100, 1), count);
            objects.extend(copies(&slice("flood", 100, 1), 40));
            objects.push(pod());
            let (names, _) = ask(&objects, POD, AnswerFormat::Typed);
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
        let answer = ask(&objects, CLUSTER_IP, AnswerFormat::Typed);
        assert_eq!(answer, (vec!["home/web".to_owned()], false));
    }
}
