//! The endpoints of one Service port, and the choice among them.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::h2c::Links;
use crate::{
    model::{Peer, Unserved, lock},
    route::{Backend, Load},
};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MOST_AFFINITIES: usize = 65_536;

pub struct Endpoint {
    pub address: SocketAddr,
    pub peer: Peer,
    pub load: Arc<Load>,
    pub links: Links,
    /// Whether new requests may still go to it.
    pub is_listed: AtomicBool,
    /// Saves healthy endpoints the lock.
    has_failed: AtomicBool,
    failure: Mutex<Option<Failure>>,
}

struct Failure {
    at: Instant,
    pause: Duration,
    what: Unserved,
}

pub struct Pool {
    pub name: Arc<str>,
    /// Never an empty list.
    pub endpoints: Result<Vec<Arc<Endpoint>>, String>,
    affinity: Option<(Duration, Arc<Affinities>)>,
    turn: AtomicUsize,
}

/// Each client's endpoint, and when it last went there.
type Affinities = Mutex<HashMap<IpAddr, (Arc<Endpoint>, Instant)>>;

/// How to choose where affinity does not.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// For whole connections, whose load is not known.
    InTurn,
    ByLoad,
    /// By load, and among these if they will do.
    Among(&'a [Arc<Endpoint>]),
}

impl Endpoint {
    pub fn new(address: SocketAddr, peer: Peer) -> Self {
        let (load, links, has_failed, failure) = Default::default();
        Self { address, peer, load, links, is_listed: true.into(), has_failed, failure }
    }

    pub fn has_connected(&self) {
        if self.has_failed.swap(false, Relaxed) {
            *lock(&self.failure) = None;
        }
    }

    /// Each failure after a pause doubles the next. Those within one are the same failure.
    pub fn set_aside(&self, what: Unserved) {
        let (at, mut failure) = (Instant::now(), lock(&self.failure));
        let pause = match &*failure {
            None => FIRST_PAUSE,
            Some(last) if at < last.at + last.pause => last.pause,
            Some(last) => LONGEST_PAUSE.min(last.pause * 2),
        };
        *failure = Some(Failure { at, pause, what });
        self.has_failed.store(true, Relaxed);
    }

    pub fn failure_since(&self, then: Instant) -> Option<Unserved> {
        lock(&self.failure).as_ref().filter(|it| it.at >= then).map(|it| it.what.clone())
    }

    fn is_aside(&self) -> bool {
        self.has_failed.load(Relaxed)
            && lock(&self.failure).as_ref().is_some_and(|it| it.at.elapsed() < it.pause)
    }
}

impl Pool {
    /// `endpoint` gives what is known of each already.
    pub fn new(
        backend: Backend,
        earlier: Option<&Self>,
        endpoint: impl FnMut((SocketAddr, Peer)) -> Arc<Endpoint>,
    ) -> Self {
        let affinities = || earlier.and_then(|it| it.affinity.as_ref()).map(|it| it.1.clone());
        Self {
            name: backend.name.into(),
            endpoints: backend.endpoints.map(|all| all.into_iter().map(endpoint).collect()),
            affinity: backend.affinity.map(|span| (span, affinities().unwrap_or_default())),
            // Sidecars that start together must not all begin with the same pod.
            turn: earlier
                .map_or_else(|| fastrand::usize(..1 << 20), |it| it.turn.load(Relaxed))
                .into(),
        }
    }

    pub fn has_affinity(&self) -> bool {
        self.affinity.is_some()
    }

    pub fn all(&self) -> &[Arc<Endpoint>] {
        self.endpoints.as_deref().unwrap_or_default()
    }

    /// Its endpoints are in address order.
    pub fn has(&self, endpoint: &Endpoint) -> bool {
        let found = self.all().binary_search_by_key(&endpoint.address, |it| it.address);
        found.is_ok_and(|index| std::ptr::eq(&*self.all()[index], endpoint))
    }

    /// One that is not among `tried`. Those set aside come last, since a try beats a refusal.
    pub fn pick(
        &self,
        client: IpAddr,
        choice: Choice,
        tried: &[SocketAddr],
    ) -> Option<Arc<Endpoint>> {
        let is_untried = |it: &Endpoint| !tried.contains(&it.address);
        let is_fit = |it: &Endpoint| is_untried(it) && !it.is_aside();
        let choose = || {
            let near = if let Choice::Among(near) = choice {
                self.choose(near, choice, is_fit)
            } else {
                None
            };
            near.or_else(|| self.choose(self.all(), choice, is_fit))
                .or_else(|| self.choose(self.all(), choice, is_untried))
        };
        let Some((span, affinities)) = &self.affinity else { return choose() };
        let (now, mut affinities) = (Instant::now(), lock(affinities));
        let bound = affinities
            .get(&client)
            .filter(|(it, used)| now - *used < *span && self.has(it) && is_fit(it));
        let endpoint = bound.map(|it| it.0.clone()).or_else(choose)?;
        if affinities.len() < MOST_AFFINITIES || affinities.contains_key(&client) {
            affinities.insert(client, (endpoint.clone(), now));
        }
        Some(endpoint)
    }

    pub fn forget_idle(&self) {
        if let Some((span, affinities)) = &self.affinity {
            lock(affinities).retain(|_, (it, used)| used.elapsed() < *span && self.has(it));
        }
        self.all().iter().for_each(|it| it.links.close_idle());
    }

    fn choose(
        &self,
        among: &[Arc<Endpoint>],
        choice: Choice,
        will_do: impl Fn(&Endpoint) -> bool,
    ) -> Option<Arc<Endpoint>> {
        let fit = || among.iter().filter(|it| will_do(it));
        if matches!(choice, Choice::InTurn) {
            return fit().nth(self.turn.fetch_add(1, Relaxed).checked_rem(fit().count())?).cloned();
        }
        let [one, other] = two_of(among)
            .filter(|pair| pair.iter().all(|it| will_do(it)))
            .or_else(|| two_of(&fit().collect::<Vec<_>>()).map(|pair| pair.map(|it| *it)))?;
        // Always taking the better would send all of a light load to one pod.
        Some(
            if fastrand::f64() < one.load.share_against(&other.load) { one } else { other }.clone(),
        )
    }
}

/// Two at random, which differ unless there is only one.
fn two_of<T>(all: &[T]) -> Option<[&T; 2]> {
    let first = fastrand::choice(0..all.len())?;
    let step = fastrand::choice(1..all.len()).unwrap_or(0);
    Some([&all[first], &all[(first + step) % all.len()]])
}
