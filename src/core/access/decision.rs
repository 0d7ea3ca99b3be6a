//! Decides whether a call is admitted. The sidecar and `explain` both ask [`authorize`].

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use serde::Serialize;

use super::{PodPolicies, PodPolicy, PolicyMode, Source};
use crate::core::{
    dispatch::PlaintextPolicy,
    model::{Account, printable},
};

/// How many policies a denial names.
const MAX_NAMED: usize = 3;

/// An inbound connection, as far as access goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The SPIFFE ID that the caller has proved. `None` for plaintext.
    pub identity: Option<Arc<str>>,
    /// Where its packets come from, whatever a PROXY header says. Only a tool can lack it.
    pub address: Option<IpAddr>,
    /// The pod's port that it has dialled.
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No policy selects the pod.
    Unrestricted,
    Allowed(Arc<RuleRef>),
    /// It is admitted, but would be denied if the pod's policies were enforced.
    Audited,
    Denied(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// Strict mode refuses it, whatever the policies say.
    Plaintext,
    NoRule,
    /// A policy may select the pod, and which is not known.
    PoliciesUnknown,
}

/// One rule of a policy.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RuleRef {
    /// `NAMESPACE/NAME`.
    pub policy: Arc<str>,
    /// Its place in `spec.rules`, from 0.
    pub index: usize,
}

/// One pod's policies, indexed so that a decision costs the same however many there are.
#[derive(Debug, Default)]
pub struct AccessTable {
    policies: PodPolicies,
    /// The strictest of the policies' modes.
    mode: Option<PolicyMode>,
    grants: HashMap<Source, Grants>,
    /// Of the sources that are CIDRs.
    prefix_lengths: BTreeSet<u8>,
}

/// The first rule that admits one source to each port.
#[derive(Debug, Default)]
struct Grants {
    every_port: Option<Arc<RuleRef>>,
    by_port: HashMap<u16, Arc<RuleRef>>,
}

/// Decides on `call`. `table` is `None` while the pod's policies are not known.
pub fn authorize(plaintext: &PlaintextPolicy, table: Option<&AccessTable>, call: &Call) -> Verdict {
    if call.identity.is_none() && !plaintext.admits(call.port) {
        return Verdict::Denied(Denial::Plaintext);
    }
    let Some(table) = table else {
        return Verdict::Denied(Denial::PoliciesUnknown);
    };
    let Some(mode) = table.mode else {
        return Verdict::Unrestricted;
    };
    match (table.rule_for(call), mode) {
        (Some(rule), _) => Verdict::Allowed(rule.clone()),
        (None, PolicyMode::Audit) => Verdict::Audited,
        (None, PolicyMode::Enforce) => Verdict::Denied(Denial::NoRule),
    }
}

/// Why `call` is denied, or would be, in words.
pub fn explain(denial: Denial, table: Option<&AccessTable>, call: &Call) -> String {
    match (denial, table) {
        (Denial::Plaintext, _) => format!(
            "mutual TLS is strict, and this client has none; inject it, or list port {} in portwise.io/plaintext-ports",
            call.port
        ),
        (Denial::NoRule, Some(table)) => printable(&table.why_no_rule(call)),
        _ => format!("this pod's AccessPolicies are not known yet, so nothing admits {call}"),
    }
}

impl Verdict {
    pub fn admits(&self) -> bool {
        !matches!(self, Self::Denied(_))
    }

    /// Why the call is denied, or would be.
    pub fn denial(&self) -> Option<Denial> {
        match self {
            Self::Unrestricted | Self::Allowed(_) => None,
            Self::Audited => Some(Denial::NoRule),
            Self::Denied(denial) => Some(*denial),
        }
    }
}

impl AccessTable {
    pub fn new(policies: PodPolicies) -> Self {
        let mode = policies.all.iter().map(|policy| policy.mode).min();
        let mut table = Self {
            mode,
            ..Self::default()
        };
        // Beside a policy that enforces, an audit must admit nobody, and could deny nobody more.
        for policy in policies
            .all
            .iter()
            .filter(|policy| Some(policy.mode) == mode)
        {
            table.add(policy);
        }
        Self { policies, ..table }
    }

    /// All that select the pod.
    pub fn policies(&self) -> &PodPolicies {
        &self.policies
    }

    /// Those whose rules count.
    pub fn deciding(&self) -> impl Iterator<Item = &PodPolicy> {
        self.policies
            .all
            .iter()
            .filter(|policy| Some(policy.mode) == self.mode)
    }

    /// Says that no rule admits `call`, and where to look.
    fn why_no_rule(&self, call: &Call) -> String {
        let named: Vec<_> = self
            .deciding()
            .take(MAX_NAMED)
            .map(|policy| &*policy.name)
            .collect();
        let named = named.join(", ");
        let more = if self.deciding().nth(MAX_NAMED).is_some() {
            " and others"
        } else {
            ""
        };
        let flaw = self
            .policies
            .first_flaw()
            .map(|(name, flaw)| format!("; {name}: {flaw}"));
        let flaw = flaw.unwrap_or_default();
        format!("no rule of AccessPolicy {named}{more} admits {call}{flaw}")
    }

    fn add(&mut self, policy: &PodPolicy) {
        for (index, rule) in policy.rules.iter().enumerate() {
            let rule_ref = Arc::new(RuleRef {
                policy: policy.name.clone(),
                index,
            });
            for source in &rule.from {
                if let Source::Cidr(network) = source {
                    self.prefix_lengths.insert(network.prefix_len());
                }
                let grants = self.grants.entry(source.clone()).or_default();
                let Some(ports) = &rule.ports else {
                    grants.every_port.get_or_insert_with(|| rule_ref.clone());
                    continue;
                };
                for port in ports {
                    grants
                        .by_port
                        .entry(*port)
                        .or_insert_with(|| rule_ref.clone());
                }
            }
        }
    }

    /// The first rule that admits `call`, by its policy's name.
    fn rule_for(&self, call: &Call) -> Option<&Arc<RuleRef>> {
        let account = call.identity.as_deref().and_then(Account::from_spiffe_id);
        let by_identity = account.into_iter().flat_map(|Account { namespace, name }| {
            [
                Source::Namespace(namespace.clone()),
                Source::ServiceAccount { namespace, name },
            ]
        });
        let by_address = self.prefix_lengths.iter().filter_map(|length| {
            let network = IpNet::new(call.address?.to_canonical(), *length).ok()?;
            Some(Source::Cidr(network.trunc()))
        });
        let grants = by_identity
            .chain(by_address)
            .filter_map(|source| self.grants.get(&source));
        let rules =
            grants.map(|grants| [grants.by_port.get(&call.port), grants.every_port.as_ref()]);
        rules.flatten().flatten().min()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self
            .identity
            .as_deref()
            .map(|id| Account::from_spiffe_id(id).ok_or(id))
        {
            Some(Ok(account)) => account.fmt(f)?,
            Some(Err(id)) => f.write_str(id)?,
            None => f.write_str("plaintext")?,
        }
        if let Some(address) = self.address {
            write!(f, " from {}", address.to_canonical())?;
        }
        write!(f, " to port {}", self.port)
    }
}

impl fmt::Display for RuleRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rules[{}] of AccessPolicy {}", self.index, self.policy)
    }
}
