//! What other meshes read of Services, pods and namespaces, from manifests or a cluster.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::json;

use super::{Annotations, Hint, Mesh, PortFacts, hints};
use crate::{
    core::{
        catalog::{
            Kind, Name,
            manifest::{Entry, is_built_in},
            workload::{Template, path_to_pod},
        },
        decide::Place,
        model::{parse_port, shell_word},
        yaml::Node,
    },
    kube::{Api, ApiError, DAEMON_SETS, DEPLOYMENTS, NAMESPACES, PODS, SERVICES, STATEFUL_SETS},
    tools::{lint::load_balancer, output::tell, source},
};

#[derive(Default)]
pub struct Survey {
    pub services: Vec<SurveyedService>,
    /// By namespace.
    pub workloads: BTreeMap<Arc<str>, Vec<Workload>>,
    pub namespaces: BTreeMap<Arc<str>, Annotations>,
    /// How many running pods have each mesh's sidecar.
    pub sidecars: BTreeMap<Mesh, usize>,
}

pub struct SurveyedService {
    pub name: Name,
    pub annotations: Annotations,
    file: Option<Arc<str>>,
    selector: BTreeMap<String, String>,
    is_headless: bool,
    may_be_fronted: bool,
    has_load_balancer_settings: bool,
    ports: Vec<DeclaredPort>,
}

struct DeclaredPort {
    place: Place,
    name: String,
    /// A number or a name.
    target: String,
    line: u64,
}

/// A pod's template, or a pod that has none.
pub struct Workload {
    /// In lower case.
    pub kind: String,
    pub name: Name,
    pub annotations: Annotations,
    pub ports: Vec<ContainerPort>,
    /// Whether another object makes it, so that it is not to be edited.
    pub is_owned: bool,
    pub labels: BTreeMap<String, String>,
}

pub struct ContainerPort {
    name: String,
    pub number: u16,
    image: String,
}

/// One TCP port of a Service, joined with what stands behind it.
pub struct SurveyedPort<'a> {
    pub service: &'a Name,
    pub place: &'a Place,
    pub file: Option<Arc<str>>,
    pub line: u64,
    pub facts: PortFacts,
    pub workload: Option<&'a Workload>,
    pub hint: Option<&'static Hint>,
    pub has_load_balancer_settings: bool,
    selector: &'a BTreeMap<String, String>,
}

impl Survey {
    /// Only the Services must be readable.
    pub async fn of_cluster(api: &Api, namespace: Option<&str>) -> Result<Self, ApiError> {
        let mut survey = Self::default();
        for resource in [
            SERVICES,
            DEPLOYMENTS,
            STATEFUL_SETS,
            DAEMON_SETS,
            PODS,
            NAMESPACES,
        ] {
            let kind = resource.kind.to_ascii_lowercase();
            let mut add = |node: &Node| {
                if let Some(name) = source::name_of(node) {
                    survey.add(
                        name,
                        Entry {
                            kind: &kind,
                            group: resource.group,
                            node,
                        },
                        None,
                    );
                }
            };
            let listed = match namespace {
                Some(name) if resource == NAMESPACES => api
                    .get(&NAMESPACES.of(None), name)
                    .await
                    .map(|own: serde_json::Value| add(&own.into())),
                _ => source::list(api, resource, namespace, add).await,
            };
            match listed {
                Err(error) if resource != SERVICES && matches!(error.status(), Some(403 | 404)) => {
                    tell(format_args!("{}s are left out: {error}", resource.kind));
                }
                listed => listed?,
            }
        }
        Ok(survey)
    }

    /// Takes in an object, if it is of a kind that matters here.
    pub fn add(&mut self, name: Name, entry: Entry, file: Option<Arc<str>>) {
        let annotations = || Template(entry.node).metadata("annotations");
        if let Some(template) = Template::of(entry) {
            self.add_workload(name, entry, template);
        } else if entry.declarer() == Some(Kind::Service)
            && text(entry.node, &["spec", "type"]) != Some("ExternalName")
        {
            let ports = entry
                .node
                .at(&["spec", "ports"])
                .map_or(&[][..], Node::items);
            self.services.push(SurveyedService {
                annotations: annotations(),
                file,
                selector: entry
                    .node
                    .at(&["spec", "selector"])
                    .map(Node::strings)
                    .unwrap_or_default(),
                is_headless: text(entry.node, &["spec", "clusterIP"])
                    .is_some_and(|ip| ip.eq_ignore_ascii_case("none")),
                may_be_fronted: load_balancer::may_front(entry.node),
                has_load_balancer_settings: load_balancer::is_configured(entry.node),
                ports: (0..)
                    .zip(ports)
                    .filter_map(|(index, port)| DeclaredPort::read(&name, index, port))
                    .collect(),
                name,
            });
        } else if entry.kind == "namespace" && is_built_in(entry.group) {
            self.namespaces.insert(name.name, annotations());
        }
    }

    fn add_workload(&mut self, name: Name, entry: Entry, template: Template) {
        if text(template.0, &["status", "phase"]) == Some("Running") {
            let names: Vec<_> = template
                .containers()
                .filter_map(|container| text(container, &["name"]))
                .collect();
            let runs = |mesh: &&Mesh| {
                mesh.rules()
                    .containers
                    .iter()
                    .any(|name| names.contains(name))
            };
            for mesh in Mesh::ALL.iter().filter(runs) {
                *self.sidecars.entry(*mesh).or_default() += 1;
            }
        }
        let ports = template.containers().flat_map(|container| {
            let declared = container.at(&["ports"]).map_or(&[][..], Node::items);
            declared
                .iter()
                .filter(|port| is_tcp(port))
                .filter_map(|port| {
                    Some(ContainerPort {
                        name: text(port, &["name"]).unwrap_or_default().to_owned(),
                        number: parse_port(text(port, &["containerPort"])?).ok()?,
                        image: text(container, &["image"]).unwrap_or_default().to_owned(),
                    })
                })
        });
        self.workloads
            .entry(name.namespace.clone())
            .or_default()
            .push(Workload {
                kind: entry.kind.to_owned(),
                name,
                annotations: template.metadata("annotations"),
                ports: ports.collect(),
                is_owned: entry.kind == "pod"
                    && entry.node.at(&["metadata", "ownerReferences"]).is_some(),
                labels: template.metadata("labels"),
            });
    }

    pub fn ports(&self) -> Vec<SurveyedPort<'_>> {
        let mut by_label = HashMap::<_, Vec<_>>::new();
        for workload in self.workloads.values().flatten() {
            for label in &workload.labels {
                by_label
                    .entry((&workload.name.namespace, label))
                    .or_default()
                    .push(workload);
            }
        }
        let mut all = Vec::new();
        for service in &self.services {
            let having = |label| {
                by_label
                    .get(&(&service.name.namespace, label))
                    .map_or(&[][..], Vec::as_slice)
            };
            let candidates = service
                .selector
                .iter()
                .map(having)
                .min_by_key(|candidates| candidates.len());
            let is_selected = |workload: &&Workload| {
                service
                    .selector
                    .iter()
                    .all(|(key, value)| workload.labels.get(key) == Some(value))
            };
            let selected = candidates
                .into_iter()
                .flatten()
                .copied()
                .filter(is_selected);
            let workload = selected.min_by_key(|workload| workload.is_owned);
            all.extend(
                service
                    .ports
                    .iter()
                    .map(|port| self.join(service, port, workload)),
            );
        }
        all
    }

    fn join<'a>(
        &self,
        service: &'a SurveyedService,
        port: &'a DeclaredPort,
        workload: Option<&'a Workload>,
    ) -> SurveyedPort<'a> {
        let number = parse_port(&port.target).ok();
        let is_target =
            |own: &&ContainerPort| own.name == port.target || Some(own.number) == number;
        let container_port = workload.and_then(|workload| workload.ports.iter().find(is_target));
        let target = number.or(container_port.map(|own| own.number));
        let inherited = self.namespaces.get(&service.name.namespace);
        let over_namespace = |own: Option<&Annotations>| {
            inherited
                .into_iter()
                .chain(own)
                .flatten()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect()
        };
        // A load balancer often ends TLS in front of a port that is 443, or is named for it.
        let is_fronted = target.is_some_and(|target| target != port.place.port)
            && port.place.port == 443
            && (service.may_be_fronted || hints::by_name(&port.name).is_none());
        let of_service =
            || hints::by_number(port.place.port).or_else(|| hints::by_name(&port.name));
        let of_container = |own: &ContainerPort| {
            let name = if own.name.is_empty() {
                &port.name
            } else {
                &own.name
            };
            hints::by_container_port(own.number, name, &own.image)
                .or_else(|| hints::by_name(&own.name))
                .or_else(|| hints::by_image(&own.image, name))
        };
        let hint = match container_port {
            // The Service's number would only repeat what the container's has said.
            Some(own) if own.number == port.place.port => {
                of_container(own).or_else(|| hints::by_name(&port.name))
            }
            Some(own) => of_container(own).or_else(|| of_service().filter(|_| !is_fronted)),
            None => {
                (target.and_then(hints::by_number)).or_else(|| of_service().filter(|_| !is_fronted))
            }
        };
        SurveyedPort {
            service: &service.name,
            place: &port.place,
            file: service.file.clone(),
            line: port.line,
            facts: PortFacts {
                number: port.place.port,
                name: port.name.clone(),
                app_protocol: port.place.app_protocol.clone(),
                target,
                is_headless: service.is_headless,
                annotations: over_namespace(Some(&service.annotations)),
                pod_annotations: over_namespace(workload.map(|workload| &workload.annotations)),
            },
            workload,
            hint,
            has_load_balancer_settings: service.has_load_balancer_settings,
            selector: &service.selector,
        }
    }

    /// Which meshes the running pods seem to be in, if that is known.
    pub fn describe_sidecars(&self) -> Option<String> {
        let each = self
            .sidecars
            .iter()
            .map(|(mesh, count)| format!("{} in {count}", mesh.rules().title));
        let each: Vec<_> = each.collect();
        (!each.is_empty()).then(|| {
            format!(
                "sidecars of other meshes run in pods here: {}",
                each.join(", ")
            )
        })
    }
}

impl SurveyedPort<'_> {
    /// The pods' port, or the Service's where that is not known.
    pub fn target(&self) -> u16 {
        self.facts.target.unwrap_or(self.facts.number)
    }

    /// Whether `other` leads to the same pods.
    pub fn shares_pods(&self, other: &Self) -> bool {
        match self.workload.zip(other.workload) {
            Some((own, other)) => std::ptr::eq(own, other),
            None if self.selector.is_empty() => self.service == other.service,
            None => {
                self.service.namespace == other.service.namespace && self.selector == other.selector
            }
        }
    }
}

impl DeclaredPort {
    fn read(service: &Name, index: u16, port: &Node) -> Option<Self> {
        let number = parse_port(text(port, &["port"])?)
            .ok()
            .filter(|_| is_tcp(port))?;
        let target = text(port, &["targetPort"]).filter(|target| !["", "0"].contains(target));
        Some(Self {
            place: Place {
                kind: Kind::Service,
                namespace: service.namespace.to_string(),
                name: service.name.to_string(),
                index,
                port: number,
                app_protocol: text(port, &["appProtocol"]).map(String::from),
            },
            name: text(port, &["name"]).unwrap_or_default().to_owned(),
            target: target.map_or(number.to_string(), String::from),
            line: port.at(&["appProtocol"]).unwrap_or(port).line,
        })
    }
}

impl Workload {
    /// A command that sets annotations on its pods.
    pub fn annotate(&self, annotations: &Annotations, kubectl: &str) -> String {
        let path = path_to_pod(&self.kind).unwrap_or_default();
        let patch = json!({"metadata": {"annotations": annotations}});
        let patch = path
            .iter()
            .rev()
            .fold(patch, |inner, key| json!({*key: inner}));
        let words = [
            self.name.namespace.to_string(),
            format!("{}/{}", self.kind, self.name.name),
            patch.to_string(),
        ];
        let [namespace, object, patch] = words.map(|word| shell_word(&word).to_string());
        format!("{kubectl} --namespace={namespace} patch {object} --type=merge -p {patch}")
    }
}

fn text<'a>(node: &'a Node, keys: &[&str]) -> Option<&'a str> {
    node.at(keys).and_then(Node::as_str)
}

fn is_tcp(port: &Node) -> bool {
    text(port, &["protocol"]).is_none_or(|protocol| protocol.eq_ignore_ascii_case("TCP"))
}
