//! Carries out the plan of a hop: dials the other pod, and opens the tunnel if there is to be one.

use std::{net::SocketAddr, rc::Rc, slice, time::Duration};

use tokio::time::Instant;

use super::{Connector, Dialled, HopClient, Upstream, connect_error, handshake_timeout, knock};
use crate::{
    core::{
        hop::{Declined, HopPlan, HopSource, HopTarget, Offer, plan_hop},
        model::{Account, CloseCause, ConnectError, Plaintext, TlsStatus, TunnelPort},
        wire::tunnel::Header,
    },
    proxy::{
        transport::{Path, Socket},
        tunnel::{self, Lease, Tunnel, TunnelPool, client::Expected},
    },
};

/// One connect to another pod.
pub struct Hop<'a> {
    pub target: &'a HopTarget,
    pub client: &'a HopClient,
    /// Holds for the TCP connect, and again for each handshake.
    pub timeout: Duration,
    /// Where a tunnel is taken from, and left afterwards.
    pub pool: Option<&'a Rc<TunnelPool>>,
}

impl Connector {
    /// Connects with the protection that [`plan_hop`] chooses.
    pub(super) async fn connect_as_planned(&self, hop: &Hop<'_>) -> Result<Upstream, ConnectError> {
        let source = HopSource {
            mode: self.mode(),
            outage: self.outage.length(),
            has_certificate: self.identity().is_ok(),
        };
        // The other plans are boxed, so that plain connections do not carry their state.
        match plan_hop(source, hop.target, || self.can_mark_tunnels())? {
            HopPlan::Plain(reason) => {
                let dialled = self.dial_for(hop, hop.target.address, Path::Plain).await?;
                Ok(dialled.into_plain(hop.client.plaintext_status(reason)))
            }
            HopPlan::Offer { offer, if_declined } => {
                Box::pin(self.offer(hop, offer, if_declined)).await
            }
            HopPlan::Tunnel {
                account,
                mesh_port,
                preferred_port,
            } => {
                let dial = async || {
                    self.dial_tunnel(hop, account, mesh_port, preferred_port)
                        .await
                };
                match self.find_kept(hop, account) {
                    Some(reuse) => Box::pin(self.reuse(reuse, hop.timeout, dial)).await,
                    None => Box::pin(dial()).await,
                }
            }
        }
    }

    async fn dial_tunnel(
        &self,
        hop: &Hop<'_>,
        account: &Account,
        mesh_port: u16,
        preferred_port: TunnelPort,
    ) -> Result<Upstream, ConnectError> {
        let began = Instant::now();
        let address = hop.target.address;
        let mesh_address = SocketAddr::new(address.ip(), mesh_port);
        let dial = async |port| match port {
            TunnelPort::Application => self.dial_for(hop, address, Path::Tunnel).await,
            TunnelPort::Mesh => {
                let dial_mesh_port = async || self.dial_for(hop, mesh_address, Path::Plain).await;
                knock::before(address, dial_mesh_port).await
            }
        };
        let has_raced = preferred_port == TunnelPort::Application && self.can_mark_tunnels();
        let (dialled, port) = if has_raced {
            Box::pin(self.fallbacks.race(address, dial)).await?
        } else {
            (dial(TunnelPort::Mesh).await?, TunnelPort::Mesh)
        };

        let expected = Expected {
            accounts: slice::from_ref(account),
            port: address.port(),
        };
        let opening = self.open_tunnel(hop, Socket::Tcp(dialled.tcp), began, expected);
        let Tunnel {
            socket,
            peer_identity,
            term,
            handshake_time,
            ..
        } = tokio::select! {
            biased;
            opened = opening => opened?,
            never = knock::repeat(address), if port == TunnelPort::Mesh => never,
        };
        if has_raced {
            self.fallbacks.record(address, port);
        }
        if let Some(pool) = hop.pool {
            let lease = Lease {
                target: address,
                peer_identity: peer_identity.clone(),
                port,
                term,
                round_trip: handshake_time,
            };
            pool.expect_back(&socket, Box::new(lease));
        }
        let upstream = Upstream::tunnelled(socket, peer_identity, port);
        Ok(Upstream {
            loop_guard: dialled.loop_guard,
            ..upstream
        })
    }

    /// Makes an offer. Its tunnel is not kept, since a ClusterIP may lead to another pod each time.
    async fn offer(
        &self,
        hop: &Hop<'_>,
        offer: &Offer,
        if_declined: Declined,
    ) -> Result<Upstream, ConnectError> {
        let began = Instant::now();
        let address = hop.target.address;
        let dialled = self.dial_for(hop, address, Path::Offer).await?;
        let own = dialled
            .tcp
            .local_address()
            .map_err(|error| connect_error(address, &error))?;
        let ports = [address.port(), own.port()].map(u16::to_be_bytes);
        let answer = self
            .offer_beacon
            .as_ref()
            .map(|beacon| beacon.send(ports.as_flattened()));
        let is_declined = matches!(answer, Some(Ok(true)));
        if is_declined {
            return match if_declined {
                Declined::SendPlaintext => {
                    Ok(dialled.into_plain(Some(TlsStatus::Plain(Plaintext::Unknown))))
                }
                Declined::Refuse => Err(CloseCause::PeerUnknown.because(format!(
                    "no sidecar has answered at {address}, and mutual TLS is strict"
                ))),
            };
        }

        let expected = Expected {
            accounts: &offer.accounts,
            port: Header::ENTRANCE,
        };
        let Tunnel {
            socket,
            peer_identity,
            ..
        } = self
            .open_tunnel(hop, Socket::Tcp(dialled.tcp), began, expected)
            .await?;
        let upstream = Upstream::tunnelled(socket, peer_identity, TunnelPort::Application);
        Ok(Upstream {
            loop_guard: dialled.loop_guard,
            ..upstream
        })
    }

    /// Makes the handshake on a connection whose dial `began` at that time.
    async fn open_tunnel(
        &self,
        hop: &Hop<'_>,
        socket: Socket,
        began: Instant,
        expected: Expected<'_>,
    ) -> Result<Tunnel, ConnectError> {
        let address = hop.target.address;
        let identity = self.identity()?;
        let opening = Box::pin(tunnel::client::open(
            socket, began, &identity, expected, address,
        ));
        let opened = tokio::time::timeout(hop.timeout, opening).await;
        let tunnel = opened.map_err(|_| handshake_timeout(address, hop.timeout))??;
        if tunnel.is_resumed {
            self.tunnel_counts.resumptions.inc();
        } else {
            self.tunnel_counts.handshakes.inc();
        }
        Ok(tunnel)
    }

    async fn dial_for(
        &self,
        hop: &Hop<'_>,
        address: SocketAddr,
        path: Path,
    ) -> Result<Dialled, ConnectError> {
        self.dial(address, path, hop.client.passes(), hop.timeout)
            .await
    }

    /// Without its rules, a tunnel to the application's port would pass for a plaintext client.
    fn can_mark_tunnels(&self) -> bool {
        self.tunnel_beacon
            .as_ref()
            .is_some_and(|beacon| beacon.has_rules().unwrap_or(false))
    }
}
