//! Sends copies of requests, and drops their responses.
//!
//! A copy leaves once its request is whole, in a task of its own and on a connection that no real
//! request uses. Where there is no room for it, it is dropped: nothing here makes a client wait.

mod conn;
mod kept;

use std::{
    net::IpAddr,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use hyper::{HeaderMap, Request};
pub use kept::KeptBytes;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    task::spawn_local,
};

use crate::{
    core::model::{Limits, MirrorOutcome, lock},
    proxy::{
        connect::{Connector, HopClient},
        lb::{Choice, Endpoint, EndpointSet, ServiceClient},
        telemetry::{ConnRecorder, MirrorRecorder, Telemetry},
        transport::UpstreamBudget,
    },
};

/// How many connections carry copies. Each carries one at a time.
const MAX_CONNS: usize = 256;
/// How many bytes the copies that are on their way may have.
const MAX_BYTES: usize = 16 << 20;

/// What all copies share.
pub struct Mirrors {
    connector: Arc<Connector>,
    telemetry: Arc<Telemetry>,
    upstream_budget: Arc<UpstreamBudget>,
    limits: Limits,
    conns: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    /// The connections that wait for another copy. The latest to finish comes last.
    idle: Mutex<Vec<IdleConn>>,
}

struct IdleConn {
    endpoint: Arc<Endpoint>,
    is_http1: bool,
    next: oneshot::Sender<MirroredRequest>,
}

/// One copy that is to be sent. Its outcome is counted when it is dropped.
pub struct Mirror {
    mirrors: Arc<Mirrors>,
    set: Arc<EndpointSet>,
    client: IpAddr,
    hop_client: HopClient,
    recorder: MirrorRecorder,
    outcome: MirrorOutcome,
}

/// A whole request, after its filters.
#[derive(Clone)]
pub enum Message {
    Http1(Bytes),
    H2c(Box<H2Message>),
}

#[derive(Clone)]
pub struct H2Message {
    pub head: Request<()>,
    pub head_size: usize,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

struct MirroredRequest {
    mirror: Mirror,
    message: Message,
    _bytes: OwnedSemaphorePermit,
}

impl Mirrors {
    pub fn new(
        connector: Arc<Connector>,
        telemetry: Arc<Telemetry>,
        upstream_budget: Arc<UpstreamBudget>,
        limits: Limits,
    ) -> Self {
        Self {
            connector,
            telemetry,
            upstream_budget,
            limits,
            conns: Arc::new(Semaphore::new(MAX_CONNS)),
            bytes: Arc::new(Semaphore::new(MAX_BYTES)),
            idle: Mutex::default(),
        }
    }

    /// Gives `request` to an idle connection whose endpoint is wanted, or returns it.
    fn hand_over(
        &self,
        request: MirroredRequest,
        is_wanted: impl Fn(&Endpoint) -> bool,
    ) -> Option<MirroredRequest> {
        let is_http1 = request.message.is_http1();
        let fits = |conn: &IdleConn| conn.is_http1 == is_http1 && is_wanted(&conn.endpoint);
        let mut idle = lock(&self.idle);
        idle.retain(|conn| !conn.next.is_closed());
        let Some(index) = idle.iter().rposition(fits) else {
            return Some(request);
        };
        let conn = idle.remove(index);
        conn.next.send(request).err()
    }
}

impl Mirror {
    pub fn new(
        mirrors: &Arc<Mirrors>,
        service: &ServiceClient,
        set: &Arc<EndpointSet>,
        recorder: &ConnRecorder,
    ) -> Self {
        Self {
            mirrors: mirrors.clone(),
            set: set.clone(),
            client: service.ip,
            hop_client: service.hop_client.clone(),
            recorder: recorder.mirror(&set.name),
            outcome: MirrorOutcome::Dropped,
        }
    }

    pub fn send(self, message: Message) {
        let mirrors = self.mirrors.clone();
        let set = self.set.clone();
        let Some(endpoint) = set.pick(self.client, Choice::RoundRobin, &[]) else {
            return;
        };
        let size = message.size().try_into().unwrap_or(u32::MAX);
        let Ok(bytes) = mirrors.bytes.clone().try_acquire_many_owned(size) else {
            return;
        };
        let may_share = self.may_share_conn();
        let is_crowded = mirrors.conns.available_permits() < MAX_CONNS / 2;
        let is_wanted = |other: &Endpoint| {
            may_share && (std::ptr::eq(other, &*endpoint) || is_crowded && set.has(other))
        };
        let request = MirroredRequest {
            mirror: self,
            message,
            _bytes: bytes,
        };
        let Some(request) = mirrors.hand_over(request, is_wanted) else {
            return;
        };
        let Ok(permit) = mirrors.conns.clone().try_acquire_owned() else {
            return;
        };
        spawn_local(async move {
            conn::run(&mirrors, endpoint, request).await;
            drop(permit);
        });
    }

    /// Whether other clients' copies may use the same connection. A PROXY header names one client.
    fn may_share_conn(&self) -> bool {
        self.hop_client.preamble.proxy_header.is_none()
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.recorder.count(&self.mirrors.telemetry, self.outcome);
    }
}

impl Message {
    fn is_http1(&self) -> bool {
        matches!(self, Self::Http1(_))
    }

    fn size(&self) -> usize {
        match self {
            Self::Http1(bytes) => bytes.len(),
            Self::H2c(message) => message.head_size + message.body.len(),
        }
    }
}
