//! What a pod's own sidecar has been told, which no slice shows.

use std::{collections::BTreeMap, net::IpAddr, ops::RangeInclusive};

use crate::{
    core::{
        catalog::{
            MeshSettings, Name,
            manifest::{Entry, Manifest},
            workload::Template,
        },
        config::values,
        decide::Overrides,
        model::sidecar,
        yaml::Node,
    },
    inject::annotations::Options,
    tools::namespaces::NamespaceDefaults,
};

#[derive(Default)]
pub struct Pods {
    pub by_name: BTreeMap<Name, Pod>,
    namespaces: NamespaceDefaults,
}

#[derive(Default)]
pub struct Pod {
    pub ips: Vec<IpAddr>,
    /// Its name in DNS, where that is not its own.
    pub hostname: Option<String>,
    pub ports: Vec<(String, u16)>,
    pub overrides: Overrides,
    skipped_inbound: Vec<RangeInclusive<u16>>,
    /// Only a pod that has been admitted shows this.
    lacks_sidecar: bool,
}

impl Pods {
    pub fn add(&mut self, manifest: &mut Manifest, entry: Entry) {
        self.namespaces.add(entry);
        let Some(template) = Template::of(entry).filter(|_| entry.kind == "pod") else {
            return;
        };
        let Ok(name) = manifest.name(entry.node) else {
            return;
        };
        let phase = entry.node.at(&["status", "phase"]).and_then(Node::as_str);
        // A pod that has ended still shows an address that may be another's by now.
        if matches!(phase, Some("Succeeded" | "Failed")) {
            return;
        }
        let mut pod = Pod {
            ips: template.ips(),
            ports: template.ports(),
            ..Pod::default()
        };
        pod.hostname = entry
            .node
            .at(&["spec", "hostname"])
            .and_then(Node::as_str)
            .map(Into::into);
        match MeshSettings::read(entry.node) {
            Some(settings) => {
                pod.overrides = settings.overrides;
                pod.skipped_inbound = settings.skipped_inbound;
                pod.ports
                    .retain(|(_, number)| *number != sidecar::HEALTH_PORT);
            }
            None if phase.is_some() => pod.lacks_sidecar = true,
            None => pod.foresee_injection(
                self.namespaces
                    .options(&name.namespace, template)
                    .unwrap_or_default(),
            ),
        }
        self.by_name.insert(name, pod);
    }

    pub fn at(&self, ip: IpAddr) -> Option<&Name> {
        self.by_name
            .iter()
            .find(|(_, pod)| pod.ips.contains(&ip))
            .map(|(name, _)| name)
    }
}

impl Pod {
    /// Why no sidecar of this pod's would see a connection to `port`.
    pub fn bypass(&self, port: u16) -> Option<&'static str> {
        if self.lacks_sidecar {
            return Some("has no sidecar");
        }
        self.skipped_inbound
            .iter()
            .any(|range| range.contains(&port))
            .then_some("skips this port")
    }

    /// Takes the settings that the annotations of a manifest would lead to.
    fn foresee_injection(&mut self, options: Options) {
        let flags = options
            .proxy_flags
            .iter()
            .filter_map(|flag| flag.strip_prefix("--protocol="));
        self.overrides = flags.flat_map(values::protocol_override).collect();
        self.skipped_inbound = options.skipped_inbound;
    }
}
