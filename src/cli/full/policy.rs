//! `portwise policy`.

use std::str::FromStr;

use anyhow::Result;

use super::Cluster;
use crate::{
    core::config::values,
    kube::Api,
    tools::{self, Scope, policy::ManifestFormat},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the narrowest policies that admit the traffic which sidecars have seen, in Audit mode
    Suggest(Suggest),
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  portwise policy suggest -n shop | kubectl apply -f -")]
pub struct Suggest {
    /// The namespace whose pods are to be protected [default: the context's]
    #[arg(long, short, value_name = "NAME", value_parser = values::namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    cluster: Cluster,
    /// yaml or json
    #[arg(long, short, value_name = "FORMAT", default_value = "yaml", value_parser = ManifestFormat::from_str)]
    output: ManifestFormat,
}

pub async fn run(Command::Suggest(args): Command) -> Result<()> {
    let api = Api::connect(&args.cluster.into()).await?;
    let scope = Scope { namespace: args.namespace, all: args.all_namespaces };
    tools::policy::suggest(&api, &scope, args.output).await
}
