//! The command line of `portwise-proxy`, the program that an injected sidecar runs.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use super::{execute, redirect, run};
use crate::{
    core::{catalog::Change, config::Config},
    io::{log, signals::Signals},
    proxy::Proxy,
};

/// The sidecar of portwise, alone. It asks a controller about each address, and reads neither
/// manifests nor the API server.
#[derive(Parser)]
#[command(name = "portwise-proxy", version, max_term_width = 100)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy, which is also what happens with no command
    Run(Box<run::Flags>),
    /// Send this network namespace's TCP traffic to the proxy, with nftables
    Redirect(redirect::Args),
}

/// The entry point of `portwise-proxy`.
pub fn proxy_main() -> ExitCode {
    let cli = Cli::parse();
    execute(async {
        match cli.command {
            None => serve(cli.run).await?,
            Some(Command::Run(flags)) => serve(*flags).await?,
            Some(Command::Redirect(args)) => redirect::run(args).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn serve(flags: run::Flags) -> Result<()> {
    let config = flags.over(Config::default())?;
    let _log = log::init(config.log);
    let mut signals = Signals::listen()?;
    let proxy = Proxy::start(&config, &Change::default())?;
    signals.stop().await;
    run::drain(&proxy, &config, &mut signals).await;
    Ok(())
}
