//! What all connections to one Service port share, kept in step with discovery.
//!
//! The thread that takes in a change resolves again the Service ports that it touches, so workers
//! only read snapshots. A worker resolves only a port that is new or has long been unused.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::{PortHistory, RetryBudget, Snapshot};
use crate::{
    core::{catalog::Catalog, model::lock, route::Resolution},
    io::discovery::Outage,
};

/// After this long unused, a balancer no longer follows changes. This is shorter than the time for
/// which a sidecar keeps an unused subscription.
const DORMANT_AFTER: Duration = Duration::from_secs(5 * 60);
/// After this long unused, a balancer is dropped, once its last affinity has timed out.
const DROPPED_AFTER: Duration = Duration::from_secs(10 * 60);

/// Names a Service port as one listener's clients see it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    /// The index of the forwarder that leads to the port.
    Forward(usize),
    /// The ClusterIP and port that a redirected client has dialled.
    ClusterIp(SocketAddr),
}

/// Finds a key's routes and endpoints.
pub trait Resolve {
    /// Returns `None` while discovery has no answer.
    fn resolve(&self, key: Key) -> Option<Resolved>;
    /// Tells discovery that its answer for `key` is still wanted.
    fn renew(&self, key: Key);
}

/// A key's routes and endpoints.
pub struct Resolved {
    pub resolution: Resolution,
    pub catalog: Arc<Catalog>,
    /// The address of each backend that may stand in for its endpoints, by its name.
    pub cluster_ips: HashMap<String, SocketAddr>,
    /// Tells when the controller is away, which is when the ClusterIPs stand in.
    pub outage: Arc<Outage>,
}

impl Resolved {
    /// A resolution with no ClusterIPs to stand in for its endpoints.
    pub fn new(resolution: Resolution, catalog: Arc<Catalog>) -> Self {
        Self {
            resolution,
            catalog,
            cluster_ips: HashMap::new(),
            outage: Arc::default(),
        }
    }
}

/// The balancer of each Service port that is in use.
#[derive(Default)]
pub struct Balancers {
    entries: Mutex<HashMap<Key, BalancerEntry>>,
}

struct BalancerEntry {
    balancer: Arc<Balancer>,
    used: Instant,
}

/// The routes and endpoints of one Service port.
pub struct Balancer {
    key: Key,
    snapshot: ArcSwap<Snapshot>,
    /// Whether the snapshot has not followed changes, so that its next user must resolve.
    is_dormant: AtomicBool,
    /// Held from reading the catalog to storing the snapshot, so that no change is missed.
    resolving: Mutex<()>,
    pub retry_budget: RetryBudget,
    pub history: PortHistory,
}

impl Balancers {
    pub fn get(&self, key: Key) -> Arc<Balancer> {
        let now = Instant::now();
        let mut entries = lock(&self.entries);
        let new = || BalancerEntry {
            balancer: Arc::new(Balancer::new(key)),
            used: now,
        };
        let entry = entries.entry(key).or_insert_with(new);
        entry.used = now;
        entry.balancer.clone()
    }

    /// Resolves again the keys that a change has touched. Call it once that is published.
    pub fn refresh(&self, resolver: &dyn Resolve, is_touched: impl Fn(Key) -> bool) {
        let all: Vec<_> = lock(&self.entries)
            .values()
            .map(|entry| entry.balancer.clone())
            .collect();
        for balancer in all.into_iter().filter(|balancer| is_touched(balancer.key)) {
            let _resolving = lock(&balancer.resolving);
            if !balancer.is_dormant.load(SeqCst) {
                balancer.resolve(resolver);
            }
        }
    }

    /// Expires affinities, and lets go of what has not been used for long.
    pub fn sweep(&self, resolver: &dyn Resolve) {
        let mut all = Vec::new();
        for entry in lock(&self.entries).values_mut() {
            let is_forward = matches!(entry.balancer.key, Key::Forward(_));
            let is_in_use = is_forward || Arc::strong_count(&entry.balancer) > 1;
            if is_in_use {
                entry.used = Instant::now();
            } else if entry.used.elapsed() >= DORMANT_AFTER {
                entry.balancer.is_dormant.store(true, SeqCst);
            }
            all.push((entry.balancer.clone(), is_in_use));
        }
        // Workers take the lock for each connection, so the long part is done without it.
        for (balancer, is_in_use) in all {
            let snapshot = balancer.snapshot.load_full();
            let affinities: usize = snapshot
                .sets()
                .iter()
                .map(|set| set.expire_affinities())
                .sum();
            if is_in_use {
                resolver.renew(balancer.key);
            } else if affinities == 0 {
                let mut entries = lock(&self.entries);
                if let Some(entry) = entries.get(&balancer.key)
                    && entry.used.elapsed() >= DROPPED_AFTER
                {
                    entries.remove(&balancer.key);
                }
            }
        }
    }
}

impl Balancer {
    fn new(key: Key) -> Self {
        Self {
            key,
            snapshot: ArcSwap::from_pointee(Snapshot::unresolved()),
            is_dormant: AtomicBool::new(true),
            resolving: Mutex::default(),
            retry_budget: RetryBudget::default(),
            history: PortHistory::default(),
        }
    }

    /// The latest snapshot.
    pub fn snapshot(&self, resolver: &dyn Resolve) -> Arc<Snapshot> {
        if self.is_dormant.load(SeqCst) {
            let _resolving = lock(&self.resolving);
            if self.is_dormant.load(SeqCst) {
                self.resolve(resolver);
            }
        }
        self.snapshot.load_full()
    }

    /// Makes a new snapshot. With no answer from discovery, the last one stays.
    fn resolve(&self, resolver: &dyn Resolve) {
        if let Some(resolved) = resolver.resolve(self.key) {
            self.snapshot
                .store(Arc::new(self.snapshot.load().next(resolved)));
            self.is_dormant.store(false, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        cell::Cell,
        net::{IpAddr, Ipv4Addr},
    };

    use tokio::time::advance;

    use super::*;
    use crate::{
        core::{
            model::{Peer, Plaintext},
            route::{Backend, Table},
        },
        proxy::lb::Choice,
    };

    const HOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const MINUTE: Duration = Duration::from_secs(60);

    /// Gives every key a thousand endpoints, and counts what it is asked.
    #[derive(Default)]
    struct Counter {
        affinity: Option<Duration>,
        resolutions: Cell<usize>,
        renewals: Cell<usize>,
    }

    impl Resolve for Counter {
        fn resolve(&self, _: Key) -> Option<Resolved> {
            self.resolutions.update(|count| count + 1);
            let listed = (0..1000).map(|port| ((HOST, port).into(), Peer::Plain(Plaintext::Off)));
            let endpoints = Ok(listed.collect());
            let backend = Backend {
                name: "web".into(),
                endpoints,
                affinity: self.affinity,
            };
            let resolution = Resolution {
                table: Table::default(),
                backends: vec![backend],
            };
            Some(Resolved::new(resolution, Arc::default()))
        }

        fn renew(&self, _: Key) {
            self.renewals.update(|count| count + 1);
        }
    }

    fn key(port: u16) -> Key {
        Key::ClusterIp((HOST, port).into())
    }

    /// Chooses an endpoint for a connection that ends at once.
    fn pick(balancers: &Balancers, resolver: &Counter, key: Key) -> SocketAddr {
        let snapshot = balancers.get(key).snapshot(resolver);
        snapshot
            .own()
            .pick(HOST, Choice::RoundRobin, &[])
            .unwrap()
            .address
    }

    async fn sweep_for(minutes: u32, balancers: &Balancers, resolver: &Counter) {
        for _ in 0..minutes {
            advance(MINUTE).await;
            balancers.sweep(resolver);
        }
    }

    #[test]
    fn a_change_is_resolved_once_for_what_it_touches_and_never_by_a_reader() {
        let balancers = Balancers::default();
        let resolver = Counter::default();
        for port in [1, 2] {
            pick(&balancers, &resolver, key(port));
        }
        balancers.refresh(&resolver, |touched| touched == key(1));
        assert_eq!(resolver.resolutions.get(), 3);
        for port in [1, 2] {
            pick(&balancers, &resolver, key(port));
        }
        assert_eq!(resolver.resolutions.get(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unused_balancer_goes_dormant_and_then_goes_and_one_in_use_does_neither() {
        let balancers = Balancers::default();
        let resolver = Counter::default();
        let in_use = balancers.get(key(1));
        in_use.snapshot(&resolver);
        pick(&balancers, &resolver, key(2));

        sweep_for(5, &balancers, &resolver).await;
        assert_eq!(resolver.renewals.get(), 5);
        resolver.resolutions.set(0);
        balancers.refresh(&resolver, |_| true);
        assert_eq!(resolver.resolutions.get(), 1);
        pick(&balancers, &resolver, key(2));
        assert_eq!(resolver.resolutions.get(), 2);

        sweep_for(10, &balancers, &resolver).await;
        assert!(lock(&balancers.entries).keys().eq([&key(1)]));
    }

    #[tokio::test(start_paused = true)]
    async fn affinity_outlasts_sweeps_and_changes_until_the_services_timeout() {
        let balancers = Balancers::default();
        let resolver = Counter {
            affinity: Some(180 * MINUTE),
            ..Counter::default()
        };
        let bound = pick(&balancers, &resolver, key(1));
        balancers.refresh(&resolver, |_| true);
        sweep_for(179, &balancers, &resolver).await;
        assert_eq!(pick(&balancers, &resolver, key(1)), bound);
        sweep_for(180, &balancers, &resolver).await;
        assert!(lock(&balancers.entries).is_empty());
    }
}
