//! Tells the files that Helm or kustomize has to render from those that kubectl could apply.

use std::path::{Path, PathBuf};

use super::lint::Level;
use crate::{
    core::{
        model::{Limits, shell_word},
        yaml::{self, Node},
    },
    io::discovery::read_input,
};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// How far above a patch its kustomization is looked for.
const MAX_DEPTH: usize = 3;

pub struct Unrendered {
    pub message: &'static str,
    pub fix: String,
    pub level: Level,
}

pub fn diagnose(file: &Path, bytes: &[u8]) -> Option<Unrendered> {
    let limits = Limits::default();
    let has_actions = memchr::memmem::find(bytes, b"{{").is_some();
    let folder = |folder: &Path| match folder.to_string_lossy() {
        name if name.is_empty() => ".".to_owned(),
        name => shell_word(&name).to_string(),
    };
    let chart = file
        .ancestors()
        .filter(|folder| folder.ends_with("templates"))
        .filter_map(Path::parent)
        .find(|chart| chart.join("Chart.yaml").is_file());
    if let Some(chart) = chart.filter(|_| has_actions) {
        return Some(Unrendered {
            message: "it is a template of a Helm chart, and was not checked",
            fix: format!("helm template {} | portwise check -", folder(chart)),
            level: Level::Error,
        });
    }
    let overlay = file
        .ancestors()
        .skip(1)
        .take(MAX_DEPTH)
        .find(|folder| patches(folder, &limits).iter().any(|patch| patch == file))?;
    Some(Unrendered {
        message: "it is a patch for kustomize, and was not checked",
        fix: format!("kubectl kustomize {} | portwise check -", folder(overlay)),
        level: Level::Warning,
    })
}

/// The patch files that the kustomization in `folder` names.
fn patches(folder: &Path, limits: &Limits) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let read = |name: &&str| {
        read_input(&folder.join(name), limits)
            .ok()
            .map(|(_, bytes)| bytes)
    };
    let Some(bytes) = KUSTOMIZATIONS.iter().find_map(read) else {
        return paths;
    };
    let _ = yaml::documents(&bytes, limits, |document| {
        for key in ["patches", "patchesStrategicMerge", "patchesJson6902"] {
            let entries = document.at(&[key]).map_or(&[][..], Node::items);
            let names = entries
                .iter()
                .filter_map(|entry| entry.at(&["path"]).unwrap_or(entry).as_str());
            paths.extend(names.map(|name| folder.join(name)));
        }
        Ok(())
    });
    paths
}
