//! The whole spec of a sidecar, and where a pod holds its parts.

use super::{
    env::{EnvError, EnvSettings, SETTINGS_VARIABLE},
    proxy::ProxyArgs,
    redirect::RedirectArgs,
};
use crate::core::{model::sidecar, yaml::Node};

/// Everything that one pod's sidecar and its redirect are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SidecarSpec {
    pub proxy: ProxyArgs,
    pub redirect: RedirectArgs,
    /// `None` for a sidecar that was written by hand.
    pub env: Option<EnvSettings>,
}

/// One container of a pod's spec.
#[derive(Clone, Copy)]
pub struct Container<'a> {
    node: &'a Node,
}

impl SidecarSpec {
    /// Reads the spec back from a pod or a pod template. `None` if the pod has no sidecar.
    ///
    /// Whatever cannot be read is ignored, since the pod may be of a later release.
    pub fn read(pod: &Node) -> Option<Self> {
        let proxy = Container::find(pod, sidecar::CONTAINER)?;
        let redirect = match Container::find(pod, sidecar::REDIRECT_CONTAINER) {
            Some(container) => RedirectArgs::read(container.args()).args,
            None => RedirectArgs::default(),
        };
        Some(Self {
            proxy: ProxyArgs::read(proxy.args()),
            redirect,
            env: proxy.env_settings().unwrap_or_default(),
        })
    }
}

impl<'a> Container<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self { node }
    }

    /// The pod's init container or ordinary container of this name.
    pub fn find(pod: &'a Node, name: &str) -> Option<Self> {
        Self::find_init(pod, name).or_else(|| Self::find_in(pod, "containers", name))
    }

    /// The pod's init container of this name.
    pub fn find_init(pod: &'a Node, name: &str) -> Option<Self> {
        Self::find_in(pod, "initContainers", name)
    }

    pub fn image(self) -> Option<&'a str> {
        self.node.str_at(&["image"])
    }

    pub fn args(self) -> impl Iterator<Item = &'a str> {
        let args = self.node.items_at(&["args"]);
        args.iter().filter_map(Node::as_str)
    }

    /// Reads the container's `PORTWISE_SETTINGS`. If it is repeated, the kubelet takes the last.
    pub fn env_settings(self) -> Result<Option<EnvSettings>, EnvError> {
        let mut variables = self.node.items_at(&["env"]).iter();
        let variable = variables.rfind(|variable| has_name(variable, SETTINGS_VARIABLE));
        EnvSettings::read(variable.and_then(|variable| variable.str_at(&["value"])))
    }

    fn find_in(pod: &'a Node, list: &str, name: &str) -> Option<Self> {
        let mut containers = pod.items_at(&["spec", list]).iter();
        containers.find(|node| has_name(node, name)).map(Self::new)
    }
}

fn has_name(node: &Node, name: &str) -> bool {
    node.str_at(&["name"]) == Some(name)
}
