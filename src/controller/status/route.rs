//! The status of a route, as Gateway API defines it: one entry for each Service parent.

use serde::Deserialize;
use serde_json::{Value, json};

use super::condition::{Condition, Finding};
use crate::core::{
    catalog::{
        Catalog, Name,
        http_route::{HttpRoute, Parent, RouteKind, Rule},
        route_manifest,
    },
    decide::{Decider, Overrides},
    route::{Detached, detached, unresolved},
    yaml::Node,
};

const CONTROLLER_NAME: &str = "portwise.io/mesh";
/// How many causes a message names, and how many characters of each. The API takes 32 KiB.
const MAX_CAUSES: usize = 16;
const MAX_CAUSE_LENGTH: usize = 400;

/// What `status.parents` of this object should be, unless it is that already.
pub fn next_parents(
    object: &Value,
    kind: RouteKind,
    catalog: &Catalog,
    now: &str,
) -> Option<Vec<Value>> {
    let earlier = object["status"]["parents"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let is_ours = |entry: &Value| entry["controllerName"] == CONTROLLER_NAME;
    let mut ours = Vec::new();
    let name = name_of(object);
    let route = route_manifest::read(name.clone(), kind, &Node::from(object.clone()));
    for reference in object["spec"]["parentRefs"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let Ok(Some((parent, lacking))) =
            route_manifest::parent(&name, &Node::from(reference.clone()))
        else {
            continue;
        };
        let findings = match (&route, lacking) {
            (Err(problem), _) => vec![unsupported(list([problem.message.clone()]))],
            (_, Some(lacking)) => vec![unsupported(list([format!("portwise lacks {lacking}")]))],
            (Ok(route), None) => findings(route, &parent, catalog),
        };
        let same = earlier
            .iter()
            .find(|entry| is_ours(entry) && entry["parentRef"] == *reference);
        let before =
            same.and_then(|entry| Vec::<Condition>::deserialize(&entry["conditions"]).ok());
        let before = before.unwrap_or_default();
        let generation = object["metadata"]["generation"].as_u64();
        let conditions = findings
            .into_iter()
            .map(|finding| finding.condition(generation, &before, now));
        let conditions: Vec<_> = conditions.collect();
        ours.push(json!({"parentRef": reference, "controllerName": CONTROLLER_NAME, "conditions": conditions}));
    }
    // Another controller may have put the entries in an order of its own.
    let written: Vec<_> = earlier.iter().filter(|entry| is_ours(entry)).collect();
    if written.len() == ours.len() && ours.iter().all(|entry| written.contains(&entry)) {
        return None;
    }
    Some(
        earlier
            .iter()
            .filter(|entry| !is_ours(entry))
            .cloned()
            .chain(ours)
            .collect(),
    )
}

pub fn name_of(object: &Value) -> Name {
    let text = |key| object["metadata"][key].as_str().unwrap_or_default().into();
    Name {
        name: text("name"),
        namespace: text("namespace"),
    }
}

/// What there is to say of `route` under one of its parents.
pub fn findings(route: &HttpRoute, parent: &Parent, catalog: &Catalog) -> Vec<Finding> {
    let overrides = Overrides::default();
    let decider = Decider::plain(&overrides);
    let flaws = route.rules.iter().enumerate().filter_map(|(index, rule)| {
        let effect = if rule.matches.is_empty() {
            "matches nothing"
        } else {
            "answers 500"
        };
        Some(format!("{index}, which {effect}: {}", rule.flaw.as_ref()?))
    });
    let flaws: Vec<_> = flaws.collect();
    let accepted = match detached(decider, catalog, route, parent) {
        Some(Detached { reason, why }) => Finding::new("Accepted", reason.as_str(), why),
        // Such a route still governs its port, and `Accepted: False` would say that it does not.
        None if !flaws.is_empty() => {
            let rules = list(flaws.iter().map(|flaw| format!("rule {flaw}")));
            Finding::new(
                "Accepted",
                "Accepted",
                format!("it is in force, with {rules}"),
            )
        }
        None => Finding::new("Accepted", "Accepted", applied(route, parent)),
    };
    let has_sound_rule = flaws.len() < route.rules.len();
    let unresolved = unresolved(decider, catalog, route, parent);
    let resolved = match unresolved.first().map(|first| first.reason.as_str()) {
        Some(reason) => Finding::new(
            "ResolvedRefs",
            reason,
            list(unresolved.into_iter().map(|each| each.why)),
        ),
        None if !has_sound_rule => {
            let rules = list(flaws.iter().map(|flaw| format!("rule {flaw}")));
            let message = format!("no request reaches a backend: {rules}");
            Finding::new("ResolvedRefs", "UnsupportedValue", message)
        }
        None => Finding::new("ResolvedRefs", "ResolvedRefs", "every backend is found"),
    };
    let is_partial = accepted.holds && has_sound_rule && !flaws.is_empty();
    let mut findings = vec![accepted, resolved];
    if is_partial {
        // Gateway API prescribes the first two words.
        let message = list(flaws.iter().map(|flaw| format!("Dropped Rule {flaw}")));
        let reason = "UnsupportedValue";
        findings.push(Finding {
            kind: "PartiallyInvalid",
            holds: true,
            reason,
            message,
        });
    }
    findings
}

/// Says what sidecars of a release that had only matches and weights make of it.
fn applied(route: &HttpRoute, parent: &Parent) -> String {
    let namespace = &parent.service.namespace;
    let rules = route.rules.iter().enumerate();
    let failing = rules.filter(|(_, rule)| !rule.has_basic_form(namespace));
    let failing: Vec<_> = failing.map(|(index, _)| index.to_string()).collect();
    let loses_some = |rule: &Rule| {
        let has_more =
            !rule.timeouts.is_none() || rule.retry.is_some() || rule.all_filters().next().is_some();
        has_more && rule.has_basic_form(namespace)
    };
    let mut effects = Vec::new();
    if !failing.is_empty() {
        effects.push(format!("answer 500 for rule {}", failing.join(", ")));
    }
    if route.rules.iter().any(loses_some) {
        effects.push("leave out its timeouts, retries and mirrors".to_owned());
    }
    match effects.is_empty() {
        true => "it is applied".to_owned(),
        false => format!(
            "it is applied; sidecars of a release without route filters {}",
            effects.join(", and ")
        ),
    }
}

fn unsupported(message: String) -> Finding {
    Finding::new("Accepted", "UnsupportedValue", message)
}

fn list(causes: impl IntoIterator<Item = String>) -> String {
    let shorten = |cause: String| cause.chars().take(MAX_CAUSE_LENGTH).collect::<String>();
    causes
        .into_iter()
        .take(MAX_CAUSES)
        .map(shorten)
        .collect::<Vec<_>>()
        .join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::catalog::manifest;

    /// `TYPE STATUS REASON` for each condition, and the message of `Accepted`.
    fn status(rules: Value) -> (Vec<String>, String) {
        let service = json!({"kind": "Service", "metadata": {"name": "web", "namespace": "shop"},
            "spec": {"ports": [{"port": 80, "appProtocol": "http"}]}});
        let catalog = manifest::object(&service.into(), "")
            .unwrap()
            .objects
            .into_iter()
            .collect();
        let route = json!({"metadata": {"name": "r", "namespace": "shop"},
            "spec": {"parentRefs": [{"group": "", "kind": "Service", "name": "web"}], "rules": rules}});
        let parents = next_parents(&route, RouteKind::Http, &catalog, "now").unwrap();
        let conditions = parents[0]["conditions"].as_array().unwrap();
        let words = |condition: &Value| {
            ["type", "status", "reason"]
                .map(|key| condition[key].as_str().unwrap())
                .join(" ")
        };
        (
            conditions.iter().map(words).collect(),
            conditions[0]["message"].to_string(),
        )
    }

    #[test]
    fn a_route_that_answers_500_is_accepted_and_says_so() {
        let flawed = json!({"filters": [{"type": "ExtensionRef"}]});
        let (conditions, message) = status(json!([flawed]));
        assert_eq!(
            conditions,
            [
                "Accepted True Accepted",
                "ResolvedRefs False UnsupportedValue"
            ]
        );
        assert!(message.contains("rule 0, which answers 500"), "{message}");

        let sound = json!({"backendRefs": [{"name": "web", "port": 80}]});
        let (conditions, message) = status(json!([sound, flawed]));
        assert_eq!(
            conditions[1..],
            [
                "ResolvedRefs True ResolvedRefs",
                "PartiallyInvalid True UnsupportedValue"
            ]
        );
        assert!(message.contains("rule 1, which answers 500"), "{message}");
    }
}
