//! The command line.

mod redirect;
mod run;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, Subcommand, error::ErrorKind};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::demo;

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
    /// Send this network namespace's TCP traffic to the proxy, with nftables
    Redirect(redirect::Args),
    /// Send real traffic through the proxy to built-in backends, and show what it recorded
    Demo {
        /// Keep the proxy and the backends running until Ctrl-C, to try them with curl
        #[arg(long)]
        stay: bool,
    },
}

/// Which cluster, as kubectl takes it.
#[derive(clap::Args)]
struct Cluster {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// Exits with 0 if all went well, 1 after a failure, and 2 after wrong usage.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| match command {
        Command::Run(args) => {
            let config = args.into_config()?;
            runtime.block_on(run::run(&config))
        }
        Command::Redirect(args) => redirect::run(args),
        Command::Demo { stay } => runtime.block_on(async {
            let _running = demo::run(stay, &mut io::stdout()).await?;
            if stay {
                Signals::listen()?.next().await;
            }
            Ok(())
        }),
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    let _ = writeln!(io::stderr(), "portwise: {error:#}");
    ExitCode::FAILURE
}

fn usage(message: &str) -> anyhow::Error {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n")).into()
}

/// SIGTERM and SIGINT.
struct Signals(Signal, Signal);

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
