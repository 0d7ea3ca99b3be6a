//! `portwise edges`: who calls whom, and how it goes.

mod drawing;
mod print;
mod read;
mod report;
mod tally;

use std::time::Duration;

use anyhow::{Result, ensure};
pub use print::EdgesFormat;
use tokio::time::{Instant, sleep_until};

use crate::{
    kube::{Api, PODS},
    tools::{
        cluster::{Scope, api},
        output::note,
    },
};

pub struct EdgesOptions {
    pub format: EdgesFormat,
    /// The time between the two readings that rates come from.
    pub interval: Duration,
    pub is_live: bool,
}

/// Reads every sidecar twice and prints the edges, once or after each further reading.
pub async fn run(api: &Api, scope: &Scope, options: &EdgesOptions) -> Result<()> {
    let namespace = scope.in_cluster(api);
    let mut cluster = api::read(api, &[PODS], namespace).await?;
    let has_sidecars = cluster.serving_pods().any(|pod| pod.sidecar().is_some());
    ensure!(
        options.is_live || has_sidecars,
        "no pod with a sidecar runs here; try -n or -A"
    );
    let mut began = Instant::now();
    let mut earlier = read::readings(api, &cluster).await;
    loop {
        sleep_until(began + options.interval).await;
        began = Instant::now();
        let later = read::readings(api, &cluster).await;
        let clients = read::clients(api, scope, &cluster, &later).await;
        let edges = report::edges(&cluster, &clients, &earlier, &later);
        if options.is_live {
            print::frame(&edges, options.format)?;
        } else {
            print::once(&edges, options.format)?;
        }
        for (pod, answer) in &later {
            if let Err(error) = answer {
                note(format_args!("pod {pod} is left out: {error:#}"));
            }
        }
        if !options.is_live {
            ensure!(later.values().any(Result::is_ok), "no sidecar has answered");
            return Ok(());
        }
        earlier = later;
        cluster = api::read(api, &[PODS], namespace).await?;
    }
}
