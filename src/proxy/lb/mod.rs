//! Chooses among a Service's endpoints, and knows nothing of what is then sent to them.
//!
//! A client's upstreams are its own, and close with it. Clients share only what is learnt of the
//! endpoints: their load, their failures and their ejection.

mod balancer;
mod cluster_ip;
mod connect;
mod endpoint;
mod endpoint_set;
mod history;
mod load;
mod retry_budget;
#[cfg(test)]
mod simulation;
mod snapshot;
mod turns;

use std::{net::IpAddr, rc::Rc, sync::Arc, time::Duration};

pub use balancer::{Balancer, Balancers, Key, Resolve, Resolved};
use cluster_ip::ClusterIp;
pub use connect::{Connecting, Dial, MAX_TRIES, PooledConn, give_up, record_failure};
pub use endpoint::Endpoint;
pub use endpoint_set::{Choice, EndpointSet};
use history::PortHistory;
use load::SharedLoad;
pub use load::{Handshake, InFlight, QueuedRequest};
use retry_budget::RetryBudget;
pub use snapshot::{Routed, Snapshot};
use turns::Turns;
pub use turns::{is_worth_a_connect, least_loaded};

use crate::{
    core::model::ConnectError,
    io::pki::Alpn,
    proxy::{
        connect::{Connector, HopClient},
        telemetry::ConnRecorder,
        transport::UpstreamBudget,
        tunnel::TunnelPool,
    },
};

/// How long an HTTP/1 upstream may be idle. It holds one of its server's slots, and some servers
/// close it themselves after 2 s, which a request could cross.
pub const IDLE_TIMEOUT: Duration = Duration::from_millis(1800);

/// One client of a Service port.
pub struct ServiceClient<'a> {
    pub balancer: Arc<Balancer>,
    pub resolver: &'a dyn Resolve,
    pub connector: &'a Connector,
    pub hop_client: HopClient,
    /// What the port's handling would offer a backend with TLS.
    pub alpn: Alpn,
    pub upstream_budget: &'a UpstreamBudget,
    pub tunnels: &'a Rc<TunnelPool>,
    /// Whether the client's listener has terminated TLS.
    pub is_decrypted: bool,
    /// The client's address, for `sessionAffinity`.
    pub ip: IpAddr,
}

impl ServiceClient<'_> {
    /// Connects to one of the Service port's own endpoints, beginning with `first`.
    pub async fn pin(
        &self,
        first: Option<Arc<Endpoint>>,
        recorder: &mut ConnRecorder<'_>,
    ) -> Result<PooledConn, ConnectError> {
        let set = self.snapshot().own().clone();
        Connecting::new(self, set, first, Choice::RoundRobin, self.alpn)
            .finish(recorder)
            .await
    }

    /// `set` as it is now, or as it was if no route names it any more.
    pub fn latest(&self, set: &Arc<EndpointSet>) -> Arc<EndpointSet> {
        self.snapshot().set(&set.name).unwrap_or(set).clone()
    }

    /// The Service port's latest routes and endpoints.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.balancer.snapshot(self.resolver)
    }
}
