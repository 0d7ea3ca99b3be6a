//! Dials another pod, and settles whether the connection is to be a tunnel or plaintext.

use std::{net::SocketAddr, slice, time::Duration};

use super::{ConnectParams, Connector, Dialled, connect_error};
use crate::{
    core::{
        dispatch,
        model::{Account, ConnectError, MeshMode, Peer, Plaintext, TunnelPort},
        wire::tunnel::Header,
    },
    proxy::{transport::Path, tunnel::client::Expected},
};

/// Mutual TLS for whoever answers at an address that discovery cannot speak for.
///
/// The SYN is marked, and the SYN-ACK shows whether a sidecar has taken it. So the choice costs no
/// wait, and is made before the handshake, whose failure changes nothing.
#[derive(Default)]
pub struct Offer {
    /// A sidecar that answers must be one of these. If there is none, any of the mesh will do,
    /// since that is better than plaintext. Strict mode then makes no offer.
    pub accounts: Vec<Account>,
}

pub(super) enum Protection<'a> {
    Plain(Plaintext),
    Tunnel {
        peer: Expected<'a>,
        port: TunnelPort,
        /// Whether the other port was an option.
        has_raced: bool,
    },
}

impl Connector {
    pub(super) async fn dial_hop<'a>(
        &self,
        address: SocketAddr,
        peer: &'a Peer,
        params: &'a ConnectParams<'_>,
        timeout: Duration,
    ) -> Result<(Dialled, Protection<'a>), ConnectError> {
        if let Some(offer) = &params.offer
            && (self.mode() == MeshMode::Permissive || !offer.accounts.is_empty())
            && self.can_mark_tunnels()
            && self.identity().is_ok()
        {
            return Box::pin(self.offer(address, offer, params, timeout)).await;
        }
        let why = match dispatch::secure_hop(self.mode(), peer, address)? {
            Peer::Plain(why) => *why,
            Peer::Meshed { .. } if self.does_without_certificate() => Plaintext::NoCertificate,
            Peer::Meshed { account, mesh_port } => {
                let mesh_address = SocketAddr::new(address.ip(), *mesh_port);
                let dial = async |port| match port {
                    TunnelPort::Application => {
                        self.dial(address, Path::Tunnel, params, timeout).await
                    }
                    TunnelPort::Mesh => self.dial(mesh_address, Path::Plain, params, timeout).await,
                };
                let has_raced =
                    params.tunnel_port == TunnelPort::Application && self.can_mark_tunnels();
                let (dialled, port) = if has_raced {
                    Box::pin(self.fallbacks.race(address, dial)).await?
                } else {
                    (dial(TunnelPort::Mesh).await?, TunnelPort::Mesh)
                };
                let peer = Expected { accounts: slice::from_ref(account), port: address.port() };
                return Ok((dialled, Protection::Tunnel { peer, port, has_raced }));
            }
        };
        Ok((self.dial(address, Path::Plain, params, timeout).await?, Protection::Plain(why)))
    }

    async fn offer<'a>(
        &self,
        address: SocketAddr,
        offer: &'a Offer,
        params: &ConnectParams<'_>,
        timeout: Duration,
    ) -> Result<(Dialled, Protection<'a>), ConnectError> {
        let dialled = self.dial(address, Path::Offer, params, timeout).await?;
        let own = dialled.tcp.local_address().map_err(|error| connect_error(address, &error))?;
        let ports = [address.port(), own.port()].map(u16::to_be_bytes);
        let answer = self.offer_beacon.as_ref().map(|beacon| beacon.send(ports.as_flattened()));
        let is_declined = matches!(answer, Some(Ok(true)));
        if is_declined {
            dispatch::secure_hop(self.mode(), &dispatch::UNKNOWN, address).map_err(|refusal| {
                refusal.cause.because(format!(
                    "no sidecar has answered at {address}, and mutual TLS is strict"
                ))
            })?;
            return Ok((dialled, Protection::Plain(Plaintext::Unknown)));
        }
        let peer = Expected { accounts: &offer.accounts, port: Header::ENTRANCE };
        Ok((dialled, Protection::Tunnel { peer, port: TunnelPort::Application, has_raced: false }))
    }

    /// Without its rules, a tunnel to the application's port would pass for a plaintext client.
    fn can_mark_tunnels(&self) -> bool {
        self.tunnel_beacon.as_ref().is_some_and(|beacon| beacon.has_rules().unwrap_or(false))
    }

    /// Whether an outage has outlasted the certificate of a sidecar that may send plaintext.
    fn does_without_certificate(&self) -> bool {
        self.mode() == MeshMode::Permissive && self.outage.is_on() && self.identity().is_err()
    }
}
