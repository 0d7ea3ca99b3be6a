//! AccessPolicies that will not do what they seem to.

use std::collections::BTreeSet;

use super::{Code, finding::Remark, overlap::Selection};
use crate::{
    core::{
        access::{AccessPolicy, Source},
        model::{Account, PortRef},
    },
    tools::inventory::{Inventory, PodEntry},
};

/// What a policy is held against.
pub struct Surroundings<'a> {
    pub inventory: &'a Inventory,
    pub selections: &'a [Selection],
    /// False if no pod could be read, so that their absence says nothing.
    pub knows_pods: bool,
}

impl Surroundings<'_> {
    pub fn check(&self, policy: &AccessPolicy, line: u64) -> Vec<Remark> {
        if let (Some(flaw), Some(message)) = (&policy.flaw, policy.flaw_and_effect()) {
            return vec![Code::InvalidPolicy.at(flaw.line, message, "Mend it")];
        }
        let namespace = &policy.name.namespace;
        let pods = self.inventory.pods_in(namespace);
        let pods: Vec<_> = pods
            .filter(|pod| policy.selects(&pod.profile.labels))
            .collect();
        let sources: BTreeSet<_> = policy.rules.iter().flat_map(|rule| &rule.from).collect();
        let mut remarks: Vec<_> = sources
            .iter()
            .filter_map(|source| self.source(source, line))
            .collect();
        if pods.is_empty() {
            let message =
                format!("it selects no pod of namespace {namespace}, so it protects nothing");
            let fix = "Match podSelector to the pods' labels, and put it in their namespace";
            remarks.extend(
                self.knows_pods
                    .then(|| Code::PolicySelectsNothing.at(line, message, fix)),
            );
            return remarks;
        }
        let ports = policy
            .rules
            .iter()
            .flat_map(|rule| rule.ports.iter().flatten());
        remarks.extend(ports.filter_map(|port| self.port(port, &pods, line)));
        remarks.extend(gaps(&pods, line));
        let names_identities = sources.iter().any(|source| source.namespace().is_some());
        let unmeshed = pods
            .iter()
            .find(|pod| pod.sidecar.is_some() && !pod.is_meshed());
        remarks.extend(unmeshed.filter(|_| names_identities).map(|pod| {
            let message = format!("{pod} has mutual TLS off, so only a cidr can admit its callers");
            Code::UnenforcedPolicy.at(
                line,
                message,
                "Set its portwise.io/mtls to permissive or strict",
            )
        }));
        remarks
    }

    fn source(&self, source: &Source, line: u64) -> Option<Remark> {
        let namespace = source.namespace()?;
        if self.inventory.lacks_namespace(namespace) {
            let message = format!("there is no namespace {namespace}");
            return Some(Code::UnknownAccount.at(
                line,
                message,
                "Mend the name, or take the caller out",
            ));
        }
        let Source::ServiceAccount { name, .. } = source else {
            return None;
        };
        let account = Account {
            namespace: namespace.clone(),
            name: name.clone(),
        };
        if !self.inventory.lacks_account(&account) {
            return None;
        }
        let known = self.inventory.accounts_in(namespace);
        let nearest = known
            .map(|known| (strsim::damerau_levenshtein(known, &account.name), known))
            .min();
        let fix = match nearest {
            Some((..=2, known)) => format!("Write {known}, if that is meant"),
            _ => "Name the serviceAccountName of the caller's pods, and its namespace".to_owned(),
        };
        Some(Code::UnknownAccount.at(line, format!("no service account {account} is known"), fix))
    }

    /// A pod need not declare the ports that it listens on, so a number is doubted only where the
    /// pods declare others, or it is a Service's own.
    fn port(&self, port: &PortRef, pods: &[&PodEntry], line: u64) -> Option<Remark> {
        let is_in_front = |selection: &&Selection| {
            pods.iter().any(|pod| {
                selection.service.namespace == pod.name.namespace
                    && selection.selects(&pod.profile.labels)
            })
        };
        let mut in_front = self.selections.iter().filter(is_in_front);
        let is_known = match port {
            PortRef::Name(name) => pods
                .iter()
                .any(|pod| pod.profile.ports_named(name).next().is_some()),
            PortRef::Number(number) => {
                pods.iter().any(|pod| pod.ports.contains(number))
                    || in_front
                        .clone()
                        .any(|selection| selection.target == number.to_string())
            }
        };
        let of_service = in_front.find(|selection| match port {
            PortRef::Name(name) => *selection.port.name == **name,
            PortRef::Number(number) => selection.port.number == *number,
        });
        let declares_none = pods.iter().all(|pod| pod.ports.is_empty());
        let fix = match of_service {
            _ if is_known => return None,
            Some(Selection {
                service, target, ..
            }) => {
                format!(
                    "Write {target}: a rule takes the pod's port, not that of Service {service}"
                )
            }
            None if declares_none && matches!(port, PortRef::Number(_)) => return None,
            None => "Write the number or the name of a containerPort".to_owned(),
        };
        Some(Code::UnknownPort.at(line, format!("no selected pod declares a port {port}"), fix))
    }
}

/// One remark for each reason, which names the first pod that it holds for.
fn gaps(pods: &[&PodEntry], line: u64) -> Vec<Remark> {
    let reasons: BTreeSet<_> = pods.iter().filter_map(|pod| pod.profile.gap).collect();
    let remark = |gap| {
        let mut affected = pods.iter().filter(|pod| pod.profile.gap == Some(gap));
        let first = affected.next()?;
        let others = match affected.count() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        let message = format!("it selects {first}{others}, which {}", gap.explanation());
        Some(Code::UnenforcedPolicy.at(line, message, gap.remedy()))
    };
    reasons.into_iter().filter_map(remark).collect()
}
