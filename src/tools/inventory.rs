//! The pods and the service accounts that AccessPolicies speak of, from manifests or a cluster.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    ops::RangeInclusive,
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    core::{
        access::{Gap, PlaintextPolicy, PodProfile, mode},
        catalog::{
            MeshSettings, Name,
            manifest::{Entry, is_built_in},
            workload::Template,
        },
        config::values,
        model::{Account, MeshMode, sidecar::HEALTH_PORT},
        yaml::Node,
    },
    inject::{
        annotations::{Key, Options, PREFIX, SWITCH, switch},
        namespace::Namespace,
    },
    kube::{Api, ApiError, Resource},
    tools::source,
};

/// A Namespace counts for the pods that come after it, as it does when kubectl applies them.
#[derive(Default)]
pub struct Inventory {
    pub pods: Vec<PodEntry>,
    accounts: HashSet<Account>,
    /// Those whose accounts are known.
    described: HashSet<Arc<str>>,
    namespaces: HashMap<Arc<str>, Namespace>,
}

/// A pod, or the pods that a workload would make.
pub struct PodEntry {
    /// In lower case.
    pub kind: String,
    pub name: Name,
    pub account: Account,
    pub ips: Vec<IpAddr>,
    /// Those that its containers declare.
    pub ports: Vec<u16>,
    pub profile: PodProfile,
    /// `None` if it has none.
    pub sidecar: Option<Sidecar>,
}

/// What a pod's sidecar lets in besides what its policies do.
pub struct Sidecar {
    pub plaintext: PlaintextPolicy,
    pub skipped_ports: Vec<RangeInclusive<u16>>,
    pub skipped_sources: Vec<IpNet>,
}

impl Inventory {
    /// Takes in an object, if it is of a kind that matters here.
    pub fn add(&mut self, name: Name, entry: Entry) {
        match (entry.kind, Template::of(entry)) {
            (_, Some(template)) => self.add_pod(name, entry.kind, template),
            ("serviceaccount", _) if is_built_in(entry.group) => {
                self.add_account(Account {
                    namespace: name.namespace,
                    name: name.name,
                });
            }
            ("namespace", _) if is_built_in(entry.group) => {
                self.namespaces
                    .insert(name.name, Namespace::read(entry.node));
            }
            _ => {}
        }
    }

    /// Notes that a namespace's accounts could not be read, so that those of its pods are not all.
    pub fn doubt(&mut self, namespace: &str) {
        self.described.remove(namespace);
    }

    /// Notes that all the accounts of a namespace have been read, though there may be none.
    pub fn describe(&mut self, namespace: Arc<str>) {
        self.described.insert(namespace);
    }

    /// Whether a namespace is known to have no account, and so not to exist.
    pub fn lacks_namespace(&self, namespace: &str) -> bool {
        self.described.contains(namespace) && self.accounts_in(namespace).next().is_none()
    }

    pub fn lacks_account(&self, account: &Account) -> bool {
        let exists = &*account.name == "default" || self.accounts.contains(account);
        self.described.contains(&account.namespace) && !exists
    }

    pub fn accounts_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a str> {
        let own = self
            .accounts
            .iter()
            .filter(move |account| &*account.namespace == namespace);
        own.map(|account| &*account.name)
    }

    pub fn pods_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a PodEntry> {
        self.pods
            .iter()
            .filter(move |pod| &*pod.name.namespace == namespace)
    }

    pub fn pod(&self, name: &Name) -> Option<&PodEntry> {
        self.pods
            .iter()
            .find(|pod| pod.kind == "pod" && pod.name == *name)
    }

    fn add_account(&mut self, account: Account) {
        self.describe(account.namespace.clone());
        self.accounts.insert(account);
    }

    fn add_pod(&mut self, name: Name, kind: &str, template: Template) {
        let text = |keys: &[&str]| template.0.at(keys).and_then(Node::as_str);
        let phase = text(&["status", "phase"]);
        if matches!(phase, Some("Succeeded" | "Failed")) {
            return;
        }
        let account = text(&["spec", "serviceAccountName"])
            .unwrap_or("default")
            .into();
        let account = Account {
            namespace: name.namespace.clone(),
            name: account,
        };
        self.add_account(account.clone());
        let namespace = self.namespaces.get(&name.namespace);
        let settings = MeshSettings::read(template.0);
        let mut profile = PodProfile::read(template.0, settings.as_ref());
        let sidecar = match settings {
            Some(settings) => Some(Sidecar::running(settings, namespace)),
            None if phase.is_some() => None,
            None => {
                let foreseen = Sidecar::foreseen(template, namespace);
                profile.gap = foreseen.as_ref().map_or(Some(Gap::NoSidecar), Sidecar::gap);
                foreseen
            }
        };
        let ports = template.ports().into_iter().map(|(_, number)| number);
        let ports = ports.filter(|number| *number != HEALTH_PORT).collect();
        let kind = kind.to_owned();
        self.pods.push(PodEntry {
            kind,
            name,
            account,
            ips: template.ips(),
            ports,
            profile,
            sidecar,
        });
    }
}

impl Inventory {
    /// Reads one kind of a cluster's objects.
    pub async fn list(
        &mut self,
        api: &Api,
        resource: Resource,
        namespace: Option<&str>,
    ) -> Result<(), ApiError> {
        source::list(api, resource, namespace, |node| {
            self.add_listed(resource, node)
        })
        .await
    }

    pub fn add_listed(&mut self, resource: Resource, node: &Node) {
        let kind = resource.kind.to_ascii_lowercase();
        if let Some(name) = source::name_of(node) {
            self.add(
                name,
                Entry {
                    kind: &kind,
                    group: resource.group,
                    node,
                },
            );
        }
    }
}

impl PodEntry {
    /// Whether it makes and takes tunnels.
    pub fn is_meshed(&self) -> bool {
        self.sidecar
            .as_ref()
            .is_some_and(|sidecar| sidecar.plaintext.mode != MeshMode::Off)
    }
}

impl std::fmt::Display for PodEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Sidecar {
    fn running(settings: MeshSettings, namespace: Option<&Namespace>) -> Self {
        let of_namespace = namespace.and_then(|namespace| namespace.mode().ok());
        let mode = match settings.default_mode.zip(of_namespace) {
            Some((default, said)) => mode::follow(settings.mode, default, said).in_force,
            None => settings.mode,
        };
        Self {
            plaintext: PlaintextPolicy {
                mode,
                excepted_ports: settings.plaintext_ports,
            },
            skipped_ports: settings.skipped_inbound,
            skipped_sources: settings.skipped_sources,
        }
    }

    /// What injection would give a manifest. One whose Namespace is not there counts as injected.
    fn foreseen(template: Template, namespace: Option<&Namespace>) -> Option<Self> {
        let labels = template.metadata("labels");
        let annotations = template.metadata("annotations");
        let says = |value: Option<&String>| value.and_then(|value| switch(value).ok());
        let by_namespace = namespace.is_none_or(|own| says(own.labels.get(SWITCH)) == Some(true));
        let is_injected = says(labels.get(SWITCH)).unwrap_or(by_namespace)
            && says(annotations.get(SWITCH)) != Some(false)
            && template
                .0
                .at(&["spec", "hostNetwork"])
                .and_then(Node::as_str)
                != Some("true");
        if !is_injected {
            return None;
        }
        let mtls = |mode: &str| (Key::Mtls.to_string(), mode.to_owned());
        let mut defaults = vec![mtls(MeshMode::Permissive.as_str())];
        defaults.extend(
            namespace
                .and_then(|own| own.defaults().ok())
                .unwrap_or_default()
                .values,
        );
        defaults.extend(
            labels
                .get(&format!("{PREFIX}{}", Key::Mtls))
                .map(|mode| mtls(mode)),
        );
        let options = Options::read(annotations, &defaults).unwrap_or_default();
        let flag = format!("--{}=", Key::SkipInboundCidrs);
        let lists = options
            .redirect_flags
            .iter()
            .filter_map(|given| given.strip_prefix(&flag));
        Some(Self {
            skipped_sources: lists
                .flat_map(|list| list.split(','))
                .flat_map(values::cidr)
                .collect(),
            plaintext: PlaintextPolicy {
                mode: options.mtls,
                excepted_ports: options.plaintext_ports,
            },
            skipped_ports: options.skipped_inbound,
        })
    }

    fn gap(&self) -> Option<Gap> {
        Gap::of_skips(&self.skipped_ports, &self.skipped_sources)
    }
}
