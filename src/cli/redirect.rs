//! `portwise redirect`.

use std::{
    env,
    fs::OpenOptions,
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::time::{Instant, sleep};

use super::usage;
use crate::{
    core::model::{Capabilities, mark::Mark, sidecar, sidecar::Installer},
    inject::{
        flags::{RuleFlags, read_settings},
        nft,
        redirect::{Feature, REMOVAL, Rules},
    },
    io::{net::Beacon, signals::Signals},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_NOTICE: Duration = Duration::from_secs(3);
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(
    after_help = "This changes the network namespace that it runs in, so run it in a pod's, not in a host's.\n\n\
                  Example:\n  portwise redirect --skip-outbound-ports 25,9000-9100 --skip-outbound-cidrs 10.8.0.0/16"
)]
pub struct Args {
    /// Write the nftables script to standard output, and change nothing
    #[arg(long)]
    print: bool,
    /// Delete the rules, if they are there
    #[arg(long, conflicts_with = "wait")]
    remove: bool,
    #[command(flatten)]
    rules: RuleFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let settings = read_settings(env::var(sidecar::SETTINGS_VARIABLE).ok().as_deref());
    let settings = settings.map_err(|cause| anyhow!(cause))?;
    let rules = args
        .rules
        .into_rules(settings.as_ref())
        .map_err(|cause| usage(&cause))?;
    let mut output = io::stdout();
    match (args.print, args.remove) {
        (true, true) => output.write_all(REMOVAL.as_bytes())?,
        (true, false) => output.write_all(rules.script(&rules.features()).as_bytes())?,
        (false, true) => {
            nft::remove()?;
            writeln!(output, "removed the nftables table inet portwise")?;
        }
        (false, false) if rules.installer == Installer::Cni => {
            report(&wait_for_agent(&rules).await?);
            writeln!(
                output,
                "the CNI agent has installed the nftables table inet portwise"
            )?;
        }
        (false, false) => {
            report(&install(&rules)?);
            writeln!(output, "installed the nftables table inet portwise")?;
        }
    }
    Ok(())
}

/// Returns the features that it has installed.
fn install(rules: &Rules) -> Result<Vec<Feature>> {
    let mut features = rules.features();
    for loss in nft::install(rules)? {
        writeln!(io::stderr(), "{loss}")?;
        features.retain(|feature| *feature != loss.feature);
    }
    Ok(features)
}

/// Returns the features that the agent is seen to have installed. It never gives up, since a
/// failure would spend one of a Job's retries.
async fn wait_for_agent(rules: &Rules) -> Result<Vec<Feature>> {
    ensure!(
        rustix::process::geteuid().as_raw() == rules.proxy_uid,
        "--wait must run as the proxy's user, {}, since the rules answer no other",
        rules.proxy_uid
    );
    let mut signals = Signals::listen()?;
    let mut next_notice = Instant::now() + FIRST_NOTICE;
    while !has_rules(Mark::Redirect)? {
        if Instant::now() >= next_notice {
            next_notice += NOTICE_INTERVAL;
            writeln!(
                io::stderr(),
                "waiting for the redirect. It needs the chart's cni.enabled=true, and a running \
                 agent on this node, whose log has any error"
            )?;
        }
        tokio::select! {
            () = sleep(POLL_INTERVAL) => {}
            () = signals.stop() => bail!("stopped before the redirect was installed"),
        }
    }
    let mut installed = Vec::new();
    for feature in rules.features() {
        // The agent's own log names the loss of a feature that answers to no mark.
        let Some(mark) = feature.mark() else { continue };
        if has_rules(mark)? {
            installed.push(feature);
        } else if feature == Feature::Knocks {
            writeln!(
                io::stderr(),
                "the CNI agent has installed no rules for knocks, so the mesh port is open if the \
                 agent is of an earlier release, and closed if this kernel cannot do them"
            )?;
        } else {
            writeln!(io::stderr(), "{}", feature.explain_loss())?;
        }
    }
    Ok(installed)
}

fn has_rules(mark: Mark) -> Result<bool> {
    let beacon = Beacon::new(mark).context("cannot send a datagram on loopback")?;
    Ok(beacon.has_rules()?)
}

/// Puts what this pod can do into its status. Outside a pod there is no such file, and a pod that
/// reports nothing counts as one of the first release, so a failure does no harm.
fn report(installed: &[Feature]) {
    let missing = Feature::ALL
        .iter()
        .filter(|feature| !installed.contains(feature));
    let missing: Vec<_> = missing.filter_map(|feature| feature.capability()).collect();
    let capabilities = Capabilities::own().without(&missing);
    let report = sidecar::Report {
        version: sidecar::Report::VERSION,
        capabilities,
    };
    if let Ok(log) = OpenOptions::new()
        .write(true)
        .truncate(true)
        .open(sidecar::TERMINATION_LOG)
    {
        let _ = serde_json::to_writer(log, &report);
    }
}
