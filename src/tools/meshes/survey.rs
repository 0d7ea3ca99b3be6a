//! Joins each Service port with the pods behind it, as other meshes would see the two.

use std::{collections::HashMap, ptr};

use serde_json::json;

use strum::VariantArray;

use super::{mesh::Mesh, osm, rules::PortFacts};
use crate::{
    core::{
        catalog::workload::path_to_pod,
        decide::Place,
        model::{PortHandling, parse_port, shell_word},
    },
    tools::{
        cluster::{Cluster, ContainerPort, DeclaredPort, Labels, PodInfo, ServiceInfo},
        hints::{self, Hint, Opener},
    },
};

/// One TCP port of a Service, joined with what stands behind it.
pub struct SurveyedPort<'a> {
    pub service: &'a ServiceInfo,
    pub place: &'a Place,
    pub line: u64,
    pub facts: PortFacts,
    /// One of the Service's pods, and by preference a template that can be edited.
    pub workload: Option<&'a PodInfo>,
    /// The protocol that the port seems to carry, if that is not HTTP.
    pub hint: Option<&'static Hint>,
}

/// Every TCP port of every Service.
pub fn survey(cluster: &Cluster) -> Vec<SurveyedPort<'_>> {
    let mut by_label = HashMap::<_, Vec<_>>::new();
    for pod in &cluster.pods {
        for label in pod.labels() {
            by_label
                .entry((&pod.name.namespace, label))
                .or_default()
                .push(pod);
        }
    }
    let mut ports = Vec::new();
    for service in &cluster.services {
        let with_rarest_label = service
            .selector
            .iter()
            .filter_map(|label| by_label.get(&(&service.name.namespace, label)))
            .min_by_key(|pods| pods.len());
        let workload = with_rarest_label
            .into_iter()
            .flatten()
            .copied()
            .filter(|pod| service.selects(pod))
            .min_by_key(|pod| pod.is_owned);
        for port in &service.ports {
            ports.push(SurveyedPort::new(cluster, service, port, workload));
        }
    }
    ports
}

/// Says how many running pods have each other mesh's sidecar, if any has one.
pub fn describe_sidecars(cluster: &Cluster) -> Option<String> {
    let mut counts = Vec::new();
    for mesh in Mesh::VARIANTS {
        let is_sidecar = |container: &String| mesh.rules().containers.contains(&container.as_str());
        let count = cluster
            .pods
            .iter()
            .filter(|pod| pod.is_running() && pod.containers.iter().any(is_sidecar))
            .count();
        if count > 0 {
            counts.push(format!("{} in {count}", mesh.title()));
        }
    }
    if counts.is_empty() {
        return None;
    }
    Some(format!(
        "sidecars of other meshes run in pods here: {}",
        counts.join(", ")
    ))
}

/// A command that sets annotations on a workload's pods.
pub fn annotate_command(workload: &PodInfo, annotations: &Labels, kubectl: &str) -> String {
    let mut patch = json!({"metadata": {"annotations": annotations}});
    for key in path_to_pod(&workload.kind).unwrap_or_default().iter().rev() {
        patch = json!({*key: patch});
    }
    let namespace = shell_word(&workload.name.namespace);
    let object = shell_word(&format!("{}/{}", workload.kind, workload.name.name));
    let patch = shell_word(&patch.to_string());
    format!("{kubectl} --namespace={namespace} patch {object} --type=merge -p {patch}")
}

impl<'a> SurveyedPort<'a> {
    fn new(
        cluster: &Cluster,
        service: &'a ServiceInfo,
        port: &'a DeclaredPort,
        workload: Option<&'a PodInfo>,
    ) -> Self {
        let target_number = parse_port(&port.target).ok();
        let container_port = workload
            .into_iter()
            .flat_map(|workload| &workload.ports)
            .find(|own| own.name == port.target || Some(own.number) == target_number);
        let target = match container_port {
            Some(own) => Some(own.number),
            None => target_number,
        };

        let inherited = match cluster.namespaces.get(&service.name.namespace) {
            Some(namespace) => namespace.annotations.clone(),
            None => Labels::new(),
        };
        let mut annotations = inherited.clone();
        annotations.extend(service.annotations.clone());
        let mut pod_annotations = inherited;
        if let Some(workload) = workload {
            pod_annotations.extend(workload.annotations.clone());
        }
        Self {
            service,
            place: &port.place,
            line: port.line,
            facts: PortFacts {
                number: port.place.port,
                name: port.name.clone(),
                app_protocol: port.place.app_protocol.clone(),
                target,
                is_headless: service.is_headless,
                annotations,
                pod_annotations,
            },
            workload,
            hint: guess_protocol(service, port, target, container_port),
        }
    }

    /// The pods' port, or the Service's where that is not known.
    pub fn target(&self) -> u16 {
        self.facts.target_or_number()
    }

    /// Whether `other` leads to the same pods.
    pub fn shares_pods(&self, other: &SurveyedPort) -> bool {
        if let Some(own) = self.workload
            && let Some(others) = other.workload
        {
            return ptr::eq(own, others);
        }
        if self.service.selector.is_empty() {
            return self.service.name == other.service.name;
        }
        self.service.name.namespace == other.service.name.namespace
            && self.service.selector == other.service.selector
    }

    /// Whether only an annotation of the pods can make this port opaque on `mesh`.
    pub fn needs_annotation(&self, mesh: Mesh) -> bool {
        mesh == Mesh::Linkerd && self.facts.is_headless
    }

    /// The `appProtocol` that gives this port `handling`, both on `mesh` and in portwise.
    pub fn value_for(&self, mesh: Mesh, handling: PortHandling) -> &'static str {
        let server_speaks_first = osm::is_server_first(&self.facts)
            || matches!(self.hint, Some(hint) if hint.opener == Opener::Server);
        if mesh == Mesh::Osm && handling == PortHandling::Opaque && server_speaks_first {
            return osm::SERVER_FIRST;
        }
        mesh.spelling(handling)
    }
}

/// Guesses from the pods' side of a port first, and then from the Service's.
fn guess_protocol(
    service: &ServiceInfo,
    port: &DeclaredPort,
    target: Option<u16>,
    container_port: Option<&ContainerPort>,
) -> Option<&'static Hint> {
    let number = port.place.port;
    let by_pods = match container_port {
        Some(container_port) => guess_from_container(container_port, &port.name),
        None => target.and_then(hints::by_number),
    };
    if by_pods.is_some() {
        return by_pods;
    }
    let by_name = hints::by_name(&port.name);
    let is_remapped = matches!(target, Some(target) if target != number);
    if container_port.is_some() && !is_remapped {
        // The Service's number would only repeat what the container's has said.
        return by_name;
    }
    // A load balancer often terminates TLS in front of a port 443.
    if number == 443 && is_remapped && (service.may_have_load_balancer() || by_name.is_none()) {
        return None;
    }
    hints::by_number(number).or(by_name)
}

fn guess_from_container(port: &ContainerPort, service_port_name: &str) -> Option<&'static Hint> {
    let name = if port.name.is_empty() {
        service_port_name
    } else {
        &port.name
    };
    hints::by_container_port(port.number, name, &port.image)
        .or_else(|| hints::by_name(&port.name))
        .or_else(|| hints::by_image(&port.image, name))
}
