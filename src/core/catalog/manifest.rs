//! Reads Services, EndpointSlices, Endpoints, routes, AccessPolicies and running Pods out of
//! manifests, and skips every other kind.

use std::{net::IpAddr, sync::Arc};

pub use super::{
    entry::{Entry, check_is_one_object, group, is_built_in, walk},
    service::SERVICE_LABEL,
};
use super::{
    name::Name,
    objects::Object,
    route_manifest,
    running::Workload,
    service::{Endpoint, Hints, Kind, Pod, Port, Service, Slice, Source, TrafficPolicy},
};
use crate::core::{
    access,
    model::{Problem, app_protocol, parse_port},
    yaml::{Node, parse_boolean},
};

/// Kubernetes' default for `sessionAffinityConfig.clientIP.timeoutSeconds`.
const AFFINITY_SECONDS: u32 = 3 * 60 * 60;

/// What one file holds.
#[derive(Debug, Default)]
pub struct Manifest {
    pub objects: Vec<Object>,
    pub warnings: Vec<Problem>,
    /// The namespace of the objects that name none, in place of `default`.
    pub namespace: Option<Arc<str>>,
}

/// Why a scalar of a Service or a slice cannot be read.
#[derive(Debug, thiserror::Error)]
enum ValueError<'a> {
    #[error("{0:?} is not an IP address")]
    Address(&'a str),
    #[error("{0:?} is not a number of seconds")]
    Seconds(&'a str),
    #[error("{0:?} is not TCP, UDP or SCTP; was appProtocol meant?")]
    Protocol(&'a str),
}

/// Reads YAML or JSON: one object, several documents, or a list.
#[cfg(feature = "full")]
pub fn parse(bytes: &[u8], limits: &crate::core::model::Limits) -> Result<Manifest, Problem> {
    let mut manifest = Manifest::default();
    let add = |document| walk(&document, "", &mut |entry| manifest.add(entry));
    crate::core::yaml::pieces(bytes, limits, add)?;
    Ok(manifest)
}

/// Reads one object from the API server, which leaves the kind out of a list's items.
pub fn object(node: &Node, kind: &str) -> Result<Manifest, Problem> {
    let mut manifest = Manifest::default();
    walk(node, kind, &mut |entry| manifest.add(entry))?;
    Ok(manifest)
}

impl Manifest {
    /// Reads one object as an AccessPolicy, whatever it looks like.
    pub(crate) fn of_policy(name: Name, node: &Node) -> Self {
        let mut manifest = Self::default();
        manifest.add_policy(name, node);
        manifest
    }

    pub fn add(&mut self, entry: Entry) -> Result<(), Problem> {
        match entry.declarer() {
            Some(Kind::Service) => self.add_service(entry.node),
            Some(Kind::EndpointSlice) => self.add_slice(entry.node),
            Some(Kind::Endpoints) => self.add_endpoints(entry.node),
            None if entry.is_route() => self.add_route(entry),
            None if entry.is_policy() => {
                let name = self.name(entry.node)?;
                self.add_policy(name, entry.node);
                Ok(())
            }
            None if entry.kind == "pod" => {
                self.add_pod(entry.node);
                Ok(())
            }
            None if entry.kind.is_empty() => {
                let warning = entry
                    .node
                    .problem("skipped: no kind, so not a Kubernetes object");
                self.warnings.push(warning);
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Adds a pod that is running. A pod that only a manifest describes has no status.
    fn add_pod(&mut self, node: &Node) {
        if node.at(&["status"]).is_some()
            && let Ok(name) = self.name(node)
            && let Some(workload) = Workload::read(name, node)
        {
            self.objects.push(Object::Workload(workload.into()));
        }
    }

    fn add_service(&mut self, node: &Node) -> Result<(), Problem> {
        let mut service = Service {
            name: self.name(node)?,
            cluster_ips: Vec::new(),
            ports: Vec::new(),
            policy: self.traffic_policy(node)?,
            is_external_name: spec_says(node, "type", "ExternalName"),
        };
        if let Some(spec) = node.get("spec")? {
            for address in spec
                .list("clusterIPs")?
                .iter()
                .chain(spec.get("clusterIP")?)
            {
                let text = address.scalar_text("clusterIP")?;
                if text.eq_ignore_ascii_case("None") {
                    service.policy.is_headless = true;
                } else if !text.is_empty() {
                    service.cluster_ips.push(address.parse("clusterIP", ip)?);
                }
            }
            service.cluster_ips.sort();
            service.cluster_ips.dedup();
            service.ports = self.ports(spec)?;
        }
        self.objects.push(Object::Service(service.into()));
        Ok(())
    }

    fn traffic_policy(&mut self, service: &Node) -> Result<TrafficPolicy, Problem> {
        let timeout = [
            "spec",
            "sessionAffinityConfig",
            "clientIP",
            "timeoutSeconds",
        ];
        let affinity_seconds = match service.at(&timeout) {
            Some(node) => node.parse("timeoutSeconds", seconds)?,
            None => AFFINITY_SECONDS,
        };
        let mut policy = TrafficPolicy {
            is_local: spec_says(service, "internalTrafficPolicy", "Local"),
            ..TrafficPolicy::default()
        };
        if spec_says(service, "sessionAffinity", "ClientIP") {
            policy.affinity = Some(affinity_seconds);
        }
        if let Some(node) = service.at(&["metadata", "annotations", TrafficPolicy::ANNOTATION]) {
            match TrafficPolicy::pins(node.as_str().unwrap_or_default()) {
                Ok(is_pinned) => policy.is_pinned = is_pinned,
                Err(error) => {
                    self.warnings.push(node.problem(error.to_string()));
                    policy.is_pinned = true;
                }
            }
        }
        Ok(policy)
    }

    fn add_route(&mut self, Entry { kind, node, .. }: Entry) -> Result<(), Problem> {
        let route = route_manifest::read(self.name(node)?, kind.parse().unwrap_or_default(), node)?;
        let flaws = route.why_unapplied().into_iter().chain(route.flaws());
        self.warnings.extend(flaws.map(|why| node.problem(why)));
        self.objects.push(Object::Route(route.into()));
        Ok(())
    }

    fn add_policy(&mut self, name: Name, node: &Node) {
        let policy = access::manifest::read(name, node);
        if let (Some(flaw), Some(message)) = (&policy.flaw, policy.flaw_and_effect()) {
            self.warnings.push(Problem {
                line: flaw.line,
                message,
            });
        }
        self.objects.push(Object::Policy(policy.into()));
    }

    fn add_slice(&mut self, node: &Node) -> Result<(), Problem> {
        let address_type = node.text("addressType")?.unwrap_or_default();
        if address_type.eq_ignore_ascii_case("FQDN") {
            return Ok(());
        }
        let name = self.name(node)?;
        let mut service = None;
        let mut source = Source::Itself;
        if let Some(labels) = metadata(node)?.get("labels")? {
            service = self.identifier(labels, SERVICE_LABEL)?.map(|service| Name {
                name: service,
                namespace: name.namespace.clone(),
            });
            source = Source::of(labels.text(Source::LABEL)?);
        }
        let mut endpoints = Vec::new();
        for entry in node.list("endpoints")? {
            endpoints.extend(slice_endpoint(entry, &name)?);
        }
        endpoints.shrink_to_fit();
        let slice = Slice {
            kind: Kind::EndpointSlice,
            name,
            service,
            source,
            ports: self.ports(node)?,
            endpoints,
        };
        self.objects.push(Object::Slice(slice.into()));
        Ok(())
    }

    /// Adds each subset of an Endpoints object as a slice.
    fn add_endpoints(&mut self, node: &Node) -> Result<(), Problem> {
        let name = self.name(node)?;
        for subset in node.list("subsets")? {
            let slice = Slice {
                kind: Kind::Endpoints,
                name: name.clone(),
                service: Some(name.clone()),
                source: Source::Endpoints,
                endpoints: subset_endpoints(subset, &name)?,
                ports: self.ports(subset)?,
            };
            self.objects.push(Object::Slice(slice.into()));
        }
        Ok(())
    }

    pub fn name(&mut self, object: &Node) -> Result<Name, Problem> {
        let metadata = metadata(object)?;
        let name = self
            .identifier(metadata, "name")?
            .or(self.identifier(metadata, "generateName")?);
        let name = name.ok_or_else(|| metadata.problem("this object has no metadata.name"))?;
        let namespace = self
            .identifier(metadata, "namespace")?
            .or(self.namespace.clone());
        let namespace = namespace.unwrap_or_else(|| "default".into());
        Ok(Name { name, namespace })
    }

    /// Reads a name, and warns of a stray character. Objects are joined by their names, so one
    /// would otherwise part them silently.
    fn identifier(&mut self, parent: &Node, key: &str) -> Result<Option<Arc<str>>, Problem> {
        let Some(node) = parent.get(key)? else {
            return Ok(None);
        };
        let text = node.scalar_text(key)?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        if !text.chars().all(is_allowed) || text.ends_with('.') {
            self.warnings
                .push(node.problem(format!("{key}: {text:?} is not a valid Kubernetes name")));
        }
        if text.is_empty() {
            return Ok(None);
        }
        Ok(Some(lower(text)))
    }

    /// The TCP ports under `parent` that have a number.
    fn ports(&mut self, parent: &Node) -> Result<Vec<Port>, Problem> {
        let mut ports = Vec::new();
        for (index, entry) in (0..=u16::MAX).zip(parent.list("ports")?) {
            let is_tcp = entry.read("protocol", is_tcp)?.unwrap_or(true);
            let number = entry.read("port", parse_port)?;
            let Some(number) = number else {
                continue;
            };
            if !is_tcp {
                continue;
            }
            let app_protocol = entry.text("appProtocol")?;
            if let Some(value) = app_protocol
                && let Some(node) = entry.get("appProtocol")?
                && let Err(doubt) = app_protocol::handling(value)
            {
                self.warnings.push(node.problem(doubt.warning(value)));
            }
            let name = entry
                .text("name")?
                .unwrap_or_default()
                .to_ascii_lowercase()
                .into();
            ports.push(Port {
                name,
                number,
                index,
                app_protocol: app_protocol.map(Arc::from),
            });
        }
        Ok(ports)
    }
}

fn metadata(object: &Node) -> Result<&Node, Problem> {
    object
        .get("metadata")?
        .ok_or_else(|| object.problem("this object has no metadata"))
}

/// Whether `spec.KEY` of a Service is `word`, in any letter case.
fn spec_says(service: &Node, key: &str, word: &str) -> bool {
    let value = service.at(&["spec", key]).and_then(Node::as_str);
    value.unwrap_or_default().trim().eq_ignore_ascii_case(word)
}

/// Reads one endpoint of an EndpointSlice. `None` if its list of addresses is empty.
fn slice_endpoint(entry: &Node, slice: &Name) -> Result<Option<Endpoint>, Problem> {
    let conditions = entry.get("conditions")?;
    let condition = |key| match conditions {
        Some(conditions) => conditions.read(key, parse_boolean),
        None => Ok(None),
    };
    let ready = condition("ready")?.unwrap_or(true);
    let terminating = condition("terminating")?.unwrap_or(false);
    let serving = condition("serving")?.unwrap_or(true);
    let pod = target_pod(entry, slice)?;
    let node = node_name(entry)?;
    let hints = hints(entry)?;
    if entry.get("addresses")?.is_none() {
        return Err(entry.problem("this endpoint has no addresses"));
    }
    // Kubernetes gives the other addresses no meaning, and kube-proxy does not look at them.
    let Some(first) = entry.list("addresses")?.first() else {
        return Ok(None);
    };
    let address = first.parse("addresses", ip)?;
    Ok(Some(Endpoint {
        address,
        ready,
        serving,
        terminating,
        pod,
        node,
        hints,
    }))
}

/// Reads the ready and the unready addresses of one subset of an Endpoints object.
fn subset_endpoints(subset: &Node, object: &Name) -> Result<Vec<Endpoint>, Problem> {
    let mut endpoints = Vec::new();
    for (key, ready) in [("addresses", true), ("notReadyAddresses", false)] {
        for entry in subset.list(key)? {
            let Some(address) = entry.read("ip", ip)? else {
                return Err(entry.problem("this address has no ip"));
            };
            endpoints.push(Endpoint {
                address,
                ready,
                serving: ready,
                terminating: false,
                pod: target_pod(entry, object)?,
                node: node_name(entry)?,
                hints: None,
            });
        }
    }
    Ok(endpoints)
}

/// Reads an endpoint's `targetRef`, if that is a pod.
fn target_pod(endpoint: &Node, slice: &Name) -> Result<Option<Pod>, Problem> {
    let Some(target) = endpoint.get("targetRef")? else {
        return Ok(None);
    };
    if !target
        .text("kind")?
        .unwrap_or("Pod")
        .eq_ignore_ascii_case("Pod")
    {
        return Ok(None);
    }
    let written = target.text("namespace")?.unwrap_or_default();
    // The slice's own namespace is shared rather than copied for each of its endpoints.
    let namespace = if written.is_empty() || written.eq_ignore_ascii_case(&slice.namespace) {
        slice.namespace.clone()
    } else {
        lower(written)
    };
    let name = lower(target.text("name")?.unwrap_or_default());
    Ok(Some(Pod {
        name: Name { name, namespace },
        uid: target.text("uid")?.map(Box::from),
    }))
}

fn node_name(endpoint: &Node) -> Result<Option<Box<str>>, Problem> {
    Ok(endpoint
        .text("nodeName")?
        .map(|name| name.to_ascii_lowercase().into()))
}

fn hints(endpoint: &Node) -> Result<Option<Box<Hints>>, Problem> {
    let Some(hints) = endpoint.get("hints")? else {
        return Ok(None);
    };
    let names = |key| -> Result<_, Problem> {
        let mut names = Vec::new();
        for place in hints.list(key)? {
            names.extend(place.text("name")?.map(Box::from));
        }
        Ok(names.into())
    };
    Ok(Some(Box::new(Hints {
        nodes: names("forNodes")?,
        zones: names("forZones")?,
    })))
}

/// Puts a name in lower case. Kubernetes names have no upper case, so any is a slip.
fn lower(name: &str) -> Arc<str> {
    name.to_ascii_lowercase().into()
}

fn ip(text: &str) -> Result<IpAddr, ValueError<'_>> {
    let address: IpAddr = text.parse().map_err(|_| ValueError::Address(text))?;
    Ok(address.to_canonical())
}

fn seconds(text: &str) -> Result<u32, ValueError<'_>> {
    text.parse().map_err(|_| ValueError::Seconds(text))
}

fn is_tcp(text: &str) -> Result<bool, ValueError<'_>> {
    match &*text.to_ascii_uppercase() {
        "TCP" | "" => Ok(true),
        "UDP" | "SCTP" => Ok(false),
        _ => Err(ValueError::Protocol(text)),
    }
}
