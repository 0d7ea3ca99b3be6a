//! Reads Services, EndpointSlices, Endpoints, routes, AccessPolicies and running Pods out of
//! manifests, and skips every other kind.

use std::{net::IpAddr, sync::Arc};

use super::{
    Endpoint, Hints, Kind, Name, Object, Pod, Port, Service, Slice, Source, TrafficPolicy,
    Workload, http_route, http_route::RouteKind, route_manifest,
};
use crate::core::{
    access,
    model::{Problem, app_protocol, parse_port},
    yaml::{Node, Value, boolean},
};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Kubernetes' own default.
const AFFINITY_SECONDS: u32 = 3 * 60 * 60;

/// What one file holds.
#[derive(Debug, Default)]
pub struct Manifest {
    pub objects: Vec<Object>,
    pub warnings: Vec<Problem>,
    /// Of the objects that name none, in place of `default`.
    pub namespace: Option<Arc<str>>,
}

/// One Kubernetes object, of any kind.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// In lower case. Empty if the mapping has none, and so is no object.
    pub kind: &'a str,
    /// The API group, which is empty for the core.
    pub group: &'a str,
    pub node: &'a Node,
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

/// Calls `visit` with each object of a document. `implied` is the kind of those that name none.
pub fn walk(
    node: &Node,
    implied: &str,
    visit: &mut impl FnMut(Entry) -> Result<(), Problem>,
) -> Result<(), Problem> {
    match &node.value {
        Value::Null => return Ok(()),
        Value::Scalar { .. } => return Err(node.problem("expected a Kubernetes object")),
        Value::List(items) => {
            let mut objects = items
                .iter()
                .filter(|it| !matches!(it.value, Value::Scalar { .. }));
            return objects.try_for_each(|item| walk(item, implied, visit));
        }
        Value::Map(_) => {}
    }
    check_is_one_object(node)?;
    let kind = &node.text("kind")?.unwrap_or(implied).to_ascii_lowercase();
    if kind.is_empty() && node.get("metadata")?.is_some() {
        return Err(node.problem("this object has no kind"));
    }
    let version = if kind.is_empty() {
        None
    } else {
        node.text("apiVersion")?
    };
    let entry = Entry {
        kind,
        group: group(version),
        node,
    };
    let is_known = is_built_in(entry.group) || is_gateway_api(entry.group) || is_own(entry.group);
    match kind.strip_suffix("list").filter(|_| is_known) {
        Some(kind) => node
            .list("items")?
            .iter()
            .try_for_each(|item| walk(item, kind, visit)),
        None => visit(entry),
    }
}

pub fn group(api_version: Option<&str>) -> &str {
    api_version
        .and_then(|it| it.split_once('/'))
        .map_or("", |(group, _)| group)
}

/// Other API groups reuse the names: Knative has a Service too, and Volcano a Job.
pub fn is_built_in(group: &str) -> bool {
    ["", "core", "discovery.k8s.io", "apps", "batch"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(group))
}

fn is_gateway_api(group: &str) -> bool {
    group.eq_ignore_ascii_case(http_route::GROUP)
}

fn is_own(group: &str) -> bool {
    group.eq_ignore_ascii_case(access::GROUP)
}

impl Entry<'_> {
    /// Whether it is an AccessPolicy, or may have been meant as one: a slip in its kind or in its
    /// group must not leave pods open. Other projects have a kind of that name too.
    pub fn is_policy(&self) -> bool {
        let is_near = || strsim::levenshtein(&self.group.to_ascii_lowercase(), access::GROUP) <= 3;
        let has_kind = self.kind.eq_ignore_ascii_case(access::KIND);
        is_own(self.group) || (has_kind && (self.group.is_empty() || is_near()))
    }

    /// Whether it is an HTTPRoute or a GRPCRoute for a Service. Linkerd has a kind of that name too.
    pub fn is_route(&self) -> bool {
        self.kind.parse::<RouteKind>().is_ok()
            && (self.group.is_empty() || is_gateway_api(self.group))
            && route_manifest::concerns_services(self.node)
    }

    /// Its kind, if that can declare a protocol.
    pub fn declarer(&self) -> Option<Kind> {
        self.kind.parse().ok().filter(|_| is_built_in(self.group))
    }
}

/// kubectl would silently drop the first of two objects that have no `---` between them.
pub fn check_is_one_object(node: &Node) -> Result<(), Problem> {
    if node.entries("kind").nth(1).is_some() && node.entries("metadata").nth(1).is_some() {
        let repeats = ["apiVersion", "kind"]
            .iter()
            .filter_map(|key| node.entries(key).nth(1));
        let start = repeats.min_by_key(|repeat| repeat.line).unwrap_or(node);
        return Err(start.problem("a second object begins here; insert a line of --- before it"));
    }
    Ok(())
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
            None if entry.kind == "pod" && entry.node.at(&["status"]).is_some() => {
                let workload = self
                    .name(entry.node)
                    .ok()
                    .and_then(|name| Workload::read(name, entry.node));
                self.objects
                    .extend(workload.map(|it| Object::Member(it.into())));
                Ok(())
            }
            None => {
                let skipped = || {
                    entry
                        .node
                        .problem("skipped: no kind, so not a Kubernetes object")
                };
                self.warnings.extend(entry.kind.is_empty().then(skipped));
                Ok(())
            }
        }
    }

    fn add_service(&mut self, node: &Node) -> Result<(), Problem> {
        let name = self.name(node)?;
        let policy = self.policy(node)?;
        let kind = node.at(&["spec", "type"]).and_then(Node::as_str);
        let is_external_name =
            kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("ExternalName"));
        let mut service = Service {
            name,
            cluster_ips: Vec::new(),
            ports: Vec::new(),
            policy,
            is_external_name,
        };
        if let Some(spec) = node.get("spec")? {
            for address in spec
                .list("clusterIPs")?
                .iter()
                .chain(spec.get("clusterIP")?)
            {
                service.policy.is_headless |= address
                    .scalar("clusterIP", Ok)?
                    .eq_ignore_ascii_case("None");
                service
                    .cluster_ips
                    .extend(address.scalar("clusterIP", cluster_ip)?);
            }
            service.cluster_ips.sort();
            service.cluster_ips.dedup();
            service.ports = self.ports(spec)?;
        }
        self.objects.push(Object::Service(service.into()));
        Ok(())
    }

    fn policy(&mut self, service: &Node) -> Result<TrafficPolicy, Problem> {
        let says = |key, word: &str| {
            let value = service.at(&["spec", key]).and_then(Node::as_str);
            value.is_some_and(|it| it.trim().eq_ignore_ascii_case(word))
        };
        let seconds = service.at(&[
            "spec",
            "sessionAffinityConfig",
            "clientIP",
            "timeoutSeconds",
        ]);
        let number = |it: &str| {
            it.parse()
                .map_err(|_| format!("{it:?} is not a number of seconds"))
        };
        let seconds = seconds
            .map(|it| it.scalar("timeoutSeconds", number))
            .transpose()?;
        let mut is_pinned = false;
        if let Some(node) = service.at(&["metadata", "annotations", TrafficPolicy::ANNOTATION]) {
            let pins = TrafficPolicy::pins(node.as_str().unwrap_or_default());
            is_pinned = pins
                .map_err(|cause| self.warnings.push(node.problem(cause)))
                .unwrap_or(true);
        }
        Ok(TrafficPolicy {
            is_headless: false,
            is_pinned,
            is_local: says("internalTrafficPolicy", "Local"),
            affinity: says("sessionAffinity", "ClientIP")
                .then(|| seconds.unwrap_or(AFFINITY_SECONDS)),
        })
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
        if node
            .text("addressType")?
            .is_some_and(|it| it.eq_ignore_ascii_case("FQDN"))
        {
            return Ok(());
        }
        let name = self.name(node)?;
        let labels = metadata(node)?.get("labels")?;
        let service = labels.map_or(Ok(None), |labels| self.identifier(labels, SERVICE_LABEL))?;
        let service = service.map(|it| Name {
            name: it,
            namespace: name.namespace.clone(),
        });
        let source = Source::of(labels.map_or(Ok(None), |labels| labels.text(Source::LABEL))?);
        let mut endpoints = Vec::new();
        for entry in node.list("endpoints")? {
            let conditions = entry.get("conditions")?;
            let condition = |key| conditions.map_or(Ok(None), |all| all.read(key, boolean));
            let ready = condition("ready")?.unwrap_or(true);
            let terminating = condition("terminating")?.unwrap_or(false);
            let serving = condition("serving")?.unwrap_or(true);
            let pod = pod(entry, &name)?;
            let node = node_name(entry)?;
            let hints = hints(entry)?;
            if entry.get("addresses")?.is_none() {
                return Err(entry.problem("this endpoint has no addresses"));
            }
            // Kubernetes gives the others no meaning, and kube-proxy does not look at them.
            if let Some(address) = entry.list("addresses")?.first() {
                let address = address.scalar("addresses", ip)?;
                endpoints.push(Endpoint {
                    address,
                    ready,
                    serving,
                    terminating,
                    pod,
                    node,
                    hints,
                });
            }
        }
        endpoints.shrink_to_fit();
        let kind = Kind::EndpointSlice;
        let ports = self.ports(node)?;
        self.objects.push(Object::Slice(
            Slice {
                kind,
                name,
                service,
                source,
                ports,
                endpoints,
            }
            .into(),
        ));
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
                    let node = node_name(entry)?;
                    let serving = ready;
                    let terminating = false;
                    endpoints.push(Endpoint {
                        address,
                        ready,
                        serving,
                        terminating,
                        pod,
                        node,
                        hints: None,
                    });
                }
            }
            let kind = Kind::Endpoints;
            let name = name.clone();
            let service = Some(name.clone());
            let source = Source::Endpoints;
            let ports = self.ports(subset)?;
            self.objects.push(Object::Slice(
                Slice {
                    kind,
                    name,
                    service,
                    source,
                    ports,
                    endpoints,
                }
                .into(),
            ));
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

    /// Objects are joined by their names, so a stray character would part them without a word.
    fn identifier(&mut self, parent: &Node, key: &str) -> Result<Option<Arc<str>>, Problem> {
        let Some(node) = parent.get(key)? else {
            return Ok(None);
        };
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
        for (index, entry) in (0..=u16::MAX).zip(parent.list("ports")?) {
            let is_tcp = entry.read("protocol", is_tcp)?.unwrap_or(true);
            let Some(number) = entry.read("port", parse_port)?.filter(|_| is_tcp) else {
                continue;
            };
            let app_protocol = entry.text("appProtocol")?;
            if let Some((value, node)) = app_protocol.zip(entry.get("appProtocol")?)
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

fn pod(endpoint: &Node, slice: &Name) -> Result<Option<Pod>, Problem> {
    let Some(target) = endpoint.get("targetRef")? else {
        return Ok(None);
    };
    if target
        .text("kind")?
        .is_some_and(|kind| !kind.eq_ignore_ascii_case("Pod"))
    {
        return Ok(None);
    }
    let namespace = target.text("namespace")?;
    let namespace =
        namespace.filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case(&slice.namespace));
    let name = Name {
        name: lower(target.text("name")?.unwrap_or_default()),
        namespace: namespace.map_or_else(|| slice.namespace.clone(), lower),
    };
    Ok(Some(Pod {
        name,
        uid: target.text("uid")?.map(Box::from),
    }))
}

fn node_name(endpoint: &Node) -> Result<Option<Box<str>>, Problem> {
    Ok(endpoint
        .text("nodeName")?
        .map(|it| it.to_ascii_lowercase().into()))
}

fn hints(endpoint: &Node) -> Result<Option<Box<Hints>>, Problem> {
    let Some(hints) = endpoint.get("hints")? else {
        return Ok(None);
    };
    let names = |key| -> Result<_, Problem> {
        let each = hints
            .list(key)?
            .iter()
            .filter_map(|it| it.text("name").transpose());
        each.map(|name| Ok(name?.into())).collect()
    };
    Ok(Some(Box::new(Hints {
        nodes: names("forNodes")?,
        zones: names("forZones")?,
    })))
}

/// Kubernetes names have no upper case, so it can only be a slip.
fn lower(name: &str) -> Arc<str> {
    name.to_ascii_lowercase().into()
}

fn ip(text: &str) -> Result<IpAddr, String> {
    let address = text
        .parse()
        .map_err(|_| format!("{text:?} is not an IP address"));
    address.map(|address: IpAddr| address.to_canonical())
}

fn cluster_ip(text: &str) -> Result<Option<IpAddr>, String> {
    if text.is_empty() || text.eq_ignore_ascii_case("None") {
        Ok(None)
    } else {
        ip(text).map(Some)
    }
}

fn is_tcp(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_uppercase() {
        "TCP" | "" => Ok(true),
        "UDP" | "SCTP" => Ok(false),
        _ => Err(format!(
            "{text:?} is not TCP, UDP or SCTP; was appProtocol meant?"
        )),
    }
}
