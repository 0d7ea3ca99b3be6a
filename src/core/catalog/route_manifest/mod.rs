//! Reads an HTTPRoute or a GRPCRoute.
//!
//! What cannot be done is the flaw of one rule, which keeps its matches and answers them with 500.
//! What the API server would have rejected is an error, at its line.

mod filters;
mod matches;

use std::collections::BTreeSet;

use matches::MatchError;

use super::{
    Name,
    http_route::{BackendRef, HttpRoute, Match, Parent, Pattern, RouteKind, Rule},
    route_filter::{Filter, PathModifier, Redirect, Rewrite},
};
use crate::core::{
    model::{Problem, parse_port},
    yaml::{Node, Value},
};

/// The API takes 16 rules, with 128 matches in all and 16 backends each.
const MAX_ITEMS: usize = 256;
const MAX_WEIGHT: u32 = 1_000_000;

struct Reader<'a> {
    name: &'a Name,
    kind: RouteKind,
    regex_cost: usize,
}

/// Whether any of its parents is meant as a Service. Other routes are a gateway's business.
pub fn concerns_services(route: &Node) -> bool {
    let Some(parents) = route.at(&["spec", "parentRefs"]) else {
        return false;
    };
    parents.items().iter().chain([parents]).any(means_service)
}

/// No other kind of the core group can be a parent.
fn means_service(parent: &Node) -> bool {
    let text = |key| parent.at(&[key]).and_then(Node::as_str);
    text("kind").map_or(text("group").is_some_and(is_core), is_service)
}

pub fn read(name: Name, kind: RouteKind, route: &Node) -> Result<HttpRoute, Problem> {
    let spec = route
        .get("spec")?
        .ok_or_else(|| route.problem("this route has no spec"))?;
    let mut parents = Vec::new();
    let mut unusable = Vec::new();
    let mut lacking = BTreeSet::new();
    for node in list(spec, "parentRefs")? {
        match parent(&name, node)? {
            None => {}
            Some((parent, None)) => parents.push(parent),
            Some((parent, Some(why))) => {
                unusable.push(parent);
                lacking.insert(why);
            }
        }
    }
    // One bad parent must not take the route from the others.
    let ignored_parents = match parents.is_empty() {
        true => {
            parents = unusable;
            BTreeSet::new()
        }
        false => std::mem::take(&mut lacking),
    };

    let mut reader = Reader {
        name: &name,
        kind,
        regex_cost: 0,
    };
    let rules = list(spec, "rules")?.iter().map(|rule| reader.rule(rule));
    let mut rules = rules.collect::<Result<Vec<_>, _>>()?;
    if rules.is_empty() {
        rules.push(Rule {
            matches: vec![Match::default()],
            ..Rule::default()
        });
    }
    // The dialled address names the Service, so hostnames are for a route's gateways only.
    if let Err(problem) = only(
        spec,
        &["parentRefs", "rules", "hostnames", "useDefaultGateways"],
    ) {
        rules = rules
            .into_iter()
            .map(|rule| rule.flawed(&problem.message))
            .collect();
    }
    let metadata = |key| route.at(&["metadata", key]).and_then(Node::as_str);
    Ok(HttpRoute {
        name,
        kind,
        created: metadata("creationTimestamp").map(Into::into),
        uid: metadata("uid").map(Into::into),
        generation: metadata("generation").and_then(|number| number.parse().ok()),
        parents,
        rules,
        lacking,
        ignored_parents,
    })
}

/// Reads one of the `parentRefs` of `route`, if it is meant as a Service, with what makes it
/// unusable.
pub fn parent(route: &Name, node: &Node) -> Result<Option<(Parent, Option<String>)>, Problem> {
    if !means_service(node) {
        return Ok(None);
    }
    let unknown_key = unknown_key(
        node,
        &["group", "kind", "name", "namespace", "port", "sectionName"],
    )?;
    let lacking = match node.text("group")? {
        None | Some("v1" | "gateway.networking.k8s.io") => {
            Some("a Service parent outside the core group (write group: \"\")")
        }
        Some(group) if !is_core(group) => return Ok(None),
        Some(_) if node.text("kind")?.is_none() => {
            Some("a parent of the default kind (write kind: Service)")
        }
        Some(_) => unknown_key.map(|(key, _)| key),
    };
    let parent = Parent {
        service: reference(route, node)?,
        port: node.read("port", parse_port)?,
        port_name: node
            .text("sectionName")?
            .map(|name| name.to_ascii_lowercase().into()),
    };
    Ok(Some((parent, lacking.map(String::from))))
}

impl Reader<'_> {
    fn rule(&mut self, node: &Node) -> Result<Rule, Problem> {
        // An object from the API server has no lines. To skip it would lift all its other rules.
        let is_from_file = node.line > 0;
        let mut rule = Rule {
            name: node.text("name")?.map(Into::into),
            ..Rule::default()
        };
        let mut flaw = None;
        let written = list(node, "matches")?;
        for condition in written {
            match self.condition(condition) {
                Ok(condition) => rule.matches.push(condition),
                Err(MatchError::Malformed(problem)) if is_from_file => return Err(problem),
                Err(MatchError::Malformed(problem) | MatchError::Unsupported(problem)) => {
                    flaw.get_or_insert(problem);
                }
            }
        }
        if written.is_empty() {
            rule.matches.push(Match::default());
        }
        for backend in list(node, "backendRefs")? {
            match self.backend(backend) {
                Ok(backend) => rule.backends.push(backend),
                Err(problem) if is_from_file => return Err(problem),
                Err(problem) => _ = flaw.get_or_insert(problem),
            }
        }
        Ok(
            match flaw.or_else(|| self.add_actions(&mut rule, node).err()) {
                Some(problem) => {
                    rule.filters = self.sound_filters(node);
                    rule.flawed(&problem.message)
                }
                None => rule,
            },
        )
    }

    fn add_actions(&self, rule: &mut Rule, node: &Node) -> Result<(), Problem> {
        only(
            node,
            &[
                "name",
                "matches",
                "backendRefs",
                "filters",
                "timeouts",
                "retry",
            ],
        )?;
        rule.filters = self.filters(node)?;
        rule.timeouts = filters::timeouts(node)?;
        rule.retry = filters::retry(node)?;
        for (backend, node) in rule.backends.iter_mut().zip(list(node, "backendRefs")?) {
            only(
                node,
                &[
                    "group",
                    "kind",
                    "name",
                    "namespace",
                    "port",
                    "weight",
                    "filters",
                ],
            )?;
            backend.filters = self.filters(node)?;
        }
        let replaces_prefix = rule.all_filters().any(|filter| match filter {
            Filter::Redirect(Redirect { path, .. }) | Filter::Rewrite(Rewrite { path, .. }) => {
                matches!(path, Some(PathModifier::Prefix(_)))
            }
            _ => false,
        });
        if replaces_prefix
            && !rule
                .matches
                .iter()
                .all(|each| matches!(each.path, Pattern::Prefix(_)))
        {
            return Err(node.problem("ReplacePrefixMatch needs matches of type PathPrefix"));
        }
        Ok(())
    }

    fn backend(&self, node: &Node) -> Result<BackendRef, Problem> {
        let group = node.text("group")?.unwrap_or_default();
        let kind = node.text("kind")?;
        let other_kind = match kind.unwrap_or("Service") {
            kind if is_core(group) => (!is_service(kind)).then(|| kind.into()),
            kind => Some(format!("{kind}.{group}").into()),
        };
        let weight = node.read("weight", |text| {
            let weight = text.parse().ok().filter(|it| *it <= MAX_WEIGHT);
            weight.ok_or_else(|| format!("{text:?} is not a whole number from 0 to {MAX_WEIGHT}"))
        })?;
        Ok(BackendRef {
            name: reference(self.name, node)?,
            other_kind,
            port: node.read("port", parse_port)?,
            weight: weight.unwrap_or(1),
            filters: Vec::new(),
        })
    }
}

/// A mesh needs no ReferenceGrant for another namespace, which its clients could call anyway.
fn reference(route: &Name, node: &Node) -> Result<Name, Problem> {
    let name = node
        .text("name")?
        .ok_or_else(|| node.problem("this reference has no name"))?;
    let namespace = node.text("namespace")?.filter(|name| !name.is_empty());
    let namespace = namespace
        .unwrap_or(&route.namespace)
        .to_ascii_lowercase()
        .into();
    Ok(Name {
        name: name.to_ascii_lowercase().into(),
        namespace,
    })
}

/// Any other key that says something is a feature, of today's API or of a later one.
fn only(node: &Node, known: &[&str]) -> Result<(), Problem> {
    match unknown_key(node, known)? {
        Some((key, value)) => Err(value.problem(format!("portwise lacks {key}"))),
        None => Ok(()),
    }
}

fn unknown_key<'a>(node: &'a Node, known: &[&str]) -> Result<Option<(&'a str, &'a Node)>, Problem> {
    if matches!(node.value, Value::Null) {
        return Ok(None);
    }
    let mut pairs = node.pairs("this entry")?;
    Ok(pairs.find(|(key, value)| {
        !says_nothing(value) && !known.iter().any(|known| known.eq_ignore_ascii_case(key))
    }))
}

/// An empty mapping, such as a `sessionPersistence`, asks for the defaults.
fn says_nothing(node: &Node) -> bool {
    match &node.value {
        Value::Null => true,
        Value::Scalar { text, .. } => text.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(_) => false,
    }
}

fn list<'a>(parent: &'a Node, key: &str) -> Result<&'a [Node], Problem> {
    let items = parent.list(key)?;
    match items.get(MAX_ITEMS) {
        Some(extra) => Err(extra.problem(format!("{key} has more than {MAX_ITEMS} entries"))),
        None => Ok(items),
    }
}

fn is_service(kind: &str) -> bool {
    kind.trim().eq_ignore_ascii_case("Service")
}

fn is_core(group: &str) -> bool {
    group.is_empty() || group.eq_ignore_ascii_case("core")
}
