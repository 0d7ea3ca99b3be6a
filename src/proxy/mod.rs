//! The running proxy: its listeners, its threads and its shutdown.

mod connection;
mod forward;
mod reload;
mod worker;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
pub use forward::Forwarder;
use tracing::{info, warn};
use worker::Worker;

use crate::{
    catalog::Catalog,
    config::Config,
    decide::Overrides,
    discovery::{Discovery, Files},
    net,
    observe::Observatory,
    relay::{self, Pulse},
};

const MOST_PIPES_PER_WORKER: usize = 16;

/// What the workers and the admin server have in common.
pub struct Shared {
    pub forwarders: Vec<Forwarder>,
    pub overrides: Overrides,
    pub discovery: Discovery,
    pub observatory: Observatory,
    pub relay: relay::Settings,
    connect_timeout: Duration,
    most_connections: usize,
}

pub struct Proxy {
    pub shared: Arc<Shared>,
    workers: Vec<Worker>,
}

impl Proxy {
    /// Binds every listener, and only then starts to serve.
    pub fn start(config: &Config, catalog: Catalog) -> Result<Self> {
        let (most_connections, pipes) = descriptor_budget(config, net::raise_descriptor_limit());
        let mut sockets: Vec<_> = (0..config.workers).map(|_| Vec::new()).collect();
        let mut forwarders = Vec::new();
        for forward in &config.forwards {
            let copies = net::bind(forward.listen, config.workers)?;
            let forwarder = Forwarder::new(copies[0].local_addr()?, forward.target.clone());
            sockets.iter_mut().zip(copies).for_each(|(own, copy)| own.push(copy));
            forwarders.push(forwarder);
        }
        let shared = Arc::new(Shared {
            forwarders,
            overrides: config.protocols.clone(),
            discovery: Discovery::default(),
            observatory: Observatory::new(&config.limits, config.log.access),
            relay: relay::Settings {
                limits: config.limits.clone(),
                on_mismatch: config.on_mismatch,
                head_timeout: config.timeouts.head,
                pipes,
                pulse: Pulse::default(),
            },
            connect_timeout: config.timeouts.connect,
            most_connections,
        });
        if let Some(looping) =
            shared.forwarders.iter().find(|it| it.address().is_some_and(|to| shared.is_own(to)))
        {
            bail!(
                "{} is forwarded to {}, where portwise itself listens",
                looping.listen,
                looping.target
            );
        }
        reload::publish(&shared, catalog);
        let workers = sockets
            .into_iter()
            .enumerate()
            .map(|(number, own)| Worker::spawn(number, own, shared.clone()));
        let workers = workers.collect::<Result<_, _>>().context("cannot start a worker")?;
        for Forwarder { listen, target, .. } in &shared.forwarders {
            info!(%listen, %target, "listening");
        }
        Ok(Self { shared, workers })
    }

    /// Takes a new catalog from `files` whenever they change.
    pub fn follow(&self, files: Files) -> Result<()> {
        reload::spawn(files, Arc::downgrade(&self.shared)).context("cannot watch the manifests")
    }

    /// Stops accepting, closes idle HTTP connections, and waits up to `deadline` for the rest.
    /// Dropping the proxy resets those that remain.
    pub async fn drain(&self, deadline: Duration) {
        let (began, open) = (Instant::now(), || self.shared.observatory.open_connections());
        self.shared.relay.pulse.begin_drain();
        info!(open = open(), ?deadline, "draining; a second signal ends it at once");
        loop {
            tokio::time::sleep(Duration::from_millis(10)).await;
            match open() {
                0 => return,
                open if began.elapsed() >= deadline => {
                    return warn!(
                        open,
                        "the drain deadline has passed; resetting the open connections"
                    );
                }
                _ => {}
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.workers.drain(..).for_each(Worker::stop);
    }
}

impl Shared {
    /// Whether dialling `address` would come straight back to this proxy.
    fn is_own(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        self.forwarders.iter().filter(|it| it.listen.port() == address.port()).any(|it| {
            let listen = it.listen.ip();
            let covers = listen.is_unspecified() && (listen.is_ipv6() || ip.is_ipv4());
            listen == ip
                || (covers && net::is_local(ip))
                || (ip.is_unspecified() && listen.is_loopback())
        })
    }
}

/// How many connections, and how many pipes per worker, fit in `descriptors`. Some are kept back,
/// so that a full proxy still answers its probes and reads its manifests.
fn descriptor_budget(config: &Config, descriptors: usize) -> (usize, usize) {
    let pipes = MOST_PIPES_PER_WORKER.min(descriptors / 32 / config.workers);
    let per_worker = 4 + config.forwards.len() + 2 * pipes;
    let room = descriptors.saturating_sub(24 + config.workers * per_worker) / 2;
    if room < config.limits.connections {
        info!("the limit of {descriptors} open files leaves room for {room} connections");
    }
    (room.clamp(1, config.limits.connections), pipes)
}
