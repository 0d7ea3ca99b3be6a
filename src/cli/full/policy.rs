//! `portwise policy`.

use std::str::FromStr;

use anyhow::Result;

use super::{ClusterArgs, Namespaces};
use crate::{
    kube::Api,
    tools::policy::{self, ManifestFormat},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the narrowest policies that admit the traffic which sidecars have seen, in Audit mode
    Suggest(Suggest),
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  portwise policy suggest -n shop | kubectl apply -f -")]
pub struct Suggest {
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// yaml or json
    #[arg(long, short, value_name = "FORMAT", default_value = "yaml", value_parser = ManifestFormat::from_str)]
    output: ManifestFormat,
}

pub async fn run(Command::Suggest(args): Command) -> Result<()> {
    let api = Api::connect(&args.cluster.into()).await?;
    let observations = policy::read(&api, &args.namespaces.into()).await?;
    policy::print(&policy::suggest(&observations), args.output)
}
