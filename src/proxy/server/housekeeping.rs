//! The periodic work that must not hold up a worker.

use std::{collections::HashSet, io, sync::Arc, thread};

use tokio::sync::watch;
use tracing::warn;

use super::worker_thread::Lifecycle;
use crate::{
    io::vital::Vital,
    proxy::{
        outbound::Outbound,
        transport::{LostPeers, Senders},
    },
};

const TICKS_PER_SWEEP: u64 = 3;

/// Starts a thread that sweeps the balancers and looks for vanished peers, until the proxy has
/// stopped. The receiver gets the cookies of those peers' sockets.
pub fn spawn(
    outbound: Arc<Outbound>,
    senders: Arc<Senders>,
    lifecycle: Lifecycle,
) -> io::Result<watch::Receiver<HashSet<u64>>> {
    let (announce, lost_peers) = watch::channel(HashSet::new());
    let work = move || run(&outbound, &senders, &lifecycle, &announce);
    thread::Builder::new().name("housekeeping".into()).spawn(work)?;
    Ok(lost_peers)
}

fn run(
    outbound: &Outbound,
    senders: &Senders,
    lifecycle: &Lifecycle,
    announce: &watch::Sender<HashSet<u64>>,
) {
    let _vital = Vital;
    let mut lost_peers = LostPeers::default();
    let mut has_warned = false;
    for tick in 1.. {
        thread::sleep(LostPeers::INTERVAL);
        if lifecycle.stopped.is_cancelled() {
            return;
        }
        if tick % TICKS_PER_SWEEP == 0 {
            outbound.balancers.sweep(outbound);
        }
        match lost_peers.find(senders) {
            Ok(cookies) if cookies.is_empty() => {}
            Ok(cookies) => _ = announce.send_replace(cookies),
            Err(_) if has_warned => {}
            Err(error) => {
                has_warned = true;
                warn!(%error, "cannot look at sockets, so a peer that vanishes while it is sent data is noticed only when the kernel gives up");
            }
        }
    }
}
