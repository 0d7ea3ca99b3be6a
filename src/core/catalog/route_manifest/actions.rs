//! Reads what a rule does with a request: its filters, timeouts and retries. Whatever is wrong here
//! is the rule's flaw.

use std::time::Duration;

use super::{
    filters,
    keys::{list, only},
    values,
};
use crate::core::{
    catalog::{
        http_route::{Pattern, Rule},
        name::Name,
        route_filter::{Filter, PathModifier, Redirect, Retry, Rewrite, Timeouts},
    },
    model::Problem,
    yaml::Node,
};

const RULE_KEYS: [&str; 6] = [
    "name",
    "matches",
    "backendRefs",
    "filters",
    "timeouts",
    "retry",
];
const BACKEND_KEYS: [&str; 7] = [
    "group",
    "kind",
    "name",
    "namespace",
    "port",
    "weight",
    "filters",
];
const MAX_ATTEMPTS: u8 = 10;
const DEFAULT_ATTEMPTS: u8 = 2;
const DEFAULT_BACKOFF: Duration = Duration::from_millis(25);

/// Completes a `rule` whose matches and backends have been read from `node`.
pub fn add(route: &Name, rule: &mut Rule, node: &Node) -> Result<(), Problem> {
    only(node, &RULE_KEYS)?;
    rule.filters = filters::read(route, node)?;
    rule.timeouts = timeouts(node)?;
    rule.retry = retry(node)?;
    for (backend, node) in rule.backends.iter_mut().zip(list(node, "backendRefs")?) {
        only(node, &BACKEND_KEYS)?;
        backend.filters = filters::read(route, node)?;
    }
    let matches_prefixes = rule
        .matches
        .iter()
        .all(|condition| matches!(condition.path, Pattern::Prefix(_)));
    if !matches_prefixes && rule.all_filters().any(replaces_prefix) {
        return Err(node.problem("ReplacePrefixMatch needs matches of type PathPrefix"));
    }
    Ok(())
}

fn replaces_prefix(filter: &Filter) -> bool {
    match filter {
        Filter::Redirect(Redirect { path, .. }) | Filter::Rewrite(Rewrite { path, .. }) => {
            matches!(path, Some(PathModifier::Prefix(_)))
        }
        _ => false,
    }
}

fn timeouts(rule: &Node) -> Result<Timeouts, Problem> {
    let Some(node) = rule.get("timeouts")? else {
        return Ok(Timeouts::default());
    };
    only(node, &["request", "backendRequest"])?;
    Ok(Timeouts {
        request: timeout(node, "request")?,
        backend_request: timeout(node, "backendRequest")?,
    })
}

/// A timeout of zero means none.
fn timeout(timeouts: &Node, key: &str) -> Result<Option<Duration>, Problem> {
    let length = timeouts.read(key, values::duration)?;
    Ok(length.filter(|length| !length.is_zero()))
}

fn retry(rule: &Node) -> Result<Option<Retry>, Problem> {
    let Some(node) = rule.get("retry")? else {
        return Ok(None);
    };
    only(node, &["codes", "attempts", "backoff"])?;
    let attempts = match node.read("attempts", values::number::<u32>)? {
        Some(count) => count.min(MAX_ATTEMPTS.into()) as u8,
        None => DEFAULT_ATTEMPTS,
    };
    Ok(Some(Retry {
        codes: values::each(node, "codes", values::retry_status)?,
        attempts,
        backoff: node
            .read("backoff", values::duration)?
            .unwrap_or(DEFAULT_BACKOFF),
    }))
}
