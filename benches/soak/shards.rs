//! Spreads a soak over several of its own kind, where one process may not open enough files.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::{Options, PINNING_PROXIES, Process, metric_at};

/// How many loopback ports each takes.
const PORTS: u16 = 100;

pub async fn run(options: &Options, count: u16) -> Result<()> {
    let bases = (0..count).map(|index| options.port_base + index * PORTS);
    let mut shards = Vec::new();
    for base in bases.clone() {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([
            format!("--seconds={}", options.seconds),
            format!("--connections={}", options.connections.div_ceil(count.into())),
            format!("--clients={}", (options.clients / count).max(8)),
            format!("--rate={}", options.rate.div_ceil(count.into())),
            format!("--port-base={base}"),
            format!("--shards={count}"),
        ]);
        shards.push(Process(command.spawn()?));
    }
    let mut most_open = 0;
    loop {
        sleep(Duration::from_secs(5)).await;
        let mut open = 0;
        for proxy in bases.clone().flat_map(|base| PINNING_PROXIES.map(|offset| base + offset)) {
            // One that has ended has none.
            open += metric_at(proxy, "open_connections").await.unwrap_or(0);
        }
        most_open = most_open.max(open);
        let ended = shards.iter_mut().filter_map(|shard| shard.0.try_wait().transpose());
        let ended = ended.collect::<Result<Vec<_>, _>>()?;
        // Each is left to end by itself, so that it stops its own proxies.
        if ended.len() == shards.len() {
            ensure!(ended.iter().all(|status| status.success()), "a part has failed");
            break;
        }
    }
    println!("all {count} parts passed, with up to {most_open} pinned connections open at once");
    Ok(())
}
