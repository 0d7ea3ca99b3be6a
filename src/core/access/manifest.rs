//! Reads an AccessPolicy's manifest.
//!
//! No field is ignored, since one that is misspelt, or is of a later release, may have been
//! meant to narrow a rule.

use std::sync::Arc;

use ipnet::IpNet;

pub use super::strict::MAX_ITEMS;
use super::{
    policy::{AccessPolicy, GROUP, KIND, PolicyMode, Rule, Source, VERSION},
    selector::LabelSelector,
    strict::{check_keys, list},
};
use crate::core::{
    catalog::Name,
    config::values,
    model::{PortRef, Problem, parse_namespace, parse_object_name},
    yaml::Node,
};

/// Why a single value in a policy is not valid.
#[derive(Debug, thiserror::Error)]
enum PolicyValueError {
    #[error("{found:?} is not {expected}")]
    WrongType { found: String, expected: String },
    #[error("{0:?} is IPv4 in the form of IPv6")]
    MappedIpv4(String),
    #[error("{0:?} is not one port's number or name")]
    PortRange(String),
    #[error(transparent)]
    Unparsable(Box<dyn std::error::Error>),
}

/// Reads a policy. This cannot fail: what cannot be understood becomes the policy's flaw.
pub fn read(name: Name, object: &Node) -> AccessPolicy {
    let metadata = |key| object.at(&["metadata", key]).and_then(Node::as_str);
    let mut policy = AccessPolicy {
        name,
        uid: metadata("uid").map(Box::from),
        generation: metadata("generation").and_then(|number| number.parse().ok()),
        selector: None,
        mode: PolicyMode::Enforce,
        rules: Vec::new(),
        flaw: None,
    };
    policy.flaw = fill(&mut policy, object).err();
    policy
}

/// Fills in `policy`, which begins as the strictest that there is, and stops at the first flaw.
fn fill(policy: &mut AccessPolicy, object: &Node) -> Result<(), Problem> {
    check_type(object)?;
    let Some(spec) = object.get("spec")? else {
        return Err(object.problem("spec is missing"));
    };
    // A bad mode is reported only after the selector is read, so that it closes only the selected
    // pods.
    let mode = spec.read("mode", str::parse);
    if let Ok(Some(mode)) = mode {
        policy.mode = mode;
    }
    let Some(selector) = spec.get("podSelector")? else {
        return Err(spec.problem("podSelector is missing ({} stands for every pod)"));
    };
    policy.selector = Some(LabelSelector::read(selector)?);
    mode?;
    check_keys(
        object,
        "a policy",
        &["apiVersion", "kind", "metadata", "spec", "status"],
    )?;
    check_keys(spec, "spec", &["podSelector", "mode", "rules"])?;
    let rules = list(spec, "rules")?
        .iter()
        .map(|rule| read_rule(rule, &policy.name.namespace));
    policy.rules = rules.collect::<Result<_, _>>()?;
    Ok(())
}

fn check_type(object: &Node) -> Result<(), Problem> {
    let api_version = format!("{GROUP}/{VERSION}");
    object.read("kind", |text| expect(text, KIND))?;
    object.read("apiVersion", |text| expect(text, &api_version))?;
    Ok(())
}

fn expect(text: &str, expected: &str) -> Result<(), PolicyValueError> {
    if text.eq_ignore_ascii_case(expected) {
        return Ok(());
    }
    Err(PolicyValueError::WrongType {
        found: text.to_owned(),
        expected: expected.to_owned(),
    })
}

fn read_rule(rule: &Node, namespace: &Arc<str>) -> Result<Rule, Problem> {
    check_keys(rule, "a rule", &["from", "ports"])?;
    let sources = list(rule, "from")?
        .iter()
        .map(|source| read_source(source, namespace));
    let from = sources.collect::<Result<Vec<_>, _>>()?;
    if from.is_empty() {
        return Err(rule.problem("this rule names no caller in from"));
    }
    let Some(written) = rule.entries("ports").next() else {
        return Ok(Rule { from, ports: None });
    };
    let ports = list(rule, "ports")?
        .iter()
        .map(|port| port.parse("ports", read_port));
    let ports = ports.collect::<Result<Vec<_>, _>>()?;
    if ports.is_empty() {
        return Err(written.problem("ports is empty (leave it out for every port)"));
    }
    Ok(Rule {
        from,
        ports: Some(ports),
    })
}

fn read_source(source: &Node, own_namespace: &Arc<str>) -> Result<Source, Problem> {
    const KEYS: [&str; 3] = ["serviceAccount", "namespace", "cidr"];
    check_keys(source, "a caller", &KEYS)?;
    for key in KEYS {
        // As from an unset Helm value. Without its account, a source would be a whole namespace.
        if source.entries(key).next().is_some() && source.get(key)?.is_none() {
            return Err(source.problem(format!("{key} has no value")));
        }
    }
    let account = source.read("serviceAccount", parse_object_name)?;
    let namespace = source.read("namespace", parse_namespace)?.map(Arc::from);
    let cidr = source.read("cidr", read_cidr)?;
    match (account, namespace, cidr) {
        (Some(name), namespace, None) => Ok(Source::ServiceAccount {
            namespace: namespace.unwrap_or_else(|| own_namespace.clone()),
            name: name.into(),
        }),
        (None, Some(namespace), None) => Ok(Source::Namespace(namespace)),
        (None, None, Some(network)) => Ok(Source::Cidr(network)),
        (None, None, None) => {
            Err(source.problem("this caller has no serviceAccount, namespace or cidr"))
        }
        _ => Err(source.problem("a caller with a cidr can have no other field")),
    }
}

fn read_cidr(text: &str) -> Result<IpNet, PolicyValueError> {
    match values::cidr(text) {
        Ok(IpNet::V6(network)) if network.addr().to_ipv4_mapped().is_some() => {
            Err(PolicyValueError::MappedIpv4(text.to_owned()))
        }
        Ok(network) => Ok(network),
        Err(error) => Err(PolicyValueError::Unparsable(error.into())),
    }
}

/// Reads a port's number or name. A name must have a letter, or `8000-9000` would pass for one.
fn read_port(text: &str) -> Result<PortRef, PolicyValueError> {
    match text.parse::<PortRef>() {
        Ok(PortRef::Name(name)) if !name.contains(|c: char| c.is_ascii_alphabetic()) => {
            Err(PolicyValueError::PortRange(text.to_owned()))
        }
        Ok(port) => Ok(port),
        Err(error) => Err(PolicyValueError::Unparsable(error.into())),
    }
}
