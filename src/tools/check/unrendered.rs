//! Tells the files that Helm or kustomize has to render from those that kubectl could apply.

use std::path::{Path, PathBuf};

use super::schema::items;
use crate::{
    core::{
        model::{Limits, shell_word},
        yaml,
    },
    io::discovery::read_input,
    tools::finding::{Code, Remark},
};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// How many folders above a patch its kustomization is looked for.
const MAX_DEPTH: usize = 3;

/// Returns a remark if the file cannot be checked as it is.
pub fn diagnose(file: &Path, bytes: &[u8]) -> Option<Remark> {
    let has_template_actions = memchr::memmem::find(bytes, b"{{").is_some();
    if has_template_actions && let Some(chart) = chart_of(file) {
        let message = "it is a template of a Helm chart, and was not checked";
        let fix = format!("helm template {} | portwise check -", shell_path(chart));
        return Some(Code::Unrendered.at(0, message, fix));
    }
    let overlay = file
        .ancestors()
        .skip(1)
        .take(MAX_DEPTH)
        .find(|folder| patches(folder).iter().any(|patch| patch == file))?;
    let message = "it is a patch for kustomize, and was not checked";
    let fix = format!(
        "kubectl kustomize {} | portwise check -",
        shell_path(overlay)
    );
    Some(Code::Unrendered.at(0, message, fix).into_warning())
}

/// The folder of the Helm chart that has `file` among its templates.
fn chart_of(file: &Path) -> Option<&Path> {
    file.ancestors()
        .filter(|folder| folder.ends_with("templates"))
        .filter_map(Path::parent)
        .find(|chart| chart.join("Chart.yaml").is_file())
}

/// The patch files that the kustomization in `folder` names.
fn patches(folder: &Path) -> Vec<PathBuf> {
    let limits = Limits::default();
    let read = |name| {
        let (_, bytes) = read_input(&folder.join(name), &limits).ok()?;
        Some(bytes)
    };
    let Some(bytes) = KUSTOMIZATIONS.into_iter().find_map(read) else {
        return Vec::new();
    };
    let mut paths = Vec::new();
    let _ = yaml::documents(&bytes, &limits, |document| {
        for key in ["patches", "patchesStrategicMerge", "patchesJson6902"] {
            for patch in items(&document, key) {
                if let Some(name) = patch.at(&["path"]).unwrap_or(patch).as_str() {
                    paths.push(folder.join(name));
                }
            }
        }
        Ok(())
    });
    paths
}

fn shell_path(folder: &Path) -> String {
    if folder.as_os_str().is_empty() {
        return ".".to_owned();
    }
    shell_word(&folder.to_string_lossy())
}
