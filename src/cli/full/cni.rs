//! `portwise cni`.

use std::{env, path::PathBuf};

use anyhow::Result;

use super::Logging;
use crate::{
    cni::{
        agent::{self, AgentSettings, NodeFiles},
        plugin::PLUGIN,
    },
    core::{
        config::Log,
        model::{parse_namespace, parse_object_name},
    },
    io::{log, signals::Signals},
};

#[derive(clap::Args)]
#[command(
    after_help = "This changes the node's CNI configuration. The Helm chart runs it, with cni.enabled=true."
)]
pub struct Args {
    /// The node that this runs on
    #[arg(long, value_name = "NAME", value_parser = parse_object_name)]
    node: String,
    /// Where the container runtime finds CNI plugins
    #[arg(long, value_name = "FOLDER")]
    bin_dir: PathBuf,
    /// Where it finds their configuration
    #[arg(long, value_name = "FOLDER")]
    conf_dir: PathBuf,
    /// The DaemonSet that runs this. The plugin is removed only once that has been deleted
    #[arg(long, value_name = "NAME", value_parser = parse_object_name)]
    daemon_set: String,
    /// The namespace of the DaemonSet
    #[arg(long, short, value_name = "NAME", value_parser = parse_namespace)]
    namespace: String,
    #[command(flatten)]
    access: super::ClusterArgs,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args) -> Result<()> {
    let _log = log::init(args.logging.over(Log::default()));
    let mut signals = Signals::listen()?;
    let files = NodeFiles {
        plugin: env::current_exe()?.with_file_name(PLUGIN),
        bin_dir: args.bin_dir,
        conf_dir: args.conf_dir,
    };
    let settings = AgentSettings {
        access: args.access.into(),
        node: args.node,
        files,
        daemon_set: args.daemon_set,
        namespace: args.namespace,
    };
    agent::run(settings, signals.stop()).await
}
