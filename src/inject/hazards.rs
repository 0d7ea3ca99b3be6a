//! What in a pod would be in the sidecar's way, or work badly beside it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{
    annotations::{INJECT_LABEL, PodSettings},
    json::{self, containers},
    namespace::Namespace,
    resources::{has_pod_level_resources, is_guaranteed, is_guaranteed_pod},
};
use crate::core::{
    config::sidecar_spec::Installer,
    model::{is_port_in, sidecar},
};

/// The ports on which every sidecar listens, with or without mutual TLS.
const SIDECAR_PORTS: [u16; 4] = [
    sidecar::OUTBOUND_PORT,
    sidecar::INBOUND_PORT,
    sidecar::HEALTH_PORT,
    sidecar::ADMIN_PORT,
];

/// The label by which Istio's ambient mode takes a pod's traffic, with no container.
const AMBIENT_LABEL: &str = "istio.io/dataplane-mode";

/// The warning for a command for which [`waits_by_connecting`] holds, and its fix.
pub const CONNECT_WAIT: &str = "waits with nc -z, which succeeds at once behind a sidecar";
pub const CONNECT_WAIT_FIX: &str = "Wait for an answer, as pg_isready or curl does, or put the port in portwise.io/skip-outbound-ports";

/// Something in a pod that cannot work together with the sidecar.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error(
        "the label {AMBIENT_LABEL} puts it in Istio's ambient mode, and a pod can be in one mesh only; label the pod {AMBIENT_LABEL}=none, or {INJECT_LABEL}=disabled"
    )]
    AmbientMode,
    #[error(
        "container {container} is {mesh}'s, and a pod can be in one mesh only; take it out, or label the pod {INJECT_LABEL}=disabled"
    )]
    OtherMesh {
        container: String,
        mesh: &'static str,
    },
    #[error(
        "container {container} uses port {port}, which the sidecar needs; move it, or label the pod {INJECT_LABEL}=disabled"
    )]
    PortInUse { container: String, port: u16 },
    #[error("annotation portwise.io/ports: {0} is one of the sidecar's own ports")]
    SettingsForSidecarPort(u16),
    #[error("annotation portwise.io/ports: port {0} is skipped, so its settings would do nothing")]
    SettingsForSkippedPort(u16),
}

/// Why a pod can have a sidecar but no mutual TLS. Peers would take it for meshed, and never reach it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MeshObstacle {
    #[error("container {container} uses port {}", sidecar::MESH_PORT)]
    MeshPortInUse { container: String },
    #[error("the sidecar cannot find the controller without the cluster's DNS")]
    NoClusterDns,
}

pub fn mesh_obstacle(spec: &Value) -> Option<MeshObstacle> {
    for container in containers(spec) {
        if tcp_ports(container).contains(&sidecar::MESH_PORT) {
            let container = container["name"].to_string();
            return Some(MeshObstacle::MeshPortInUse { container });
        }
    }
    if lacks_cluster_dns(spec) {
        return Some(MeshObstacle::NoClusterDns);
    }
    None
}

pub fn lacks_cluster_dns(spec: &Value) -> bool {
    spec["dnsPolicy"] == "Default"
        || (spec["dnsPolicy"] == "None" && spec["dnsConfig"]["searches"].get(0).is_none())
}

/// Refuses a pod that Istio's ambient mode would enrol, by its own label or else its namespace's.
pub fn refuse_ambient(metadata: &Value, namespace: &Namespace) -> Result<(), Conflict> {
    let of_pod = metadata["labels"][AMBIENT_LABEL].as_str();
    let of_namespace = namespace.labels.get(AMBIENT_LABEL).map(String::as_str);
    if of_pod == Some("ambient") || (of_namespace == Some("ambient") && of_pod != Some("none")) {
        return Err(Conflict::AmbientMode);
    }
    Ok(())
}

/// Refuses a pod whose containers or ports cannot work with the sidecar.
pub fn refuse_conflicts(spec: &Value, settings: &PodSettings) -> Result<(), Conflict> {
    refuse_other_mesh(spec)?;
    refuse_useless_port_settings(settings)?;
    for container in containers(spec) {
        let mut ports = tcp_ports(container).into_iter();
        if let Some(port) = ports.find(|port| SIDECAR_PORTS.contains(port)) {
            let container = container["name"].to_string();
            return Err(Conflict::PortInUse { container, port });
        }
    }
    Ok(())
}

/// Lists what in a pod will work badly beside the sidecar.
pub fn warnings(spec: &Value, settings: &PodSettings) -> Vec<String> {
    let mut warnings = Vec::new();
    for container in containers(spec) {
        let name = &container["name"];
        if maps_own_ports(&command_line(container)) {
            warnings.push(format!(
                "container {name} maps ports with a NAT rule, but the sidecar takes inbound connections first. Map them with the annotation portwise.io/ports, as in \"80,to=8080\""
            ));
        }
        if *user_of(container, spec) == sidecar::UID {
            warnings.push(format!(
                "container {name} runs as the proxy's uid, {}, so its outbound traffic goes around the proxy",
                sidecar::UID
            ));
        }
    }
    for container in json::items(&spec["initContainers"]) {
        let name = &container["name"];
        if waits_by_connecting(&command_line(container), settings) {
            warnings.push(format!(
                "init container {name} {CONNECT_WAIT}. {CONNECT_WAIT_FIX}"
            ));
        }
    }
    let runtime = spec["runtimeClassName"].as_str().unwrap_or_default();
    if runtime.contains("gvisor") || runtime.contains("runsc") {
        warnings.push(
            "gVisor's network stack cannot do the redirect, so this pod is not likely to start"
                .into(),
        );
    }
    if runtime.contains("kata") && settings.redirect.installer == Installer::Cni {
        warnings.push(
            "the CNI agent cannot reach a Kata pod's kernel, so this pod is not likely to start; give it portwise.io/redirect: init".into(),
        );
    }
    if lacks_cluster_dns(spec) {
        warnings.push("without the cluster's DNS the sidecar cannot find the controller, and every port is opaque".into());
    }
    if is_guaranteed_pod(spec)
        && !has_pod_level_resources(spec)
        && !is_guaranteed(&settings.resources.to_json())
    {
        warnings.push("the sidecar's annotations make this Guaranteed pod Burstable; give equal requests and limits".into());
    }
    warnings
}

/// Whether a command takes a successful connect for a server that is up, on a port that is not
/// skipped.
pub fn waits_by_connecting(words: &[&str], settings: &PodSettings) -> bool {
    static PORT_SCAN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(?:nc|ncat|netcat) (?:[^;&|\n]* )?-[a-zA-Z0-9]*z[^;&|\n]*")
            .expect("it is a constant")
    });
    PORT_SCAN
        .find_iter(&words.join(" "))
        .any(|call| !scans_skipped_port(call.as_str(), settings))
}

/// Whether a call of `nc` names a port that goes around the sidecar.
fn scans_skipped_port(call: &str, settings: &PodSettings) -> bool {
    let words: Vec<_> = call.split_whitespace().collect();
    // The port follows the host. Other numbers belong to an option, or to a redirection.
    for [host, port] in words.array_windows() {
        if !host.starts_with('-')
            && let Ok(port) = port.parse()
            && is_port_in(&settings.redirect.skip_outbound_ports, port)
        {
            return true;
        }
    }
    false
}

/// Whether a command adds a rule of iptables or nftables that leads inbound connections elsewhere.
fn maps_own_ports(words: &[&str]) -> bool {
    static NAT_RULE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)PREROUTING.*\b(?:REDIRECT|DNAT)\b|prerouting.*\b(?:redirect|dnat)\b")
            .expect("it is a constant")
    });
    NAT_RULE.is_match(&words.join(" "))
}

/// Refuses a pod that has another mesh's sidecar, since two redirects would take each other's traffic.
fn refuse_other_mesh(spec: &Value) -> Result<(), Conflict> {
    // A gateway is such a proxy alone, and redirects nothing.
    if containers(spec).count() == 1 {
        return Ok(());
    }
    for container in containers(spec) {
        let name = container["name"].as_str().unwrap_or_default();
        if let Some(mesh) = mesh_of_container(name) {
            let container = name.to_owned();
            return Err(Conflict::OtherMesh { container, mesh });
        }
    }
    Ok(())
}

/// The mesh that takes a pod's traffic by a container of this name.
fn mesh_of_container(name: &str) -> Option<&'static str> {
    match name {
        "istio-proxy" | "istio-init" | "istio-validation" => Some("Istio"),
        "linkerd-proxy" | "linkerd-init" => Some("Linkerd"),
        "kuma-sidecar" | "kuma-init" => Some("Kuma"),
        "consul-dataplane" | "consul-connect-inject-init" => Some("Consul"),
        "osm-init" => Some("Open Service Mesh"),
        _ => None,
    }
}

/// Refuses settings in `portwise.io/ports` for a port that the proxy would never handle as asked.
fn refuse_useless_port_settings(settings: &PodSettings) -> Result<(), Conflict> {
    let is_sidecars = |port| SIDECAR_PORTS.contains(&port) || port == sidecar::MESH_PORT;
    for (&port, port_settings) in &settings.proxy.inbound_ports {
        if is_sidecars(port) {
            return Err(Conflict::SettingsForSidecarPort(port));
        }
        if let Some(target) = port_settings.to
            && is_sidecars(target)
        {
            return Err(Conflict::SettingsForSidecarPort(target));
        }
        if is_port_in(&settings.redirect.skip_inbound_ports, port) {
            return Err(Conflict::SettingsForSkippedPort(port));
        }
    }
    Ok(())
}

/// The TCP ports that a container declares.
fn tcp_ports(container: &Value) -> Vec<u16> {
    json::items(&container["ports"])
        .iter()
        .filter(|port| port["protocol"].as_str().unwrap_or("TCP") == "TCP")
        .filter_map(|port| port["containerPort"].as_u64()?.try_into().ok())
        .collect()
}

/// The `runAsUser` of a container, or else that of its pod.
fn user_of<'a>(container: &'a Value, spec: &'a Value) -> &'a Value {
    match &container["securityContext"]["runAsUser"] {
        Value::Null => &spec["securityContext"]["runAsUser"],
        user => user,
    }
}

fn command_line(container: &Value) -> Vec<&str> {
    let command = json::items(&container["command"]).iter();
    let words = command.chain(json::items(&container["args"]));
    words.filter_map(Value::as_str).collect()
}
