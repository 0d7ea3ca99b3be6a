//! Starts the clients of pinned ports: those that last, and the short ones.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep},
};

use crate::{Options, PINNING_PROXIES, loopback, peers, script::KINDS};

/// The longest pause between a connection's exchanges, if one soak has the machine to itself.
const THINKING: Duration = Duration::from_secs(15);

/// Opens the lasting connections over `ramp`. Each that ends is replaced.
pub fn start(options: &Options, ramp: Duration, until: Instant) -> JoinSet<Result<()>> {
    let bases = PINNING_PROXIES.map(|offset| options.port_base + offset);
    let pause = THINKING * options.shards;
    let mut clients = JoinSet::new();
    for index in 0..options.lasting_clients() {
        let may_restart = index >= options.connections;
        let base = bases[index % bases.len()] + if may_restart { 4 } else { 0 };
        clients.spawn(async move {
            sleep(ramp.mul_f64(fastrand::f64())).await;
            while Instant::now() < until {
                let kind = fastrand::u16(..4);
                let to = loopback(base + kind);
                let turns = fastrand::u32(1..40);
                peers::client(
                    KINDS[usize::from(kind)],
                    to,
                    turns,
                    pause,
                    until,
                    may_restart,
                )
                .await?;
            }
            Ok(())
        });
    }
    clients.spawn(open_short(bases, options.rate, until));
    clients
}

/// Makes up to `rate` connections a second, with one exchange each.
async fn open_short(bases: [u16; 2], rate: u32, until: Instant) -> Result<()> {
    let mut clients = JoinSet::new();
    let mut ticks = interval(Duration::from_secs(1) / rate);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut count = 0;
    while ticks.tick().await.into_std() < until {
        count += 1;
        // They must not pile up behind one another.
        drop(peers::UNDER_WAY.acquire().await?);
        let kind = fastrand::u16(..4);
        let to = loopback(bases[fastrand::usize(..bases.len())] + kind);
        clients.spawn(peers::client(
            KINDS[usize::from(kind)],
            to,
            1,
            Duration::ZERO,
            until,
            false,
        ));
        while let Some(outcome) = clients.try_join_next() {
            outcome??;
        }
    }
    println!("{count} short connections");
    clients.join_all().await.into_iter().collect()
}
