//! From a target to the ports that it stands for.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result, ensure};

use super::{Explanation, Subject, World, subject::What};
use crate::{
    core::{
        catalog::{Name, NotFound},
        model::{PortRef, ServiceTarget},
    },
    tools::{inventory::PodEntry, source::within, target::PodGroup},
};

impl World<'_> {
    pub(super) fn explain(
        &self,
        subject: &Subject,
        namespace: Option<&str>,
    ) -> Result<Vec<Explanation>> {
        let port = subject.port.as_ref();
        match &subject.what {
            What::Address(ip) => self.addresses(&ip.to_string(), &[(*ip, self.pod_at(*ip))], port),
            What::Service(name) => self.service(self.catalog.service(name, namespace)?, port),
            What::Pod(name) => self.pod(name, namespace, port)?.with_context(|| {
                format!(
                    "no pod {name:?} with an address is known{}",
                    within(namespace)
                )
            }),
            What::Either(name) => match self.catalog.service(name, namespace) {
                Err(NotFound::Service(_)) => self.pod(name, namespace, port)?.with_context(|| {
                    let place = within(namespace);
                    format!("no Service, EndpointSlice or pod is known for {name:?}{place}")
                }),
                found => self.service(found?, port),
            },
            What::Member { hostname, service } => self.member(hostname, service, namespace, port),
            What::Pods(group) => self.group(group, namespace, port),
            What::Namespace => self.namespace(namespace),
        }
    }

    fn namespace(&self, namespace: Option<&str>) -> Result<Vec<Explanation>> {
        let all = self.catalog.service_ports();
        let mut ports: Vec<_> = all
            .filter(|port| is_within(port.service, namespace))
            .collect();
        ensure!(
            !ports.is_empty(),
            "no Service with a TCP port is known{}",
            within(namespace)
        );
        ports.sort_by_key(|port| (&port.service.namespace, &port.service.name, port.number));
        Ok(ports
            .into_iter()
            .map(|port| self.service_port(port))
            .collect())
    }

    fn service(&self, service: &Name, port: Option<&PortRef>) -> Result<Vec<Explanation>> {
        let ports: Vec<_> = match port {
            None => self.catalog.ports_of(service).collect(),
            Some(port) => vec![self.catalog.service_port(&ServiceTarget {
                name: service.name.to_string(),
                namespace: Some(service.namespace.to_string()),
                port: port.clone(),
            })?],
        };
        ensure!(!ports.is_empty(), "Service {service} has no TCP port");
        Ok(ports
            .into_iter()
            .map(|port| self.service_port(port))
            .collect())
    }

    /// `None` if there is no such pod.
    fn pod(
        &self,
        name: &str,
        namespace: Option<&str>,
        port: Option<&PortRef>,
    ) -> Result<Option<Vec<Explanation>>> {
        let found = self.pod_addresses(|pod| &*pod.name == name && is_within(pod, namespace));
        let Some((_, pod)) = found.first() else {
            return Ok(None);
        };
        ensure!(
            found.iter().all(|(_, other)| other == pod),
            "a pod {name:?} is in several namespaces; choose one with -n"
        );
        self.addresses(&format!("pod/{name}"), &found, port)
            .map(Some)
    }

    fn member(
        &self,
        hostname: &str,
        service: &str,
        namespace: Option<&str>,
        port: Option<&PortRef>,
    ) -> Result<Vec<Explanation>> {
        let service = self.catalog.service(service, namespace)?;
        let endpoints = self
            .catalog
            .ports_of(service)
            .flat_map(|port| port.endpoints());
        let mut pods = endpoints
            .filter_map(|(address, _)| self.pod_at(address.ip()))
            .peekable();
        // Manifests have no pods yet, and each would be as its Service is.
        if pods.peek().is_none() {
            return self.service(service, port);
        }
        let pod = pods.find(|pod| {
            let own = self
                .pods
                .by_name
                .get(pod)
                .and_then(|pod| pod.hostname.as_deref());
            own.unwrap_or(&pod.name) == hostname
        });
        let pod = pod.with_context(|| format!("Service {service} has no endpoint {hostname:?}"))?;
        let found = self.pod_addresses(|other| other == pod);
        self.addresses(&format!("pod/{}", pod.name), &found, port)
    }

    /// The ports of the pods that run. With none, as in manifests, the Services that would lead to them.
    fn group(
        &self,
        group: &PodGroup,
        namespace: Option<&str>,
        port: Option<&PortRef>,
    ) -> Result<Vec<Explanation>> {
        let members = self.members(group, namespace);
        ensure!(
            !members.is_empty(),
            "no pod of {group} is known{}",
            within(namespace)
        );
        let running = members.iter().filter(|member| member.kind == "pod");
        let running: BTreeSet<_> = running.map(|pod| &pod.name).collect();
        let found = self.pod_addresses(|pod| running.contains(pod));
        if !found.is_empty() {
            return self.addresses(&group.to_string(), &found, port);
        }
        let leads_there = |service: &Name, number: u16, name: &str| {
            self.linter
                .promised_targets(service, number)
                .into_iter()
                .any(|(pod, target)| {
                    let is_asked = match port {
                        None => true,
                        Some(PortRef::Number(asked)) => [number, target].contains(asked),
                        Some(PortRef::Name(asked)) => {
                            asked == name || pod.profile.ports_named(asked).any(|own| own == target)
                        }
                    };
                    is_asked && members.iter().any(|member| std::ptr::eq(*member, pod))
                })
        };
        let all = self.catalog.service_ports();
        let ports = all.filter(|port| leads_there(port.service, port.number, port.name));
        let explained: Vec<_> = ports.map(|port| self.service_port(port)).collect();
        let place = port.map_or(group.to_string(), |port| format!("{group}:{port}"));
        ensure!(
            !explained.is_empty(),
            "no Service leads to {place}, so it would be sniffed"
        );
        Ok(explained)
    }

    /// The pods of `group`, and the templates of those that are yet to be made.
    fn members(&self, group: &PodGroup, namespace: Option<&str>) -> Vec<&PodEntry> {
        let all = self
            .linter
            .inventory
            .pods
            .iter()
            .filter(|pod| is_within(&pod.name, namespace));
        let selector = match (group, &self.selector) {
            (_, Some(selector)) => selector,
            (PodGroup::Labelled(labelled), None) => &labelled.selector,
            (PodGroup::Owned(owner), None) => {
                let is_owner = |entry: &&PodEntry| {
                    entry.kind.eq_ignore_ascii_case(owner.resource.kind)
                        && *entry.name.name == owner.name
                };
                let templates: Vec<_> = all.clone().filter(is_owner).collect();
                return all
                    .filter(|pod| templates.iter().any(|own| is_made_from(pod, own)))
                    .collect();
            }
        };
        all.filter(|pod| selector.matches(&pod.profile.labels))
            .collect()
    }

    fn pod_addresses(&self, is_wanted: impl Fn(&Name) -> bool) -> Vec<(IpAddr, Option<&Name>)> {
        let pods = self.pods.by_name.iter();
        let running = pods.flat_map(|(name, pod)| pod.ips.iter().map(move |ip| (*ip, name)));
        let all = self
            .catalog
            .pods()
            .chain(running)
            .filter(|(_, pod)| is_wanted(pod));
        let sorted: BTreeSet<_> = all.map(|(ip, pod)| (ip, Some(pod))).collect();
        sorted.into_iter().collect()
    }
}

fn is_within(name: &Name, namespace: Option<&str>) -> bool {
    namespace.is_none_or(|namespace| *name.namespace == *namespace)
}

fn is_made_from(pod: &PodEntry, template: &PodEntry) -> bool {
    let labels = &template.profile.labels;
    let has_labels = labels
        .iter()
        .all(|(key, value)| pod.profile.labels.get(key) == Some(value));
    let is_copy = pod.kind == "pod" && pod.name.namespace == template.name.namespace;
    std::ptr::eq(pod, template) || is_copy && !labels.is_empty() && has_labels
}
