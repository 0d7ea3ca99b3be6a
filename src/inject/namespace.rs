//! What a namespace says about the sidecars of its pods.

use std::{collections::BTreeMap, sync::Arc};

use super::annotations::{Key, OTHERS, Options, PREFIX};
pub use super::resources::Constraints;
use crate::core::{access::AccessPolicy, config::values, model::MeshMode, yaml::Node};

/// A pod's namespace, as far as injection cares. The default says nothing.
#[derive(Default)]
pub struct Namespace {
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub constraints: Constraints,
    pub policies: Vec<Arc<AccessPolicy>>,
    /// Whether every pod must wait for its policies at each start, since the controller cannot
    /// record in a running pod that it has become guarded.
    pub guards_every_pod: bool,
}

/// A namespace's settings.
#[derive(Default)]
pub struct Defaults {
    /// Annotations without their prefix.
    pub values: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl Namespace {
    /// Reads the manifest of one.
    pub fn read(manifest: &Node) -> Self {
        let field = |key| manifest.at(&["metadata", key]);
        Self {
            name: field("name")
                .and_then(Node::as_str)
                .unwrap_or_default()
                .to_owned(),
            annotations: field("annotations").map(Node::strings).unwrap_or_default(),
            labels: field("labels").map(Node::strings).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Its `portwise.io/mtls`, whatever is wrong with its other settings.
    pub fn mode(&self) -> Result<Option<MeshMode>, String> {
        let wanted = format!("{PREFIX}{}", Key::Mtls);
        let only_mode = |all: &BTreeMap<String, String>| {
            all.clone()
                .into_iter()
                .filter(|(name, _)| name.eq_ignore_ascii_case(&wanted))
                .collect()
        };
        let narrowed = Self {
            name: self.name.clone(),
            annotations: only_mode(&self.annotations),
            labels: only_mode(&self.labels),
            ..Self::default()
        };
        narrowed
            .defaults()?
            .values
            .first()
            .map(|(_, mode)| mode.parse())
            .transpose()
    }

    /// Reads its annotations and labels. An unknown name is only a warning, so that a slip here
    /// does not stop every pod.
    pub fn defaults(&self) -> Result<Defaults, String> {
        let namespace = &self.name;
        let mut defaults = Defaults::default();
        let mut values = BTreeMap::new();
        for (name, value) in self.annotations.iter().chain(&self.labels) {
            let name = name.to_ascii_lowercase();
            let value = value.trim();
            let Some(short) = name
                .strip_prefix(PREFIX)
                .filter(|_| !OTHERS.contains(&&*name))
            else {
                continue;
            };
            let Ok(key) = short.parse::<Key>() else {
                defaults.warnings.push(format!(
                    "{name} of namespace {namespace} is no setting of a pod, and does nothing"
                ));
                continue;
            };
            let value = checked(key, value)
                .map_err(|cause| format!("{name} of namespace {namespace}: {cause}"))?;
            if values
                .insert(key, value.clone())
                .is_some_and(|other| other != value)
            {
                return Err(format!(
                    "the label and the annotation {name} of namespace {namespace} differ"
                ));
            }
        }
        defaults.values = values
            .into_iter()
            .map(|(key, value)| (key.to_string(), value))
            .collect();
        Ok(defaults)
    }
}

/// Returns a value that is valid, and a mode in its one spelling.
fn checked(key: Key, value: &str) -> Result<String, String> {
    if key == Key::Mtls {
        return Ok(values::mesh_mode(value)?.to_string());
    }
    let lead = format!("annotation {PREFIX}{key}: ");
    match Options::read([], &[(key.to_string(), value.to_owned())]) {
        Ok(_) => Ok(value.to_owned()),
        Err(cause) => Err(cause.trim_start_matches(&lead).to_owned()),
    }
}
