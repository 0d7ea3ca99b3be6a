//! Begins a connection on a tunnel that an earlier one has left.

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
    proxy::tunnel::{KeptTunnel, TunnelPool, client::check_reply},
};

/// How long a kept tunnel may be silent, beyond two round trips, before a new one is dialled beside
/// it. A server whose own connect is slow says so well before.
const HEAD_START: Duration = Duration::from_millis(250);

/// How connections have got their tunnels.
pub struct TunnelCounts {
    pub(super) handshakes: Counter,
    pub(super) resumptions: Counter,
    reuses: Counter,
    stale: Counter,
}

/// A kept tunnel that may carry a connection.
pub(super) struct Reuse<'a> {
    pool: &'a Rc<TunnelPool>,
    kept: KeptTunnel,
    identity: Arc<Identity>,
}

impl TunnelCounts {
    pub fn new(registry: &mut Registry) -> Self {
        let connects = Family::<[(&str, &str); 1], Counter>::default();
        let via = |way| connects.get_or_create_owned(&[("via", way)]);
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
    /// Takes a kept tunnel, if a new one would have to lead to the same port of the same peer.
    pub(super) fn find_kept<'a>(&self, hop: &Hop<'a>, account: &Account) -> Option<Reuse<'a>> {
        let pool = hop.pool?;
        let identity = self.identity().ok()?;
        let expected = account.spiffe_id(&identity.trust_domain);
        let kept = pool.take(hop.target.address, |lease| {
            lease.term.holds(&identity) && *lease.peer_identity == expected
        })?;
        Some(Reuse {
            pool,
            kept,
            identity,
        })
    }

    /// Connects on a kept tunnel. If that is stale, `dial` does it, and the client sees no error.
    pub(super) async fn reuse(
        &self,
        reuse: Reuse<'_>,
        timeout: Duration,
        dial: impl AsyncFn() -> Result<Upstream, ConnectError>,
    ) -> Result<Upstream, ConnectError> {
        let Reuse {
            pool,
            kept: KeptTunnel { tunnel, lease },
            identity,
        } = reuse;
        let target = lease.target;
        let patience = (HEAD_START + 2 * lease.round_trip).min(timeout / 2);
        let redial = || {
            self.tunnel_counts.stale.inc();
            pool.forget(target);
            Box::pin(dial())
        };
        let if_silent = async {
            sleep(patience).await;
            if tunnel.stage() != Stage::Connecting {
                return redial().await;
            }
            sleep(timeout.saturating_sub(patience)).await;
            Err(handshake_timeout(target, timeout))
        };
        let reply = tokio::select! {
            biased;
            reply = tunnel.open(target.port()) => reply,
            outcome = if_silent => return outcome,
        };
        let Ok(reply) = reply else {
            return redial().await;
        };
        check_reply(reply, &identity, target)?;

        self.tunnel_counts.reuses.inc();
        let upstream = Upstream::tunnelled(tunnel.into(), lease.peer_identity.clone(), lease.port);
        pool.expect_back(&upstream.leg.socket, lease);
        Ok(upstream)
    }
}
