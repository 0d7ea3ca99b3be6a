//! Reads Services, EndpointSlices and Endpoints out of manifests, and skips every other kind.

use std::{net::IpAddr, sync::Arc};

use super::{Endpoint, Kind, Name, Object, Pod, Port, Service, Slice};
use crate::{
    model::{Limits, Problem, app_protocol, parse_port},
    yaml::{self, Node, Value, boolean},
};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// What one file holds.
#[derive(Debug, Default)]
pub struct Manifest {
    pub objects: Vec<Object>,
    pub warnings: Vec<Problem>,
}

/// Reads YAML or JSON: one object, several documents, or a list.
pub fn parse(bytes: &[u8], limits: &Limits) -> Result<Manifest, Problem> {
    let mut manifest = Manifest::default();
    yaml::documents(bytes, limits, |document| manifest.add(&document, None))?;
    Ok(manifest)
}

/// Reads one object from the API server, which leaves the kind out of a list's items.
pub fn object(node: &Node, kind: &str) -> Result<Manifest, Problem> {
    let mut manifest = Manifest::default();
    manifest.add(node, Some(kind))?;
    Ok(manifest)
}

/// kubectl would silently drop the first of two objects that have no `---` between them.
pub fn check_is_one_object(node: &Node) -> Result<(), Problem> {
    if node.entries("kind").nth(1).is_some() && node.entries("metadata").nth(1).is_some() {
        let repeats = ["apiVersion", "kind"].iter().filter_map(|key| node.entries(key).nth(1));
        let start = repeats.min_by_key(|repeat| repeat.line).unwrap_or(node);
        return Err(start.problem("a second object begins here; insert a line of --- before it"));
    }
    Ok(())
}

impl Manifest {
    /// `implied` is the kind of the items of a typed list, which the API server leaves out of them.
    fn add(&mut self, node: &Node, implied: Option<&str>) -> Result<(), Problem> {
        match &node.value {
            Value::Null => return Ok(()),
            Value::Scalar(_) => return Err(node.problem("expected a Kubernetes object")),
            Value::List(items) => {
                let mut objects =
                    items.iter().filter(|item| !matches!(item.value, Value::Scalar(_)));
                return objects.try_for_each(|item| self.add(item, implied));
            }
            Value::Map(_) => {}
        }
        check_is_one_object(node)?;
        let Some(kind) = node.text("kind")?.or(implied).map(str::to_ascii_lowercase) else {
            if node.get("metadata")?.is_some() {
                return Err(node.problem("this object has no kind"));
            }
            self.warnings.push(node.problem("skipped: no kind, so not a Kubernetes object"));
            return Ok(());
        };
        // Other API groups reuse the names: Knative has a Service too.
        let group = node.text("apiVersion")?.and_then(|it| it.split_once('/')).map(|(it, _)| it);
        if group.is_some_and(|group| {
            !["core", "discovery.k8s.io"].iter().any(|it| it.eq_ignore_ascii_case(group))
        }) {
            return Ok(());
        }
        if let Some(item_kind) = kind.strip_suffix("list") {
            let implied = Some(item_kind).filter(|kind| !kind.is_empty());
            return node.list("items")?.iter().try_for_each(|item| self.add(item, implied));
        }
        match kind.parse() {
            Ok(Kind::Service) => self.add_service(node),
            Ok(Kind::EndpointSlice) => self.add_slice(node),
            Ok(Kind::Endpoints) => self.add_endpoints(node),
            Err(_) => Ok(()),
        }
    }

    fn add_service(&mut self, node: &Node) -> Result<(), Problem> {
        let mut service =
            Service { name: self.name(node)?, cluster_ips: Vec::new(), ports: Vec::new() };
        if let Some(spec) = node.get("spec")? {
            for address in spec.list("clusterIPs")?.iter().chain(spec.get("clusterIP")?) {
                service.cluster_ips.extend(address.scalar("clusterIP", cluster_ip)?);
            }
            service.cluster_ips.sort();
            service.cluster_ips.dedup();
            service.ports = self.ports(spec)?;
        }
        self.objects.push(Object::Service(service.into()));
        Ok(())
    }

    fn add_slice(&mut self, node: &Node) -> Result<(), Problem> {
        if node.text("addressType")?.is_some_and(|it| it.eq_ignore_ascii_case("FQDN")) {
            return Ok(());
        }
        let name = self.name(node)?;
        let labels = metadata(node)?.get("labels")?;
        let service = labels.map_or(Ok(None), |labels| self.identifier(labels, SERVICE_LABEL))?;
        let service = service.map(|it| Name { name: it, namespace: name.namespace.clone() });
        let mut endpoints = Vec::new();
        for entry in node.list("endpoints")? {
            let conditions = entry.get("conditions")?;
            let condition = |key| conditions.map_or(Ok(None), |all| all.read(key, boolean));
            let ready = condition("ready")?.unwrap_or(true);
            let terminating = condition("terminating")?.unwrap_or(false);
            let pod = pod(entry, &name)?;
            if entry.get("addresses")?.is_none() {
                return Err(entry.problem("this endpoint has no addresses"));
            }
            for address in entry.list("addresses")? {
                let address = address.scalar("addresses", ip)?;
                endpoints.push(Endpoint { address, ready, terminating, pod: pod.clone() });
            }
        }
        let (kind, ports) = (Kind::EndpointSlice, self.ports(node)?);
        self.objects.push(Object::Slice(Slice { kind, name, service, ports, endpoints }.into()));
        Ok(())
    }

    fn add_endpoints(&mut self, node: &Node) -> Result<(), Problem> {
        let name = self.name(node)?;
        for subset in node.list("subsets")? {
            let mut endpoints = Vec::new();
            for (key, ready) in [("addresses", true), ("notReadyAddresses", false)] {
                for entry in subset.list(key)? {
                    let address = entry.read("ip", ip)?;
                    let address = address.ok_or_else(|| entry.problem("this address has no ip"))?;
                    let pod = pod(entry, &name)?;
                    endpoints.push(Endpoint { address, ready, terminating: false, pod });
                }
            }
            let (kind, name, service) = (Kind::Endpoints, name.clone(), Some(name.clone()));
            let ports = self.ports(subset)?;
            self.objects
                .push(Object::Slice(Slice { kind, name, service, ports, endpoints }.into()));
        }
        Ok(())
    }

    fn name(&mut self, object: &Node) -> Result<Name, Problem> {
        let metadata = metadata(object)?;
        let name =
            self.identifier(metadata, "name")?.or(self.identifier(metadata, "generateName")?);
        let name = name.ok_or_else(|| metadata.problem("this object has no metadata.name"))?;
        let namespace = self.identifier(metadata, "namespace")?.unwrap_or_else(|| "default".into());
        Ok(Name { name, namespace })
    }

    /// Objects are joined by their names, so a stray character would part them without a word.
    fn identifier(&mut self, parent: &Node, key: &str) -> Result<Option<Arc<str>>, Problem> {
        let Some(node) = parent.get(key)? else { return Ok(None) };
        let text = node.scalar(key, Ok)?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        if !text.chars().all(is_allowed) || text.ends_with('.') {
            self.warnings
                .push(node.problem(format!("{key}: {text:?} is not a valid Kubernetes name")));
        }
        Ok((!text.is_empty()).then(|| lower(text)))
    }

    /// The TCP ports under `parent` that have a number.
    fn ports(&mut self, parent: &Node) -> Result<Vec<Port>, Problem> {
        let mut ports = Vec::new();
        for entry in parent.list("ports")? {
            let is_tcp = entry.read("protocol", is_tcp)?.unwrap_or(true);
            let Some(number) = entry.read("port", parse_port)?.filter(|_| is_tcp) else { continue };
            let app_protocol = entry.text("appProtocol")?;
            if let Some((value, node)) = app_protocol.zip(entry.get("appProtocol")?)
                && let Err(doubt) = app_protocol::handling(value)
            {
                self.warnings.push(node.problem(doubt.warning(value)));
            }
            let name = entry.text("name")?.unwrap_or_default().to_ascii_lowercase().into();
            ports.push(Port { name, number, app_protocol: app_protocol.map(Arc::from) });
        }
        Ok(ports)
    }
}

fn metadata(object: &Node) -> Result<&Node, Problem> {
    object.get("metadata")?.ok_or_else(|| object.problem("this object has no metadata"))
}

fn pod(endpoint: &Node, slice: &Name) -> Result<Option<Pod>, Problem> {
    let Some(target) = endpoint.get("targetRef")? else { return Ok(None) };
    if target.text("kind")?.is_some_and(|kind| !kind.eq_ignore_ascii_case("Pod")) {
        return Ok(None);
    }
    let namespace = target.text("namespace")?;
    let namespace =
        namespace.filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case(&slice.namespace));
    let name = Name {
        name: lower(target.text("name")?.unwrap_or_default()),
        namespace: namespace.map_or_else(|| slice.namespace.clone(), lower),
    };
    Ok(Some(Pod { name, uid: target.text("uid")?.map(Box::from) }))
}

/// Kubernetes names have no upper case, so it can only be a slip.
fn lower(name: &str) -> Arc<str> {
    name.to_ascii_lowercase().into()
}

fn ip(text: &str) -> Result<IpAddr, String> {
    let address = text.parse().map_err(|_| format!("{text:?} is not an IP address"));
    address.map(|address: IpAddr| address.to_canonical())
}

fn cluster_ip(text: &str) -> Result<Option<IpAddr>, String> {
    if text.is_empty() || text.eq_ignore_ascii_case("None") { Ok(None) } else { ip(text).map(Some) }
}

fn is_tcp(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_uppercase() {
        "TCP" | "" => Ok(true),
        "UDP" | "SCTP" => Ok(false),
        _ => Err(format!("{text:?} is not TCP, UDP or SCTP; was appProtocol meant?")),
    }
}
