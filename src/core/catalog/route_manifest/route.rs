//! Reads a whole route: its parents, and each rule.

use std::{collections::BTreeSet, mem};

use super::{
    actions, filters,
    keys::{list, only},
    matches::{MatchError, MatchReader},
    references::{self, ParentRef},
};
use crate::core::{
    catalog::{
        http_route::{HttpRoute, Match, RouteKind, Rule},
        name::Name,
    },
    model::Problem,
    yaml::Node,
};

/// The dialled address names the Service, so `hostnames` is for a route's gateways only.
const SPEC_KEYS: [&str; 4] = ["parentRefs", "rules", "hostnames", "useDefaultGateways"];

pub fn read(name: Name, kind: RouteKind, route: &Node) -> Result<HttpRoute, Problem> {
    let Some(spec) = route.get("spec")? else {
        return Err(route.problem("this route has no spec"));
    };
    let mut parents = Vec::new();
    let mut unusable = Vec::new();
    let mut lacking = BTreeSet::new();
    for node in list(spec, "parentRefs")? {
        match references::parent(&name, node)? {
            None => {}
            Some(ParentRef {
                parent,
                lacking: None,
            }) => parents.push(parent),
            Some(ParentRef {
                parent,
                lacking: Some(feature),
            }) => {
                unusable.push(parent);
                lacking.insert(feature);
            }
        }
    }
    // One bad parent must not take the route from the others.
    let mut ignored_parents = BTreeSet::new();
    if parents.is_empty() {
        parents = unusable;
    } else {
        ignored_parents = mem::take(&mut lacking);
    }

    let metadata = |key| route.at(&["metadata", key]).and_then(Node::as_str);
    Ok(HttpRoute {
        rules: rules(&name, kind, spec)?,
        name,
        kind,
        created: metadata("creationTimestamp").map(Into::into),
        uid: metadata("uid").map(Into::into),
        generation: metadata("generation").and_then(|number| number.parse().ok()),
        parents,
        lacking,
        ignored_parents,
    })
}

fn rules(route: &Name, kind: RouteKind, spec: &Node) -> Result<Vec<Rule>, Problem> {
    let mut matches = MatchReader::new(kind);
    let mut rules = Vec::new();
    for node in list(spec, "rules")? {
        rules.push(rule(route, &mut matches, node)?);
    }
    if rules.is_empty() {
        rules.push(Rule {
            matches: vec![Match::default()],
            ..Rule::default()
        });
    }
    if let Err(problem) = only(spec, &SPEC_KEYS) {
        rules = rules
            .into_iter()
            .map(|rule| rule.flawed(&problem.message))
            .collect();
    }
    Ok(rules)
}

fn rule(route: &Name, matches: &mut MatchReader, node: &Node) -> Result<Rule, Problem> {
    // An object from the API server has no lines. To skip it would lift all its other rules.
    let is_from_file = node.line > 0;
    let mut rule = Rule {
        name: node.text("name")?.map(Into::into),
        ..Rule::default()
    };
    let mut flaws = Vec::new();
    let written = list(node, "matches")?;
    for condition in written {
        match matches.read(condition) {
            Ok(condition) => rule.matches.push(condition),
            Err(MatchError::Malformed(problem)) if is_from_file => return Err(problem),
            Err(MatchError::Malformed(problem) | MatchError::Unsupported(problem)) => {
                flaws.push(problem)
            }
        }
    }
    if written.is_empty() {
        rule.matches.push(Match::default());
    }
    for backend in list(node, "backendRefs")? {
        match references::backend(route, backend) {
            Ok(backend) => rule.backends.push(backend),
            Err(problem) if is_from_file => return Err(problem),
            Err(problem) => flaws.push(problem),
        }
    }
    if flaws.is_empty()
        && let Err(problem) = actions::add(route, &mut rule, node)
    {
        flaws.push(problem);
    }
    let Some(flaw) = flaws.first() else {
        return Ok(rule);
    };
    rule.filters = filters::read_sound(route, node);
    Ok(rule.flawed(&flaw.message))
}
