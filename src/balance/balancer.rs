//! What all connections to one Service port share, kept in step with discovery.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;

use super::pool::{Endpoint, Pool};
use crate::{
    model::{DenialCause, lock},
    route::{Denial, Plan, Request, Split, Table},
};

const IDLE: Duration = Duration::from_secs(10 * 60);

/// A listener's index, and the ClusterIP and port if the listener does not settle them.
pub type Key = (usize, Option<SocketAddr>);

/// The way to the catalog.
pub trait Planner: Sync {
    /// Rises with every change to it.
    fn generation(&self) -> u64;
    /// `None` while discovery has no answer.
    fn plan(&self, key: Key) -> Option<Plan>;
}

#[derive(Default)]
pub struct Balancers(Mutex<HashMap<Key, (Arc<Balancer>, Instant)>>);

pub struct Balancer {
    key: Key,
    live: ArcSwap<Live>,
    planning: Mutex<()>,
}

/// A plan at work.
pub struct Live {
    generation: Option<u64>,
    table: Table,
    /// As the plan's backends.
    pools: Vec<Arc<Pool>>,
}

impl Balancers {
    pub fn get(&self, key: Key) -> Arc<Balancer> {
        let (now, mut all) = (Instant::now(), lock(&self.0));
        let (balancer, used) =
            all.entry(key).or_insert_with(|| (Arc::new(Balancer::new(key)), now));
        *used = now;
        balancer.clone()
    }

    /// Drops what has not been used for long, and brings what is in use up to date.
    pub fn sweep(&self, planner: &dyn Planner) {
        let mut in_use = Vec::new();
        let mut all = lock(&self.0);
        all.retain(|_, (balancer, used)| {
            if Arc::strong_count(balancer) > 1 {
                *used = Instant::now();
                in_use.push(balancer.clone());
            }
            balancer.live.load().pools.iter().for_each(|pool| pool.forget_idle());
            used.elapsed() < IDLE
        });
        drop(all);
        // Asking keeps a sidecar's subscription alive, however old the connections are.
        in_use.iter().for_each(|it| it.replan(planner));
    }
}

impl Balancer {
    fn new(key: Key) -> Self {
        let plan = Plan::nowhere("discovery has no answer yet".into());
        Self {
            key,
            live: ArcSwap::from_pointee(Live::new(None, plan, &[])),
            planning: Mutex::default(),
        }
    }

    pub fn live(&self, planner: &dyn Planner) -> Arc<Live> {
        let live = self.live.load_full();
        if live.generation == Some(planner.generation()) {
            return live;
        }
        self.replan(planner);
        self.live.load_full()
    }

    fn replan(&self, planner: &dyn Planner) {
        let _alone = lock(&self.planning);
        let (generation, earlier) = (planner.generation(), self.live.load());
        let Some(plan) = planner.plan(self.key) else { return };
        plan.table.resume(&earlier.table, fastrand::u64(..));
        self.live.store(Arc::new(Live::new(Some(generation), plan, &earlier.pools)));
    }
}

impl Live {
    /// An endpoint that stays keeps its load, its pause and its connections.
    fn new(generation: Option<u64>, plan: Plan, earlier: &[Arc<Pool>]) -> Self {
        let key = |it: &Arc<Endpoint>| (it.address, it.peer.clone());
        let mut gone: HashMap<_, _> =
            earlier.iter().flat_map(|it| it.all()).map(|it| (key(it), it.clone())).collect();
        let mut kept = HashMap::new();
        let pools = plan.backends.into_iter().map(|backend| {
            let earlier = earlier.iter().find(|it| *it.name == backend.name);
            Arc::new(Pool::new(backend, earlier.map(|it| &**it), |listed| {
                let endpoint = kept.entry(listed).or_insert_with_key(|listed: &(_, _)| {
                    gone.remove(listed)
                        .unwrap_or_else(|| Arc::new(Endpoint::new(listed.0, listed.1.clone())))
                });
                endpoint.clone()
            }))
        });
        let pools = pools.collect();
        for endpoint in gone.into_values() {
            endpoint.is_listed.store(false, Relaxed);
            endpoint.links.close(|_| true);
        }
        Self { generation, table: plan.table, pools }
    }

    /// The Service port's own endpoints.
    pub fn own(&self) -> &Arc<Pool> {
        &self.pools[0]
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter()
    }

    pub fn is_routed(&self) -> bool {
        !self.table.is_empty()
    }

    /// Where a request goes. It stays with `tie` if its rule has that Service at all.
    pub fn route(
        &self,
        request: &(impl Request + ?Sized),
        tie: Option<&str>,
    ) -> Result<Arc<Pool>, Denial> {
        let among = |split: &Split| {
            let tied =
                tie.and_then(|tie| split.backends().find(|index| *self.pools[*index].name == *tie));
            tied.map_or_else(|| split.next(), Ok)
        };
        let pool = &self.pools[self.table.rule(request)?.map_or(Ok(0), among)?];
        match &pool.endpoints {
            Ok(_) => Ok(pool.clone()),
            Err(why) => Err(Denial { cause: DenialCause::NoEndpoint, why: why.clone() }),
        }
    }
}
