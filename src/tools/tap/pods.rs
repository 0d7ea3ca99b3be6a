//! Finds the sidecars that a target of `tap` stands for.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::{
    core::catalog::Name,
    kube::{Api, PODS},
    tools::{
        admin_client::AdminClient,
        cluster::{Cluster, Scope, api, within},
        output::note,
        target::{PodGroup, PodTarget},
    },
};

/// Each tapped pod takes one connection through the API server.
const MAX_PODS: usize = 256;
const NO_SIDECAR: &str =
    "has no portwise sidecar; capture its traffic with tcpdump, and give that to portwise sniff";

pub async fn clients_for(api: &Api, scope: &Scope, target: &PodTarget) -> Result<Vec<AdminClient>> {
    let namespace = scope.in_cluster(api);
    match target {
        PodTarget::Group(group) => clients_for_group(api, namespace, group).await,
        PodTarget::Pod(name) => {
            let namespace = match namespace {
                Some(namespace) => namespace.into(),
                None => find_namespace(api, name).await?.into(),
            };
            let pod = Name {
                name: name.as_str().into(),
                namespace,
            };
            check_has_sidecar(api, &pod).await?;
            Ok(vec![AdminClient::for_pod(api, &pod)])
        }
    }
}

async fn clients_for_group(
    api: &Api,
    namespace: Option<&str>,
    group: &PodGroup,
) -> Result<Vec<AdminClient>> {
    let resolved = group.resolve(api, namespace).await?;
    let namespace = resolved.namespace.as_deref();
    let cluster = api::read(api, &[PODS], namespace).await?;
    let (meshed, unmeshed): (Vec<_>, Vec<_>) = cluster
        .serving_pods()
        .filter(|pod| resolved.selector.matches(pod.labels()))
        .partition(|pod| pod.sidecar().is_some());
    if meshed.is_empty() && unmeshed.is_empty() {
        bail!("no pod of {group} runs{}", within(namespace));
    }
    ensure!(!meshed.is_empty(), "{group} {NO_SIDECAR}");
    ensure!(
        meshed.len() <= MAX_PODS,
        "{group} has {} pods, and at most {MAX_PODS} can be tapped at once; name one",
        meshed.len()
    );
    for pod in unmeshed {
        note(format_args!(
            "pod {} is left out, since it has no sidecar",
            pod.name
        ));
    }
    Ok(meshed
        .into_iter()
        .map(|pod| AdminClient::for_pod(api, &pod.name))
        .collect())
}

/// The one namespace that has a pod of this name.
async fn find_namespace(api: &Api, name: &str) -> Result<String> {
    let mut namespaces = Vec::new();
    let add =
        |pod: Value| namespaces.extend(pod["metadata"]["namespace"].as_str().map(String::from));
    api.list_named(&PODS.of(None), name, add).await?;
    match &namespaces[..] {
        [namespace] => Ok(namespace.clone()),
        [] => bail!("there is no pod {name} in any namespace"),
        _ => bail!("a pod {name} is in several namespaces; choose one with -n"),
    }
}

/// Fails with the reason if a pod has no sidecar to answer. A pod that cannot be read passes, since
/// the user may still have the right to port-forward.
async fn check_has_sidecar(api: &Api, name: &Name) -> Result<()> {
    let mut cluster = Cluster::for_api();
    if cluster.get(api, PODS, name).await.is_ok()
        && let Some(pod) = cluster.pods.first()
    {
        ensure!(
            !pod.has_ended(),
            "pod {name} has finished, and its sidecar's records with it"
        );
        ensure!(pod.sidecar().is_some(), "pod {name} {NO_SIDECAR}");
    }
    Ok(())
}
