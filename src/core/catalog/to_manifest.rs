//! Writes objects as manifests, which is how the first version of the protocol carries them.
//!
//! Released sidecars read exactly this, so it is never extended.

use serde_json::{Value, json};

use super::{
    Endpoint, Name, Object, Port, Service, Slice, Source, TrafficPolicy, TunnelTarget, Workload,
    http_route::{BackendRef, GROUP, HttpRoute, Match, Parent, Pattern, Rule},
    manifest::SERVICE_LABEL,
};
use crate::core::{
    access,
    model::{show_port_range, sidecar},
};

impl Object {
    /// This object as a manifest that gives the same decisions.
    pub fn to_json(&self) -> Value {
        let Name { name, namespace } = self.name();
        let metadata = json!({"name": name, "namespace": namespace});
        match self {
            Self::Service(object) => service(object, metadata),
            Self::Slice(object) => slice(object, metadata),
            Self::Route(object) => route(object, metadata),
            Self::Member(object) => pod(object, metadata),
            // That version has no policies. One with no spec admits nobody.
            Self::Policy(_) => json!({"kind": access::KIND, "metadata": metadata}),
        }
    }
}

fn service(service: &Service, mut metadata: Value) -> Value {
    let mut spec = json!({"clusterIPs": service.cluster_ips, "ports": ports(&service.ports)});
    let TrafficPolicy {
        is_headless,
        is_pinned,
        is_local,
        affinity,
    } = service.policy;
    if is_headless {
        spec["clusterIP"] = "None".into();
    }
    if is_pinned {
        metadata["annotations"] = json!({TrafficPolicy::ANNOTATION: "pinned"});
    }
    if is_local {
        spec["internalTrafficPolicy"] = "Local".into();
    }
    if let Some(seconds) = affinity {
        spec["sessionAffinity"] = "ClientIP".into();
        spec["sessionAffinityConfig"] = json!({"clientIP": {"timeoutSeconds": seconds}});
    }
    json!({"kind": "Service", "metadata": metadata, "spec": spec})
}

fn slice(slice: &Slice, mut metadata: Value) -> Value {
    let service = slice.service.as_ref().map(|service| &service.name);
    metadata["labels"] = json!({SERVICE_LABEL: service, Source::LABEL: slice.source.manager()});
    json!({
        "kind": "EndpointSlice",
        "metadata": metadata,
        "ports": ports(&slice.ports),
        "endpoints": list(&slice.endpoints, endpoint),
    })
}

fn ports(ports: &[Port]) -> Vec<Value> {
    let mut entries = Vec::new();
    for port in ports {
        // Empty entries stand in for UDP ports, and keep the others in their places.
        entries.resize(entries.len().max(port.index.into()), json!({}));
        entries.push(json!({
            "name": port.name,
            "port": port.number,
            "appProtocol": port.app_protocol,
        }));
    }
    entries
}

fn endpoint(endpoint: &Endpoint) -> Value {
    let Endpoint {
        address,
        ready,
        serving,
        terminating,
        pod,
        node,
        hints,
    } = endpoint;
    let target = pod
        .as_ref()
        .map(|pod| json!({"name": pod.name.name, "namespace": pod.name.namespace, "uid": pod.uid}));
    let places = |names: &[Box<str>]| list(names, |name| json!({"name": name}));
    let hints = hints
        .as_ref()
        .map(|hints| json!({"forNodes": places(&hints.nodes), "forZones": places(&hints.zones)}));
    json!({
        "addresses": [address],
        "conditions": {"ready": ready, "serving": serving, "terminating": terminating},
        "targetRef": target,
        "nodeName": node,
        "hints": hints,
    })
}

/// A pod's mode travels as an argument of a container that stands for its sidecar.
fn pod(workload: &Workload, metadata: Value) -> Value {
    let ips = list(&workload.ips, |ip| json!({"ip": ip}));
    let mut pod = json!({"kind": "Pod", "metadata": metadata, "status": {"podIPs": ips}});
    let Some(TunnelTarget {
        account,
        port,
        skipped,
    }) = workload.mesh.as_deref()
    else {
        return pod;
    };
    let args = [
        "--mtls=permissive".to_owned(),
        format!("--mesh-port={port}"),
    ];
    let mut containers = vec![json!({"name": sidecar::CONTAINER, "args": args})];
    if !skipped.is_empty() {
        let ranges: Vec<_> = skipped.iter().map(show_port_range).collect();
        let args = [format!("--skip-inbound-ports={}", ranges.join(","))];
        containers.push(json!({"name": sidecar::REDIRECT_CONTAINER, "args": args}));
    }
    pod["spec"] = json!({"serviceAccountName": account, "initContainers": containers});
    pod
}

fn route(route: &HttpRoute, mut metadata: Value) -> Value {
    metadata["creationTimestamp"] = json!(route.created);
    json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "HTTPRoute",
        "metadata": metadata,
        "spec": {"parentRefs": list(&route.parents, parent), "rules": list(&route.rules, rule)},
    })
}

fn parent(parent: &Parent) -> Value {
    json!({
        "group": "",
        "kind": "Service",
        "name": parent.service.name,
        "port": parent.port,
        "sectionName": parent.port_name,
    })
}

fn rule(rule: &Rule) -> Value {
    json!({"matches": list(&rule.matches, condition), "backendRefs": list(&rule.backends, backend)})
}

fn condition(condition: &Match) -> Value {
    let named = |(name, pattern): &(Box<str>, Pattern)| {
        let (kind, value) = pattern.parts();
        json!({"name": name, "type": kind, "value": value})
    };
    let (kind, path) = condition.path.parts();
    json!({
        "path": {"type": kind, "value": if path.is_empty() { "/" } else { path }},
        "method": condition.method,
        "headers": list(&condition.headers, named),
        "queryParams": list(&condition.query, named),
    })
}

fn backend(backend: &BackendRef) -> Value {
    json!({
        "kind": backend.other_kind,
        "name": backend.name.name,
        "port": backend.port,
        "weight": backend.weight,
    })
}

fn list<T>(items: &[T], write: impl Fn(&T) -> Value) -> Value {
    items.iter().map(write).collect()
}
