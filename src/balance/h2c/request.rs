//! Finds a request its endpoint, and sends its head.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use h2::{RecvStream, client::ResponseFuture};
use hyper::{Request, Version};

use super::{
    Client,
    body::Body,
    link::{self, Lease},
};
use crate::{
    balance::{Choice, Endpoint, Pool, blame, unreachable},
    dial::Order,
    model::{CloseCause, DenialCause, Protection, Unserved, lock},
    route::{self, Call, Denial},
    tls::Alpn,
};

/// A request that is on its way.
pub struct Sent {
    /// `None` once the response's head has come.
    pub response: Option<ResponseFuture>,
    pub upload: Body,
    pub pool: Arc<Pool>,
    pub endpoint: Arc<Endpoint>,
    pub call: Call,
    /// When it was sent, if it had to wait for a link.
    pub late: Option<Instant>,
    /// Holds the stream's place on its link.
    pub protection: Arc<Option<Protection>>,
}

pub enum Sending<'a> {
    /// There was no link with room.
    Waiting(BoxFuture<'a, Result<Sent, Denial>>),
    Sent(Sent),
}

impl<T> route::Request for Request<T> {
    fn method(&self) -> &[u8] {
        self.method().as_str().as_bytes()
    }

    fn target(&self) -> &[u8] {
        self.uri().path_and_query().map_or("", |it| it.as_str()).as_bytes()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let authority =
            self.uri().authority().filter(|_| name == "host" && !self.headers().contains_key(name));
        let fields = self.headers().get_all(name).into_iter().map(|it| it.as_bytes());
        fields.chain(authority.map(|it| it.as_str().as_bytes()))
    }
}

impl Client<'_, '_> {
    pub(super) fn send(&self, request: Request<RecvStream>) -> Result<Sending<'_>, Denial> {
        let caller = self.caller;
        let pool = caller.balancer.live(caller.planner).route(&request, None)?;
        let first = pool.pick(caller.ip, Choice::ByLoad, &[]);
        match (first.as_ref().and_then(|it| it.links.lease(self.owner)), first) {
            (Some(lease), Some(endpoint)) => {
                send(request, pool, endpoint, lease).map(Sending::Sent)
            }
            (_, first) => Ok(Sending::Waiting(Box::pin(async move {
                let linked = caller
                    .try_each(&pool, first, Choice::ByLoad, |it, patience| self.link(it, patience))
                    .await;
                let (endpoint, lease) = linked.map_err(unreachable)?;
                Ok(Sent { late: Some(Instant::now()), ..send(request, pool, endpoint, lease)? })
            }))),
        }
    }

    async fn link(
        &self,
        endpoint: Arc<Endpoint>,
        patience: Duration,
    ) -> Result<(Arc<Endpoint>, Lease), Unserved> {
        let (asked, links) = (Instant::now(), &endpoint.links);
        let _alone = links.dialling.lock().await;
        let lease = match links.lease(self.owner) {
            Some(lease) => lease,
            None => {
                endpoint.failure_since(asked).map_or(Ok(()), Err)?;
                Box::pin(self.dial(&endpoint, patience)).await?
            }
        };
        Ok((endpoint.clone(), lease))
    }

    async fn dial(&self, endpoint: &Endpoint, patience: Duration) -> Result<Lease, Unserved> {
        let order = Order { alpn: Alpn::Http2, ..self.caller.order.clone() };
        let upstream = self.caller.dial(endpoint, &order, patience, &self.report).await?;
        let lease = link::open(upstream, self.limits, patience).await.map_err(|why| {
            let failure = CloseCause::Http2Error
                .because(format!("{} does not speak HTTP/2: {why}", endpoint.address));
            blame(endpoint, &failure, &mut lock(&self.report));
            failure
        })?;
        endpoint.has_connected();
        endpoint.links.add(self.owner, lease.clone());
        Ok(lease)
    }
}

fn send(
    request: Request<RecvStream>,
    pool: Arc<Pool>,
    endpoint: Arc<Endpoint>,
    lease: Lease,
) -> Result<Sent, Denial> {
    let (Lease { mut sender, protection }, mut body) = (lease, None);
    let mut head = request.map(|it| body = Some(it).filter(|it| !it.is_end_stream()));
    // With no `:authority` the h2 crate has dropped the scheme, and puts it back only for HTTP/1.
    if head.uri().authority().is_none() {
        *head.version_mut() = Version::HTTP_11;
    }
    let (response, to) = sender.send_request(head, body.is_none()).map_err(|error| Denial {
        cause: DenialCause::Unreachable,
        why: format!("cannot send to {}: {error}", endpoint.address),
    })?;
    let (upload, call) = (Body::new(body, to), endpoint.load.call());
    Ok(Sent { response: Some(response), upload, pool, endpoint, call, late: None, protection })
}
