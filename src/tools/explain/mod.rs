//! `portwise explain`: finds the ports that are asked about, and how each is decided.

mod access;
mod find;
mod meshes;
mod pods;
mod print;
mod request;
mod subject;

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

pub use access::CallerRef;
use access::{Access, Server};
use anyhow::{Result, ensure};
pub use meshes::MeshChoice;
use pods::Pods;
use request::Verdict;
pub use request::{RequestLine, SampleField, SampleRequest};
use serde::Serialize;
pub use subject::Subject;
use subject::What;

use super::{Format, Scope, Source, lint::Linter, meshes::Survey, output::tell, source};
use crate::{
    core::{
        access::LabelSelector,
        catalog::{
            Catalog, Name, ServicePort,
            manifest::{Entry, Manifest},
        },
        decide::{
            Candidate, Decision, Destination, Outcome, Overrides, candidates, decide, review,
        },
        model::{PortHandling, PortRef, Reason},
        route::Routing,
    },
    kube::{Api, ApiError, NAMESPACES, PODS, POLICIES},
};

#[derive(Serialize)]
struct Explanation {
    target: String,
    /// The port's.
    name: Option<String>,
    handling: PortHandling,
    reason: Reason,
    service: Option<Name>,
    candidates: Vec<Candidate>,
    endpoints: Vec<ExplainedEndpoint>,
    #[serde(flatten)]
    routing: Routing,
    /// Only with `--from`.
    #[serde(flatten)]
    access: Option<Access>,
    /// Only with `--request`, for a Service port.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Verdict>,
    warnings: BTreeSet<String>,
    /// The Service port whose selector stands in, if there are no endpoints.
    #[serde(skip)]
    service_port: Option<u16>,
    /// What the sidecars of a Service's clients have, where that is not what its pods have.
    #[serde(skip)]
    client_handling: Option<PortHandling>,
}

#[derive(Serialize)]
struct ExplainedEndpoint {
    address: SocketAddr,
    /// `None` where it is not asked about as a Service's.
    ready: Option<bool>,
    pod: Option<Name>,
    handling: PortHandling,
    reason: Reason,
}

struct World<'a> {
    catalog: Catalog,
    pods: Pods,
    /// Knows the selectors of manifests, which have no slices yet.
    linter: Linter,
    overrides: &'a Overrides,
    request: Option<&'a SampleRequest>,
    /// That of the pods which are asked about, if a cluster has told it.
    selector: Option<LabelSelector>,
}

/// What is asked about.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub subject: &'a Subject,
    pub caller: Option<&'a CallerRef>,
    pub request: Option<&'a SampleRequest>,
    pub mesh: Option<MeshChoice>,
}

pub async fn run(
    question: Question<'_>,
    source: &Source,
    scope: &Scope,
    overrides: &Overrides,
    format: Format,
) -> Result<()> {
    let Question {
        subject,
        caller,
        request,
        mesh,
    } = question;
    let mut namespace = subject.namespace.clone().or(scope.namespace.clone());
    let mut pods = Pods::default();
    let mut linter = Linter::for_files(scope.namespace.as_deref());
    let mut unreadable = None;
    let mut selector = None;
    linter.survey = mesh.map(|_| Survey::default());
    let catalog = match source {
        Source::Files(paths) => {
            source::read_files(paths, scope.namespace.as_deref(), |all, it| {
                pods.add(all, it);
                linter.read_object(it.node, it.kind);
            })?
        }
        Source::Cluster(access) => {
            let api = Api::connect(access).await?;
            namespace = namespace.or(scope.in_cluster(&api).map(Into::into));
            if let What::Pods(group) = &subject.what {
                let (own, home) = group.in_cluster(&api, namespace.as_deref()).await?;
                selector = Some(own);
                namespace = home;
            }
            let catalog = source::read_cluster(&api, namespace.as_deref()).await?;
            let home = match &subject.what {
                What::Address(ip) => catalog.pods_at(*ip).next().or(catalog.service_at(*ip)),
                What::Service(name) | What::Either(name) => {
                    catalog.service(name, namespace.as_deref()).ok()
                }
                What::Pod(_) | What::Member { .. } | What::Pods(_) | What::Namespace => None,
            };
            let home = home.map(|it| &*it.namespace).or(namespace.as_deref());
            if mesh.is_some() {
                linter.survey = Some(Survey::of_cluster(&api, home).await?);
            }
            if let Some(caller) = caller {
                unreadable = read_access(&mut linter, &api, home, caller).await.err();
            }
            let add = |node: &_| {
                linter.inventory.add_listed(PODS, node);
                pods.add(
                    &mut Manifest::default(),
                    Entry {
                        kind: "pod",
                        group: "",
                        node,
                    },
                )
            };
            if let Err(error) = source::list(&api, PODS, home, add).await {
                tell(format_args!("pods' own overrides are left out: {error}"));
            }
            catalog
        }
    };
    // Its consumer routes count.
    let client_namespace = caller.map_or(scope.namespace.as_deref(), CallerRef::namespace);
    let catalog = catalog.seen_from(client_namespace.map(Into::into));
    let world = World {
        catalog,
        pods,
        linter,
        overrides,
        request,
        selector,
    };
    let mut all = world.explain(subject, namespace.as_deref())?;
    ensure!(
        request.is_none() || all.iter().any(|port| port.request.is_some()),
        "routes apply only to requests to a Service, so --request needs one"
    );
    if let Some(caller) = caller {
        for port in &mut all {
            port.access = Some(match &unreadable {
                Some(error) => Access::unknown(error.to_string()),
                None => world.access(port, caller)?,
            });
        }
    }
    match mesh.zip(world.linter.survey.as_ref()) {
        Some((choice, survey)) => meshes::print(choice, &all, survey, &source.kubectl(), format),
        None if subject.what == What::Namespace && format == Format::Table => {
            Ok(print::namespace(&all)?)
        }
        None => Ok(print::all(&all, format)?),
    }
}

/// Reads the policies and the mode of namespace `home`, and the caller's pods.
async fn read_access(
    linter: &mut Linter,
    api: &Api,
    home: Option<&str>,
    caller: &CallerRef,
) -> Result<(), ApiError> {
    source::list(api, POLICIES, home, |node| {
        linter.read_object(node, POLICIES.kind)
    })
    .await?;
    let Some(home) = home else {
        return linter.inventory.list(api, NAMESPACES, None).await;
    };
    match api
        .get::<serde_json::Value>(&NAMESPACES.of(None), home)
        .await
    {
        Ok(namespace) => linter.inventory.add_listed(NAMESPACES, &namespace.into()),
        Err(error) => tell(format_args!(
            "pods count as in the mode that they began with: {error}"
        )),
    }
    if let Some(other) = caller.namespace().filter(|other| *other != home)
        && let Err(error) = linter.inventory.list(api, PODS, Some(other)).await
    {
        tell(format_args!("the caller's addresses are left out: {error}"));
    }
    Ok(())
}

impl World<'_> {
    /// What the pods behind `port` make of a call from `caller`.
    fn access(&self, port: &Explanation, caller: &CallerRef) -> Result<Access> {
        let inventory = &self.linter.inventory;
        let mut servers = Vec::new();
        for ExplainedEndpoint { address, pod, .. } in &port.endpoints {
            let Some(pod) = pod.as_ref().and_then(|name| inventory.pod(name)) else {
                return Ok(Access::unknown(format!(
                    "no Pod is known at {}",
                    address.ip()
                )));
            };
            servers.push(Server {
                pod,
                ip: Some(address.ip()),
                port: address.port(),
            });
        }
        if let (true, Some((service, number))) = (
            servers.is_empty(),
            port.service.as_ref().zip(port.service_port),
        ) {
            let targets = self.linter.promised_targets(service, number).into_iter();
            servers.extend(targets.map(|(pod, port)| Server {
                pod,
                ip: None,
                port,
            }));
        }
        let mut each = Vec::new();
        for server in servers {
            let home = &server.pod.name.namespace;
            let policies = self
                .linter
                .policies()
                .filter(|policy| policy.name.namespace == *home);
            each.push(server.judge(&caller.find(inventory, home)?, policies));
        }
        Ok(Access::agreed(each, "the endpoint")
            .unwrap_or_else(|| Access::unknown("it leads to no pod")))
    }

    fn service_port(&self, port: ServicePort) -> Explanation {
        let review = review(self.overrides, &self.catalog, port);
        let whole = Destination::Service(port);
        let (own, mut all) = self.judge(self.overrides, whole);
        let mut warnings = review.warnings;
        let mut endpoints = Vec::new();
        if review.decision != own {
            all.clear();
            if !port.cluster_ips().is_empty() {
                let Decision {
                    handling, reason, ..
                } = own;
                warnings.insert(format!(
                    "the sidecar of a client that dials the ClusterIP has {handling} ({reason})"
                ));
            }
        }
        for (address, ready, _) in review.endpoints {
            let to = Destination::Endpoint(port, address);
            let of_endpoint = self.judge(self.overrides, to).1.into_iter();
            all.extend(
                of_endpoint.filter(|it| review.decision != own || it.result == Outcome::Lost),
            );
            let endpoint = self
                .endpoint(to, address, self.pod_at(address.ip()), &mut warnings)
                .0;
            endpoints.push(ExplainedEndpoint {
                ready: Some(ready),
                ..endpoint
            });
        }
        if endpoints.is_empty() {
            // Only a cluster makes slices from a selector.
            if let Some(why) = port
                .why_unlisted()
                .filter(|_| self.linter.has_selector(port.service))
            {
                warnings.remove(&why);
            }
            warnings.extend(self.linter.promised_conflicts(port.service, port.number));
        }
        let routing = Routing::of(self.overrides, &self.catalog, port);
        warnings.extend(routing.warnings());
        all.sort();
        all.dedup();
        let Name { name, namespace } = port.service;
        Explanation {
            target: format!("{name}.{namespace}:{}", port.number),
            name: Some(port.name.to_owned()).filter(|name| !name.is_empty()),
            handling: review.decision.handling,
            reason: review.decision.reason,
            service: Some(port.service.clone()),
            candidates: all,
            endpoints,
            routing,
            access: None,
            request: self
                .request
                .map(|request| request.judge(self.overrides, &self.catalog, port)),
            warnings,
            service_port: Some(port.number),
            client_handling: Some(own.handling).filter(|own| *own != review.decision.handling),
        }
    }

    /// The ports of some pods' addresses, or of one address that may be no pod's.
    fn addresses(
        &self,
        label: &str,
        ips: &[(IpAddr, Option<&Name>)],
        port: Option<&PortRef>,
    ) -> Result<Vec<Explanation>> {
        let mut known: Vec<_> = ips
            .iter()
            .flat_map(|(ip, _)| self.catalog.ports_at(*ip))
            .map(|it| (&*it.name, it.number))
            .collect();
        for own in ips
            .iter()
            .filter_map(|(_, pod)| self.pods.by_name.get((*pod)?))
        {
            known.extend(own.ports.iter().map(|(name, number)| (&**name, *number)));
            known.extend(own.overrides.keys().map(|number| ("", *number)));
        }
        let numbers: BTreeSet<_> = match port {
            Some(PortRef::Number(number)) => [*number].into(),
            Some(PortRef::Name(name)) => known
                .iter()
                .filter(|it| it.0 == name)
                .map(|it| it.1)
                .collect(),
            None => known.iter().map(|it| it.1).collect(),
        };
        ensure!(
            !numbers.is_empty(),
            "no such port is known for {label}; give a number after a colon"
        );
        let each = numbers.into_iter().map(|number| {
            let mut warnings = BTreeSet::new();
            let mut judged = Vec::new();
            for &(ip, pod) in ips {
                let address = SocketAddr::new(ip, number);
                judged.push(self.endpoint(
                    Destination::Address(address),
                    address,
                    pod,
                    &mut warnings,
                ));
            }
            // A single-stack Service leaves its pods' other addresses undeclared.
            let lead = judged
                .iter()
                .position(|it| it.0.reason != Reason::Sniffed)
                .unwrap_or(0);
            let (_, decision, candidates) = &judged[lead];
            let (
                Decision {
                    handling,
                    reason,
                    service,
                    ..
                },
                candidates,
            ) = (decision.clone(), candidates.clone());
            let name = known
                .iter()
                .find(|it| it.1 == number && !it.0.is_empty())
                .map(|it| it.0.to_owned());
            let target = if label.parse::<IpAddr>().is_err() {
                format!("{label}:{number}")
            } else {
                judged[0].0.address.to_string()
            };
            let mut endpoints: Vec<_> = judged.into_iter().map(|it| it.0).collect();
            // Behind a ClusterIP stand its Service's.
            let behind = self
                .catalog
                .service_at(ips[0].0)
                .into_iter()
                .flat_map(|it| self.catalog.ports_of(it));
            let mut routing = Routing::default();
            let mut request = None;
            let mut service_port = None;
            if let Some(port) = behind.into_iter().find(|it| it.number == number) {
                Explanation {
                    endpoints,
                    routing,
                    request,
                    service_port,
                    ..
                } = self.service_port(port);
                warnings.extend(routing.warnings());
            }
            Explanation {
                target,
                name,
                handling,
                reason,
                service,
                candidates,
                endpoints,
                routing,
                access: None,
                request,
                warnings,
                service_port,
                client_handling: None,
            }
        });
        Ok(each.collect())
    }

    /// As the pod's own sidecar decides.
    fn endpoint(
        &self,
        to: Destination,
        address: SocketAddr,
        name: Option<&Name>,
        warnings: &mut BTreeSet<String>,
    ) -> (ExplainedEndpoint, Decision, Vec<Candidate>) {
        let pod = name.and_then(|it| self.pods.by_name.get(it));
        let mut overrides = self.overrides.clone();
        if let Some((name, pod)) = name.zip(pod) {
            let own = pod.overrides.get(&address.port());
            overrides.extend(own.map(|handling| (address.port(), *handling)));
            warnings.extend(own.map(|it| {
                format!("pod {name} has an override that makes this port {it} in its own sidecar")
            }));
            warnings.extend(
                pod.bypass(address.port()).map(|why| {
                    format!("pod {name} {why}, so only its clients' sidecars handle it")
                }),
            );
        }
        let (decision, candidates) = self.judge(&overrides, to);
        warnings.extend(decision.warnings());
        let Decision {
            handling, reason, ..
        } = decision;
        (
            ExplainedEndpoint {
                address,
                ready: None,
                pod: name.cloned(),
                handling,
                reason,
            },
            decision,
            candidates,
        )
    }

    fn judge(&self, overrides: &Overrides, to: Destination) -> (Decision, Vec<Candidate>) {
        let decision = decide(overrides, Some(&self.catalog), to);
        let candidates = candidates(overrides, &self.catalog, to, &decision);
        (decision, candidates)
    }

    fn pod_at(&self, ip: IpAddr) -> Option<&Name> {
        self.catalog.pods_at(ip).next().or_else(|| self.pods.at(ip))
    }
}
