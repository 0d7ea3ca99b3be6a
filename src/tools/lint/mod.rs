//! Finds what is wrong, or will surprise, in Services, their slices, routes, policies and pods.

mod finding;
mod joined;
pub mod load_balancer;
mod overlap;
mod policies;
mod routes;
mod schema;
mod values;
mod waits;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use finding::Remark;
pub use finding::{Code, Finding, Level};
use overlap::{Pods, Selection};

use crate::{
    core::{
        access::AccessPolicy,
        catalog::{
            Catalog, Change, Kind, Name, Object, Port, Source,
            http_route::HttpRoute,
            manifest,
            manifest::{Entry, Manifest},
            workload::Template,
        },
        decide::Place,
        model::{Limits, Problem, app_protocol::handling_or_opaque, parse_port},
        yaml,
        yaml::Node,
    },
    inject::annotations,
    tools::{
        inventory::{Inventory, PodEntry},
        meshes::Survey,
        namespaces::NamespaceDefaults,
    },
};

#[derive(Default)]
pub struct Linter {
    /// How to call kubectl, if the objects come from a cluster.
    kubectl: Option<String>,
    manifest: Manifest,
    sites: HashMap<(Kind, Name), Site>,
    selections: Vec<Selection>,
    selectorless: HashSet<Name>,
    workloads: Vec<Pods>,
    namespaces: NamespaceDefaults,
    routes: Vec<(Arc<HttpRoute>, Site)>,
    /// What the routes name in other namespaces, which is not checked itself.
    neighbours: Vec<Object>,
    policies: Vec<(Arc<AccessPolicy>, Site)>,
    pub inventory: Inventory,
    /// It is kept of files if another mesh is asked about.
    pub survey: Option<Survey>,
    /// Whether a cluster's pods have been read into the inventory, though there may be none.
    pub has_listed_pods: bool,
    findings: Vec<Finding>,
}

/// Where an object stands.
struct Site {
    file: Option<Arc<str>>,
    line: u64,
    /// That of each port's `appProtocol`, or else of the port.
    port_lines: Vec<u64>,
}

impl Linter {
    /// `namespace` is that of the objects which name none.
    pub fn for_files(namespace: Option<&str>) -> Self {
        let manifest = Manifest {
            namespace: namespace.map(Into::into),
            ..Manifest::default()
        };
        Self {
            manifest,
            ..Self::default()
        }
    }

    pub fn for_cluster(kubectl: String) -> Self {
        Self {
            kubectl: Some(kubectl),
            ..Self::default()
        }
    }

    /// A document that cannot be read is a finding, and the next is read all the same.
    pub fn read_file(&mut self, file: &str, bytes: &[u8], limits: &Limits) {
        let file = Some(Arc::from(file));
        let read = yaml::pieces_for_kubectl(bytes, limits, |document| {
            match manifest::check_is_one_object(&document) {
                Ok(()) => self.read(&file, &document, ""),
                Err(problem) => {
                    let fix = "Insert ---, or kubectl drops the first object without a word";
                    self.unreadable(&file, Code::MissingSeparator, problem, fix);
                }
            }
            Ok(())
        });
        if let Err(problem) = read {
            self.unreadable(
                &file,
                Code::Unreadable,
                problem,
                "Mend it; the rest of the file was not checked",
            );
        }
    }

    /// Reports a file that must be rendered first.
    pub fn skip_file(&mut self, file: &str, message: &str, fix: &str, level: Level) {
        let remark = Remark {
            level,
            ..Code::Unrendered.at(0, message, fix)
        };
        self.report(&Some(file.into()), file.to_owned(), remark);
    }

    /// Whether a Service has a selector, so that a cluster makes its slices.
    pub fn has_selector(&self, service: &Name) -> bool {
        self.selections
            .iter()
            .any(|selection| selection.service == *service)
    }

    pub fn read_object(&mut self, object: &Node, kind: &str) {
        self.read(&None, object, kind);
    }

    /// The namespaces of the routes' parents and backends.
    pub fn routed_namespaces(&self) -> BTreeSet<Arc<str>> {
        let services = self.routes.iter().flat_map(|(route, _)| route.services());
        services.map(|service| service.namespace.clone()).collect()
    }

    pub fn read_neighbour(&mut self, object: &Node, kind: &str) {
        self.neighbours.extend(
            manifest::object(object, kind)
                .into_iter()
                .flat_map(|read| read.objects),
        );
    }

    /// The conflicts that the selectors promise for one port of a Service, in words.
    pub fn promised_conflicts(&self, service: &Name, port: u16) -> Vec<String> {
        let all = overlap::conflicts(&self.selections, &self.workloads).into_iter();
        let own = all.filter(|it| {
            it.rivals
                .iter()
                .any(|it| (&it.service, it.port.number) == (service, port))
        });
        own.map(|it| it.to_string()).collect()
    }

    /// The pods' ports that one port of a Service leads to, by its selector.
    pub fn promised_targets(&self, service: &Name, port: u16) -> Vec<(&PodEntry, u16)> {
        let selections = self.selections.iter();
        let own = selections.filter(|each| each.service == *service && each.port.number == port);
        let mut targets = Vec::new();
        for selection in own {
            let pods = self.inventory.pods_in(&selection.service.namespace);
            for pod in pods.filter(|pod| selection.selects(&pod.profile.labels)) {
                let named = pod.profile.ports_named(&selection.target).next();
                targets.extend(
                    named
                        .or(parse_port(&selection.target).ok())
                        .map(|port| (pod, port)),
                );
            }
        }
        targets
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<AccessPolicy>> {
        self.policies.iter().map(|(policy, _)| policy)
    }

    /// How many Services and slices have been read.
    pub fn objects(&self) -> usize {
        self.sites.len()
    }

    /// In the order of their files and lines.
    pub fn finish(mut self) -> Vec<Finding> {
        let catalog: Catalog = self.manifest.objects.iter().cloned().collect();
        let mut routable = catalog.clone();
        routable.apply(&Change {
            removed: Vec::new(),
            added: std::mem::take(&mut self.neighbours),
        });
        for (route, Site { file, line, .. }) in std::mem::take(&mut self.routes) {
            for remark in routes::check(&routable, &route, line) {
                self.report(&file, route.to_string(), remark);
            }
        }
        for (policy, Site { file, line, .. }) in std::mem::take(&mut self.policies) {
            let surroundings = policies::Surroundings {
                inventory: &self.inventory,
                selections: &self.selections,
                knows_pods: self.has_listed_pods || !self.inventory.pods.is_empty(),
            };
            for remark in surroundings.check(&policy, line) {
                self.report(&file, format!("AccessPolicy {}", policy.name), remark);
            }
        }
        for (kind, name, index, remark) in joined::check(&self, &catalog) {
            let site = self.sites.get(&(kind, name.clone()));
            let line = site.map_or(0, |it| {
                it.port_lines
                    .get(usize::from(index))
                    .copied()
                    .unwrap_or(it.line)
            });
            let file = site.and_then(|it| it.file.clone());
            self.report(&file, format!("{kind} {name}"), Remark { line, ..remark });
        }
        self.findings.sort();
        self.findings.dedup();
        self.findings
    }

    fn read(&mut self, file: &Option<Arc<str>>, document: &Node, kind: &str) {
        let walked = manifest::walk(document, kind, &mut |entry| {
            if let Ok(name) = self.manifest.name(entry.node) {
                if let Some(survey) = &mut self.survey {
                    survey.add(name.clone(), entry, file.clone());
                }
                self.inventory.add(name, entry);
            }
            let remarks = match (entry.declarer(), Template::of(entry)) {
                (Some(kind), _) => self.declarer(file, kind, entry),
                (None, Some(template)) => self.workload(entry, template),
                (None, None) if entry.is_route() || entry.is_policy() => {
                    self.route_or_policy(file, entry)
                }
                (None, None) if entry.kind == "namespace" => self.namespace(entry),
                (None, None) => Vec::from_iter(schema::misspelt_kind(entry)),
            };
            if !remarks.is_empty() {
                let kind = entry
                    .declarer()
                    .map(Kind::as_str)
                    .or(entry.node.text("kind")?)
                    .unwrap_or(kind);
                let name =
                    self.manifest
                        .name(entry.node)
                        .map_or("with no name".to_owned(), |name| match entry.kind {
                            "namespace" => name.name.to_string(),
                            _ => name.to_string(),
                        });
                remarks
                    .into_iter()
                    .for_each(|it| self.report(file, format!("{kind} {name}"), it));
            }
            Ok(())
        });
        if let Err(problem) = walked {
            self.unreadable(
                file,
                Code::Unreadable,
                problem,
                "Make it a Kubernetes object, or leave the file out",
            );
        }
        self.manifest.warnings.clear();
    }

    fn route_or_policy(&mut self, file: &Option<Arc<str>>, entry: Entry) -> Vec<Remark> {
        let earlier = self.manifest.objects.len();
        if let Err(Problem { line, message }) = self.manifest.add(entry) {
            return vec![Code::InvalidField.at(
                line,
                message,
                "Mend it; the proxy cannot read the object",
            )];
        }
        let site = Site {
            file: file.clone(),
            line: entry.node.line,
            port_lines: Vec::new(),
        };
        match self.manifest.objects.get(earlier) {
            Some(Object::Route(route)) => self.routes.push((route.clone(), site)),
            Some(Object::Policy(policy)) => self.policies.push((policy.clone(), site)),
            _ => {}
        }
        Vec::new()
    }

    fn declarer(&mut self, file: &Option<Arc<str>>, kind: Kind, entry: Entry) -> Vec<Remark> {
        let mut remarks = if file.is_some() {
            schema::check(kind, entry.node)
        } else {
            Vec::new()
        };
        remarks.extend(routes::annotation(entry.node).filter(|_| kind == Kind::Service));
        let earlier = self.manifest.objects.len();
        if let Err(Problem { line, message }) = self.manifest.add(entry)
            && remarks.iter().all(|it| it.line != line)
        {
            remarks.push(Code::InvalidField.at(
                line,
                message,
                "Mend it; the proxy cannot read the object",
            ));
        }
        for (subset, object) in self.manifest.objects[earlier..].to_vec().iter().enumerate() {
            let holder = match kind {
                Kind::Service => entry.node.at(&["spec"]),
                Kind::EndpointSlice => Some(entry.node),
                Kind::Endpoints => entry
                    .node
                    .at(&["subsets"])
                    .and_then(|it| it.items().get(subset)),
            };
            let nodes = holder
                .and_then(|it| it.at(&["ports"]))
                .map_or(&[][..], Node::items);
            let port_lines = nodes
                .iter()
                .map(|it| it.at(&["appProtocol"]).unwrap_or(it).line)
                .collect();
            let site = Site {
                file: file.clone(),
                line: entry.node.line,
                port_lines,
            };
            if subset == 0
                && let Some(Site {
                    file: Some(file),
                    line,
                    ..
                }) = self.sites.insert((kind, object.name().clone()), site)
            {
                let message = format!(
                    "it is also at {file}:{line}. kubectl keeps the later, and the proxy reads both"
                );
                remarks.push(Code::DuplicateObject.at(
                    entry.node.line,
                    message,
                    "Remove or rename one",
                ));
            }
            for port in object.ports() {
                let Some(node) = nodes.get(usize::from(port.index)) else {
                    continue;
                };
                remarks.extend(self.port(entry.node, kind, object, port, node));
            }
        }
        remarks
    }

    fn port(
        &mut self,
        whole: &Node,
        kind: Kind,
        object: &Object,
        port: &Port,
        node: &Node,
    ) -> Vec<Remark> {
        let text =
            |node: &Node, keys: &[&str]| node.at(keys).and_then(Node::as_str).map(str::to_owned);
        let target = text(node, &["targetPort"]).filter(|it| !it.is_empty() && it != "0");
        let target = target.unwrap_or_else(|| port.number.to_string());
        match object {
            // Nobody can edit the API server's own.
            _ if object.name().to_string() == "default/kubernetes" => return Vec::new(),
            // It only repeats its Service.
            Object::Slice(slice) if slice.source == Source::Service => return Vec::new(),
            Object::Slice(_) | Object::Route(_) | Object::Member(_) | Object::Policy(_) => {}
            Object::Service(_)
                if text(whole, &["spec", "type"]).as_deref() == Some("ExternalName") =>
            {
                return Vec::new();
            }
            Object::Service(service) => {
                let selector = whole
                    .at(&["spec", "selector"])
                    .map(Node::strings)
                    .unwrap_or_default();
                let service = service.name.clone();
                let port = port.clone();
                let target = target.clone();
                if selector.is_empty() {
                    self.selectorless.insert(service);
                } else {
                    self.selections.push(Selection {
                        service,
                        port,
                        selector,
                        target,
                    });
                }
            }
        }
        let place = Place::new(kind, object.name(), port);
        let set = |value: &str| self.set(&place, value);
        let written = node.at(&["appProtocol"]);
        let subject = values::Subject {
            line: written.unwrap_or(node).line,
            number: port.number,
            target: parse_port(&target).ok(),
            is_fronted: load_balancer::may_front(whole),
            value: written.and_then(Node::as_str),
            set: &set,
        };
        let mut remarks: Vec<_> = values::check(&subject).into_iter().collect();
        if kind == Kind::Service && handling_or_opaque(port.app_protocol.as_deref()).is_http() {
            remarks.extend(load_balancer::check(whole, port, &set));
        }
        remarks
    }

    fn namespace(&mut self, entry: Entry) -> Vec<Remark> {
        let line = entry
            .node
            .at(&["metadata"])
            .map_or(0, |metadata| metadata.line);
        let remark = |cause| Code::BadAnnotation.at(line, cause, "Mend it, or take it out");
        self.namespaces.add(entry).into_iter().map(remark).collect()
    }

    fn workload(&mut self, entry: Entry, template: Template) -> Vec<Remark> {
        let namespace = self
            .manifest
            .name(entry.node)
            .ok()
            .map(|name| name.namespace);
        let options = self
            .namespaces
            .options(namespace.as_deref().unwrap_or_default(), template);
        if let Some(namespace) = namespace {
            self.workloads.push(Pods {
                namespace,
                labels: template.metadata("labels"),
                ports: template.ports(),
            });
        }
        let mut remarks = Vec::new();
        if let Ok(options) = &options {
            remarks.extend(waits::check(template, options));
        }
        if let Err(cause) = options {
            let line = template
                .0
                .at(&["metadata", "annotations"])
                .map_or(0, |it| it.line);
            remarks.push(Code::BadAnnotation.at(
                line,
                cause,
                "Mend it, or injection refuses the pod",
            ));
        }
        let own = entry
            .node
            .at(&["metadata", "annotations"])
            .filter(|_| entry.kind != "pod");
        for (key, node) in own.and_then(|it| it.pairs("").ok()).into_iter().flatten() {
            if key.starts_with(annotations::PREFIX) {
                let message = format!("annotation {key} does nothing here");
                remarks.push(Code::BadAnnotation.at(
                    node.line,
                    message,
                    "Move it to the pod template",
                ));
            }
        }
        remarks
    }

    /// How to give a port this value.
    fn set(&self, place: &Place, value: &str) -> String {
        match &self.kubectl {
            Some(kubectl) => place.patch(value, kubectl),
            None => format!("set appProtocol: {value} on {place}"),
        }
    }

    fn unreadable(&mut self, file: &Option<Arc<str>>, code: Code, problem: Problem, fix: &str) {
        let object = file.as_deref().unwrap_or_default().to_owned();
        self.report(file, object, code.at(problem.line, problem.message, fix));
    }

    fn report(&mut self, file: &Option<Arc<str>>, object: String, remark: Remark) {
        let Remark {
            line,
            level,
            code,
            message,
            fix,
        } = remark;
        let file = file.clone();
        let line = Some(line).filter(|line| *line > 0);
        self.findings.push(Finding {
            file,
            line,
            object,
            level,
            code,
            message,
            fix,
        });
    }
}
