//! Pods as kubectl's users name them: by their workload, their Service or their labels.

use std::{
    fmt::{self, Display},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::cluster::within;
use crate::{
    core::{
        access::LabelSelector,
        model::{parse_namespace, parse_object_name},
        yaml::Node,
    },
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

/// Why an argument names no pod, Service or caller.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("{0:?} is not pod, svc, deploy, sts, ds, rs or job; select its pods with -l")]
    UnknownKind(String),
    #[error("{0:?} is not SERVICE[.NAMESPACE][:PORT], KIND/NAME[:PORT] or IP[:PORT]")]
    MalformedTarget(String),
    #[error("expected NAMESPACE/ACCOUNT, pod/[NAMESPACE/]NAME or an IP address")]
    MalformedCaller,
    #[error("{cause}")]
    InvalidName { cause: String },
    #[error("{cause}")]
    InvalidPort { cause: String },
    #[error("{cause}")]
    InvalidSelector { cause: String },
}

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

/// A [`PodGroup`] after its owner has been looked up in a cluster.
pub struct ResolvedGroup {
    pub selector: LabelSelector,
    /// `None` stands for all.
    pub namespace: Option<String>,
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

pub fn object_name(text: &str) -> Result<String, TargetError> {
    parse_object_name(text).map_err(invalid_name)
}

pub fn namespace_name(text: &str) -> Result<String, TargetError> {
    parse_namespace(text).map_err(invalid_name)
}

fn invalid_name(cause: impl Display) -> TargetError {
    TargetError::InvalidName {
        cause: cause.to_string(),
    }
}

impl Owner {
    /// `kind` is in lower case, and may have its group, as in `deployment.apps`.
    pub fn new(kind: &str, name: &str) -> Result<Self, TargetError> {
        for (resource, short_name) in OWNERS {
            let bare_kind = kind
                .strip_suffix(&format!(".{}", resource.group))
                .unwrap_or(kind);
            let spellings = [resource.kind, resource.plural, short_name];
            if spellings
                .iter()
                .any(|spelling| spelling.eq_ignore_ascii_case(bare_kind))
            {
                return Ok(Self {
                    resource,
                    name: object_name(name)?,
                });
            }
        }
        Err(TargetError::UnknownKind(kind.to_owned()))
    }

    async fn resolve(&self, api: &Api, namespace: Option<&str>) -> Result<ResolvedGroup> {
        let mut found = Vec::new();
        let add = |object: Value| found.push(Node::from(object));
        api.list_named(&self.resource.of(namespace), &self.name, add)
            .await?;
        let object = match &found[..] {
            [object] => object,
            [] => bail!("there is no {self}{}", within(namespace)),
            _ => bail!("a {self} is in several namespaces; choose one with -n"),
        };
        let selector = object
            .at(&["spec", "selector"])
            .with_context(|| format!("{self} has no selector"))?;
        let selector = if self.resource == SERVICES {
            LabelSelector::of_labels(selector.strings())
        } else {
            LabelSelector::read(selector)
                .map_err(|problem| anyhow!("{self}: {}", problem.message))?
        };
        let namespace = object.at(&["metadata", "namespace"]).and_then(Node::as_str);
        Ok(ResolvedGroup {
            selector,
            namespace: namespace.map(String::from),
        })
    }
}

impl PodGroup {
    /// Finds the group's selector, and the namespace in which that applies.
    pub async fn resolve(&self, api: &Api, namespace: Option<&str>) -> Result<ResolvedGroup> {
        match self {
            Self::Owned(owner) => owner.resolve(api, namespace).await,
            Self::Labelled(labelled) => Ok(ResolvedGroup {
                selector: labelled.selector.clone(),
                namespace: namespace.map(String::from),
            }),
        }
    }
}

impl FromStr for Labelled {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let selector =
            LabelSelector::from_str(text).map_err(|cause| TargetError::InvalidSelector {
                cause: cause.to_string(),
            })?;
        Ok(Self {
            selector,
            text: text.trim().to_owned(),
        })
    }
}

impl FromStr for PodTarget {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let lower = text.trim().to_ascii_lowercase();
        let (kind, name) = lower.split_once('/').unwrap_or(("pod", &lower));
        if is_pod_kind(kind) {
            return Ok(Self::Pod(object_name(name)?));
        }
        Ok(Self::Group(PodGroup::Owned(Owner::new(kind, name)?)))
    }
}

impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}",
            self.resource.kind.to_ascii_lowercase(),
            self.name
        )
    }
}

impl Display for PodGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owned(owner) => owner.fmt(f),
            Self::Labelled(labelled) => labelled.text.fmt(f),
        }
    }
}
