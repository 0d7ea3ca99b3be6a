//! `portwise check`.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use anyhow::Result;

use super::{
    Format, Scope, Source,
    lint::{Finding, Level, Linter},
    meshes::{self, Mesh, Survey},
    output,
    output::{BOLD, Columns, PLAIN, RED, YELLOW},
    source,
    unrendered::{self, Unrendered},
};
use crate::{
    core::{
        access,
        model::{Limits, printable},
    },
    kube::{
        Api, ApiError, GRPC_ROUTES, PODS, POLICIES, ROUTES, SERVICE_ACCOUNTS, SERVICES, SLICES,
    },
};

/// Says whether no finding is an error.
pub async fn run(
    source: &Source,
    scope: &Scope,
    mesh: Option<Mesh>,
    format: Format,
) -> Result<bool> {
    let mut linter = match source {
        Source::Files(paths) => {
            let mut linter = Linter::for_files(scope.namespace.as_deref());
            linter.survey = mesh.map(|_| Survey::default());
            source::each_file(paths, |path, bytes| {
                let name = path.to_string_lossy();
                match unrendered::diagnose(path, bytes) {
                    Some(Unrendered {
                        message,
                        fix,
                        level,
                    }) => linter.skip_file(&name, message, &fix, level),
                    None => linter.read_file(&name, bytes, &Limits::default()),
                }
                Ok(())
            })?;
            linter
        }
        Source::Cluster(access) if mesh.is_some() => {
            let api = Api::connect(access).await?;
            let mut linter = Linter::for_cluster(source::kubectl(access));
            linter.survey = Some(Survey::of_cluster(&api, scope.in_cluster(&api)).await?);
            linter
        }
        Source::Cluster(access) => {
            let api = Api::connect(access).await?;
            let mut linter = Linter::for_cluster(source::kubectl(access));
            for resource in [SERVICES, SLICES, ROUTES, GRPC_ROUTES] {
                let read = |object: &_| linter.read_object(object, resource.kind);
                source::list(&api, resource, scope.in_cluster(&api), read).await?;
            }
            if let Some(own) = scope.in_cluster(&api) {
                read_neighbours(&mut linter, &api, own).await?;
            }
            read_policies(&mut linter, &api, scope.in_cluster(&api)).await?;
            linter
        }
    };
    let survey = linter.survey.take().unwrap_or_default();
    let objects = linter.objects().max(survey.services.len());
    let has_policies = linter.policies().next().is_some();
    let mut findings = linter.finish();
    if let Some(mesh) = mesh {
        findings.retain(|finding| finding.code.holds_for_any_mesh());
        let ports = survey.ports();
        let kubectl = source.kubectl();
        findings.extend(
            ports
                .iter()
                .filter_map(|port| meshes::hazard(mesh, port, &ports, &kubectl)),
        );
        findings.sort();
    }
    if let Some(sidecars) = survey.describe_sidecars() {
        output::tell(sidecars);
    }
    if objects == 0 && !has_policies {
        output::tell("no Service or EndpointSlice was found");
    }
    match print(&findings, objects, format) {
        // The verdict stands, whoever reads the rest.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(findings.iter().all(|it| it.level != Level::Error)),
    }
}

/// Reads the Services that the routes of namespace `own` name elsewhere.
async fn read_neighbours(linter: &mut Linter, api: &Api, own: &str) -> Result<()> {
    for namespace in linter
        .routed_namespaces()
        .iter()
        .filter(|namespace| ***namespace != *own)
    {
        for resource in [SERVICES, SLICES] {
            let read = |object: &_| linter.read_neighbour(object, resource.kind);
            match source::list(api, resource, Some(namespace), read).await {
                Err(error) if error.status() == Some(403) => {
                    output::tell(format_args!(
                        "what routes name in {namespace} counts as unknown: {error}"
                    ));
                }
                listed => listed?,
            }
        }
    }
    Ok(())
}

/// Reads a cluster's policies, and what they speak of. What may not be read is left unchecked.
async fn read_policies(linter: &mut Linter, api: &Api, namespace: Option<&str>) -> Result<()> {
    let was_allowed = |listed: Result<(), ApiError>| match listed {
        Err(error) if error.status() == Some(403) => {
            output::tell(format_args!(
                "AccessPolicies are not fully checked: {error}"
            ));
            Ok(false)
        }
        listed => listed.map(|()| true),
    };
    let read = |object: &_| linter.read_object(object, POLICIES.kind);
    was_allowed(source::list(api, POLICIES, namespace, read).await)?;
    let sources = linter
        .policies()
        .flat_map(|policy| &policy.rules)
        .flat_map(|rule| &rule.from);
    let named: BTreeSet<_> = sources
        .filter_map(access::Source::namespace)
        .cloned()
        .collect();
    if linter.policies().next().is_some() {
        linter.has_listed_pods = was_allowed(linter.inventory.list(api, PODS, namespace).await)?;
    }
    for namespace in named {
        match was_allowed(
            linter
                .inventory
                .list(api, SERVICE_ACCOUNTS, Some(&namespace))
                .await,
        )? {
            true => linter.inventory.describe(namespace),
            false => linter.inventory.doubt(&namespace),
        }
    }
    Ok(())
}

fn print(findings: &[Finding], objects: usize, format: Format) -> io::Result<()> {
    let out = &mut output::stdout();
    if format == Format::Json {
        writeln!(out, "{}", output::json(&findings, true)?)?;
        return out.flush();
    }
    let row = |it: &Finding| {
        let line = it.line.map(|line| format!(":{line}")).unwrap_or_default();
        let place = it.file.as_ref().map(|file| format!("{file}{line}"));
        [
            it.level.to_string(),
            it.code.to_string(),
            it.object.clone(),
            output::or_dash(place),
        ]
    };
    let mut columns = Columns([0; 4]);
    findings.iter().for_each(|it| columns.fit(&row(it)));
    if !findings.is_empty() {
        columns.write(out, BOLD, &["LEVEL", "CODE", "OBJECT", "FILE"])?;
    }
    for finding in findings {
        let style = match finding.level {
            Level::Error => RED,
            Level::Warning => YELLOW,
            Level::Info => PLAIN,
        };
        columns.write(out, style, &row(finding))?;
        writeln!(
            out,
            "  {}\n  Fix: {}\n",
            printable(&finding.message),
            printable(&finding.fix)
        )?;
    }
    let count = |level| findings.iter().filter(|it| it.level == level).count();
    let [errors, warnings, infos] = [Level::Error, Level::Warning, Level::Info].map(count);
    writeln!(
        out,
        "Services and slices: {objects}. Errors: {errors}. Warnings: {warnings}. Info: {infos}."
    )?;
    out.flush()
}
