//! What in a pod would be in the sidecar's way, or work badly beside it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{
    OWN_PORTS, annotations::Options, json::containers, namespace::Namespace,
    resources::is_guaranteed,
};
use crate::core::model::{sidecar, sidecar::Installer};

/// The containers by which other meshes take a pod's traffic.
const OTHER_MESHES: [(&str, &[&str]); 5] = [
    ("Istio", &["istio-proxy", "istio-init", "istio-validation"]),
    ("Linkerd", &["linkerd-proxy", "linkerd-init"]),
    ("Kuma", &["kuma-sidecar", "kuma-init"]),
    (
        "Consul",
        &["consul-dataplane", "consul-connect-inject-init"],
    ),
    ("Open Service Mesh", &["osm-init"]),
];

/// The label by which Istio's ambient mode takes a pod's traffic, with no container.
const AMBIENT_LABEL: &str = "istio.io/dataplane-mode";

/// What to say of a command for which [`waits_by_connecting`] holds.
pub const CONNECT_WAIT: &str = "waits with nc -z, which succeeds at once behind a sidecar";
pub const CONNECT_WAIT_FIX: &str = "Wait for an answer, as pg_isready or curl does, or put the port in portwise.io/skip-outbound-ports";

/// Peers would take such a pod for meshed, and never reach it.
pub fn why_no_mesh(spec: &Value) -> Option<String> {
    let takes_port = containers(spec)
        .find(|container| tcp_ports(container).any(|port| *port == sidecar::MESH_PORT));
    let conflict = takes_port.map(|container| {
        format!(
            "container {} uses port {}",
            container["name"],
            sidecar::MESH_PORT
        )
    });
    conflict.or_else(|| {
        lacks_cluster_dns(spec)
            .then(|| "the sidecar cannot find the controller without the cluster's DNS".into())
    })
}

fn tcp_ports(container: &Value) -> impl Iterator<Item = &Value> {
    let ports = container["ports"].as_array().into_iter().flatten();
    ports
        .filter(|port| {
            port["protocol"]
                .as_str()
                .is_none_or(|protocol| protocol == "TCP")
        })
        .map(|port| &port["containerPort"])
}

pub(super) fn lacks_cluster_dns(spec: &Value) -> bool {
    spec["dnsPolicy"] == "Default"
        || (spec["dnsPolicy"] == "None" && spec["dnsConfig"]["searches"].get(0).is_none())
}

/// Refuses a pod that cannot work with the sidecar, and warns of what will work badly.
pub fn check(spec: &Value, options: &Options) -> Result<Vec<String>, String> {
    refuse_other_mesh(spec)?;
    let mut warnings = Vec::new();
    for &(port, to) in &options.edge_ports {
        let is_own = |port: &u16| OWN_PORTS.contains(port) || *port == sidecar::MESH_PORT;
        if let Some(own) = [port].into_iter().chain(to).find(is_own) {
            return Err(format!(
                "annotation portwise.io/ports: {own} is one of the sidecar's own ports"
            ));
        }
        if options
            .skipped_inbound
            .iter()
            .any(|range| range.contains(&port))
        {
            return Err(format!(
                "annotation portwise.io/ports: port {port} is skipped, so its settings would do nothing"
            ));
        }
    }
    for container in containers(spec) {
        let name = &container["name"];
        if let Some(port) =
            tcp_ports(container).find(|port| OWN_PORTS.iter().any(|own| **port == *own))
        {
            return Err(format!(
                "container {name} uses port {port}, which the sidecar needs; move it, or label the pod {}=disabled",
                super::SWITCH
            ));
        }
        if maps_own_ports(&command_line(container)) {
            warnings.push(format!(
                "container {name} maps ports with a NAT rule, but the sidecar takes inbound connections first. Map them with the annotation portwise.io/ports, as in \"80,to=8080\""
            ));
        }
        let mut users = [container, spec]
            .into_iter()
            .map(|holder| &holder["securityContext"]["runAsUser"]);
        if users
            .find(|user| !user.is_null())
            .is_some_and(|user| *user == sidecar::UID)
        {
            warnings.push(format!(
                "container {name} runs as the proxy's uid, {}, so its outbound traffic goes around the proxy",
                sidecar::UID
            ));
        }
    }
    for container in spec["initContainers"].as_array().into_iter().flatten() {
        if waits_by_connecting(&command_line(container), options) {
            warnings.push(format!(
                "init container {} {CONNECT_WAIT}. {CONNECT_WAIT_FIX}",
                container["name"]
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
    if runtime.contains("kata") && options.installer == Installer::Cni {
        warnings.push(
            "the CNI agent cannot reach a Kata pod's kernel, so this pod is not likely to start; give it portwise.io/redirect: init".into(),
        );
    }
    if lacks_cluster_dns(spec) {
        warnings.push("without the cluster's DNS the sidecar cannot find the controller, and every port is opaque".into());
    }
    if containers(spec).all(|container| is_guaranteed(&container["resources"]))
        && spec["resources"]
            .as_object()
            .is_none_or(|budget| budget.is_empty())
        && !is_guaranteed(&options.resources())
    {
        warnings.push("the sidecar's annotations make this Guaranteed pod Burstable; give equal requests and limits".into());
    }
    Ok(warnings)
}

fn command_line(container: &Value) -> Vec<&str> {
    let lists = ["command", "args"]
        .into_iter()
        .filter_map(|key| container[key].as_array());
    lists.flatten().filter_map(Value::as_str).collect()
}

/// Whether a command adds a rule of iptables or nftables that leads inbound connections elsewhere.
fn maps_own_ports(words: &[&str]) -> bool {
    static RULE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)PREROUTING.*\b(?:REDIRECT|DNAT)\b|prerouting.*\b(?:redirect|dnat)\b")
            .expect("it is a constant")
    });
    RULE.is_match(&words.join(" "))
}

/// Whether a command takes a successful connect for a server that is up, on a port that is not
/// skipped.
pub fn waits_by_connecting(words: &[&str], options: &Options) -> bool {
    static SCAN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(?:nc|ncat|netcat) (?:[^;&|\n]* )?-[a-zA-Z0-9]*z[^;&|\n]*")
            .expect("it is a constant")
    });
    let is_skipped = |call: &str| {
        // The port follows the host. Other numbers belong to an option, or to a redirection.
        let words: Vec<_> = call.split_whitespace().collect();
        let after_hosts = words
            .array_windows()
            .filter(|[host, _]| !host.starts_with('-'));
        let mut ports = after_hosts.filter_map(|[_, port]| port.parse().ok());
        ports.any(|port| {
            options
                .skipped_outbound
                .iter()
                .any(|range| range.contains(&port))
        })
    };
    SCAN.find_iter(&words.join(" "))
        .any(|call| !is_skipped(call.as_str()))
}

/// Refuses a pod that Istio's ambient mode would enrol, by its own label or else its namespace's.
pub fn refuse_ambient(metadata: &Value, namespace: &Namespace) -> Result<(), String> {
    let own = metadata["labels"][AMBIENT_LABEL].as_str();
    let of_namespace = namespace.labels.get(AMBIENT_LABEL).map(String::as_str);
    let is_enrolled =
        own == Some("ambient") || (of_namespace == Some("ambient") && own != Some("none"));
    if !is_enrolled {
        return Ok(());
    }
    Err(format!(
        "the label {AMBIENT_LABEL} puts it in Istio's ambient mode, and a pod can be in one mesh only; label the pod {AMBIENT_LABEL}=none, or {}=disabled",
        super::SWITCH
    ))
}

/// Two redirects in one pod would take each other's traffic.
fn refuse_other_mesh(spec: &Value) -> Result<(), String> {
    // A gateway is such a proxy alone, and redirects nothing.
    if containers(spec).count() == 1 {
        return Ok(());
    }
    for container in containers(spec) {
        let name = container["name"].as_str().unwrap_or_default();
        if let Some((mesh, _)) = OTHER_MESHES.iter().find(|(_, names)| names.contains(&name)) {
            return Err(format!(
                "container {name} is {mesh}'s, and a pod can be in one mesh only; take it out, or label the pod {}=disabled",
                super::SWITCH
            ));
        }
    }
    Ok(())
}
