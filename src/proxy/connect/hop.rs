//! Carries out the plan of a hop: dials the other pod, and opens the tunnel if there is to be one.

use std::{net::SocketAddr, rc::Rc, slice, time::Duration};

use tokio::time::Instant;

use super::{Connector, Dialled, HopClient, Upstream, connect_error, handshake_timeout, knock};
use crate::{
    core::{
        hop::{Declined, HopPlan, HopSource, HopTarget, Offer, plan_hop},
        model::{Account, CloseCause, ConnectError, Plaintext, TlsStatus, TunnelPort},
        wire::tunnel::DIALLED_PORT,
    },
    proxy::{
        transport::{Path, Socket, TunnelStream},
        tunnel::{self, PooledTunnel, Tunnel, TunnelInfo, TunnelPool, client::Expected},
    },
};

/// One connect to another pod.
pub struct Hop<'a> {
    pub target: &'a HopTarget,
    pub client: &'a HopClient,
    /// The limit for the TCP connect, and again for each handshake.
    pub timeout: Duration,
    /// The pool from which a tunnel is taken, and to which it returns afterwards.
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
                match self.check_out_tunnel(hop, account) {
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
        let tunnel = tokio::select! {
            biased;
            opened = opening => opened?,
            never = knock::repeat(address), if port == TunnelPort::Mesh => never,
        };
        if has_raced {
            self.fallbacks.record(address, port);
        }
        let peer_identity = tunnel.peer_identity;
        let socket = match hop.pool {
            Some(pool) => {
                let info = Box::new(TunnelInfo {
                    target: address,
                    peer_identity: peer_identity.clone(),
                    port,
                    reuse_window: tunnel.reuse_window,
                    round_trip: tunnel.handshake_time,
                });
                pool.lend(PooledTunnel {
                    tunnel: tunnel.framed,
                    info,
                })
            }
            None => TunnelStream::new(tunnel.framed).into(),
        };
        let upstream = Upstream::tunnelled(socket, peer_identity, port);
        Ok(Upstream {
            loop_guard: dialled.loop_guard,
            ..upstream
        })
    }

    /// Dials an address that may or may not have a sidecar, and opens a tunnel if one answers. The
    /// tunnel is not pooled, since a ClusterIP may lead to another pod each time.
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
        if self.is_offer_declined(address.port(), own.port()) {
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
            port: DIALLED_PORT,
        };
        let tunnel = self
            .open_tunnel(hop, Socket::Tcp(dialled.tcp), began, expected)
            .await?;
        let socket = TunnelStream::new(tunnel.framed).into();
        let upstream = Upstream::tunnelled(socket, tunnel.peer_identity, TunnelPort::Application);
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
        let Ok(opened) = tokio::time::timeout(hop.timeout, opening).await else {
            return Err(handshake_timeout(address, hop.timeout));
        };
        let tunnel = opened?;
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

    /// Asks this pod's rules whether the peer's SYN-ACK on these ports has lacked a sidecar's mark.
    fn is_offer_declined(&self, remote_port: u16, local_port: u16) -> bool {
        let Some(rule_probe) = &self.offer_probe else {
            return false;
        };
        let ports = [remote_port, local_port].map(u16::to_be_bytes);
        matches!(rule_probe.send(ports.as_flattened()), Ok(true))
    }

    /// Whether this pod's rules can mark a tunnel. Without the mark, a tunnel to the application's
    /// port would pass for a plaintext client.
    fn can_mark_tunnels(&self) -> bool {
        let Some(rule_probe) = &self.tunnel_probe else {
            return false;
        };
        matches!(rule_probe.has_rules(), Ok(true))
    }
}
