//! `portwise inject`.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::{
    core::{
        config::values::HostPort,
        model::{Limits, printable},
    },
    inject,
    inject::{
        InjectError, InjectorConfig, Outcome,
        annotations::{Annotation, INJECT_LABEL, default_annotation},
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
    default: Vec<Annotation>,
}

impl From<Sidecar> for InjectorConfig {
    fn from(flags: Sidecar) -> Self {
        Self {
            image: flags.image,
            image_pull_policy: flags.image_pull_policy,
            controller: flags.controller,
            defaults: flags.default,
            has_mesh: true,
        }
    }
}

/// What is done to each pod.
enum Edit {
    Add {
        config: InjectorConfig,
        ca: Option<String>,
    },
    Remove,
}

/// Edits every file, and writes nothing unless all of them can be done.
pub fn run(args: Args) -> Result<()> {
    let edit = if args.remove {
        Edit::Remove
    } else {
        Edit::Add {
            config: args.sidecar.into(),
            ca: args.ca_file.as_deref().map(read_ca).transpose()?,
        }
    };
    let limits = Limits::default();
    let mut notes = Vec::new();
    let mut output = String::new();
    let files = list_files(&args.paths, &limits)?;
    for file in &files {
        let (name, bytes) = read_input(file, &limits)?;
        let is_from_folder = !args.paths.contains(file);
        if is_from_folder && !documents::is_for_kubectl(&bytes, &limits) {
            notes.push(format!(
                "{}: left out, since it has nothing for kubectl",
                name.display()
            ));
            continue;
        }
        let edited = documents::edit_pods(&bytes, &limits, |workload, pod| {
            edit.apply(workload, pod, &mut notes)
        });
        let edited = edited.map_err(|problem| anyhow!(problem.in_file(name)))?;
        for workload in documents::unknown_workloads(&bytes, &limits) {
            notes.push(format!(
                "{workload}: passed over, since its kind is not known; the webhook injects its pods if they or their namespace have the label {INJECT_LABEL}=enabled"
            ));
        }
        // Even the first file gets a marker, or kubectl would take a stream that begins with JSON
        // for JSON throughout.
        if files.len() > 1 {
            begin_document(&mut output);
        }
        output += &edited;
    }
    if notes.is_empty() {
        notes.push(
            "no Pod, Deployment, StatefulSet, DaemonSet, Job or CronJob was found".to_owned(),
        );
    }
    io::stdout().write_all(output.as_bytes())?;
    for note in notes {
        writeln!(io::stderr(), "{}", printable(&note))?;
    }
    Ok(())
}

impl Edit {
    /// Edits the pod of one workload, and adds to `notes` what has been done.
    fn apply(
        &self,
        workload: &str,
        pod: &mut Value,
        notes: &mut Vec<String>,
    ) -> Result<(), InjectError> {
        match self {
            Self::Add { config, ca } => match inject::add(pod, config, ca.as_deref())? {
                Outcome::Skipped(reason) => {
                    notes.push(format!("{workload}: skipped, since {reason}"));
                }
                Outcome::Injected { warnings } => {
                    notes.push(format!("{workload}: injected"));
                    for warning in warnings {
                        notes.push(format!("{workload}: warning: {warning}"));
                    }
                }
            },
            Self::Remove => {
                let had_sidecar = inject::remove(pod)?;
                if had_sidecar {
                    notes.push(format!("{workload}: sidecar removed"));
                } else {
                    notes.push(format!("{workload}: has no sidecar"));
                }
            }
        }
        Ok(())
    }
}

fn begin_document(output: &mut String) {
    if !output.is_empty() && !output.ends_with('\n') {
        output.push('\n');
    }
    output.push_str("---\n");
}

fn read_ca(path: &Path) -> Result<String> {
    let bytes = read_limited(path, File::open(path), MAX_CA_SIZE, "a CA may be")?;
    let pem = String::from_utf8_lossy(&bytes).into_owned();
    check_ca(&pem).with_context(|| format!("cannot use {path:?} as a CA"))?;
    Ok(pem)
}

fn check_ca(pem: &str) -> Result<()> {
    pki::roots(pem)?;
    // The key would be copied into every pod's manifest.
    ensure!(!pem.contains("PRIVATE KEY"), "it holds a private key too");
    Ok(())
}
