//! What `explain` is asked.

use std::{net::IpAddr, str::FromStr};

use super::{request::SampleRequest, subject::Subject};
use crate::{
    core::{
        decide::Overrides,
        model::{Account, SpiffeId},
    },
    tools::{
        meshes::Mesh,
        target::{TargetError, namespace_name, object_name},
    },
};

pub struct Question {
    pub subject: Subject,
    /// `--from`.
    pub caller: Option<CallerRef>,
    /// `--request`.
    pub request: Option<SampleRequest>,
    /// `--mesh`.
    pub mesh: Option<MeshChoice>,
    /// `--protocol`.
    pub overrides: Overrides,
}

/// A caller, as `--from` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallerRef {
    Account(Account),
    Pod {
        namespace: Option<String>,
        name: String,
    },
    /// A client with no mTLS.
    Address(IpAddr),
}

#[derive(Clone, Copy)]
pub enum MeshChoice {
    One(Mesh),
    /// Every mesh, side by side with portwise.
    All,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not one of istio, linkerd, kuma, osm, or all")]
pub struct UnknownMesh(String);

impl CallerRef {
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Account(account) => Some(&account.namespace),
            Self::Pod { namespace, .. } => namespace.as_deref(),
            Self::Address(_) => None,
        }
    }
}

impl FromStr for CallerRef {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let text = text.trim();
        if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(Self::Address(ip.to_canonical()));
        }
        if let Some(SpiffeId { account, .. }) = SpiffeId::parse(text) {
            return Ok(Self::Account(account));
        }
        let parts: Vec<_> = text.split('/').collect();
        match parts[..] {
            ["pod", name] => Ok(Self::Pod {
                namespace: None,
                name: object_name(name)?,
            }),
            ["pod", namespace, name] => Ok(Self::Pod {
                namespace: Some(namespace_name(namespace)?),
                name: object_name(name)?,
            }),
            [namespace, name] => Ok(Self::Account(Account {
                namespace: namespace_name(namespace)?.into(),
                name: object_name(name)?.into(),
            })),
            _ => Err(TargetError::MalformedCaller),
        }
    }
}

impl FromStr for MeshChoice {
    type Err = UnknownMesh;

    fn from_str(text: &str) -> Result<Self, UnknownMesh> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        text.parse()
            .map(Self::One)
            .map_err(|_| UnknownMesh(text.to_owned()))
    }
}
