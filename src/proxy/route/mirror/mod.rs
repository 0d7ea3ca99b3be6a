//! Sends copies of requests, and drops their responses.
//!
//! A copy leaves once its request is whole, in a task of its own and on a connection that no real
//! request uses. Where there is no room for it, it is dropped: nothing here makes a client wait.

mod kept;
mod lane;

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
const MAX_LANES: usize = 256;
/// How many bytes the copies that are on their way may have.
const MAX_BYTES: usize = 16 << 20;

/// What all copies share.
pub struct Mirrors {
    connector: Arc<Connector>,
    telemetry: Arc<Telemetry>,
    upstream_budget: Arc<UpstreamBudget>,
    limits: Limits,
    lanes: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    /// The latest to finish comes last.
    idle: Mutex<Vec<IdleLane>>,
}

struct IdleLane {
    endpoint: Arc<Endpoint>,
    is_http1: bool,
    next: oneshot::Sender<Job>,
}

/// One copy that is to be sent. It is counted when it is dropped.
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

struct Job {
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
            lanes: Arc::new(Semaphore::new(MAX_LANES)),
            bytes: Arc::new(Semaphore::new(MAX_BYTES)),
            idle: Mutex::default(),
        }
    }

    /// Gives `job` to an idle lane whose endpoint is wanted, or returns it.
    fn hand_over(&self, job: Job, is_wanted: impl Fn(&Endpoint) -> bool) -> Option<Job> {
        let is_http1 = job.message.is_http1();
        let fits = |lane: &IdleLane| lane.is_http1 == is_http1 && is_wanted(&lane.endpoint);
        let mut idle = lock(&self.idle);
        idle.retain(|lane| !lane.next.is_closed());
        match idle.iter().rposition(fits) {
            Some(index) => idle.remove(index).next.send(job).err(),
            None => Some(job),
        }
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
        let may_share = self.may_share_lane();
        let is_crowded = mirrors.lanes.available_permits() < MAX_LANES / 2;
        let is_wanted = |other: &Endpoint| {
            may_share && (std::ptr::eq(other, &*endpoint) || is_crowded && set.has(other))
        };
        let job = Job {
            mirror: self,
            message,
            _bytes: bytes,
        };
        if let Some(job) = mirrors.hand_over(job, is_wanted)
            && let Ok(place) = mirrors.lanes.clone().try_acquire_owned()
        {
            spawn_local(async move {
                lane::run(&mirrors, endpoint, job).await;
                drop(place);
            });
        }
    }

    /// A connection that begins with a PROXY header is one client's.
    fn may_share_lane(&self) -> bool {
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
