//! What is wrong with a running mesh, each with its fix.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use serde::Serialize;
use serde_json::Value;

use super::{control_plane::ControlPlane, pods::Pod, status::WorkloadStatus};
use crate::{
    core::model::{MeshMode, named_enum},
    inject::{
        annotations::{SWITCH, switch},
        namespace::Namespace,
        redirect::Feature,
    },
};

/// A CA of the controller's own is renewed years before this.
const CA_NOTICE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Three missed heartbeats.
const MAX_DISCOVERY_AGE: f64 = 60.;
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

named_enum! {
    /// Programs match on these names, so none is ever changed.
    ProblemCode {
        NoController = "no-controller",
        ControllerDown = "controller-down",
        CaEnds = "ca-ends",
        PodSecurity = "pod-security",
        UnmeshedPods = "unmeshed-pods",
        NoAnswer = "no-answer",
        StaleDiscovery = "stale-discovery",
        NeedsRestart = "needs-restart",
        ExposedStrictPort = "exposed-strict-port",
        NoSocketMatch = "no-socket-match",
    }
}

#[derive(Serialize)]
pub struct Problem {
    pub code: ProblemCode,
    pub object: String,
    pub message: String,
    pub fix: String,
}

impl ProblemCode {
    fn of(
        self,
        object: impl ToString,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Problem {
        Problem {
            code: self,
            object: object.to_string(),
            message: message.into(),
            fix: fix.into(),
        }
    }
}

pub fn is_injected(namespace: &Namespace) -> bool {
    namespace
        .labels
        .get(SWITCH)
        .is_some_and(|value| switch(value) == Ok(true))
}

pub fn of_control_plane(control_plane: &ControlPlane, kubectl: &str) -> Vec<Problem> {
    let controller = match control_plane {
        ControlPlane::Unknown => return Vec::new(),
        ControlPlane::Missing => {
            return vec![ProblemCode::NoController.of(
                "cluster",
                "no controller is installed",
                "Install the chart",
            )];
        }
        ControlPlane::Found(controller) => controller,
    };
    let name = &controller.name;
    let mut problems = Vec::new();
    if controller.ready_replicas == 0 || controller.ready_replicas < controller.replicas {
        let message = format!(
            "{} of its {} replicas are ready",
            controller.ready_replicas, controller.replicas
        );
        let action = if controller.replicas == 0 {
            "scale --replicas=2"
        } else {
            "describe"
        };
        let fix = format!(
            "{kubectl} --namespace={} {action} deployment/{}",
            name.namespace, name.name
        );
        problems.push(ProblemCode::ControllerDown.of(name, message, fix));
    }
    for (ca, end) in [
        ("serving", controller.serving_ca_ends),
        ("mesh's", controller.mesh_ca_ends),
    ] {
        if let Some(end) = end.filter(|end| *end < SystemTime::now() + CA_NOTICE) {
            let message = format!(
                "the {ca} CA ends at {}",
                humantime::format_rfc3339_seconds(end)
            );
            problems.push(ProblemCode::CaEnds.of(
                name,
                message,
                "Renew the Secret that supplies it",
            ));
        }
    }
    problems
}

pub fn of_namespace(namespace: &Namespace, control_plane: &ControlPlane) -> Option<Problem> {
    let level = namespace
        .labels
        .get(POD_SECURITY)
        .filter(|level| *level != "privileged" && is_injected(namespace))?;
    let message = format!(
        "Pod Security enforces {level}, which refuses injected pods, since their redirect needs NET_ADMIN"
    );
    let fix = if namespace
        .annotations
        .get("portwise.io/redirect")
        .is_some_and(|value| value == "init")
    {
        "Remove its annotation portwise.io/redirect"
    } else if control_plane.controller()?.has_cni? {
        return None;
    } else {
        "Upgrade the chart with cni.enabled=true"
    };
    Some(ProblemCode::PodSecurity.of(format!("namespace {}", namespace.name), message, fix))
}

pub fn of_workload(workload: &WorkloadStatus) -> Vec<Problem> {
    const RESTART: &str = "Recreate them, as kubectl rollout restart does";
    let name = &workload.name;
    let mut problems = Vec::new();
    if workload.lacking > 0 {
        let message = format!(
            "{} of its pods should have a sidecar, and have none",
            workload.lacking
        );
        let fix = format!(
            "{RESTART}. If that does not help, their creation prints why; or label them {SWITCH}=disabled"
        );
        problems.push(ProblemCode::UnmeshedPods.of(name, message, fix));
    }
    if workload.needs_restart {
        problems.push(ProblemCode::NeedsRestart.of(
            name,
            "its pods cannot follow their namespace's new mode",
            RESTART,
        ));
    }
    if workload.lacks_socket_match {
        problems.push(ProblemCode::NoSocketMatch.of(
            name,
            format!(
                "on one of its nodes, {}",
                Feature::TrueRefusals.effect_of_loss()
            ),
            "Give the nodes a kernel with the module nft_socket, and recreate the pods",
        ));
    }
    if let Some(age) = workload
        .discovery_age
        .filter(|age| *age > MAX_DISCOVERY_AGE)
    {
        let message = format!("a sidecar has not heard from the cluster for {age:.0} s");
        problems.push(ProblemCode::StaleDiscovery.of(
            name,
            message,
            "See that the controller runs, and that NetworkPolicies let the pod reach it",
        ));
    }
    for (pod, why) in &workload.unanswered {
        let message = format!("the sidecar of pod {pod} does not answer: {why}");
        problems.push(ProblemCode::NoAnswer.of(
            name,
            message,
            "Read the log of its container portwise-proxy",
        ));
    }
    problems
}

/// Clients from outside the cluster have no sidecar, so a strict pod turns them away.
pub fn of_service(service: &Value, strict_pods: &[&Pod]) -> Vec<Problem> {
    let spec = &service["spec"];
    let Some(kind @ ("NodePort" | "LoadBalancer")) = spec["type"].as_str() else {
        return Vec::new();
    };
    let selector: BTreeMap<String, String> =
        serde_json::from_value(spec["selector"].clone()).unwrap_or_default();
    let text = |key| service["metadata"][key].as_str().unwrap_or_default();
    let is_selected = |pod: &&&Pod| {
        *pod.name.namespace == *text("namespace")
            && !selector.is_empty()
            && selector
                .iter()
                .all(|(key, value)| pod.labels.get(key) == Some(value))
    };
    let closed_port = |pod: &Pod, target: &Value| {
        let named = pod
            .ports
            .iter()
            .find(|(name, _)| target == name.as_str())
            .map(|(_, number)| *number);
        let number = named.or(target.as_u64().and_then(|number| number.try_into().ok()))?;
        let sidecar = pod.sidecar.as_ref()?;
        let mut open = sidecar
            .plaintext_ports
            .iter()
            .chain(&sidecar.skipped_inbound);
        (!open.any(|ports| ports.contains(&number))).then_some(number)
    };
    let ports = spec["ports"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|port| port["protocol"] == "TCP");
    let problem = |port: &Value| {
        let number = strict_pods
            .iter()
            .filter(is_selected)
            .find_map(|pod| closed_port(pod, &port["targetPort"]))?;
        let message = format!(
            "it is a {kind}, but its pods are {} and refuse plaintext on port {number}",
            MeshMode::Strict
        );
        let fix = format!("Add {number} to the pods' annotation portwise.io/plaintext-ports");
        Some(ProblemCode::ExposedStrictPort.of(
            format!("Service {}/{}", text("namespace"), text("name")),
            message,
            fix,
        ))
    };
    ports.filter_map(problem).collect()
}
