//! What `explain` is asked about.

use std::{net::IpAddr, str::FromStr};

use crate::{
    core::{
        config::values::{self, object_name},
        model::{PortRef, Target, is_label},
    },
    tools::target::{Labelled, Owner, PodGroup, is_pod_kind},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub what: What,
    pub namespace: Option<String>,
    /// `None` for all of them.
    pub port: Option<PortRef>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum What {
    Address(IpAddr),
    Service(String),
    Pod(String),
    /// A Service if there is one, and otherwise a pod.
    Either(String),
    /// One pod of a headless Service, by its name in DNS.
    Member {
        hostname: String,
        service: String,
    },
    Pods(PodGroup),
    /// Every Service.
    Namespace,
}

impl Subject {
    /// What is asked about when there is no target.
    pub fn implied(labelled: Option<Labelled>) -> Self {
        let what = labelled.map_or(What::Namespace, |pods| What::Pods(PodGroup::Labelled(pods)));
        Self {
            what,
            namespace: None,
            port: None,
        }
    }
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("{text:?} is not SERVICE[.NAMESPACE][:PORT], KIND/NAME[:PORT] or IP[:PORT]");
        let lower = text.trim().to_ascii_lowercase();
        if let Ok(ip) = lower.trim_matches(['[', ']']).parse::<IpAddr>() {
            let what = What::Address(ip.to_canonical());
            return Ok(Self {
                what,
                namespace: None,
                port: None,
            });
        }
        let (kind, rest) = lower.split_once('/').unwrap_or(("", &lower));
        let (host, port) = rest
            .rsplit_once(':')
            .map_or((rest, None), |(host, port)| (host, Some(port)));
        let port = port.map(str::parse).transpose()?;
        let (what, namespace) = match (kind, format!("{host}:1").parse()) {
            ("", Ok(Target::Address(address))) => {
                (What::Address(address.ip().to_canonical()), None)
            }
            ("", Ok(Target::Service(target))) => (What::Either(target.name), target.namespace),
            ("", Err(_)) => member(host).ok_or_else(malformed)?,
            ("service" | "services" | "svc", Ok(Target::Service(target))) => {
                (What::Service(target.name), target.namespace)
            }
            ("service" | "services" | "svc", _) => return Err(malformed()),
            ("namespace" | "namespaces" | "ns", _) if port.is_none() => {
                (What::Namespace, Some(values::namespace(host)?))
            }
            _ if is_pod_kind(kind) => (What::Pod(object_name(host)?), None),
            _ => (What::Pods(PodGroup::Owned(Owner::new(kind, host)?)), None),
        };
        Ok(Self {
            what,
            namespace,
            port,
        })
    }
}

/// Reads `HOSTNAME.SERVICE.NAMESPACE`, which `.svc` and the cluster's domain may follow.
fn member(host: &str) -> Option<(What, Option<String>)> {
    let labels: Vec<_> = host.split('.').collect();
    let ([hostname, service, namespace] | [hostname, service, namespace, "svc", ..]) = labels[..]
    else {
        return None;
    };
    let is_name = [hostname, service, namespace].into_iter().all(is_label)
        && service.starts_with(|c: char| c.is_ascii_alphabetic());
    let what = What::Member {
        hostname: hostname.to_owned(),
        service: service.to_owned(),
    };
    is_name.then(|| (what, Some(namespace.to_owned())))
}
