//! Installs the redirect's rules with nft, in this process's network namespace.

use std::{
    fmt,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

use super::redirect::{REMOVAL, Rules, explain_missing};
use crate::core::model::{RedirectFeature, printable};

/// A feature of the rules that this kernel cannot do.
pub struct MissingFeature {
    pub feature: RedirectFeature,
    /// The first line of nft's error.
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Apply,
    /// The kernel checks the script, and keeps none of it.
    Check,
}

/// What nft has made of a script.
#[derive(PartialEq, Eq)]
enum NftAnswer {
    Accepted,
    /// Nothing was changed. `cause` is the first line of nft's error.
    Refused {
        cause: String,
    },
}

/// Installs the redirect with every feature that the kernel has, and returns the others.
pub fn install(rules: &Rules) -> Result<Vec<MissingFeature>> {
    let wanted = rules.features();
    if run(&rules.script(&wanted), Mode::Apply)? == NftAnswer::Accepted {
        return Ok(Vec::new());
    }
    let mut supported = Vec::new();
    let mut missing = Vec::new();
    for feature in wanted {
        match run(&rules.script(&[feature]), Mode::Check)? {
            NftAnswer::Accepted => supported.push(feature),
            NftAnswer::Refused { cause } => missing.push(MissingFeature { feature, cause }),
        }
    }
    apply(&rules.script(&supported))?;
    Ok(missing)
}

/// Deletes the redirect, if it is there.
pub fn remove() -> Result<()> {
    apply(REMOVAL)
}

/// Whether the redirect is there already.
pub fn is_installed() -> Result<bool> {
    Ok(run("flush table inet portwise\n", Mode::Check)? == NftAnswer::Accepted)
}

impl fmt::Display for MissingFeature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { feature, cause } = self;
        write!(f, "{}. nft said: {cause}", explain_missing(*feature))
    }
}

fn apply(script: &str) -> Result<()> {
    if let NftAnswer::Refused { cause } = run(script, Mode::Apply)? {
        bail!(
            "nft changed nothing: {cause}. It needs CAP_NET_ADMIN, and Linux 5.2 or later with \
             NF_TABLES_INET and the modules nft_chain_nat, nft_nat, nft_redir and nft_ct"
        );
    }
    Ok(())
}

/// Feeds `script` to nft. An error means that nft could not be run at all.
fn run(script: &str, mode: Mode) -> Result<NftAnswer> {
    let mut command = Command::new("nft");
    if mode == Mode::Check {
        command.arg("--check");
    }
    let mut nft = command
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run nft, which comes with the nftables package")?;
    // If nft exits early the write fails, and nft's own error says more.
    let written = match &mut nft.stdin {
        Some(input) => input.write_all(script.as_bytes()),
        None => Ok(()),
    };
    let output = nft.wait_with_output()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let cause = printable(errors.lines().next().unwrap_or_default());
        return Ok(NftAnswer::Refused { cause });
    }
    written.context("cannot write to nft")?;
    Ok(NftAnswer::Accepted)
}
