//! Edits the pods in a file of manifests, and leaves the rest of its text as it is.

use serde_json::Value;

use super::annotations::PREFIX;
use crate::core::{
    catalog::{manifest, workload},
    model::{Limits, Problem},
    yaml::{self, Node},
};

/// Calls `edit` with the kind and name of each workload, and its pod or pod template.
///
/// A document that changes is written anew, and keeps only the comments above it.
pub fn edit_pods(
    bytes: &[u8],
    limits: &Limits,
    mut edit: impl FnMut(&str, &mut Value) -> Result<(), String>,
) -> Result<String, Problem> {
    // This pass names the line of whatever is wrong with the file as a whole.
    yaml::documents(bytes, limits, |document| {
        manifest::check_is_one_object(&document)
    })?;
    let text = str::from_utf8(bytes).map_err(|_| Problem {
        line: 0,
        message: "the text is not UTF-8; save the file as UTF-8".to_owned(),
    })?;
    let mut output = String::new();
    let mut line = 1;
    for (preamble, body) in split(text.trim_start_matches('\u{feff}')) {
        line += preamble.lines().count() as u64;
        let problem = |message| Problem { line, message };
        let before =
            yaml::as_kubectl_reads(body, limits).map_err(|error| problem(error.message))?;
        let mut after = before.clone();
        visit(&mut after, &mut edit).map_err(problem)?;
        output += preamble;
        if after == before {
            output += body;
        } else {
            output += if preamble.is_empty() || preamble.ends_with('\n') {
                ""
            } else {
                "\n"
            };
            let is_json = serde_json::from_str::<Value>(body).is_ok();
            output += &if is_json {
                format!("{after:#}\n")
            } else {
                yaml::write(&after).map_err(problem)?
            };
        }
        line += body.matches('\n').count() as u64;
    }
    Ok(output)
}

/// The kind and name of each object that [`edit_pods`] passes over, though it has containers.
pub fn unknown_workloads(bytes: &[u8], limits: &Limits) -> Vec<String> {
    let mut found = Vec::new();
    let mut visit = |entry: manifest::Entry| {
        let text = |keys: &[&str]| {
            entry
                .node
                .at(keys)
                .and_then(Node::as_str)
                .unwrap_or_default()
        };
        let is_known =
            manifest::is_built_in(entry.group) && workload::path_to_pod(entry.kind).is_some();
        if !is_known && entry.node.at(&["spec"]).is_some_and(has_containers) {
            found.push(format!(
                "{} {}",
                text(&["kind"]),
                text(&["metadata", "name"])
            ));
        }
        Ok(())
    };
    // What cannot be read is for `edit_pods` to report.
    let _ = yaml::documents(bytes, limits, |document| {
        manifest::walk(&document, "", &mut visit)
    });
    found
}

/// Whether kubectl would take a file for manifests, as it would not a chart's values or a
/// kustomization. One that cannot be read counts, so that its fault is reported.
pub fn is_for_kubectl(bytes: &[u8], limits: &Limits) -> bool {
    let mut has_object = false;
    let mut visit = |entry: manifest::Entry| {
        has_object |= !entry.kind.is_empty() && entry.node.at(&["metadata"]).is_some();
        has_object &= entry.group != "kustomize.config.k8s.io";
        Ok(())
    };
    let read = yaml::documents(bytes, limits, |document| {
        manifest::walk(&document, "", &mut visit)
    });
    has_object || read.is_err()
}

fn has_containers(node: &Node) -> bool {
    let own = node.at(&["containers"]).map_or(&[][..], Node::items);
    let values = node.pairs("").into_iter().flatten().map(|(_, value)| value);
    own.iter()
        .any(|container| container.at(&["image"]).is_some())
        || values.chain(node.items()).any(has_containers)
}

/// Each document's `---` with the comments and empty lines around it, and then the rest.
fn split(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    fn after_marker(line: &str) -> Option<&str> {
        let rest = line.strip_prefix("---").or(line.strip_prefix("..."));
        rest.filter(|rest| rest.chars().next().is_none_or(char::is_whitespace))
    }
    let is_blank = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
    std::iter::from_fn(move || {
        let mut start = 0;
        let mut end = 0;
        for line in text.split_inclusive(['\n', '\r']) {
            match (after_marker(line), start == end) {
                (Some(_), false) => break,
                (Some(rest), true) if !is_blank(rest) => start += 3,
                (Some(_), true) => start += line.len(),
                (None, true) if is_blank(line) || line.starts_with('%') => start += line.len(),
                (None, _) => {}
            }
            end += line.len();
        }
        let document = (&text[..start], &text[start..end]);
        text = &text[end..];
        (end > 0).then_some(document)
    })
}

fn visit(
    object: &mut Value,
    edit: &mut impl FnMut(&str, &mut Value) -> Result<(), String>,
) -> Result<(), String> {
    if let Some(items) = object.as_array_mut() {
        return items.iter_mut().try_for_each(|item| visit(item, edit));
    }
    let field = |key: &str| {
        let mut entries = object.as_object().into_iter().flatten();
        entries
            .find(|(name, _)| name.eq_ignore_ascii_case(key))
            .and_then(|(_, item)| item.as_str())
    };
    let kind = field("kind").unwrap_or_default().to_owned();
    if !manifest::is_built_in(manifest::group(field("apiVersion"))) {
        return Ok(());
    }
    let lower = kind.to_ascii_lowercase();
    if lower.ends_with("list") {
        return object
            .get_mut("items")
            .map_or(Ok(()), |items| visit(items, edit));
    }
    let Some(path) = workload::path_to_pod(&lower) else {
        return Ok(());
    };
    let metadata = &object["metadata"];
    let name = metadata["name"]
        .as_str()
        .or(metadata["generateName"].as_str());
    let name = format!("{kind} {}", name.unwrap_or("with no name"));
    if !path.is_empty()
        && let Some(key) = misplaced(&metadata["annotations"])
    {
        return Err(format!(
            "{name}: annotation {key} belongs on the pod template, not on the {kind}"
        ));
    }
    let pod = path
        .iter()
        .try_fold(object, |node, key| node.get_mut(key))
        .filter(|pod| pod.is_object());
    let pod = pod.ok_or_else(|| format!("{name} has no {}", path.join(".")))?;
    edit(&name, pod).map_err(|cause| format!("{name}: {cause}"))
}

fn misplaced(annotations: &Value) -> Option<&String> {
    annotations
        .as_object()?
        .keys()
        .find(|key| key.starts_with(PREFIX))
}
