//! One h2c client's upstreams, and the choice among them.
//!
//! A dial belongs to the pool. It goes on when the stream that caused it is cancelled, and any
//! stream may use it.

use std::{mem, net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use tokio::{sync::SemaphorePermit, time::Instant};

use super::{
    conn::{H2Conn, StreamPermit},
    failures::DialFailures,
    queue::{Queue, Reservation, SLOW_DIAL},
};
use crate::{
    core::{model::ConnectError, switch::UpstreamId},
    io::pki::Alpn,
    proxy::{
        http::NewUpstream,
        lb::{
            Choice, Dial, Endpoint, EndpointSet, IDLE_TIMEOUT, ServiceClient, is_worth_a_connect,
            least_loaded,
        },
    },
};

/// How many upstreams that take streams one client may have, in all and to one endpoint.
pub const MAX_CONNS: usize = 128;
const MAX_CONNS_PER_ENDPOINT: usize = 32;
/// How many upstreams one client may have, counting those that only finish their streams.
const MAX_WITH_CLOSING: usize = 1024;
/// With this many upstreams to one Service, a client keeps to them while they have room.
const ENOUGH_CONNS: usize = 32;
/// An upstream with no stream for this long is closed at the next tick.
const MAX_IDLE: Duration = Duration::from_secs(30);

pub struct H2Pool<'a> {
    service: &'a ServiceClient<'a>,
    pub(super) conns: Vec<Rc<H2Conn>>,
    /// One for each connection but the first.
    descriptors: Vec<SemaphorePermit<'a>>,
    /// The connections that nothing drives yet.
    new: Vec<(Rc<H2Conn>, NewUpstream<'a>)>,
    /// The upstream that was dialled before the first request, until that has come.
    early: Option<Rc<H2Conn>>,
    pub(super) reserved: Vec<Reservation>,
    pub(super) queues: Vec<Queue>,
    pub(super) failures: DialFailures,
    last_tick: Instant,
}

/// Where a stream stands that has only just come.
pub enum Placement {
    Ready(StreamPermit),
    Dialling(Rc<H2Conn>),
    Queued,
}

/// Whether a stream can do without a further connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Spare,
    Needed,
}

impl<'a> H2Pool<'a> {
    pub fn new(service: &'a ServiceClient<'a>) -> Self {
        Self {
            service,
            conns: Vec::new(),
            descriptors: Vec::new(),
            new: Vec::new(),
            early: None,
            reserved: Vec::new(),
            queues: Vec::new(),
            failures: DialFailures::default(),
            last_tick: Instant::now(),
        }
    }

    /// The connection that the switch knows by `id`.
    pub fn find(&self, id: UpstreamId) -> Option<&Rc<H2Conn>> {
        self.conns.iter().find(|conn| conn.id() == Some(id))
    }

    /// Whether a connection is being made, and none has been.
    pub fn is_awaiting_first_server(&self) -> bool {
        !self.conns.is_empty() && self.conns.iter().all(|conn| conn.is_connecting())
    }

    /// Whether a connection is about to give back its descriptor.
    pub(super) fn is_making_room(&self) -> bool {
        self.conns.iter().any(|conn| conn.is_about_to_close())
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// Takes over the upstream that was dialled before the client spoke.
    pub fn adopt(&mut self, upstream: NewUpstream<'a>) {
        self.early = Some(self.add(upstream));
    }

    /// The connections that have been begun since the last call. The caller is to drive them.
    pub fn take_new(&mut self) -> Vec<(Rc<H2Conn>, NewUpstream<'a>)> {
        mem::take(&mut self.new)
    }

    /// Takes out a connection that has ended. `failure` says why it has never served.
    pub fn remove(&mut self, conn: &Rc<H2Conn>, failure: Option<ConnectError>) {
        conn.retire();
        self.conns.retain(|other| !Rc::ptr_eq(other, conn));
        if matches!(&self.early, Some(early) if Rc::ptr_eq(early, conn)) {
            self.early = None;
        }
        self.descriptors
            .truncate(self.conns.len().saturating_sub(1));
        if let Some(failure) = failure {
            self.failures.add(conn.endpoint.address, failure);
        }
    }

    /// When [`Self::tick`] is due, if it has anything to do.
    pub fn next_tick(&self) -> Option<Instant> {
        let interval = if self.has_waiters() {
            SLOW_DIAL
        } else if self.conns.is_empty() {
            return None;
        } else if self.early.is_some() {
            IDLE_TIMEOUT
        } else {
            MAX_IDLE
        };
        Some(self.last_tick + interval)
    }

    /// Closes idle upstreams, and shows the waiting streams the latest endpoints.
    pub fn tick(&mut self, now: Instant) {
        self.last_tick = now;
        if let Some(early) = &self.early
            && now - early.began >= IDLE_TIMEOUT
        {
            if early.is_idle() {
                early.retire();
            }
            self.early = None;
        }
        for conn in self.conns.iter().filter(|conn| !conn.is_connecting()) {
            let is_idle = conn.idle_for(now) >= MAX_IDLE;
            if is_idle && conn.is_closing() && conn.is_blocked() {
                conn.abort();
            } else if is_idle || !conn.endpoint.is_listed() {
                conn.retire();
            }
        }
        for queue in &mut self.queues {
            queue.set = self.service.latest(&queue.set);
        }
    }

    pub(super) fn place(&mut self, set: &Arc<EndpointSet>, avoid: Option<SocketAddr>) -> Placement {
        if self.queues.iter().any(|queue| queue.set.name == set.name) {
            return Placement::Queued;
        }
        let Some(picked) = self
            .take_early_endpoint(set)
            .or_else(|| self.pick(set, avoid, None))
        else {
            return Placement::Queued;
        };
        if let Some(permit) = self.to(&picked).find_map(H2Conn::try_acquire) {
            return Placement::Ready(permit);
        }
        if let Some(dialling) = self.to(&picked).find(|conn| conn.is_connecting()) {
            return Placement::Dialling(dialling.clone());
        }
        let is_full = self.to(&picked).any(|conn| !conn.is_closing());
        if (is_full || self.within(set).count() >= ENOUGH_CONNS)
            && let Some(other) = self.with_room(set, &picked, avoid)
            && !is_worth_a_connect(&picked, &other.endpoint)
            && let Some(permit) = other.try_acquire()
        {
            return Placement::Ready(permit);
        }
        match self.dial(set, picked, Need::Spare) {
            Some(conn) => Placement::Dialling(conn),
            None => Placement::Queued,
        }
    }

    /// The endpoint of the early upstream, for the first request to `set`. It was chosen as that
    /// request's endpoint would be.
    fn take_early_endpoint(&mut self, set: &EndpointSet) -> Option<Arc<Endpoint>> {
        let endpoint = self.early.as_ref()?.endpoint.clone();
        if !set.has(&endpoint) {
            return None;
        }
        self.early = None;
        Some(endpoint)
    }

    /// Chooses an endpoint. For a stream that has waited `since` some time, it leaves out those
    /// that have failed in that time, and gives none once too many have.
    pub(super) fn pick(
        &self,
        set: &EndpointSet,
        avoid: Option<SocketAddr>,
        since: Option<Instant>,
    ) -> Option<Arc<Endpoint>> {
        let ruled_out = match since {
            Some(since) => self.failures.ruled_out(set, since)?,
            None => Vec::new(),
        };
        let shunned: Vec<_> = self
            .failures
            .recent()
            .chain(avoid)
            .chain(ruled_out.clone())
            .collect();
        let pick = |excluded| set.pick(self.service.ip, Choice::ByLoad, excluded);
        pick(&shunned).or_else(|| pick(&ruled_out))
    }

    /// A connection with room: to `picked` if there is one, or else to the least loaded endpoint
    /// of `set` that may stand in for it.
    pub(super) fn with_room<'s>(
        &'s self,
        set: &'s EndpointSet,
        picked: &'s Endpoint,
        avoid: Option<SocketAddr>,
    ) -> Option<&'s Rc<H2Conn>> {
        let own = self.to(picked).find(|conn| conn.has_room());
        if own.is_some() || set.has_affinity() {
            return own;
        }
        let others = self
            .within(set)
            .filter(|conn| Some(conn.endpoint.address) != avoid);
        let others: Vec<_> = others.filter(|conn| conn.has_room()).collect();
        Some(others[least_loaded(others.iter().map(|conn| &conn.endpoint))?])
    }

    /// Begins a connection to `endpoint`, if the limits allow.
    pub(super) fn dial(
        &mut self,
        set: &EndpointSet,
        endpoint: Arc<Endpoint>,
        need: Need,
    ) -> Option<Rc<H2Conn>> {
        // A server that does not read would only fill the buffers of one more.
        let is_blocked = self
            .to(&endpoint)
            .any(|conn| conn.is_blocked() && !conn.is_closing());
        let open = self.to(&endpoint).filter(|conn| !conn.is_closing()).count();
        if is_blocked || open >= MAX_CONNS_PER_ENDPOINT {
            return None;
        }
        if !self.conns.is_empty() {
            let budget = self.service.upstream_budget;
            let in_all = self.conns.iter().filter(|conn| !conn.is_closing()).count();
            let descriptor = match need {
                _ if in_all >= MAX_CONNS || self.conns.len() >= MAX_WITH_CLOSING => None,
                Need::Spare => budget.try_spare(),
                Need::Needed => budget.try_needed(),
            };
            let Some(descriptor) = descriptor else {
                let idle = self
                    .conns
                    .iter()
                    .find(|conn| conn.is_idle() && !conn.is_blocked());
                if need == Need::Needed
                    && !self.is_making_room()
                    && let Some(idle) = idle
                {
                    idle.retire();
                }
                return None;
            };
            self.descriptors.push(descriptor);
        }
        let timeout = set.timeout(&endpoint, self.service.connector.timeout);
        let dial = Dial::new(self.service, endpoint, Alpn::Http2, timeout);
        Some(self.add(NewUpstream::Dial(dial)))
    }

    fn add(&mut self, upstream: NewUpstream<'a>) -> Rc<H2Conn> {
        let conn = Rc::new(H2Conn::new(upstream.endpoint().clone()));
        self.conns.push(conn.clone());
        self.new.push((conn.clone(), upstream));
        conn
    }

    pub(super) fn to<'s>(&'s self, endpoint: &'s Endpoint) -> impl Iterator<Item = &'s Rc<H2Conn>> {
        self.conns
            .iter()
            .filter(move |conn| std::ptr::eq(&*conn.endpoint, endpoint))
    }

    pub(super) fn within<'s>(
        &'s self,
        set: &'s EndpointSet,
    ) -> impl Iterator<Item = &'s Rc<H2Conn>> {
        self.conns.iter().filter(|conn| set.has(&conn.endpoint))
    }
}
