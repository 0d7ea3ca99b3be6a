//! The command line of `portwise`.

mod cni;
mod controller;
mod fleet;
mod inject;
mod policy;
mod run;
mod tools;

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use super::{Logging, execute, overrides, redirect, usage};
use crate::{
    core::{config::Access, model::parse_namespace},
    io::signals::Signals,
    tools::{Scope, demo},
};

/// A sidecar proxy that handles each port as its appProtocol declares, and sniffs only where the
/// field is absent.
#[derive(Parser)]
#[command(name = "portwise", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Run(Box<run::Args>),
    /// Say how a Service, workload, pod or address is handled, which object decided that, and which lost
    Explain(Box<tools::Explain>),
    /// Show the controller and each meshed workload, and what is wrong
    Status(fleet::Status),
    /// Show who calls whom, with the handling, mutual TLS, rate, success and latency
    Edges(fleet::Edges),
    /// Find mistakes in the declarations of manifests, or of a cluster
    Check(tools::Check),
    /// Print the patches that turn another mesh's port names and annotations into portwise's
    Migrate(tools::Migrate),
    /// Watch a proxy's connections and requests, or turn them into patches
    Tap(Box<tools::Tap>),
    /// Say what a capture or some bytes carry, and what the proxy would do with them
    Sniff(Box<tools::Sniff>),
    /// Work with AccessPolicies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Send this network namespace's TCP traffic to the proxy, with nftables
    Redirect(redirect::Args),
    /// Add the sidecar to the pods in some manifests, or take it out
    Inject(inject::Args),
    /// Run the admission webhook, discovery and the CA for injected sidecars
    Controller(Box<controller::Args>),
    /// Wait until the API server reaches the controller's webhook
    AwaitWebhook(controller::AwaitWebhook),
    /// Run a node's CNI agent, which redirects injected pods so that they need no privilege
    Cni(Box<cni::Args>),
    /// Send real traffic through the proxy to built-in backends, and show what it recorded
    Demo {
        /// Keep the proxy and the backends running until Ctrl-C, to try them with curl
        #[arg(long)]
        stay: bool,
    },
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Which cluster, as kubectl takes it.
#[derive(clap::Args)]
struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// Which of a cluster's namespaces, as kubectl takes it.
#[derive(clap::Args)]
struct Namespaces {
    /// The namespace [default: the context's]
    #[arg(long, short, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
}

impl From<Namespaces> for Scope {
    fn from(flags: Namespaces) -> Self {
        Self {
            namespace: flags.namespace,
            all: flags.all_namespaces,
        }
    }
}

impl From<ClusterArgs> for Access {
    fn from(flags: ClusterArgs) -> Self {
        Self {
            kubeconfig: flags.kubeconfig,
            context: flags.context,
        }
    }
}

/// The entry point of `portwise`.
pub fn main() -> ExitCode {
    let mut command = Cli::command();
    // kubectl runs a program of this name for `kubectl portwise`.
    if let Some(program) = env::args_os().next()
        && Path::new(&program).ends_with("kubectl-portwise")
    {
        command = command.bin_name("kubectl portwise");
    }
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    execute(dispatch(cli.command))
}

/// Runs a subcommand. The larger futures are boxed, so that the proxy's stack does not carry them.
async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(*args).await?,
        Command::Explain(args) => Box::pin(args.run()).await?,
        Command::Check(args) => return Box::pin(args.run()).await,
        Command::Status(args) => return Box::pin(args.run()).await,
        Command::Edges(args) => Box::pin(args.run()).await?,
        Command::Migrate(args) => Box::pin(args.run()).await?,
        Command::Tap(args) => Box::pin(args.run()).await?,
        Command::Sniff(args) => Box::pin(args.run()).await?,
        Command::Policy(command) => Box::pin(policy::run(command)).await?,
        Command::Redirect(args) => redirect::run(args).await?,
        Command::Inject(args) => inject::run(args)?,
        Command::Controller(args) => Box::pin(controller::run(*args)).await?,
        Command::AwaitWebhook(args) => Box::pin(args.run()).await?,
        Command::Cni(args) => Box::pin(cni::run(*args)).await?,
        Command::Demo { stay } => {
            let _running = Box::pin(demo::run(stay, &mut io::stdout())).await?;
            if stay {
                Signals::listen()?.stop().await;
            }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "portwise", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
