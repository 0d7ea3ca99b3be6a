//! Begins a connection on an idle tunnel from the pool.

use std::{rc::Rc, sync::Arc, time::Duration};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use tokio::time::sleep;

use super::{Connector, Hop, Upstream, handshake_timeout};
use crate::{
    core::{
        model::{Account, ConnectError},
        wire::tunnel::Stage,
    },
    io::pki::Identity,
    proxy::tunnel::{PooledTunnel, TunnelPool, client::check_reply},
};

/// How long a reused tunnel may be silent, beyond two round trips, before a new one is dialled beside
/// it. A server whose own connect is slow says so well before.
const HEAD_START: Duration = Duration::from_millis(250);

/// Counts how connections have got their tunnels.
pub struct TunnelCounts {
    pub(super) handshakes: Counter,
    pub(super) resumptions: Counter,
    reuses: Counter,
    stale: Counter,
}

/// An idle tunnel that has been taken from its pool for a connection.
pub(super) struct Reuse<'a> {
    pool: &'a Rc<TunnelPool>,
    pooled: PooledTunnel,
    identity: Arc<Identity>,
}

impl TunnelCounts {
    pub fn new(registry: &mut Registry) -> Self {
        let connects = Family::<[(&str, &str); 1], Counter>::default();
        let via = |value| connects.get_or_create_owned(&[("via", value)]);
        let counts = Self {
            handshakes: via("handshake"),
            resumptions: via("resumption"),
            reuses: via("reuse"),
            stale: Counter::default(),
        };
        let help = "Connects to other sidecars, by how each got its tunnel";
        registry.register("tunnel_connects", help, connects);
        let help = "Kept tunnels that did not answer, so that a new one was dialled";
        registry.register("stale_tunnels", help, counts.stale.clone());
        counts
    }
}

impl Connector {
    /// Takes an idle tunnel, if a new one would have to lead to the same port of the same peer.
    pub(super) fn check_out_tunnel<'a>(
        &self,
        hop: &Hop<'a>,
        account: &Account,
    ) -> Option<Reuse<'a>> {
        let pool = hop.pool?;
        let identity = self.identity().ok()?;
        let expected = account.spiffe_id(&identity.trust_domain);
        let pooled = pool.check_out(hop.target.address, |info| {
            info.reuse_window.is_open(&identity) && *info.peer_identity == expected
        })?;
        Some(Reuse {
            pool,
            pooled,
            identity,
        })
    }

    /// Opens a connection on an idle tunnel. If the tunnel proves stale, `dial` makes a new one,
    /// and the client sees no error.
    pub(super) async fn reuse(
        &self,
        reuse: Reuse<'_>,
        timeout: Duration,
        dial: impl AsyncFn() -> Result<Upstream, ConnectError>,
    ) -> Result<Upstream, ConnectError> {
        let Reuse {
            pool,
            pooled,
            identity,
        } = reuse;
        let target = pooled.info.target;
        let patience = (HEAD_START + 2 * pooled.info.round_trip).min(timeout / 2);
        let redial = || {
            self.tunnel_counts.stale.inc();
            pool.evict(target);
            Box::pin(dial())
        };
        let if_no_reply = async {
            sleep(patience).await;
            let server_is_connecting = pooled.tunnel.stage() == Stage::Connecting;
            if !server_is_connecting {
                return redial().await;
            }
            sleep(timeout.saturating_sub(patience)).await;
            Err(handshake_timeout(target, timeout))
        };
        let reply = tokio::select! {
            biased;
            reply = pooled.tunnel.open(target.port()) => reply,
            outcome = if_no_reply => return outcome,
        };
        let Ok(reply) = reply else {
            return redial().await;
        };
        check_reply(reply, &identity, target)?;
        self.tunnel_counts.reuses.inc();

        let peer_identity = pooled.info.peer_identity.clone();
        let port = pooled.info.port;
        Ok(Upstream::tunnelled(pool.lend(pooled), peer_identity, port))
    }
}
