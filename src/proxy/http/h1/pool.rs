//! One HTTP/1 client's upstreams: the one in use, and the idle ones.
//!
//! Each idle one takes up a slot of its server, which the client would not do without the proxy. So a
//! client keeps only as many as it uses often enough, and none for long.

use std::{
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use tokio::{sync::SemaphorePermit, time::Instant};

use crate::{
    core::model::TlsStatus,
    proxy::{
        lb::{
            Choice, Endpoint, EndpointSet, IDLE_TIMEOUT, PooledConn, ServiceClient,
            is_worth_a_connect, least_loaded,
        },
        transport::{Leg, Timer},
    },
};

/// How many idle upstreams one client may have.
const MAX_IDLE: usize = 7;
/// With this many upstreams to one Service, even a busy client keeps to them, or a large Service
/// would cost a connect for nearly every request.
const ENOUGH_UPSTREAMS: usize = 4;
/// A busy client that has enough upstreams still sends one request in this many to any endpoint.
const BUSY_EXPLORE_ONE_IN: u32 = 64;
/// A client that asks too seldom to keep an idle upstream does so for one request in this many.
const QUIET_EXPLORE_ONE_IN: u32 = 8;
/// An upstream this old and this much used is not kept idle. Busy clients would otherwise
/// hold every slot of a small server for ever, while others wait in its backlog.
const RETIREMENT_AGE: Duration = Duration::from_secs(3);
const RETIREMENT_USES: u32 = 100;

pub struct H1Pool<'a> {
    service: &'a ServiceClient<'a>,
    current: Option<H1Conn>,
    idle: IdleUpstreams<'a>,
    last_switch: Option<Instant>,
}

/// The outcome of choosing an endpoint.
pub enum Switched {
    /// The current upstream leads to the chosen endpoint.
    Open,
    /// There is no upstream to the chosen endpoint, with which the dial is to begin.
    MustDial(Option<Arc<Endpoint>>),
}

/// An upstream of an HTTP/1 client.
pub struct H1Conn {
    pooled: PooledConn,
    /// The Service port from which the endpoint was last chosen.
    pub backend: Arc<str>,
    opened: Instant,
    uses: u32,
}

#[derive(Default)]
pub struct IdleUpstreams<'a> {
    /// The one that has been idle longest comes first.
    all: Vec<IdleUpstream<'a>>,
    timer: Timer,
}

struct IdleUpstream<'a> {
    conn: H1Conn,
    expires: Instant,
    _descriptor: SemaphorePermit<'a>,
}

impl<'a> H1Pool<'a> {
    pub fn new(service: &'a ServiceClient<'a>) -> Self {
        Self {
            service,
            current: None,
            idle: IdleUpstreams::default(),
            last_switch: None,
        }
    }

    pub fn current(&self) -> Option<&H1Conn> {
        self.current.as_ref()
    }

    pub fn parts(&mut self) -> (Option<&H1Conn>, &mut IdleUpstreams<'a>) {
        (self.current.as_ref(), &mut self.idle)
    }

    pub fn set_current(&mut self, conn: H1Conn) {
        // After a failed connect, the new upstream may lead where an idle one does.
        self.idle.take(conn.endpoint());
        self.current = Some(conn);
    }

    /// Counts a request for the current upstream.
    pub fn use_current(&mut self) -> Option<&H1Conn> {
        let conn = self.current.as_mut()?;
        conn.uses = conn.uses.saturating_add(1);
        Some(conn)
    }

    /// Closes the current upstream, and drops whatever was still queued for it.
    pub fn close_current(&mut self) {
        self.current = None;
    }

    /// Makes the current upstream idle, if it is worth keeping and there is room.
    pub fn retire_current(&mut self, idle_since: Instant) {
        let Some(conn) = self.current.take() else {
            return;
        };
        let is_old = conn.uses >= RETIREMENT_USES && idle_since - conn.opened >= RETIREMENT_AGE;
        if is_old || !conn.endpoint().is_listed() {
            return;
        }
        if self.idle.all.len() == MAX_IDLE {
            self.idle.all.remove(0);
        }
        if let Some(descriptor) = self.service.upstream_budget.try_spare() {
            let expires = idle_since + IDLE_TIMEOUT;
            self.idle.all.push(IdleUpstream {
                conn,
                expires,
                _descriptor: descriptor,
            });
        }
    }

    /// Chooses an endpoint of `set`, and makes an open upstream to it the current one, if there is
    /// such. Either way, the current one leads nowhere else afterwards.
    pub fn switch(&mut self, set: &EndpointSet, idle_since: Instant) -> Switched {
        let now = Instant::now();
        if now - idle_since >= IDLE_TIMEOUT {
            self.current = None;
        }
        self.idle.all.retain(|idle| now < idle.expires);
        let interval = match self.last_switch {
            Some(last) => now - last,
            None => Duration::MAX,
        };
        self.last_switch = Some(now);
        let chosen = self.choose(set, interval);
        let stays = matches!((&self.current, &chosen), (Some(conn), Some(endpoint)) if conn.leads_to(endpoint));
        if !stays {
            let idle = match &chosen {
                Some(endpoint) => self.idle.take(endpoint),
                None => None,
            };
            self.retire_current(idle_since);
            self.current = idle;
        }
        if self.current.is_none() {
            return Switched::MustDial(chosen);
        }
        self.keep_current_for(set);
        Switched::Open
    }

    /// Notes that the current upstream now serves `set`, which has its endpoint.
    pub fn keep_current_for(&mut self, set: &EndpointSet) {
        if let Some(conn) = &mut self.current
            && conn.backend != set.name
        {
            conn.backend = set.name.clone();
        }
    }

    /// Makes the idle upstream to `endpoint` the current one, and returns whether there is one.
    pub fn take_idle(&mut self, set: &EndpointSet, endpoint: &Endpoint) -> bool {
        let idle = self.idle.take(endpoint);
        self.current = idle.map(|conn| H1Conn {
            backend: set.name.clone(),
            ..conn
        });
        self.current.is_some()
    }

    /// Chooses by load, but among the open upstreams if a client with this `interval` between its
    /// requests has enough of them.
    fn choose(&self, set: &EndpointSet, interval: Duration) -> Option<Arc<Endpoint>> {
        let picked = set.pick(self.service.ip, Choice::ByLoad, &[])?;
        // The one that has been idle longest comes first, so equals take turns.
        let open = || {
            self.idle
                .all
                .iter()
                .map(|idle| &idle.conn)
                .chain(&self.current)
        };
        if set.has_affinity() || open().any(|conn| conn.leads_to(&picked)) {
            return Some(picked);
        }
        // Each upstream should be used twice within the time for which it is kept.
        let enough =
            (IDLE_TIMEOUT.div_duration_f64(interval) as usize / 2).clamp(1, ENOUGH_UPSTREAMS);
        let explore_one_in = if enough == 1 {
            QUIET_EXPLORE_ONE_IN
        } else {
            BUSY_EXPLORE_ONE_IN
        };
        let connected: Vec<_> = open()
            .map(|conn| &conn.pooled.endpoint)
            .filter(|endpoint| set.has(endpoint) && !endpoint.is_ejected())
            .collect();
        if connected.len() < enough || fastrand::u32(..explore_one_in) == 0 {
            return Some(picked);
        }
        let kept = connected[least_loaded(connected.iter().copied())?];
        if is_worth_a_connect(&picked, kept) {
            Some(picked)
        } else {
            Some(kept.clone())
        }
    }
}

impl H1Conn {
    pub fn new(pooled: PooledConn, set: &EndpointSet) -> Self {
        let backend = set.name.clone();
        Self {
            pooled,
            backend,
            opened: Instant::now(),
            uses: 0,
        }
    }

    pub fn leg(&self) -> &Leg {
        &self.pooled.upstream.leg
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.pooled.endpoint
    }

    pub fn tls_status(&self) -> Option<&TlsStatus> {
        self.pooled.upstream.tls_status.as_ref()
    }

    pub fn is_unused(&self) -> bool {
        self.uses == 0
    }

    fn leads_to(&self, endpoint: &Endpoint) -> bool {
        std::ptr::eq(self.endpoint(), endpoint)
    }

    /// Whether an idle upstream is still open. Anything that it sends means that it is closing.
    fn is_open(&self, cx: &mut Context) -> bool {
        self.leg().poll_recv(cx, &mut [0]).is_pending()
    }
}

impl IdleUpstreams<'_> {
    /// Closes the upstreams that have expired or that their servers have closed, and has the task woken
    /// when the next one does.
    pub fn close_idle(&mut self, cx: &mut Context) {
        self.all.retain(|idle| idle.conn.is_open(cx));
        while let Some(oldest) = self.all.first() {
            if self.timer.poll_until(cx, oldest.expires).is_pending() {
                return;
            }
            self.all.remove(0);
            if self.all.is_empty() {
                *self = Self::default();
            }
        }
    }

    fn take(&mut self, endpoint: &Endpoint) -> Option<H1Conn> {
        let index = self
            .all
            .iter()
            .position(|idle| idle.conn.leads_to(endpoint))?;
        let conn = self.all.remove(index).conn;
        if !conn.is_open(&mut Context::from_waker(Waker::noop())) {
            return None;
        }
        Some(conn)
    }
}
