//! The objects that the controller watches besides the catalog's, so that neither a new pod nor a
//! sidecar has to wait for the API server.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};
use tracing::warn;

use crate::{
    core::{
        access::{self, AccessPolicy},
        catalog::Name,
        model::{MeshMode, printable},
    },
    inject::namespace::{Constraints, Namespace},
    io::discovery::Discovery,
    kube::{
        Api, LIMIT_RANGES, NAMESPACES, NODES, Objects, POLICIES, QUOTAS, Resource, SERVICE_CIDRS,
        Store,
    },
};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// The API server waits 10 s for the webhook, by default.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// Calls at once for what the watches lack. Strangers cannot make the webhook flood the API server.
const MAX_LOOKUPS: usize = 64;

pub struct Inventory {
    namespaces: Store<Metadata>,
    limit_ranges: Store<Value>,
    quotas: Store<Value>,
    pub nodes: Store<Node>,
    pub service_ranges: Store<Vec<IpNet>>,
    lookups: Semaphore,
}

#[derive(Clone)]
pub struct Metadata {
    annotations: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    /// Its `portwise.io/mtls`, unless that is invalid.
    mode: Option<Option<MeshMode>>,
}

/// Tells of each change to a Namespace.
pub type NamespaceChanges = watch::Receiver<Objects<Metadata>>;

pub struct Node {
    pub zone: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
}

impl Inventory {
    pub fn new() -> Self {
        Self {
            namespaces: Store::new(),
            limit_ranges: Store::new(),
            quotas: Store::new(),
            nodes: Store::new(),
            service_ranges: Store::new(),
            lookups: Semaphore::new(MAX_LOOKUPS),
        }
    }

    pub async fn follow(&self, api: &Api) -> ! {
        let metadata = |object: &Value| Some(Metadata::read(object));
        let spec = |object: &Value| Some(json!({"spec": object["spec"]}));
        let ranges = |object: &Value| Some(read_or_default(&object["spec"]["cidrs"]));
        tokio::select! {
            never = self.namespaces.follow(api, NAMESPACES.of(None), metadata) => never,
            never = self.limit_ranges.follow(api, LIMIT_RANGES.of(None), spec) => never,
            never = self.quotas.follow(api, QUOTAS.of(None), spec) => never,
            never = self.nodes.follow(api, NODES.of(None), |node| Some(Node::read(node))) => never,
            never = self.service_ranges.follow(api, SERVICE_CIDRS.of(None), ranges) => never,
        }
    }

    /// Reads a namespace. One that the watch has not seen, or may have missed a change of, is
    /// fetched: a strict namespace must not get a permissive pod.
    pub async fn namespace(&self, api: &Api, name: &str) -> Result<Namespace, String> {
        let watched = self
            .namespaces
            .read_current(|all| all.get(&cluster_wide(name)).cloned());
        let metadata = async {
            if let Some(metadata) = watched.flatten() {
                return Ok(metadata);
            }
            let object = self.look_up(api.get(&NAMESPACES.of(None), name)).await?;
            Ok::<_, String>(Metadata::read(&object))
        };
        let (metadata, limit_ranges, quotas) = tokio::join!(
            metadata,
            self.constraints(api, &self.limit_ranges, LIMIT_RANGES, name),
            self.constraints(api, &self.quotas, QUOTAS, name),
        );
        let Metadata {
            annotations,
            labels,
            ..
        } = metadata?;
        let constraints = Constraints {
            limit_ranges,
            quotas,
        };
        Ok(Namespace {
            name: name.to_owned(),
            annotations,
            labels,
            constraints,
            ..Namespace::default()
        })
    }

    /// Reads a namespace's policies, from the API server if the watch may have missed one.
    pub async fn policies(
        &self,
        api: &Api,
        discovery: &Discovery,
        namespace: &str,
    ) -> Result<Vec<Arc<AccessPolicy>>, String> {
        if let Some(catalog) = discovery
            .catalog()
            .filter(|_| discovery.has_current_policies())
        {
            return Ok(catalog.policies_in(namespace).cloned().collect());
        }
        let mut policies = Vec::new();
        let list = async {
            let add = |object: Value| {
                let name = object["metadata"]["name"]
                    .as_str()
                    .unwrap_or_default()
                    .into();
                let name = Name {
                    name,
                    namespace: namespace.into(),
                };
                policies.push(access::manifest::read(name, &object.into()).into());
            };
            match api.list(&POLICIES.of(Some(namespace)), add).await {
                Err(error) if api.lacks_crd(&error).await => Ok(()),
                listed => listed,
            }
        };
        self.look_up(list).await?;
        Ok(policies)
    }

    pub fn namespace_changes(&self) -> NamespaceChanges {
        self.namespaces.subscribe()
    }

    /// A namespace's `portwise.io/mtls`. The outer `None` means that it is invalid, or not known.
    pub fn mode(&self, namespace: &str) -> Option<Option<MeshMode>> {
        self.namespaces
            .read_current(|all| all.get(&cluster_wide(namespace))?.mode)
            .flatten()
    }

    /// [`Self::mode`] as it last was, even if the watch may have missed a change since.
    pub fn last_mode(&self, namespace: &str) -> Option<Option<MeshMode>> {
        self.namespaces
            .read(|all| all.get(&cluster_wide(namespace))?.mode)
            .flatten()
    }

    /// The last mode of each namespace that has a valid setting, or none.
    pub fn last_modes(&self) -> HashMap<Arc<str>, Option<MeshMode>> {
        let modes = self.namespaces.read(|all| {
            let valid = all
                .iter()
                .filter_map(|(name, metadata)| Some((name.name.clone(), metadata.mode?)));
            valid.collect()
        });
        modes.unwrap_or_default()
    }

    /// Whether the watch can have missed no change to a namespace.
    pub fn has_current_namespaces(&self) -> bool {
        self.namespaces.read_current(|_| ()).is_some()
    }

    /// The zone of a node. The outer `None` means that the watch has not seen the node.
    pub fn zone(&self, node: &str) -> Option<Option<String>> {
        self.nodes
            .read(|all| Some(all.get(&cluster_wide(node))?.zone.clone()))
            .flatten()
    }

    /// Gives what can be had. The API server enforces these itself, so no pod is held up for them.
    async fn constraints(
        &self,
        api: &Api,
        store: &Store<Value>,
        resource: Resource,
        namespace: &str,
    ) -> Vec<Value> {
        let watched = store.read(|all| {
            let own = all.iter().filter(|(name, _)| *name.namespace == *namespace);
            BTreeMap::from_iter(own).into_values().cloned().collect()
        });
        if let Some(objects) = watched {
            return objects;
        }
        let mut objects = Vec::new();
        let collection = resource.of(Some(namespace));
        if let Err(cause) = self
            .look_up(api.list(&collection, |object| objects.push(object)))
            .await
        {
            warn!("{cause}; the sidecar's resources may not fit");
        }
        objects
    }

    async fn look_up<T, E: ToString>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, String> {
        let in_turn = async {
            let _permit = self.lookups.acquire().await;
            call.await
        };
        let outcome = timeout(LOOKUP_TIMEOUT, in_turn).await;
        let outcome = outcome
            .map_err(|_| format!("the API server has not answered in {LOOKUP_TIMEOUT:?}"))?;
        outcome.map_err(|error| error.to_string())
    }
}

impl Metadata {
    fn read(object: &Value) -> Self {
        let namespace = Namespace::read(&json!({"metadata": object["metadata"]}).into());
        let mode = namespace.mode().inspect_err(|cause| {
            warn!("{}; its running pods keep their mode", printable(cause));
        });
        Self {
            annotations: namespace.annotations,
            labels: namespace.labels,
            mode: mode.ok(),
        }
    }
}

impl Node {
    pub fn read(object: &Value) -> Self {
        let addresses = object["status"]["addresses"]
            .as_array()
            .into_iter()
            .flatten();
        Self {
            zone: object["metadata"]["labels"][ZONE_LABEL]
                .as_str()
                .map(String::from),
            addresses: addresses
                .filter_map(|entry| entry["address"].as_str()?.parse().ok())
                .collect(),
            pod_ranges: read_or_default(&object["spec"]["podCIDRs"]),
        }
    }
}

fn read_or_default<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

fn cluster_wide(name: &str) -> Name {
    Name {
        namespace: "".into(),
        name: name.into(),
    }
}
