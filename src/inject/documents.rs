//! Edits the pods in a file of manifests, and leaves the rest of its text as it is.

use std::fmt::Display;

use serde_json::Value;

use super::{annotations::PREFIX, json};
use crate::core::{
    catalog::{manifest, workload},
    model::{Limits, Problem},
    yaml::{self, Node},
};

/// The text of one YAML document.
struct Document<'a> {
    /// The document's `---`, with the comments and empty lines around it.
    preamble: &'a str,
    body: &'a str,
}

/// Why a workload cannot be edited. `workload` is its kind and its name.
#[derive(Debug, thiserror::Error)]
enum WorkloadError<E> {
    #[error("{workload}: annotation {annotation} belongs on the pod template, not on the {kind}")]
    MisplacedAnnotation {
        workload: String,
        annotation: String,
        kind: String,
    },
    #[error("{workload} has no {path}")]
    NoPod { workload: String, path: String },
    #[error("{workload}: {cause}")]
    Edit { workload: String, cause: E },
}

/// Calls `edit` with the kind and name of each workload, and its pod or pod template.
///
/// A document that changes is written anew, and keeps only the comments above it.
pub fn edit_pods<E: Display>(
    bytes: &[u8],
    limits: &Limits,
    mut edit: impl FnMut(&str, &mut Value) -> Result<(), E>,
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
    let mut rest = text.trim_start_matches('\u{feff}');
    while !rest.is_empty() {
        let Document { preamble, body } = first_document(rest);
        rest = &rest[preamble.len() + body.len()..];
        line += preamble.lines().count() as u64;
        let problem = |message| Problem { line, message };
        let before =
            yaml::as_kubectl_reads(body, limits).map_err(|error| problem(error.message))?;
        let mut after = before.clone();
        edit_object(&mut after, &mut edit).map_err(|error| problem(error.to_string()))?;

        output += preamble;
        if after == before {
            output += body;
        } else {
            if !preamble.is_empty() && !preamble.ends_with('\n') {
                output.push('\n');
            }
            output += &write_like(body, &after).map_err(|error| problem(error.to_string()))?;
        }
        line += body.matches('\n').count() as u64;
    }
    Ok(output)
}

/// The kind and name of each object that [`edit_pods`] passes over, though it has containers.
pub fn unknown_workloads(bytes: &[u8], limits: &Limits) -> Vec<String> {
    let mut found = Vec::new();
    let mut visit = |entry: manifest::Entry| {
        let is_known =
            manifest::is_built_in(entry.group) && workload::path_to_pod(entry.kind).is_some();
        if !is_known
            && let Some(spec) = entry.node.at(&["spec"])
            && has_containers(spec)
        {
            let kind = entry.node.str_at(&["kind"]).unwrap_or_default();
            let name = entry.node.str_at(&["metadata", "name"]).unwrap_or_default();
            found.push(format!("{kind} {name}"));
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
/// kustomization. A file that cannot be read counts, so that its fault is reported.
pub fn is_for_kubectl(bytes: &[u8], limits: &Limits) -> bool {
    let mut has_object = false;
    let mut visit = |entry: manifest::Entry| {
        if entry.group == "kustomize.config.k8s.io" {
            has_object = false;
        } else if !entry.kind.is_empty() && entry.node.at(&["metadata"]).is_some() {
            has_object = true;
        }
        Ok(())
    };
    let read = yaml::documents(bytes, limits, |document| {
        manifest::walk(&document, "", &mut visit)
    });
    has_object || read.is_err()
}

/// Whether there is a list of containers anywhere under `node`.
fn has_containers(node: &Node) -> bool {
    let has_image = |container: &Node| container.at(&["image"]).is_some();
    let values = node.pairs("").into_iter().flatten().map(|(_, value)| value);
    node.items_at(&["containers"]).iter().any(has_image)
        || values.chain(node.items()).any(has_containers)
}

/// Cuts the first document off a text that is not empty.
fn first_document(text: &str) -> Document<'_> {
    let mut body_start = 0;
    let mut end = 0;
    for line in text.split_inclusive(['\n', '\r']) {
        let is_in_preamble = body_start == end;
        if is_in_preamble {
            body_start += preamble_length(line);
        } else if after_marker(line).is_some() {
            break;
        }
        end += line.len();
    }
    Document {
        preamble: &text[..body_start],
        body: &text[body_start..end],
    }
}

/// How many bytes of a line belong to the preamble, if only preamble has come before it.
fn preamble_length(line: &str) -> usize {
    let is_blank = |text: &str| text.trim().is_empty() || text.trim().starts_with('#');
    match after_marker(line) {
        Some(rest) if is_blank(rest) => line.len(),
        // The body begins on the marker's own line.
        Some(rest) => line.len() - rest.len(),
        None if is_blank(line) || line.starts_with('%') => line.len(),
        None => 0,
    }
}

/// The rest of a line that begins with the marker `---` or `...`.
fn after_marker(line: &str) -> Option<&str> {
    let rest = line.strip_prefix("---").or(line.strip_prefix("..."))?;
    if rest.is_empty() || rest.starts_with(char::is_whitespace) {
        Some(rest)
    } else {
        None
    }
}

/// Writes `document` as JSON if the `original` text was JSON, and otherwise as YAML.
fn write_like(original: &str, document: &Value) -> Result<String, yaml::WriteError> {
    if serde_json::from_str::<Value>(original).is_ok() {
        return Ok(format!("{document:#}\n"));
    }
    yaml::write(document)
}

/// Calls `edit` with the pod of a workload, or with that of each workload in a list.
fn edit_object<E>(
    object: &mut Value,
    edit: &mut impl FnMut(&str, &mut Value) -> Result<(), E>,
) -> Result<(), WorkloadError<E>> {
    if let Some(items) = object.as_array_mut() {
        return items
            .iter_mut()
            .try_for_each(|item| edit_object(item, edit));
    }
    if !manifest::is_built_in(manifest::group(field_in_any_case(object, "apiVersion"))) {
        return Ok(());
    }
    let kind = field_in_any_case(object, "kind")
        .unwrap_or_default()
        .to_owned();
    let lower_case_kind = kind.to_ascii_lowercase();
    if lower_case_kind.ends_with("list") {
        return match object.get_mut("items") {
            Some(items) => edit_object(items, edit),
            None => Ok(()),
        };
    }
    let Some(path) = workload::path_to_pod(&lower_case_kind) else {
        return Ok(());
    };
    let workload = format!("{kind} {}", name_of(object));
    let has_template = !path.is_empty();
    if has_template && let Some(annotation) = first_portwise_annotation(object) {
        return Err(WorkloadError::MisplacedAnnotation {
            workload,
            annotation: annotation.to_owned(),
            kind,
        });
    }
    let pod = path.iter().try_fold(object, |node, key| node.get_mut(key));
    let Some(pod @ Value::Object(_)) = pod else {
        let path = path.join(".");
        return Err(WorkloadError::NoPod { workload, path });
    };
    edit(&workload, pod).map_err(|cause| WorkloadError::Edit { workload, cause })
}

fn field_in_any_case<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    let (_, value) = json::entries(object).find(|(name, _)| name.eq_ignore_ascii_case(key))?;
    value.as_str()
}

fn name_of(object: &Value) -> &str {
    let metadata = &object["metadata"];
    let name = metadata["name"].as_str();
    name.or(metadata["generateName"].as_str())
        .unwrap_or("with no name")
}

fn first_portwise_annotation(object: &Value) -> Option<&str> {
    json::entries(&object["metadata"]["annotations"])
        .map(|(name, _)| name.as_str())
        .find(|name| name.starts_with(PREFIX))
}
