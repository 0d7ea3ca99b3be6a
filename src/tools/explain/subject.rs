//! The target that `explain` is asked about.

use std::{net::IpAddr, str::FromStr};

use crate::{
    core::model::{PortRef, Target, is_label},
    tools::target::{
        Labelled, Owner, PodGroup, TargetError, is_pod_kind, namespace_name, object_name,
    },
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub kind: SubjectKind,
    pub namespace: Option<String>,
    /// `None` stands for every port.
    pub port: Option<PortRef>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SubjectKind {
    Address(IpAddr),
    Service(String),
    Pod(String),
    /// A Service if there is one of this name, and otherwise a pod.
    ServiceOrPod(String),
    /// One pod of a headless Service, by its name in DNS.
    Hostname {
        hostname: String,
        service: String,
    },
    Pods(PodGroup),
    /// Every Service of the namespace.
    Namespace,
}

impl Subject {
    /// What is asked about when there is no target: the labelled pods, or else the namespace.
    pub fn implied(labelled: Option<Labelled>) -> Self {
        match labelled {
            Some(pods) => Self::new(SubjectKind::Pods(PodGroup::Labelled(pods)), None),
            None => Self::new(SubjectKind::Namespace, None),
        }
    }

    fn new(kind: SubjectKind, namespace: Option<String>) -> Self {
        Self {
            kind,
            namespace,
            port: None,
        }
    }

    /// Reads a target that has no `KIND/`: an address, a Service or a pod.
    fn of_host(host: &str) -> Option<Self> {
        match parse_host(host) {
            Some(Target::Address(address)) => Some(Self::new(
                SubjectKind::Address(address.ip().to_canonical()),
                None,
            )),
            Some(Target::Service(target)) => Some(Self::new(
                SubjectKind::ServiceOrPod(target.name),
                target.namespace,
            )),
            None => Self::of_hostname(host),
        }
    }

    /// Reads `HOSTNAME.SERVICE.NAMESPACE`, which `.svc` and the cluster's domain may follow.
    fn of_hostname(host: &str) -> Option<Self> {
        let labels: Vec<_> = host.split('.').collect();
        let ([hostname, service, namespace] | [hostname, service, namespace, "svc", ..]) =
            labels[..]
        else {
            return None;
        };
        let is_valid = [hostname, service, namespace].into_iter().all(is_label)
            && service.starts_with(|first: char| first.is_ascii_alphabetic());
        if !is_valid {
            return None;
        }
        let kind = SubjectKind::Hostname {
            hostname: hostname.to_owned(),
            service: service.to_owned(),
        };
        Some(Self::new(kind, Some(namespace.to_owned())))
    }
}

impl FromStr for Subject {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let malformed = || TargetError::MalformedTarget(text.to_owned());
        let lower = text.trim().to_ascii_lowercase();
        if let Ok(ip) = lower.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(Self::new(SubjectKind::Address(ip.to_canonical()), None));
        }
        let (kind, rest) = lower.split_once('/').unwrap_or(("", &lower));
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) => (host, Some(parse_port_ref(port)?)),
            None => (rest, None),
        };
        let subject = match kind {
            "" => Self::of_host(host).ok_or_else(malformed)?,
            "service" | "services" | "svc" => {
                let Some(Target::Service(target)) = parse_host(host) else {
                    return Err(malformed());
                };
                Self::new(SubjectKind::Service(target.name), target.namespace)
            }
            "namespace" | "namespaces" | "ns" if port.is_none() => {
                Self::new(SubjectKind::Namespace, Some(namespace_name(host)?))
            }
            _ if is_pod_kind(kind) => Self::new(SubjectKind::Pod(object_name(host)?), None),
            _ => Self::new(
                SubjectKind::Pods(PodGroup::Owned(Owner::new(kind, host)?)),
                None,
            ),
        };
        Ok(Self { port, ..subject })
    }
}

/// Reads a host as `--forward` would. That needs a port, so any is added.
fn parse_host(host: &str) -> Option<Target> {
    format!("{host}:1").parse().ok()
}

fn parse_port_ref(text: &str) -> Result<PortRef, TargetError> {
    PortRef::from_str(text).map_err(|cause| TargetError::InvalidPort {
        cause: cause.to_string(),
    })
}
