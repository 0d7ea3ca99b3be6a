//! The tunnels that one worker has dialled, and keeps for their next connections.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use tokio::{task::spawn_local, time::timeout};

use super::Term;
use crate::{
    core::{model::TunnelPort, wire::tunnel::Stage},
    proxy::transport::{FramedTunnel, IdlePermit, Socket, UpstreamBudget},
};

/// How long a tunnel's server may take to end a connection that the client has closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct TunnelPool {
    budget: Arc<UpstreamBudget>,
    /// The latest comes last and is used first, so that those of a past burst can expire.
    idle: RefCell<HashMap<SocketAddr, Vec<IdleTunnel>>>,
    is_closed: Cell<bool>,
}

/// Where a tunnel leads, and for how long.
pub struct Lease {
    /// One port of one pod.
    pub target: SocketAddr,
    pub peer_identity: Arc<str>,
    /// The way by which it has entered that pod.
    pub port: TunnelPort,
    pub term: Term,
    /// An upper bound on the round trip to the peer, as it was when the tunnel was opened.
    pub round_trip: Duration,
}

pub struct KeptTunnel {
    pub tunnel: Rc<FramedTunnel>,
    pub lease: Box<Lease>,
}

struct IdleTunnel {
    kept: KeptTunnel,
    _permit: IdlePermit,
}

impl TunnelPool {
    pub fn new(budget: Arc<UpstreamBudget>) -> Rc<Self> {
        Rc::new(Self {
            budget,
            idle: RefCell::default(),
            is_closed: Cell::new(false),
        })
    }

    /// Has the tunnel under `socket` come here when its connection has ended, if it can carry another.
    pub fn expect_back(self: &Rc<Self>, socket: &Socket, lease: Box<Lease>) {
        if let Some(stream) = socket.tunnel() {
            let pool = self.clone();
            stream.set_keeper(Box::new(move |tunnel| {
                pool.keep(KeptTunnel { tunnel, lease })
            }));
        }
    }

    /// Takes a tunnel to `target`, and closes those on the way that are not `fit`.
    pub fn take(&self, target: SocketAddr, fit: impl Fn(&Lease) -> bool) -> Option<KeptTunnel> {
        let mut idle = self.idle.borrow_mut();
        let tunnels = idle.get_mut(&target)?;
        let mut newest_first = std::iter::from_fn(|| tunnels.pop());
        newest_first
            .find(|idle| idle.is_usable() && fit(&idle.kept.lease))
            .map(|idle| idle.kept)
    }

    /// Closes the idle tunnels to a target at which one has proved stale.
    pub fn forget(&self, target: SocketAddr) {
        self.idle.borrow_mut().remove(&target);
    }

    /// Closes the tunnels that have expired, or that their servers have closed.
    pub fn sweep(&self) {
        self.idle.borrow_mut().retain(|_, tunnels| {
            tunnels.retain(IdleTunnel::is_usable);
            !tunnels.is_empty()
        });
    }

    /// Keeps no tunnel from now on, at either end.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.idle.take();
    }

    /// Room for one more idle tunnel, at either end.
    pub fn try_permit(&self) -> Option<IdlePermit> {
        if self.is_closed.get() {
            None
        } else {
            self.budget.try_idle_tunnel()
        }
    }

    fn keep(self: Rc<Self>, kept: KeptTunnel) {
        let Some(permit) = self.try_permit().filter(|_| !kept.lease.term.has_ended()) else {
            return;
        };
        if kept.tunnel.stage() == Stage::Over {
            return self.park(kept, permit);
        }
        spawn_local(async move {
            match timeout(CLOSE_TIMEOUT, kept.tunnel.freed()).await {
                Ok(Ok(())) => self.park(kept, permit),
                // Bytes for a closed connection draw a reset, as they would from a socket.
                Ok(Err(error)) if error.kind() == std::io::ErrorKind::ConnectionAborted => {
                    kept.tunnel.abort();
                }
                Ok(Err(_)) | Err(_) => {}
            }
        });
    }

    fn park(&self, kept: KeptTunnel, permit: IdlePermit) {
        let idle = IdleTunnel {
            kept,
            _permit: permit,
        };
        if !self.is_closed.get() && idle.is_usable() {
            self.idle
                .borrow_mut()
                .entry(idle.kept.lease.target)
                .or_default()
                .push(idle);
        }
    }
}

impl IdleTunnel {
    fn is_usable(&self) -> bool {
        !self.kept.lease.term.has_ended()
            && self
                .kept
                .tunnel
                .is_free(&mut Context::from_waker(Waker::noop()))
    }
}
