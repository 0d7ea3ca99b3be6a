//! `portwise inject`.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};

use crate::{
    core::{
        config::values::HostPort,
        model::{Limits, printable},
    },
    inject,
    inject::{
        Outcome, Settings,
        annotations::{SWITCH, default_annotation},
        documents,
    },
    io::{
        discovery::{list_files, read_input},
        file::read_limited,
        pki,
    },
};

/// All of a pod's annotations together may have 256 KiB.
const MAX_CA_SIZE: usize = 64 * 1024;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  portwise inject k8s/ | kubectl apply -f -")]
pub struct Args {
    /// Manifests in YAML or JSON: files, folders, or - for standard input. The result goes to standard output
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Take the sidecar out, and restore the probes
    #[arg(long)]
    remove: bool,
    /// The controller's CA. Without it, pods are labelled so that the webhook injects them afresh,
    /// with its CA, its image and its defaults
    #[arg(long, value_name = "FILE", conflicts_with = "remove")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    sidecar: Sidecar,
}

/// What goes into each pod.
#[derive(clap::Args)]
pub struct Sidecar {
    /// The sidecar's image
    #[arg(long, default_value = concat!("portwise:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// When nodes pull that image [default: as Kubernetes decides]
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: Option<String>,
    /// Where sidecars reach the controller
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "portwise.portwise.svc:8443"
    )]
    controller: HostPort,
    /// A portwise.io/ annotation for pods that do not have it, such as log-level=warn. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = default_annotation)]
    default: Vec<(String, String)>,
}

impl From<Sidecar> for Settings {
    fn from(
        Sidecar {
            image,
            image_pull_policy,
            controller,
            default,
        }: Sidecar,
    ) -> Self {
        Self {
            image,
            image_pull_policy,
            controller,
            defaults: default,
            has_mesh: true,
        }
    }
}

/// Writes nothing unless every file can be done.
pub fn run(args: Args) -> Result<()> {
    let settings = Settings::from(args.sidecar);
    let limits = Limits::default();
    let ca = args.ca_file.as_deref().map(read_ca).transpose()?;
    let mut notes = Vec::new();
    let mut output = String::new();
    let files = list_files(&args.paths, &limits)?;
    for file in &files {
        let (name, bytes) = read_input(file, &limits)?;
        if !args.paths.contains(file) && !documents::is_for_kubectl(&bytes, &limits) {
            notes.push(format!(
                "{}: left out, since it has nothing for kubectl",
                name.display()
            ));
            continue;
        }
        let edited = documents::edit_pods(&bytes, &limits, |name, pod| {
            if args.remove {
                let done = if inject::remove(pod)? {
                    "sidecar removed"
                } else {
                    "has no sidecar"
                };
                notes.push(format!("{name}: {done}"));
                return Ok(());
            }
            match inject::add(pod, &settings, ca.as_deref())? {
                Outcome::Skipped(why) => notes.push(format!("{name}: skipped, since {why}")),
                Outcome::Injected { warnings } => {
                    notes.push(format!("{name}: injected"));
                    notes.extend(
                        warnings
                            .iter()
                            .map(|text| format!("{name}: warning: {text}")),
                    );
                }
            }
            Ok(())
        });
        let edited = edited.map_err(|problem| anyhow!(problem.in_file(name)))?;
        for workload in documents::unknown_workloads(&bytes, &limits) {
            notes.push(format!(
                "{workload}: passed over, since its kind is not known; the webhook injects its pods if they or their namespace have the label {SWITCH}=enabled"
            ));
        }
        // Even the first has a marker, or kubectl would take a stream that begins with JSON for JSON throughout.
        if files.len() > 1 {
            output += if output.is_empty() || output.ends_with('\n') {
                "---\n"
            } else {
                "\n---\n"
            };
        }
        output += &edited;
    }
    if notes.is_empty() {
        notes.push(
            "no Pod, Deployment, StatefulSet, DaemonSet, Job or CronJob was found".to_owned(),
        );
    }
    io::stdout().write_all(output.as_bytes())?;
    Ok(notes
        .iter()
        .try_for_each(|note| writeln!(io::stderr(), "{}", printable(note)))?)
}

fn read_ca(path: &Path) -> Result<String> {
    let bytes = read_limited(path, File::open(path), MAX_CA_SIZE, "a CA may be")?;
    let pem = String::from_utf8_lossy(&bytes).into_owned();
    let checked = pki::roots(&pem).and_then(|_| {
        // It would be copied into every pod's manifest.
        anyhow::ensure!(!pem.contains("PRIVATE KEY"), "it holds a private key too");
        Ok(pem)
    });
    checked.with_context(|| format!("cannot use {path:?} as a CA"))
}
