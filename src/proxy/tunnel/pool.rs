//! The idle tunnels that one worker has dialled, and keeps for later connections.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io::ErrorKind,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use tokio::{task::spawn_local, time::timeout};

use super::ReuseWindow;
use crate::{
    core::{model::TunnelPort, wire::tunnel::Stage},
    proxy::transport::{FramedTunnel, IdlePermit, Socket, TunnelStream, UpstreamBudget},
};

/// How long a tunnel's server may take to end a connection that the client has closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct TunnelPool {
    budget: Arc<UpstreamBudget>,
    /// The idle tunnels to each target. The newest comes last and is used first, so that the
    /// tunnels of a past burst can expire.
    idle: RefCell<HashMap<SocketAddr, Vec<IdleTunnel>>>,
    is_closed: Cell<bool>,
}

/// Where a tunnel leads, and for how long it may be reused.
pub struct TunnelInfo {
    /// The one port of one pod to which all of the tunnel's connections go.
    pub target: SocketAddr,
    pub peer_identity: Arc<str>,
    /// The port by which the tunnel has entered that pod.
    pub port: TunnelPort,
    pub reuse_window: ReuseWindow,
    /// An upper bound on the round trip to the peer, as it was when the tunnel was opened.
    pub round_trip: Duration,
}

/// A tunnel that belongs to a pool.
pub struct PooledTunnel {
    pub tunnel: Rc<FramedTunnel>,
    pub info: Box<TunnelInfo>,
}

struct IdleTunnel {
    pooled: PooledTunnel,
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

    /// Makes the socket for the connection that `pooled` has just opened. When that socket is
    /// dropped, the tunnel returns to this pool if it can carry another connection.
    pub fn lend(self: &Rc<Self>, pooled: PooledTunnel) -> Socket {
        let PooledTunnel { tunnel, info } = pooled;
        let pool = self.clone();
        let return_to_pool = move |tunnel| pool.check_in(PooledTunnel { tunnel, info });
        TunnelStream::pooled(tunnel, Box::new(return_to_pool)).into()
    }

    /// Takes the newest usable tunnel to `target` that `is_fit`, and closes any newer ones.
    pub fn check_out(
        &self,
        target: SocketAddr,
        is_fit: impl Fn(&TunnelInfo) -> bool,
    ) -> Option<PooledTunnel> {
        let mut by_target = self.idle.borrow_mut();
        let tunnels = by_target.get_mut(&target)?;
        while let Some(idle) = tunnels.pop() {
            if idle.is_usable() && is_fit(&idle.pooled.info) {
                return Some(idle.pooled);
            }
        }
        None
    }

    /// Closes the idle tunnels to `target`, since one of them has proved stale.
    pub fn evict(&self, target: SocketAddr) {
        self.idle.borrow_mut().remove(&target);
    }

    /// Closes the tunnels that have expired, or that their servers have closed.
    pub fn sweep(&self) {
        self.idle.borrow_mut().retain(|_, tunnels| {
            tunnels.retain(IdleTunnel::is_usable);
            !tunnels.is_empty()
        });
    }

    /// Closes the idle tunnels. From now on this worker keeps none, as a client or as a server.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.idle.take();
    }

    /// Reserves room for one more idle tunnel, as a client or as a server.
    pub fn try_permit(&self) -> Option<IdlePermit> {
        if self.is_closed.get() {
            return None;
        }
        self.budget.try_idle_tunnel()
    }

    /// Takes back a tunnel whose connection the client has closed. The tunnel becomes idle once
    /// the server has ended that connection too.
    fn check_in(self: Rc<Self>, pooled: PooledTunnel) {
        if pooled.info.reuse_window.has_expired() {
            return;
        }
        let Some(permit) = self.try_permit() else {
            return;
        };
        if pooled.tunnel.stage() == Stage::Over {
            return self.add_idle(pooled, permit);
        }
        spawn_local(async move {
            match timeout(CLOSE_TIMEOUT, pooled.tunnel.last_frame()).await {
                Ok(Ok(())) => self.add_idle(pooled, permit),
                // Bytes for a closed connection draw a reset, as they would from a socket.
                Ok(Err(error)) if error.kind() == ErrorKind::ConnectionAborted => {
                    pooled.tunnel.abort();
                }
                Ok(Err(_)) | Err(_) => {}
            }
        });
    }

    fn add_idle(&self, pooled: PooledTunnel, permit: IdlePermit) {
        let target = pooled.info.target;
        let idle = IdleTunnel {
            pooled,
            _permit: permit,
        };
        if !self.is_closed.get() && idle.is_usable() {
            self.idle.borrow_mut().entry(target).or_default().push(idle);
        }
    }
}

impl IdleTunnel {
    fn is_usable(&self) -> bool {
        let PooledTunnel { tunnel, info } = &self.pooled;
        !info.reuse_window.has_expired() && tunnel.is_free(&mut Context::from_waker(Waker::noop()))
    }
}
