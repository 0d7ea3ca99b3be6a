//! Spreads a soak over several of its own kind, where one process may not open enough files.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::{Options, PINNING_PROXIES, Process, metric_at};

/// How many loopback ports each takes.
const PORTS: u16 = 100;
/// How many seconds the last connections get to open, before all are counted.
const LATECOMERS: u64 = 10;

pub async fn run(options: &Options, count: u16) -> Result<()> {
    let bases = (0..count).map(|index| options.port_base + index * PORTS);
    let mut shards = Vec::new();
    for base in bases.clone() {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([
            format!("--seconds={}", options.seconds),
            format!(
                "--connections={}",
                options.connections.div_ceil(count.into())
            ),
            format!("--clients={}", (options.clients / count).max(8)),
            format!("--rate={}", options.rate.div_ceil(count.into())),
            format!("--port-base={base}"),
            format!("--shards={count}"),
        ]);
        shards.push(Process(command.spawn()?));
    }
    let began = Instant::now();
    // A part waits a second for each part before it begins.
    let all_open = u64::from(count) + options.ramp();
    let holding = all_open + LATECOMERS..all_open + options.seconds;
    let mut counts = Vec::new();
    loop {
        sleep(Duration::from_secs(5)).await;
        if holding.contains(&began.elapsed().as_secs()) {
            counts.push(open_connections(bases.clone()).await);
        }
        let ended = shards
            .iter_mut()
            .filter_map(|shard| shard.0.try_wait().transpose());
        let ended = ended.collect::<Result<Vec<_>, _>>()?;
        // Each is left to end by itself, so that it stops its own proxies.
        if ended.len() == shards.len() {
            ensure!(
                ended.iter().all(|status| status.success()),
                "a part has failed"
            );
            break;
        }
    }
    let least = counts.iter().min().unwrap_or(&0);
    let most = counts.iter().max().unwrap_or(&0);
    println!("all {count} parts passed, with {least} to {most} pinned connections open at once");
    Ok(())
}

/// A part that has failed has none.
async fn open_connections(bases: impl Iterator<Item = u16>) -> u64 {
    let mut open = 0;
    for proxy in bases.flat_map(|base| PINNING_PROXIES.map(|offset| base + offset)) {
        open += metric_at(proxy, "open_connections").await.unwrap_or(0);
    }
    open
}
