//! `explain --from`: whether a call is allowed, and by which rule.

use std::{net::IpAddr, str::FromStr, sync::Arc};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    core::{
        access::{
            self, AccessPolicy, AccessTable, Call, Denial, Gap, PodPolicies, RuleRef, Source,
            Verdict,
        },
        catalog::Name,
        config::values,
        model::{Account, named_enum},
    },
    tools::inventory::{Inventory, PodEntry},
};

/// Who calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallerRef {
    Account(Account),
    Pod {
        namespace: Option<String>,
        name: String,
    },
    /// A client with no mutual TLS.
    Address(IpAddr),
}

named_enum! {
    Outcome {
        Allowed = "allowed",
        Denied = "denied",
        Unknown = "unknown",
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    #[serde(rename = "access")]
    pub outcome: Outcome,
    #[serde(rename = "accessWhy")]
    pub why: String,
    #[serde(rename = "accessRule")]
    rule: Option<Arc<RuleRef>>,
    /// Whether it is allowed only because the policies are in `Audit` mode.
    would_deny: bool,
}

/// A caller, with the addresses that it is known to have.
pub struct Client {
    account: Option<Account>,
    addresses: Vec<IpAddr>,
}

/// One port of a pod that a call can lead to.
pub struct Server<'a> {
    pub pod: &'a PodEntry,
    /// A workload's manifest has none.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl FromStr for CallerRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(Self::Address(ip.to_canonical()));
        }
        if let Some(account) = Account::from_spiffe_id(text) {
            return Ok(Self::Account(account));
        }
        match text.split('/').collect::<Vec<_>>()[..] {
            ["pod", name] => Ok(Self::Pod {
                namespace: None,
                name: values::object_name(name)?,
            }),
            ["pod", namespace, name] => Ok(Self::Pod {
                namespace: Some(values::namespace(namespace)?),
                name: values::object_name(name)?,
            }),
            [namespace, name] => Ok(Self::Account(Account {
                namespace: values::namespace(namespace)?.into(),
                name: values::object_name(name)?.into(),
            })),
            _ => {
                Err("expected NAMESPACE/ACCOUNT, pod/[NAMESPACE/]NAME or an IP address".to_owned())
            }
        }
    }
}

impl CallerRef {
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Account(account) => Some(&account.namespace),
            Self::Pod { namespace, .. } => namespace.as_deref(),
            Self::Address(_) => None,
        }
    }

    /// `home` is the namespace of a pod that names none.
    pub fn find(&self, inventory: &Inventory, home: &str) -> Result<Client> {
        Ok(match self {
            Self::Address(ip) => Client {
                account: None,
                addresses: vec![*ip],
            },
            Self::Account(account) => {
                let pods = inventory.pods.iter().filter(|pod| pod.account == *account);
                let addresses = pods.flat_map(|pod| &pod.ips).copied().collect();
                Client {
                    account: Some(account.clone()),
                    addresses,
                }
            }
            Self::Pod { namespace, name } => {
                let namespace = namespace.as_deref().unwrap_or(home).into();
                let name = Name {
                    name: name.as_str().into(),
                    namespace,
                };
                let pod = inventory
                    .pod(&name)
                    .with_context(|| format!("no pod {name} is known"))?;
                let account = pod.is_meshed().then(|| pod.account.clone());
                Client {
                    account,
                    addresses: pod.ips.clone(),
                }
            }
        })
    }
}

impl Access {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self::new(Outcome::Unknown, why)
    }

    fn new(outcome: Outcome, why: impl Into<String>) -> Self {
        Self {
            outcome,
            why: why.into(),
            rule: None,
            would_deny: false,
        }
    }

    /// What holds for all of `each`. Where they differ, it depends on `what`.
    pub fn agreed(each: Vec<Self>, what: &str) -> Option<Self> {
        let first = each
            .iter()
            .find(|access| access.would_deny)
            .or(each.first())?;
        let Some(other) = each.iter().find(|other| other.outcome != first.outcome) else {
            return Some(first.clone());
        };
        Some(Self::unknown(format!(
            "it depends on {what}: {}; but {}",
            first.why, other.why
        )))
    }
}

impl Server<'_> {
    /// Judges a call under the policies of this pod's namespace.
    pub fn judge<'a>(
        &self,
        client: &Client,
        policies: impl Iterator<Item = &'a Arc<AccessPolicy>>,
    ) -> Access {
        let table = AccessTable::new(PodPolicies::select(policies, &self.pod.profile));
        let is_same_family = |ip: &&IpAddr| self.ip.is_none_or(|own| own.is_ipv4() == ip.is_ipv4());
        let mut addresses: Vec<_> = client.addresses.iter().filter(is_same_family).collect();
        if addresses.is_empty() {
            addresses.extend(client.addresses.first());
        }
        let account = client.account.as_ref().filter(|_| self.pod.is_meshed());
        // Sidecars take no other trust domain than their own, so any will do.
        let identity = account.map(|account| Arc::from(account.spiffe_id("cluster.local")));
        let judge = |address| {
            self.judge_call(
                &table,
                &Call {
                    identity: identity.clone(),
                    address,
                    port: self.port,
                },
            )
        };
        let each = addresses
            .into_iter()
            .map(|address| judge(Some(*address)))
            .collect();
        Access::agreed(each, "the caller's address").unwrap_or_else(|| judge(None))
    }

    fn judge_call(&self, table: &AccessTable, call: &Call) -> Access {
        let pod = self.pod;
        let unguarded = |why: &str| Access::new(Outcome::Allowed, format!("{pod} {why}"));
        let Some(sidecar) = &pod.sidecar else {
            return unguarded(Gap::NoSidecar.explanation());
        };
        if sidecar
            .skipped_ports
            .iter()
            .any(|range| range.contains(&call.port))
        {
            return unguarded("skips this port, so no policy applies");
        }
        let skipped = &sidecar.skipped_sources;
        if call.identity.is_none()
            && call
                .address
                .is_some_and(|ip| skipped.iter().any(|network| network.contains(&ip)))
        {
            return unguarded("skips this address, so no policy applies");
        }
        let verdict = access::authorize(&sidecar.plaintext, Some(table), call);
        let why = verdict
            .denial()
            .map(|denial| access::explain(denial, Some(table), call));
        let why = why.unwrap_or_default();
        let rules = table.deciding().flat_map(|policy| &policy.rules);
        let mut sources = rules
            .filter(|rule| rule.covers(call.port))
            .flat_map(|rule| &rule.from);
        let cidr =
            sources.find(|source| call.address.is_none() && matches!(source, Source::Cidr(_)));
        match (verdict, pod.profile.gap, cidr) {
            (Verdict::Denied(Denial::Plaintext), ..) => Access::new(Outcome::Denied, why),
            (Verdict::Unrestricted, ..) => unguarded("is selected by no AccessPolicy"),
            (_, Some(gap @ (Gap::OldSidecar | Gap::NoController)), _) => {
                unguarded(gap.explanation())
            }
            (Verdict::Allowed(rule), ..) => Access {
                rule: Some(rule.clone()),
                ..Access::new(Outcome::Allowed, format!("{rule} admits {call}"))
            },
            (Verdict::Audited, ..) => Access {
                would_deny: true,
                ..Access::new(Outcome::Allowed, format!("{why}, but that is only audited"))
            },
            (Verdict::Denied(_), _, Some(cidr)) => {
                Access::unknown(format!("{why}, unless it calls from a CIDR such as {cidr}"))
            }
            (Verdict::Denied(_), _, None) => Access::new(Outcome::Denied, why),
        }
    }
}
