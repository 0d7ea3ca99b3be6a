//! The command lines of the programs. They parse and wire, and nothing more.

#[cfg(feature = "full")]
mod full;
mod proxy;
mod redirect;
mod redirect_flags;
mod run;

use std::{
    io::{self, Write},
    process::ExitCode,
    str::FromStr,
};

use anyhow::{Result, anyhow};
use clap::error::ErrorKind;
#[cfg(feature = "full")]
pub use full::main;
pub use proxy::proxy_main;
use tokio::runtime::{Builder, LocalOptions};

pub use crate::cni::plugin::main as cni_main;
use crate::{
    core::{
        config::{Log, LogFormat, LogLevel, values},
        decide::Overrides,
        model::{PortHandling, printable},
    },
    io::{log, vital},
};

#[derive(clap::Args)]
struct Logging {
    /// error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = LogLevel::from_str)]
    log_level: Option<LogLevel>,
    /// text or json [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = LogFormat::from_str)]
    log_format: Option<LogFormat>,
}

impl Logging {
    /// Returns `log`, with what these flags change.
    fn over(self, log: Log) -> Log {
        Log {
            level: self.log_level.unwrap_or(log.level),
            format: self.log_format.unwrap_or(log.format),
            ..log
        }
    }
}

/// Runs a command. The exit code is 0 if all went well, 1 after a failure, and 2 after wrong usage.
fn execute(command: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    match block_on(command) {
        Ok(code) => code,
        Err(error) => report(&error),
    }
}

/// Runs a command on this thread, until it ends or a task that it needs has died.
fn block_on(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = command => outcome,
            () = vital::death() => Err(anyhow!("a task that is needed has died")),
        }
    });
    // A name that is still being resolved must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Prints the error that has ended a command, and returns the exit code.
fn report(error: &anyhow::Error) -> ExitCode {
    // The reader, such as head, has all that it wants.
    if let Some(error) = error.downcast_ref::<io::Error>()
        && error.kind() == io::ErrorKind::BrokenPipe
    {
        return ExitCode::SUCCESS;
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    let message = printable(&format!("{error:#}"));
    log::without_hanging(move || _ = writeln!(io::stderr(), "portwise: {message}"));
    ExitCode::FAILURE
}

/// Gathers the `--protocol` flags.
fn overrides(flags: Vec<(u16, PortHandling)>) -> Result<Overrides> {
    values::overrides(flags).map_err(|conflict| usage(&format!("--protocol {conflict}")))
}

/// Makes an error that is shown as wrong usage.
fn usage(message: &str) -> anyhow::Error {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n")).into()
}
