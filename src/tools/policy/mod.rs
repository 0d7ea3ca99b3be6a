//! `portwise policy suggest`: the narrowest AccessPolicies that admit what sidecars have seen.

mod draft;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    net::IpAddr,
};

use anyhow::{Result, anyhow, ensure};
use draft::Draft;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use workloads::Workload;
pub(super) use workloads::workload_name;

use super::{
    Scope,
    output::{self, tell},
    source,
    tap::Admin,
};
use crate::{
    core::{
        access::{self, PolicyMode},
        api::Callers,
        catalog::{Name, workload::Template},
        model::{named_enum, printable},
        yaml,
    },
    kube::{Api, PODS, POLICIES},
};

/// How many sidecars are asked at once.
const MAX_CALLS: usize = 32;

named_enum! {
    ManifestFormat {
        Yaml = "yaml",
        Json = "json",
    }
}

pub async fn suggest(api: &Api, scope: &Scope, format: ManifestFormat) -> Result<()> {
    let namespace = scope.in_cluster(api);
    let workloads = workloads::list(api, namespace).await?;
    let place = namespace.map_or("the cluster".to_owned(), |name| format!("namespace {name}"));
    ensure!(
        !workloads.is_empty(),
        "no pod with a sidecar runs in {place}"
    );
    let mut drafts = ask_sidecars(api, workloads).await;
    ensure!(
        !drafts.is_empty(),
        "no sidecar in {place} could say who has called it"
    );

    let mut taken = enforcing_policies(api, namespace).await?;
    let has_addresses = drafts.iter().any(Draft::has_addresses);
    let pods = if has_addresses {
        pods_by_address(api).await
    } else {
        BTreeMap::new()
    };
    for draft in &mut drafts {
        draft.take_free_name(&mut taken);
    }
    let out = &mut output::stdout();
    if format == ManifestFormat::Json {
        let items: Value = drafts.iter().map(Draft::manifest).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        writeln!(out, "{}", output::json(&list, true)?)?;
        return Ok(out.flush()?);
    }
    for draft in &drafts {
        writeln!(out, "---")?;
        for note in draft.notes(&pods) {
            writeln!(out, "# {}", printable(&note))?;
        }
        write!(
            out,
            "{}",
            yaml::write(&draft.manifest()).map_err(|cause| anyhow!(cause))?
        )?;
    }
    Ok(out.flush()?)
}

/// Makes a draft for each workload of which some pod answers, and names the pods that do not.
async fn ask_sidecars(api: &Api, workloads: Vec<Workload>) -> Vec<Draft> {
    let pods = workloads.iter().enumerate().flat_map(|(index, workload)| {
        workload
            .pods
            .iter()
            .map(move |pod| (index, workload.name.namespace.to_string(), pod.clone()))
    });
    let ask = async |(index, namespace, name): (usize, String, String)| {
        let admin = Admin::Pod {
            api: api.clone(),
            namespace,
            name,
        };
        (index, admin.get::<Callers>("/callers").await)
    };
    let answers: Vec<_> = stream::iter(pods)
        .map(ask)
        .buffer_unordered(MAX_CALLS)
        .collect()
        .await;
    let mut drafts: Vec<_> = workloads.into_iter().map(Draft::new).collect();
    for (index, answer) in answers {
        match answer {
            Ok(callers) => drafts[index].add(callers),
            Err(error) => tell(format_args!("{error:#}; its callers are left out")),
        }
    }
    drafts.retain(Draft::has_answers);
    drafts
}

/// To apply a suggestion under one of these names would turn that policy off.
async fn enforcing_policies(api: &Api, namespace: Option<&str>) -> Result<BTreeSet<Name>> {
    let mut names = BTreeSet::new();
    let add = |node: &_| {
        let policy = source::name_of(node).map(|name| access::manifest::read(name, node));
        let enforcing = policy.filter(|policy| policy.mode == PolicyMode::Enforce);
        names.extend(enforcing.map(|policy| policy.name));
    };
    source::list(api, POLICIES, namespace, add).await?;
    Ok(names)
}

/// For the comments only, so a user who may not read all pods does without.
async fn pods_by_address(api: &Api) -> BTreeMap<IpAddr, Name> {
    let mut pods = BTreeMap::new();
    let add = |pod: Value| {
        let is_own_address =
            pod["status"]["phase"] == "Running" && pod["spec"]["hostNetwork"] != true;
        let node = pod.into();
        if let Some(name) = source::name_of(&node).filter(|_| is_own_address) {
            pods.extend(
                Template(&node)
                    .ips()
                    .into_iter()
                    .map(|ip| (ip, name.clone())),
            );
        }
    };
    let _ = api.list(&PODS.of(None), add).await;
    pods
}
