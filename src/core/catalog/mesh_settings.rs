//! What an injected pod's sidecar has been told, and what it can do.
//!
//! A running pod's annotations can be edited, to no effect on the sidecar. Its containers'
//! arguments and environment cannot, so those are what is read.

use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::core::{
    config::values,
    decide::Overrides,
    model::{Capabilities, MeshMode, parse_port, port_range, sidecar},
    yaml::Node,
};

/// The settings of one pod's sidecar.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MeshSettings {
    pub mode: MeshMode,
    /// Where it takes tunnels, unless `mode` is off.
    pub mesh_port: u16,
    /// The ports that the redirect leaves alone.
    pub skipped_inbound: Vec<RangeInclusive<u16>>,
    /// The clients that it leaves alone.
    pub skipped_sources: Vec<IpNet>,
    /// The exceptions to strict mode.
    pub plaintext_ports: Vec<RangeInclusive<u16>>,
    /// See [`sidecar::Settings::default_mode`].
    pub default_mode: Option<MeshMode>,
    /// See [`sidecar::Settings::is_guarded`].
    pub is_guarded: bool,
    /// Whether its volume has the file [`sidecar::GUARDS_FILE`].
    pub has_guards_file: bool,
    pub overrides: Overrides,
    /// Without it the sidecar cannot call the controller, and so gets no certificate.
    pub has_controller_ca: bool,
    pub lacks_cluster_dns: bool,
    /// Whether it is an init container, as injection makes it. No other is sent tunnels.
    pub is_native: bool,
    /// Empty for a pod that has not said, as a released one never does.
    pub capabilities: Capabilities,
}

impl MeshSettings {
    /// Reads a pod or a pod template. `None` if it has no sidecar.
    pub fn read(pod: &Node) -> Option<Self> {
        let proxy = container(pod, sidecar::CONTAINER)?;
        let redirect = container(pod, sidecar::REDIRECT_CONTAINER);
        let mode = flag(proxy, "--mtls")
            .next()
            .and_then(|mode| mode.parse().ok());
        let mesh_port = flag(proxy, "--mesh-port")
            .next()
            .and_then(|port| parse_port(port).ok());
        let skipped = |name| redirect.into_iter().flat_map(move |node| flag(node, name));
        let unflagged = variable(proxy);
        Some(Self {
            mode: mode.unwrap_or(MeshMode::Off),
            mesh_port: mesh_port.unwrap_or(sidecar::MESH_PORT),
            skipped_inbound: skipped("--skip-inbound-ports")
                .flat_map(port_range)
                .collect(),
            skipped_sources: skipped("--skip-inbound-cidrs")
                .flat_map(values::cidr)
                .collect(),
            plaintext_ports: flag(proxy, "--plaintext-ports")
                .flat_map(port_range)
                .collect(),
            default_mode: unflagged
                .as_ref()
                .and_then(|settings| settings.default_mode),
            is_guarded: unflagged
                .as_ref()
                .is_some_and(|settings| settings.is_guarded),
            has_guards_file: has_guards_file(pod),
            lacks_cluster_dns: unflagged
                .as_ref()
                .is_some_and(|settings| settings.lacks_cluster_dns),
            overrides: flag(proxy, "--protocol")
                .flat_map(values::protocol_override)
                .collect(),
            has_controller_ca: has_controller_ca(pod, unflagged.as_ref()),
            is_native: init_container(pod, sidecar::CONTAINER).is_some(),
            capabilities: capabilities(pod).unwrap_or_default(),
        })
    }

    /// Whether other sidecars must reach it through a tunnel.
    pub fn takes_tunnels(&self) -> bool {
        match self.mode {
            MeshMode::Off => false,
            MeshMode::Permissive => self.is_native && self.has_controller_ca,
            MeshMode::Strict => self.is_native,
        }
    }
}

fn container<'a>(pod: &'a Node, name: &str) -> Option<&'a Node> {
    init_container(pod, name).or_else(|| named(pod.at(&["spec", "containers"])?, name))
}

fn init_container<'a>(pod: &'a Node, name: &str) -> Option<&'a Node> {
    named(pod.at(&["spec", "initContainers"])?, name)
}

fn named<'a>(list: &'a Node, name: &str) -> Option<&'a Node> {
    list.items()
        .iter()
        .find(|item| text(item, &["name"]) == Some(name))
}

fn text<'a>(node: &'a Node, keys: &[&str]) -> Option<&'a str> {
    node.at(keys)?.as_str()
}

/// The values of a flag as injection writes it: `--name=one,two`, any number of times.
fn flag<'a>(container: &'a Node, name: &'a str) -> impl Iterator<Item = &'a str> {
    let args = container
        .at(&["args"])
        .into_iter()
        .flat_map(Node::items)
        .filter_map(Node::as_str);
    let lists = args.filter_map(move |arg| arg.strip_prefix(name)?.strip_prefix('='));
    lists.flat_map(|list| list.split(','))
}

fn has_controller_ca(pod: &Node, unflagged: Option<&sidecar::Settings>) -> bool {
    if let Some(settings) = unflagged {
        return settings.has_controller_ca;
    }
    // The first release shows it only in its annotations, and a hand-written sidecar has neither.
    let has = |annotation| text(pod, &["metadata", "annotations", annotation]).is_some();
    has(sidecar::CA) || !has(sidecar::RECEIPT)
}

fn has_guards_file(pod: &Node) -> bool {
    let sources = items(pod, &["spec", "volumes"]).iter();
    let sources = sources.flat_map(|volume| items(volume, &["projected", "sources"]));
    let mut files = sources.flat_map(|source| items(source, &["downwardAPI", "items"]));
    files.any(|file| text(file, &["path"]) == Some(sidecar::GUARDS_FILE))
}

fn items<'a>(node: &'a Node, keys: &[&str]) -> &'a [Node] {
    node.at(keys).map(Node::items).unwrap_or_default()
}

fn variable(proxy: &Node) -> Option<sidecar::Settings> {
    let variable = named(proxy.at(&["env"])?, sidecar::SETTINGS_VARIABLE)?;
    serde_json::from_str(text(variable, &["value"])?).ok()
}

/// What the redirect has reported. It speaks for the proxy only while the two run one image, and
/// a running pod's image can be changed.
fn capabilities(pod: &Node) -> Option<Capabilities> {
    let statuses = pod.at(&["status", "initContainerStatuses"])?;
    let redirect = named(statuses, sidecar::REDIRECT_CONTAINER)?;
    let wanted_image = |name| text(container(pod, name)?, &["image"]);
    if wanted_image(sidecar::CONTAINER) != wanted_image(sidecar::REDIRECT_CONTAINER) {
        return None;
    }
    let running_image = text(named(statuses, sidecar::CONTAINER)?, &["imageID"]);
    let running_image = running_image.filter(|image| !image.is_empty());
    if running_image.is_some() && running_image != text(redirect, &["imageID"]) {
        return None;
    }
    let message = text(redirect, &["state", "terminated", "message"])?;
    let report: sidecar::Report = serde_json::from_str(message).ok()?;
    Some(report.capabilities)
}
