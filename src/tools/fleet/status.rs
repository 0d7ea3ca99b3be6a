//! `portwise status`: the controller, each meshed workload, and what is wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    ask,
    control_plane::ControlPlane,
    pods::{self, Pod},
    problems::{self, Problem},
    samples::Samples,
};
use crate::{
    core::{
        catalog::Name,
        model::{Capability, MeshMode, printable},
    },
    inject::namespace::Namespace,
    kube::{Api, ApiError, NAMESPACES, SERVICES},
    tools::{
        Format, Scope,
        output::{self, PLAIN, RED, YELLOW, or_dash, tell},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub name: Name,
    pods: usize,
    meshed_pods: usize,
    versions: BTreeSet<String>,
    modes: BTreeSet<MeshMode>,
    /// The greatest of its sidecars', in seconds.
    pub discovery_age: Option<f64>,
    /// How many pods should have a sidecar, and have none.
    #[serde(skip)]
    pub lacking: usize,
    #[serde(skip)]
    pub needs_restart: bool,
    /// Whether one of its pods runs on a kernel whose nftables cannot match sockets.
    #[serde(skip)]
    pub lacks_socket_match: bool,
    /// Each with the cause.
    #[serde(skip)]
    pub unanswered: BTreeMap<String, String>,
}

/// Returns whether it has found no problem.
pub async fn run(api: &Api, scope: &Scope, kubectl: &str, format: Format) -> Result<bool> {
    let home = scope.in_cluster(api);
    let control_plane = ControlPlane::read(api).await?;
    let namespaces = read_namespaces(api, home).await?;
    let pods = pods::list(api, home).await?;
    let mut workloads = group(&pods, &namespaces);
    let mut strict_pods = Vec::new();
    let take = |pod, answer: Result<Samples>| {
        let pod: &Pod = pod;
        let Some(workload) = workloads.get_mut(&pod.workload) else {
            return;
        };
        strict_pods
            .extend((workload.add_answer(pod, answer) == Some(MeshMode::Strict)).then_some(pod));
    };
    ask::each(
        api,
        &pods,
        async |session| Ok(Samples::read(&session.text("/metrics").await?)),
        take,
    )
    .await;
    let mut workloads: Vec<_> = workloads
        .into_values()
        .filter(|workload| workload.meshed_pods + workload.lacking > 0)
        .collect();
    workloads.sort_by_key(|workload| workload.name.to_string());

    let mut found = problems::of_control_plane(&control_plane, kubectl);
    found.extend(
        namespaces
            .values()
            .filter_map(|namespace| problems::of_namespace(namespace, &control_plane)),
    );
    found.extend(workloads.iter().flat_map(problems::of_workload));
    api.list(&SERVICES.of(home), |service| {
        found.extend(problems::of_service(&service, &strict_pods))
    })
    .await?;

    let out = &mut output::stdout();
    let printed = match format {
        Format::Json => {
            let whole = json!({"controller": control_plane.controller(), "workloads": workloads, "problems": found});
            writeln!(out, "{}", output::json(&whole, true)?)
        }
        Format::Table => print(out, &control_plane, &workloads, &found),
    };
    match printed.and_then(|()| out.flush()) {
        // The verdict stands, whoever reads the rest.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(found.is_empty()),
    }
}

async fn read_namespaces(
    api: &Api,
    only: Option<&str>,
) -> Result<BTreeMap<String, Namespace>, ApiError> {
    let mut all = BTreeMap::new();
    let mut add = |object: Value| {
        let namespace = Namespace::read(&object.into());
        all.insert(namespace.name.clone(), namespace);
    };
    let read = match only {
        Some(name) => api.get(&NAMESPACES.of(None), name).await.map(&mut add),
        None => api.list(&NAMESPACES.of(None), &mut add).await,
    };
    match read {
        Err(error) if error.status() == Some(403) => {
            tell(format_args!("namespaces' labels are left out: {error}"))
        }
        read => read?,
    }
    Ok(all)
}

fn group(pods: &[Pod], namespaces: &BTreeMap<String, Namespace>) -> BTreeMap<Name, WorkloadStatus> {
    let mut workloads = BTreeMap::new();
    for pod in pods {
        let workload = workloads
            .entry(pod.workload.clone())
            .or_insert_with(|| WorkloadStatus::new(pod.workload.clone()));
        let by_namespace = namespaces
            .get(&*pod.name.namespace)
            .is_some_and(problems::is_injected);
        workload.pods += 1;
        workload.meshed_pods += usize::from(pod.sidecar.is_some());
        workload.lacks_socket_match |= pod.has_lost(Capability::TrueRefusals);
        workload.lacking +=
            usize::from(pod.sidecar.is_none() && pod.wants_sidecar.unwrap_or(by_namespace));
    }
    workloads
}

impl WorkloadStatus {
    fn new(name: Name) -> Self {
        Self {
            name,
            pods: 0,
            meshed_pods: 0,
            versions: BTreeSet::new(),
            modes: BTreeSet::new(),
            discovery_age: None,
            lacking: 0,
            needs_restart: false,
            lacks_socket_match: false,
            unanswered: BTreeMap::new(),
        }
    }

    /// Returns the pod's mode.
    fn add_answer(&mut self, pod: &Pod, answer: Result<Samples>) -> Option<MeshMode> {
        let samples = answer.unwrap_or_else(|error| {
            self.unanswered
                .insert(pod.name.name.to_string(), format!("{error:#}"));
            Samples::default()
        });
        // A sidecar of the first release does not say, and keeps the mode that it began with.
        let in_force = samples
            .chosen("mtls_mode", "mode")
            .and_then(|mode| mode.parse().ok());
        let mode = in_force.or(pod.sidecar.as_ref().map(|sidecar| sidecar.mode));
        self.modes.extend(mode);
        self.versions
            .extend(samples.chosen("build_info", "version").map(String::from));
        self.discovery_age = self
            .discovery_age
            .into_iter()
            .chain(samples.value("discovery_age_seconds"))
            .reduce(f64::max);
        self.needs_restart |= samples.value("mtls_needs_restart") == Some(1.);
        mode
    }
}

fn print(
    out: &mut impl Write,
    control_plane: &ControlPlane,
    workloads: &[WorkloadStatus],
    problems: &[Problem],
) -> io::Result<()> {
    if let Some(controller) = control_plane.controller() {
        let day = |end: Option<_>| {
            end.map_or("unknown".to_owned(), |end| {
                format!("{:.10}", humantime::format_rfc3339_seconds(end).to_string())
            })
        };
        let name = printable(&controller.name.to_string());
        writeln!(
            out,
            "Controller: {name}, {} of {} ready",
            controller.ready_replicas, controller.replicas
        )?;
        writeln!(
            out,
            "CAs end:    serving {}, mesh {}\n",
            day(controller.serving_ca_ends),
            day(controller.mesh_ca_ends)
        )?;
    }
    let rows = workloads.iter().map(|workload| {
        let cells = [
            workload.name.to_string(),
            format!("{}/{}", workload.meshed_pods, workload.pods),
            output::list(&workload.versions),
            output::list(&workload.modes),
            or_dash(workload.discovery_age.map(|age| format!("{age:.0}s"))),
        ];
        (if workload.lacking > 0 { YELLOW } else { PLAIN }, cells)
    });
    match workloads.is_empty() {
        true => writeln!(out, "No pod here has a sidecar.")?,
        false => output::table(
            out,
            ["WORKLOAD", "MESHED", "VERSION", "MTLS", "DISCOVERY AGE"],
            &rows.collect::<Vec<_>>(),
        )?,
    }
    for Problem {
        code,
        object,
        message,
        fix,
    } in problems
    {
        writeln!(
            out,
            "\n{RED}{code}{RED:#}  {}\n  {}\n  Fix: {}",
            printable(object),
            printable(message),
            printable(fix)
        )?;
    }
    writeln!(out, "\nProblems: {}.", problems.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::fleet::problems::ProblemCode;

    #[test]
    fn a_kernel_with_no_socket_match_is_a_problem() {
        for (capabilities, codes) in [
            (json!(["port-tunnels"]), vec![ProblemCode::NoSocketMatch]),
            (json!(["true-refusals"]), vec![]),
            (json!([]), vec![]),
        ] {
            let report = json!({"version": 1, "capabilities": capabilities}).to_string();
            let statuses = json!([
                {"name": "portwise-redirect", "state": {"terminated": {"message": report}}},
                {"name": "portwise-proxy"},
            ]);
            let pod = Pod::read(json!({
                "metadata": {"name": "web", "namespace": "shop"},
                "spec": {"initContainers": [{"name": "portwise-proxy"}]},
                "status": {"phase": "Running", "initContainerStatuses": statuses},
            }));
            let workloads = group(&[pod.unwrap()], &BTreeMap::new());
            let found = workloads.values().flat_map(problems::of_workload);
            assert_eq!(found.map(|problem| problem.code).collect::<Vec<_>>(), codes);
        }
    }
}
