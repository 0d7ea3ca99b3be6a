//! The endpoints of one Service port, and the choice among them.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use super::{ClusterIp, Endpoint, Turns};
use crate::core::{
    model::{Peer, lock},
    route::Backend,
};

const MAX_AFFINITIES: usize = 65_536;

pub struct EndpointSet {
    pub name: Arc<str>,
    /// The endpoints in address order, or why there are none. The list is never empty.
    pub endpoints: Result<Vec<Arc<Endpoint>>, String>,
    pub(super) cluster_ip: Option<ClusterIp>,
    affinity: Option<Affinity>,
    /// Whose turn it is. This outlives the set, which is made anew at every change.
    turns: Arc<Turns>,
}

/// A Service's `sessionAffinity`.
struct Affinity {
    timeout: Duration,
    /// The endpoint to which each client is bound. Bindings outlive the set, which is made anew at every change.
    bindings: Arc<Mutex<HashMap<IpAddr, Binding>>>,
}

struct Binding {
    endpoint: SocketAddr,
    used: Instant,
}

/// How to choose where affinity does not.
#[derive(Clone, Copy)]
pub enum Choice {
    /// Takes turns. This suits whole connections, whose load is not known.
    RoundRobin,
    /// Takes turns, and passes over endpoints whose load is worse. This suits requests.
    ByLoad,
}

impl EndpointSet {
    /// Makes the set for `backend`. `endpoint` gives each one's state, which may be older than the set.
    pub fn new(
        backend: Backend,
        earlier: Option<&Self>,
        endpoint: impl FnMut((SocketAddr, Peer)) -> Arc<Endpoint>,
    ) -> Self {
        let bindings = earlier.and_then(|set| Some(set.affinity.as_ref()?.bindings.clone()));
        Self {
            name: backend.name.into(),
            endpoints: backend
                .endpoints
                .map(|all| all.into_iter().map(endpoint).collect()),
            cluster_ip: None,
            affinity: backend.affinity.map(|timeout| Affinity {
                timeout,
                bindings: bindings.unwrap_or_default(),
            }),
            turns: earlier.map(|set| set.turns.clone()).unwrap_or_default(),
        }
    }

    pub fn has_affinity(&self) -> bool {
        self.affinity.is_some()
    }

    pub fn all(&self) -> &[Arc<Endpoint>] {
        self.endpoints.as_deref().unwrap_or_default()
    }

    /// Why there is nothing to choose from.
    pub fn why_empty(&self) -> Option<&String> {
        match &self.endpoints {
            Err(why) if self.open_cluster_ip().is_none() => Some(why),
            _ => None,
        }
    }

    /// How many endpoints there are to choose from.
    pub fn count(&self) -> usize {
        self.all().len() + usize::from(self.open_cluster_ip().is_some())
    }

    /// How long a connect to `endpoint` may take, of the `usual` time.
    pub fn timeout(&self, endpoint: &Endpoint, usual: Duration) -> Duration {
        match self.open_cluster_ip() {
            Some(cluster_ip) => cluster_ip.timeout(endpoint, usual),
            None => usual,
        }
    }

    pub fn at(&self, address: SocketAddr) -> Option<&Arc<Endpoint>> {
        let all = self.all();
        if let Ok(index) = all.binary_search_by_key(&address, |endpoint| endpoint.address) {
            return all.get(index);
        }
        match self.open_cluster_ip() {
            Some(cluster_ip) if cluster_ip.endpoint.address == address => {
                Some(&cluster_ip.endpoint)
            }
            _ => None,
        }
    }

    pub fn has(&self, endpoint: &Endpoint) -> bool {
        matches!(self.at(endpoint.address), Some(own) if std::ptr::eq(&**own, endpoint))
    }

    /// Chooses an endpoint that is not `excluded`. Ejected ones come last, since a try beats a refusal.
    pub fn pick(
        &self,
        client: IpAddr,
        choice: Choice,
        excluded: &[SocketAddr],
    ) -> Option<Arc<Endpoint>> {
        if let Some(cluster_ip) = self.open_cluster_ip()
            && cluster_ip.is_due(self.all(), excluded)
        {
            return Some(cluster_ip.endpoint.clone());
        }
        let is_allowed = |endpoint: &Endpoint| !excluded.contains(&endpoint.address);
        let is_fit = |endpoint: &Endpoint| is_allowed(endpoint) && !endpoint.is_ejected();
        let choose = || {
            self.choose(choice, is_fit)
                .or_else(|| self.choose(choice, is_allowed))
        };
        let Some(affinity) = &self.affinity else {
            return choose();
        };

        let now = Instant::now();
        let mut bindings = lock(&affinity.bindings);
        let endpoint = if let Some(binding) = bindings.get(&client)
            && now - binding.used < affinity.timeout
            && let Some(bound) = self.at(binding.endpoint)
            && is_fit(bound)
        {
            bound.clone()
        } else {
            choose()?
        };
        if bindings.len() < MAX_AFFINITIES || bindings.contains_key(&client) {
            bindings.insert(
                client,
                Binding {
                    endpoint: endpoint.address,
                    used: now,
                },
            );
        }
        Some(endpoint)
    }

    /// What a new connection is to begin with in an outage, if not with the usual choice.
    pub fn first_in_outage(&self) -> Option<Arc<Endpoint>> {
        let cluster_ip = self.open_cluster_ip()?;
        if self.has_affinity() || !cluster_ip.takes_new_connections(self.all()) {
            return None;
        }
        Some(cluster_ip.endpoint.clone())
    }

    /// Drops the affinities that have timed out, and returns how many are left.
    pub fn expire_affinities(&self) -> usize {
        let Some(affinity) = &self.affinity else {
            return 0;
        };
        let mut bindings = lock(&affinity.bindings);
        bindings.retain(|_, binding| binding.used.elapsed() < affinity.timeout);
        bindings.len()
    }

    fn open_cluster_ip(&self) -> Option<&ClusterIp> {
        self.cluster_ip
            .as_ref()
            .filter(|cluster_ip| cluster_ip.is_open())
    }

    fn choose(&self, choice: Choice, will_do: impl Fn(&Endpoint) -> bool) -> Option<Arc<Endpoint>> {
        let chosen = match choice {
            Choice::RoundRobin => self.turns.round_robin(self.all(), will_do),
            Choice::ByLoad => self.turns.by_load(self.all(), will_do),
        };
        chosen.cloned()
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, net::Ipv4Addr};

    use tokio::time::advance;

    use super::*;
    use crate::core::model::Plaintext;

    const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const HOUR: Duration = Duration::from_secs(3600);

    /// A set whose endpoints have the ports from 0 up.
    fn set(count: u16, affinity: Option<Duration>) -> EndpointSet {
        let listed = (0..count).map(|port| ((CLIENT, port).into(), Peer::Plain(Plaintext::Off)));
        let backend = Backend {
            name: "web".into(),
            endpoints: Ok(listed.collect()),
            affinity,
        };
        EndpointSet::new(backend, None, |(address, peer)| {
            Arc::new(Endpoint::new(address, peer))
        })
    }

    fn pick(set: &EndpointSet, choice: Choice) -> u16 {
        set.pick(CLIENT, choice, &[]).unwrap().address.port()
    }

    fn picked(set: &EndpointSet, choice: Choice) -> Vec<u16> {
        BTreeSet::from_iter((0..200).map(|_| pick(set, choice)))
            .into_iter()
            .collect()
    }

    #[tokio::test(start_paused = true)]
    async fn an_ejected_endpoint_is_passed_over_until_its_time_is_up_or_all_are_ejected() {
        for choice in [Choice::RoundRobin, Choice::ByLoad] {
            let set = set(3, None);
            set.all()[1].eject();
            assert_eq!(picked(&set, choice), [0, 2]);
            advance(Duration::from_secs(2)).await;
            assert_eq!(picked(&set, choice), [0, 1, 2]);
            for endpoint in set.all() {
                endpoint.eject();
            }
            assert_eq!(picked(&set, choice), [0, 1, 2]);
        }
    }

    #[test]
    fn the_endpoints_that_fail_get_under_one_percent_however_many_they_are() {
        for (count, failing) in [(2, 1), (3, 1), (10, 5), (10, 9), (100, 50), (100, 99)] {
            let set = set(count, None);
            let is_failed = || {
                let endpoint = set.pick(CLIENT, Choice::ByLoad, &[]).unwrap();
                let is_failing = endpoint.address.port() < failing;
                let mut in_flight = endpoint.load.start_request();
                if is_failing {
                    in_flight.fail()
                } else {
                    in_flight.answer()
                }
                is_failing
            };
            let outcomes: Vec<_> = std::iter::repeat_with(is_failed).take(20_000).collect();
            let failures = outcomes[10_000..]
                .iter()
                .filter(|is_failed| **is_failed)
                .count();
            assert!(
                (1..100).contains(&failures),
                "{failing} of {count}: {failures} of 10,000"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn affinity_lasts_for_the_services_timeout_from_the_last_use() {
        let set = set(2, Some(3 * HOUR));
        let bound = pick(&set, Choice::RoundRobin);
        for _ in 0..3 {
            advance(2 * HOUR).await;
            assert_eq!(set.expire_affinities(), 1);
            assert_eq!(picked(&set, Choice::RoundRobin), [bound]);
        }
        advance(3 * HOUR).await;
        assert_eq!(set.expire_affinities(), 0);
        assert_ne!(pick(&set, Choice::RoundRobin), bound);
    }

    #[tokio::test(start_paused = true)]
    async fn an_ejection_moves_an_affinity_for_good() {
        let set = set(2, Some(HOUR));
        let bound = pick(&set, Choice::ByLoad);
        set.all()[usize::from(bound)].eject();
        assert_eq!(picked(&set, Choice::ByLoad), [1 - bound]);
        advance(Duration::from_secs(60)).await;
        assert_eq!(picked(&set, Choice::ByLoad), [1 - bound]);
    }
}
