//! One h2c client's upstreams, and the streams that wait for a place on one.
//!
//! A dial belongs to the pool. It goes on when the stream that caused it is cancelled, and any
//! stream may use it.

use std::{collections::VecDeque, mem, net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::{SemaphorePermit, oneshot},
    time::Instant,
};

use super::{
    conn::{H2Conn, StreamPermit},
    failures::DialFailures,
};
use crate::{
    core::model::{CloseCause, ConnectError},
    io::pki::Alpn,
    proxy::{
        http::NewUpstream,
        lb::{
            Choice, Dial, Endpoint, EndpointSet, IDLE_TIMEOUT, QueuedRequest, ServiceClient,
            is_worth_a_connect, least_loaded,
        },
    },
};

/// How many upstreams that take streams one client may have, in all and to one endpoint.
const MAX_CONNS: usize = 128;
const MAX_CONNS_PER_ENDPOINT: usize = 32;
/// How many upstreams one client may have, counting those that only finish their streams.
const MAX_WITH_CLOSING: usize = 1024;
/// With this many upstreams to one Service, a client keeps to them while they have room.
const ENOUGH_CONNS: usize = 32;
/// How long a stream waits for the dial to its own endpoint, before any other with room will do.
/// With no wait, a burst of long streams would all go to the endpoint that connected first. On a
/// network where even the quickest dial is slow, the wait is twice as long as that.
const SLOW_DIAL: Duration = Duration::from_millis(100);
/// An upstream with no stream for this long is closed at the next tick.
const MAX_IDLE: Duration = Duration::from_secs(30);

pub type Admission = Result<StreamPermit, ConnectError>;

pub enum Checkout {
    Ready(StreamPermit),
    /// Dropping the receiver gives up the place in the queue.
    Waiting(oneshot::Receiver<Admission>),
}

pub struct H2Pool<'a> {
    service: &'a ServiceClient<'a>,
    conns: Vec<Rc<H2Conn>>,
    /// One for each connection but the first.
    descriptors: Vec<SemaphorePermit<'a>>,
    /// The connections that nothing drives yet.
    new: Vec<(Rc<H2Conn>, NewUpstream<'a>)>,
    /// The upstream that was dialled before the first request, until that has come.
    early: Option<Rc<H2Conn>>,
    /// The streams that wait for one particular dial.
    reserved: Vec<Reservation>,
    /// The streams that wait for any place, by backend.
    queues: Vec<Queue>,
    failures: DialFailures,
}

struct Waiter {
    since: Instant,
    /// An endpoint that has not taken this stream, and comes last for it.
    avoid: Option<SocketAddr>,
    admit: oneshot::Sender<Admission>,
}

struct Reservation {
    conn: Rc<H2Conn>,
    set: Arc<EndpointSet>,
    waiter: Waiter,
    /// Makes the stream count towards its endpoint already, so that a burst is shared evenly.
    _load: QueuedRequest,
}

struct Queue {
    set: Arc<EndpointSet>,
    waiters: VecDeque<Waiter>,
}

/// Where a stream stands that has only just come.
enum Placement {
    Ready(StreamPermit),
    Dialling(Rc<H2Conn>),
    Queued,
}

/// Whether a stream can do without a further connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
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
        }
    }

    pub fn conns(&self) -> &[Rc<H2Conn>] {
        &self.conns
    }

    /// Takes over the upstream that was dialled before the client spoke.
    pub fn adopt(&mut self, upstream: NewUpstream<'a>) {
        self.early = Some(self.add(upstream));
    }

    /// The connections that have been begun since the last call. The caller is to drive them.
    pub fn take_new(&mut self) -> Vec<(Rc<H2Conn>, NewUpstream<'a>)> {
        mem::take(&mut self.new)
    }

    /// Takes out a connection whose driver has ended.
    pub fn remove(&mut self, conn: &Rc<H2Conn>, outcome: Result<(), ConnectError>) {
        conn.retire();
        self.conns.retain(|other| !Rc::ptr_eq(other, conn));
        if matches!(&self.early, Some(early) if Rc::ptr_eq(early, conn)) {
            self.early = None;
        }
        self.descriptors
            .truncate(self.conns.len().saturating_sub(1));
        if let Err(failure) = outcome {
            self.failures.add(conn.endpoint.address, failure);
        }
    }

    /// Finds a stream a place on an upstream of `set`, or in the queue for one.
    pub fn checkout(&mut self, set: &Arc<EndpointSet>, avoid: Option<SocketAddr>) -> Checkout {
        let avoid = if set.has_affinity() { None } else { avoid };
        let conn = match self.place(set, avoid) {
            Placement::Ready(permit) => return Checkout::Ready(permit),
            Placement::Dialling(conn) => Some(conn),
            Placement::Queued => None,
        };
        let (admit, admission) = oneshot::channel();
        let waiter = Waiter {
            since: Instant::now(),
            avoid,
            admit,
        };
        match conn {
            Some(conn) => self.reserve(conn, set, waiter),
            None => self.enqueue(set, waiter),
        }
        Checkout::Waiting(admission)
    }

    /// Gives the places that have come free to the streams that wait, and dials for the rest.
    pub fn dispatch(&mut self) {
        if self.reserved.is_empty() && self.queues.is_empty() {
            return;
        }
        let now = Instant::now();
        let patience = self.dial_patience();
        let is_over = |reservation: &mut Reservation| {
            !reservation.conn.is_connecting() || now - reservation.conn.began >= patience
        };
        for Reservation {
            conn, set, waiter, ..
        } in Vec::from_iter(self.reserved.extract_if(.., is_over))
        {
            match conn.try_acquire() {
                Some(permit) => _ = waiter.admit.send(Ok(permit)),
                None => self.enqueue(&set, waiter),
            }
        }
        for mut queue in mem::take(&mut self.queues) {
            self.serve(&mut queue, now);
            if !queue.waiters.is_empty() {
                self.queues.push(queue);
            }
        }
    }

    /// How soon [`Self::tick`] is due, if it has anything to do.
    pub fn tick_interval(&self) -> Option<Duration> {
        if !self.reserved.is_empty() || !self.queues.is_empty() {
            return Some(SLOW_DIAL);
        }
        if self.conns.is_empty() {
            None
        } else if self.early.is_some() {
            Some(IDLE_TIMEOUT)
        } else {
            Some(MAX_IDLE)
        }
    }

    /// Closes idle upstreams, and shows the waiting streams the latest endpoints.
    pub fn tick(&mut self, now: Instant) {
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

    fn place(&mut self, set: &Arc<EndpointSet>, avoid: Option<SocketAddr>) -> Placement {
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

    fn reserve(&mut self, conn: Rc<H2Conn>, set: &Arc<EndpointSet>, waiter: Waiter) {
        let load = conn.endpoint.load.queue_request();
        self.reserved.push(Reservation {
            conn,
            set: set.clone(),
            waiter,
            _load: load,
        });
    }

    /// How long a stream waits for the dial to its own endpoint.
    fn dial_patience(&self) -> Duration {
        let quickest = self.conns.iter().filter_map(|conn| conn.setup_time()).min();
        SLOW_DIAL.max(2 * quickest.unwrap_or_default())
    }

    fn enqueue(&mut self, set: &Arc<EndpointSet>, waiter: Waiter) {
        let Some(queue) = self
            .queues
            .iter_mut()
            .find(|queue| queue.set.name == set.name)
        else {
            return self.queues.push(Queue {
                set: set.clone(),
                waiters: [waiter].into(),
            });
        };
        // Behind a stream that goes on waiting, cancelled ones would pile up.
        if queue.waiters.len() == queue.waiters.capacity() {
            queue.waiters.retain(|waiter| !waiter.admit.is_closed());
            queue.waiters.reserve(queue.waiters.len());
        }
        queue.waiters.push_back(waiter);
    }

    /// Admits or refuses the streams of one queue, in order, for as long as that can be done.
    fn serve(&mut self, queue: &mut Queue, now: Instant) {
        while let Some(waiter) = queue.waiters.pop_front() {
            if waiter.admit.is_closed() {
                continue;
            }
            let picked = self.pick(&queue.set, waiter.avoid, Some(waiter.since));
            if let Some(picked) = &picked
                && let Some(conn) = self.dial_worth_waiting_for(picked, now)
            {
                self.reserve(conn, &queue.set, waiter);
                continue;
            }
            match self.admit(&queue.set, &waiter, picked, 1 + queue.waiters.len(), now) {
                Some(admission) => _ = waiter.admit.send(admission),
                None => return queue.waiters.push_front(waiter),
            }
        }
    }

    /// The first dial to `endpoint`, if that is under way and not slow for this network.
    fn dial_worth_waiting_for(&self, endpoint: &Endpoint, now: Instant) -> Option<Rc<H2Conn>> {
        if !self.to(endpoint).all(|conn| conn.is_connecting()) {
            return None;
        }
        let patience = self.dial_patience();
        self.to(endpoint)
            .find(|conn| now - conn.began < patience)
            .cloned()
    }

    /// Decides for the first of `waiting` streams, unless it must wait on.
    fn admit(
        &mut self,
        set: &EndpointSet,
        waiter: &Waiter,
        picked: Option<Arc<Endpoint>>,
        waiting: usize,
        now: Instant,
    ) -> Option<Admission> {
        let pick = |pool: &Self| pool.pick(set, waiter.avoid, Some(waiter.since));
        let is_dialling = |pool: &Self| pool.within(set).any(|conn| conn.is_connecting());
        let open = match &picked {
            Some(picked) => self.with_room(set, picked, waiter.avoid),
            None => self.within(set).find(|conn| conn.has_room()),
        };
        // An endpoint that fails always has room. It is no reason not to dial a sound one.
        let is_good = |conn: &&Rc<H2Conn>| {
            let is_picked = match &picked {
                Some(endpoint) => Arc::ptr_eq(endpoint, &conn.endpoint),
                None => true,
            };
            is_picked || !conn.endpoint.load.is_failing()
        };
        if let Some(conn) = open.filter(is_good) {
            return conn.try_acquire().map(Ok);
        }
        let last_resort = open.cloned();

        let limit = self
            .within(set)
            .filter_map(|conn| conn.stream_limit())
            .max();
        let wanted = match limit {
            Some(limit) => waiting.div_ceil(limit.max(1)).min(MAX_CONNS),
            None => 1,
        };
        let fresh = self
            .within(set)
            .filter(|conn| conn.is_connecting() && !is_slow(conn, now))
            .count();
        for _ in fresh..wanted {
            let is_stuck = |pool: &Self, endpoint: &Endpoint| {
                pool.to(endpoint)
                    .any(|conn| conn.is_connecting() && is_slow(conn, now))
            };
            if let Some(endpoint) = pick(self).filter(|endpoint| !is_stuck(self, endpoint)) {
                self.dial(set, endpoint, Need::Needed);
            }
        }
        if is_dialling(self) {
            return None;
        }
        if let Some(conn) = last_resort {
            return conn.try_acquire().map(Ok);
        }
        let is_busy = self
            .within(set)
            .any(|conn| !conn.is_closing() || conn.is_blocked());
        match picked {
            _ if is_busy => None,
            None => Some(Err(self.failures.give_up(set, waiter.since))),
            // Room is being made.
            Some(_) if self.conns.iter().any(|conn| conn.is_about_to_close()) => None,
            Some(_) => Some(Err(CloseCause::OutOfResources.because(format!(
                "no further upstream to {} fits: a client may have {MAX_CONNS}, and all share the limit on open files",
                set.name
            )))),
        }
    }

    /// Chooses an endpoint. For a stream that has waited `since` some time, it leaves out those
    /// that have failed in that time, and gives none once too many have.
    fn pick(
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
    fn with_room<'s>(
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
    fn dial(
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

    fn to<'s>(&'s self, endpoint: &'s Endpoint) -> impl Iterator<Item = &'s Rc<H2Conn>> {
        self.conns
            .iter()
            .filter(move |conn| std::ptr::eq(&*conn.endpoint, endpoint))
    }

    fn within<'s>(&'s self, set: &'s EndpointSet) -> impl Iterator<Item = &'s Rc<H2Conn>> {
        self.conns.iter().filter(|conn| set.has(&conn.endpoint))
    }
}

fn is_slow(conn: &H2Conn, now: Instant) -> bool {
    now - conn.began >= SLOW_DIAL
}
