//! Reads an AccessPolicy's manifest.
//!
//! Nothing is passed over, since a field that is misspelt, or is of a later release, may have been
//! meant to narrow a rule.

use std::sync::Arc;

use ipnet::IpNet;

use super::{AccessPolicy, GROUP, KIND, LabelSelector, PolicyMode, Rule, Source, VERSION};
use crate::core::{
    catalog::Name,
    config::values,
    model::{PortRef, Problem},
    yaml::Node,
};

/// Of rules, of one rule's sources and of its ports. The CRD has the same limit.
pub const MAX_ITEMS: usize = 100;

/// Reads a policy. It cannot fail: what cannot be understood becomes the policy's flaw.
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

/// Opens `policy` up step by step, from the strictest that there is, and stops at the first flaw.
fn fill(policy: &mut AccessPolicy, object: &Node) -> Result<(), Problem> {
    check_type(object)?;
    let spec = object
        .get("spec")?
        .ok_or_else(|| object.problem("spec is missing"))?;
    let mode = spec.read("mode", str::parse);
    if let Ok(Some(mode)) = mode {
        policy.mode = mode;
    }
    let missing = || spec.problem("podSelector is missing ({} stands for every pod)");
    policy.selector = Some(LabelSelector::read(
        spec.get("podSelector")?.ok_or_else(missing)?,
    )?);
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
    let known = [
        ("kind", KIND.to_owned()),
        ("apiVersion", format!("{GROUP}/{VERSION}")),
    ];
    for (key, known) in known {
        object.read(key, |text| match text.eq_ignore_ascii_case(&known) {
            true => Ok(()),
            false => Err(format!("{text:?} is not {known}")),
        })?;
    }
    Ok(())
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
        .map(|port| port.scalar("ports", read_port));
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
    let account = source.read("serviceAccount", values::object_name)?;
    let namespace = source.read("namespace", values::namespace)?.map(Arc::from);
    match (account, namespace, source.read("cidr", read_cidr)?) {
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

fn read_cidr(text: &str) -> Result<IpNet, String> {
    match values::cidr(text)? {
        IpNet::V6(network) if network.addr().to_ipv4_mapped().is_some() => {
            Err(format!("{text:?} is IPv4 in the form of IPv6"))
        }
        network => Ok(network),
    }
}

/// A range such as `8000-9000` would pass for a name, but that a name has a letter.
fn read_port(text: &str) -> Result<PortRef, String> {
    match text.parse()? {
        PortRef::Name(name) if !name.contains(|c: char| c.is_ascii_alphabetic()) => {
            Err(format!("{text:?} is not one port's number or name"))
        }
        port => Ok(port),
    }
}

/// Checks that `node`, which is called `what` in an error, is a mapping with only `known` keys.
pub(super) fn check_keys(node: &Node, what: &str, known: &[&str]) -> Result<(), Problem> {
    for (key, value) in node.pairs(what)? {
        if !known.iter().any(|known| known.eq_ignore_ascii_case(key)) {
            let known = known.join(", ");
            return Err(value.problem(format!("{what} has no field {key:?} (it has {known})")));
        }
    }
    Ok(())
}

pub(super) fn list<'a>(parent: &'a Node, key: &str) -> Result<&'a [Node], Problem> {
    let items = parent.list(key)?;
    match items.get(MAX_ITEMS) {
        Some(item) => Err(item.problem(format!("{key} has more than {MAX_ITEMS} items"))),
        None => Ok(items),
    }
}
