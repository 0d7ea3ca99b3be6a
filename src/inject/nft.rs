//! Installs the redirect's rules with nft, in this process's network namespace.

use std::{
    fmt,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow};

use super::redirect::{Feature, REMOVAL, Rules};
use crate::core::model::printable;

/// A feature of the rules that this kernel cannot do.
pub struct Loss {
    pub feature: Feature,
    /// What nft has said.
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Apply,
    /// The kernel checks the script, and keeps none of it.
    Check,
}

/// Installs the redirect with every feature that the kernel has, and returns the others.
pub fn install(rules: &Rules) -> Result<Vec<Loss>> {
    let wanted = rules.features();
    if run(&rules.script(&wanted), Mode::Apply)?.is_ok() {
        return Ok(Vec::new());
    }
    let mut kept = Vec::new();
    let mut losses = Vec::new();
    for feature in wanted {
        match run(&rules.script(&[feature]), Mode::Check)? {
            Ok(()) => kept.push(feature),
            Err(cause) => losses.push(Loss { feature, cause }),
        }
    }
    apply(&rules.script(&kept))?;
    Ok(losses)
}

pub fn remove() -> Result<()> {
    apply(REMOVAL)
}

/// Whether the redirect is there already.
pub fn is_installed() -> Result<bool> {
    Ok(run("flush table inet portwise\n", Mode::Check)?.is_ok())
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}. nft said: {}",
            self.feature.explain_loss(),
            self.cause
        )
    }
}

fn apply(script: &str) -> Result<()> {
    run(script, Mode::Apply)?.map_err(|said| {
        anyhow!(
            "nft changed nothing: {said}. It needs CAP_NET_ADMIN, and Linux 5.2 or later with \
             NF_TABLES_INET and the modules nft_chain_nat, nft_nat, nft_redir and nft_ct"
        )
    })
}

/// Feeds `script` to nft. The inner error is the first line of its refusal.
fn run(script: &str, mode: Mode) -> Result<Result<(), String>> {
    let mut nft = Command::new("nft")
        .args((mode == Mode::Check).then_some("--check"))
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run nft, which comes with the nftables package")?;
    let fed = nft
        .stdin
        .take()
        .map_or(Ok(()), |mut input| input.write_all(script.as_bytes()));
    let outcome = nft.wait_with_output()?;
    if !outcome.status.success() {
        let said = String::from_utf8_lossy(&outcome.stderr);
        return Ok(Err(printable(said.lines().next().unwrap_or_default())));
    }
    fed.context("cannot write to nft").map(Ok)
}
