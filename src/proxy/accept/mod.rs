//! The client's side of a connection, from the accept until it has an upstream or is refused.
//! Both directions use it.

mod client;
mod handshake;
mod port;

use std::{net::SocketAddr, sync::Arc};

pub use client::{Abort, ClientConn, Established, drain_grace};
pub use port::PortConfig;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{
    core::{decide::Decision, model::Direction},
    proxy::{
        telemetry::ConnInfo,
        transport::{Socket, UpstreamBudget},
    },
};

/// A connection that a listener has just accepted.
pub struct Accepted {
    pub socket: Socket,
    pub addresses: Addresses,
}

/// Where a connection has come from, and where it has come in.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub client: SocketAddr,
    pub listener: SocketAddr,
}

/// The room that there is for connections, of both directions.
#[derive(Clone)]
pub struct ConnLimit {
    /// One for each connection.
    pub permits: Arc<Semaphore>,
    /// Lends further ones.
    pub budget: Arc<UpstreamBudget>,
    pub open: TaskTracker,
}

/// Counts a connection against the limit, and makes the drain wait for it, until it is dropped.
pub struct ConnPermit {
    _limit: OwnedSemaphorePermit,
    _drain: TaskTrackerToken,
}

impl ConnLimit {
    pub fn try_admit(&self) -> Option<ConnPermit> {
        let own = self.permits.clone().try_acquire_owned().ok();
        let limit = own.or_else(|| self.budget.try_lend())?;
        Some(ConnPermit {
            _limit: limit,
            _drain: self.open.token(),
        })
    }
}

impl Accepted {
    /// The address that the socket is bound to.
    pub fn local_address(&self) -> SocketAddr {
        self.socket
            .tcp()
            .local_address()
            .unwrap_or(self.addresses.listener)
    }

    /// The address that the client dialled before it was redirected.
    pub fn original_destination(&self) -> SocketAddr {
        let original = self
            .socket
            .tcp()
            .original_destination(self.addresses.listener.ip());
        original.unwrap_or_else(|| self.local_address())
    }
}

impl Addresses {
    /// Completes what is fixed about the connection, for its record.
    pub fn info(
        self,
        direction: Direction,
        destination: SocketAddr,
        decision: Decision,
    ) -> ConnInfo {
        ConnInfo {
            direction,
            client: self.client,
            listener: self.listener,
            destination,
            decision,
        }
    }
}
