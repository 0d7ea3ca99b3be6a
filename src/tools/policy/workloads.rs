//! Groups running pods by the selector that their successors will match too.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::{
    core::{
        access::{Gap, PodProfile},
        catalog::{MeshSettings, Name},
    },
    kube::{Api, DAEMON_SETS, PODS, REPLICA_SETS, STATEFUL_SETS},
    tools::output::tell,
};

/// The labels that differ between a workload's pods, or from one release of it to the next.
const PASSING_LABELS: [&str; 14] = [
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "pod-template-generation",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-completion-index",
    "app.kubernetes.io/version",
    "helm.sh/chart",
    "version",
];

pub struct Workload {
    pub name: Name,
    pub selector: Value,
    /// Those that can say who has called them.
    pub pods: Vec<String>,
}

/// The workloads that have a running sidecar, in the order of their namespaces and names.
pub async fn list(api: &Api, namespace: Option<&str>) -> Result<Vec<Workload>> {
    let mut pods = Vec::new();
    api.list(&PODS.of(namespace), |pod| pods.extend(with_sidecar(pod)))
        .await?;
    let mut selectors = BTreeMap::new();
    let mut workloads = BTreeMap::new();
    for metadata in &pods {
        let text = |key| metadata[key].as_str().unwrap_or_default();
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        let owner = owners.find(|owner| owner["controller"] == true);
        let key = (text("namespace"), owner.unwrap_or(metadata)["uid"].as_str());
        if let Entry::Vacant(entry) = selectors.entry(key) {
            let of_owner = owners_selector(api, text("namespace"), owner).await;
            entry.insert(of_owner.or_else(|| lasting_labels(metadata)));
        }
        let Some(selector) = &selectors[&key] else {
            tell(format_args!(
                "pod {} has no label to select it by",
                text("name")
            ));
            continue;
        };
        let name = Name {
            name: workload_name(metadata, owner).into(),
            namespace: text("namespace").into(),
        };
        let workload = Workload {
            name,
            selector: selector.clone(),
            pods: Vec::new(),
        };
        let workload = workloads
            .entry((text("namespace"), selector.to_string()))
            .or_insert(workload);
        workload.pods.push(text("name").to_owned());
    }
    let mut workloads: Vec<_> = workloads.into_values().collect();
    workloads.sort_by_key(|workload| (workload.name.namespace.clone(), workload.name.name.clone()));
    Ok(workloads)
}

/// The metadata of a pod whose sidecar keeps a list of its callers.
fn with_sidecar(mut pod: Value) -> Option<Value> {
    if pod["status"]["phase"] != "Running" {
        return None;
    }
    let node = pod.clone().into();
    let settings = MeshSettings::read(&node)?;
    if PodProfile::read(&node, Some(&settings)).gap == Some(Gap::OldSidecar) {
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        tell(format_args!(
            "pod {name} {}; its callers are left out",
            Gap::OldSidecar.explanation()
        ));
        return None;
    }
    Some(pod["metadata"].take())
}

async fn owners_selector(api: &Api, namespace: &str, owner: Option<&Value>) -> Option<Value> {
    let owner = owner?;
    let mut kinds = [REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS].into_iter();
    let resource = kinds
        .find(|resource| owner["kind"] == resource.kind && owner["apiVersion"] == "apps/v1")?;
    let read = api
        .get::<Value>(&resource.of(Some(namespace)), owner["name"].as_str()?)
        .await;
    let mut object = read
        .inspect_err(|error| tell(format_args!("{error}; using its pods' labels")))
        .ok()?;
    let mut selector = object["spec"]["selector"].take();
    if let Some(labels) = selector
        .get_mut("matchLabels")
        .and_then(Value::as_object_mut)
    {
        labels.retain(|key, _| !key.ends_with("pod-template-hash"));
    }
    Some(selector)
}

fn lasting_labels(metadata: &Value) -> Option<Value> {
    let mut labels: Map<_, _> = metadata["labels"].as_object()?.clone();
    labels.retain(|key, _| {
        !PASSING_LABELS.contains(&key.as_str()) && !key.starts_with("portwise.io/")
    });
    (!labels.is_empty()).then(|| json!({"matchLabels": labels}))
}

/// A ReplicaSet is named after its Deployment, and the hash of its template.
pub fn workload_name<'a>(pod: &'a Value, owner: Option<&'a Value>) -> &'a str {
    let name = owner.unwrap_or(pod)["name"].as_str().unwrap_or_default();
    let hash =
        ["pod-template-hash", "rollouts-pod-template-hash"].map(|key| pod["labels"][key].as_str());
    let stem = hash
        .into_iter()
        .flatten()
        .find_map(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
    stem.unwrap_or(name)
}
