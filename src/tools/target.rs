//! Pods as kubectl's users name them: by their workload, their Service or their labels.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::source;
use crate::{
    core::{access::LabelSelector, config::values::object_name, yaml::Node},
    kube::{Api, DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, Resource, SERVICES, STATEFUL_SETS},
};

/// Each kind that selects pods, and kubectl's short name for it.
const OWNERS: [(Resource, &str); 6] = [
    (DEPLOYMENTS, "deploy"),
    (STATEFUL_SETS, "sts"),
    (DAEMON_SETS, "ds"),
    (REPLICA_SETS, "rs"),
    (JOBS, "job"),
    (SERVICES, "svc"),
];

/// An object that selects pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub resource: Resource,
    pub name: String,
}

/// `--selector`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Labelled {
    pub selector: LabelSelector,
    text: String,
}

/// Some pods of one namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodGroup {
    Owned(Owner),
    Labelled(Labelled),
}

/// `NAME`, `pod/NAME` or `KIND/NAME`.
#[derive(Clone)]
pub enum PodTarget {
    Pod(String),
    Group(PodGroup),
}

pub fn is_pod_kind(kind: &str) -> bool {
    matches!(kind, "pod" | "pods" | "po")
}

impl Owner {
    /// `kind` is in lower case, and may have its group, as in `deployment.apps`.
    pub fn new(kind: &str, name: &str) -> Result<Self, String> {
        let is_meant = |(resource, short): &&(Resource, &str)| {
            let kind = kind
                .strip_suffix(&format!(".{}", resource.group))
                .unwrap_or(kind);
            [resource.kind, resource.plural, short]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(kind))
        };
        let (resource, _) = OWNERS.iter().find(is_meant).ok_or_else(|| {
            format!("{kind:?} is not pod, svc, deploy, sts, ds, rs or job; select its pods with -l")
        })?;
        Ok(Self {
            resource: *resource,
            name: object_name(name)?,
        })
    }

    /// The selector of `object`, which is this one.
    fn selector(&self, object: &Node) -> Result<LabelSelector> {
        let selector = object.at(&["spec", "selector"]);
        let selector = selector.with_context(|| format!("{self} has no selector"))?;
        if self.resource == SERVICES {
            return Ok(LabelSelector::of_labels(selector.strings()));
        }
        LabelSelector::read(selector).map_err(|problem| anyhow!("{self}: {}", problem.message))
    }
}

impl PodGroup {
    /// Its selector, and the namespace that it applies in, which is `None` for all.
    pub async fn in_cluster(
        &self,
        api: &Api,
        namespace: Option<&str>,
    ) -> Result<(LabelSelector, Option<String>)> {
        let owner = match self {
            Self::Owned(owner) => owner,
            Self::Labelled(labelled) => {
                return Ok((labelled.selector.clone(), namespace.map(Into::into)));
            }
        };
        let mut found = Vec::new();
        let add = |object: Value| found.push(Node::from(object));
        api.list_named(&owner.resource.of(namespace), &owner.name, add)
            .await?;
        match &found[..] {
            [object] => {
                let home = source::name_of(object).map(|name| name.namespace.to_string());
                Ok((owner.selector(object)?, home))
            }
            [] => bail!("there is no {owner}{}", source::within(namespace)),
            _ => bail!("a {owner} is in several namespaces; choose one with -n"),
        }
    }
}

impl FromStr for Labelled {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self {
            selector: text.parse()?,
            text: text.trim().to_owned(),
        })
    }
}

impl FromStr for PodTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        match lower.split_once('/') {
            None => object_name(&lower).map(Self::Pod),
            Some((kind, name)) if is_pod_kind(kind) => object_name(name).map(Self::Pod),
            Some((kind, name)) => Ok(Self::Group(PodGroup::Owned(Owner::new(kind, name)?))),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}",
            self.resource.kind.to_ascii_lowercase(),
            self.name
        )
    }
}

impl fmt::Display for PodGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owned(owner) => owner.fmt(f),
            Self::Labelled(labelled) => labelled.text.fmt(f),
        }
    }
}
