//! Settles whether a hop between pods is mutual TLS or plaintext, and by which port. Connections,
//! balanced requests and mirrored copies all ask [`plan_hop`], and the connector carries it out.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use crate::core::{
    api::Network,
    catalog::Catalog,
    model::{Account, CloseCause, ConnectError, MeshMode, Peer, Plaintext, TunnelPort},
};

/// A peer of which discovery has said nothing.
pub const UNKNOWN: Peer = Peer::Plain(Plaintext::Unknown);
/// A peer that is known to have no sidecar.
pub const NOT_MESHED: Peer = Peer::Plain(Plaintext::NotMeshed);
/// For how long into an outage a pod's address still counts as not meshed. Addresses are reused.
pub const NOT_MESHED_LIFETIME: Duration = Duration::from_secs(2 * 60);

/// Where a hop goes, and what discovery last said of that address.
#[derive(Clone, Debug)]
pub struct HopTarget {
    pub address: SocketAddr,
    pub peer: Peer,
    pub tunnel_port: TunnelPort,
    /// Whether the address can pass to another pod, so that "not meshed" expires in an outage.
    pub may_be_reused: bool,
    /// What to offer while the peer is unknown. `None` makes no offer.
    pub offer: Option<Arc<Offer>>,
}

/// Mutual TLS for whoever answers at an address that discovery cannot speak for.
///
/// The SYN is marked, and the SYN-ACK shows whether a sidecar has taken it. So the choice costs no
/// wait, and is made before the handshake, whose failure changes nothing.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// A sidecar that answers must be one of these. If there is none, any of the mesh will do,
    /// since that is better than plaintext. Strict mode then makes no offer.
    pub accounts: Vec<Account>,
}

/// The sidecar that a hop leaves from, as it is at that moment.
#[derive(Clone, Copy)]
pub struct HopSource {
    pub mode: MeshMode,
    /// How long discovery has been unreachable. `None` while it is up to date.
    pub outage: Option<Duration>,
    pub has_certificate: bool,
}

/// How a hop is to be protected.
#[derive(Debug, PartialEq, Eq)]
pub enum HopPlan<'a> {
    /// Plaintext, for this reason.
    Plain(Plaintext),
    /// Mutual TLS with a sidecar that must prove to be `account`.
    Tunnel {
        account: &'a Account,
        mesh_port: u16,
        preferred_port: TunnelPort,
    },
    /// Mutual TLS if a sidecar answers.
    Offer {
        offer: &'a Offer,
        if_declined: Declined,
    },
}

/// What follows when no sidecar takes an offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    SendPlaintext,
    Refuse,
}

/// Chooses between mutual TLS and plaintext for a hop, or refuses it.
///
/// `can_mark` says whether this pod's rules can mark a SYN. It costs a system call, so it is asked
/// only before an offer.
pub fn plan_hop(
    source: HopSource,
    target: &HopTarget,
    can_mark: impl FnOnce() -> bool,
) -> Result<HopPlan<'_>, ConnectError> {
    if source.mode == MeshMode::Off {
        return Ok(HopPlan::Plain(Plaintext::Off));
    }
    let is_stale = target.may_be_reused && has_expired(&target.peer, source.outage);
    if is_stale || target.peer == UNKNOWN {
        return plan_unknown(source, target, can_mark);
    }
    let has_outlasted_certificate = source.outage.is_some() && !source.has_certificate;
    match &target.peer {
        Peer::Plain(reason) => Ok(HopPlan::Plain(*reason)),
        Peer::Meshed { .. } if source.mode == MeshMode::Permissive && has_outlasted_certificate => {
            Ok(HopPlan::Plain(Plaintext::NoCertificate))
        }
        Peer::Meshed { account, mesh_port } => Ok(HopPlan::Tunnel {
            account,
            mesh_port: *mesh_port,
            preferred_port: target.tunnel_port,
        }),
    }
}

/// Whether a pod's address that was `peer` may have gone to a meshed pod during the `outage`.
pub fn has_expired(peer: &Peer, outage: Option<Duration>) -> bool {
    let Some(outage) = outage else {
        return false;
    };
    *peer == NOT_MESHED && outage > NOT_MESHED_LIFETIME
}

impl HopTarget {
    /// An address that a client has dialled itself, while discovery is up to date.
    pub fn dialled(address: SocketAddr, peer: Peer, catalog: Option<&Catalog>) -> Self {
        let tunnel_port = match (catalog, &peer) {
            (Some(catalog), Peer::Meshed { .. }) => catalog.tunnel_port(address.ip()),
            _ => TunnelPort::Mesh,
        };
        Self {
            address,
            peer,
            tunnel_port,
            may_be_reused: false,
            offer: None,
        }
    }

    /// An address that a client has dialled itself, while discovery is away or has not answered.
    /// The cluster's ranges then show whether a meshed pod could be there.
    pub fn dialled_in_doubt(
        address: SocketAddr,
        peer: Peer,
        catalog: Option<&Catalog>,
        network: &Network,
    ) -> Self {
        let ip = address.ip();
        if network.is_outside(ip) {
            let peer = if peer == UNKNOWN { NOT_MESHED } else { peer };
            return Self::dialled(address, peer, catalog);
        }
        let mut target = Self::dialled(address, peer, catalog);
        let is_inside = network.is_inside(ip);
        target.may_be_reused = match catalog {
            Some(catalog) if catalog.service_at(ip).is_some() => false,
            Some(catalog) if catalog.workload_at(ip).is_some() => true,
            _ => is_inside,
        };
        if is_inside {
            target.offer = Some(Arc::default());
        }
        target
    }
}

/// Plans a hop to an address that may or may not have a sidecar.
fn plan_unknown(
    source: HopSource,
    target: &HopTarget,
    can_mark: impl FnOnce() -> bool,
) -> Result<HopPlan<'_>, ConnectError> {
    let is_strict = source.mode == MeshMode::Strict;
    if let Some(offer) = &target.offer
        && !(is_strict && offer.accounts.is_empty())
        && source.has_certificate
        && can_mark()
    {
        let if_declined = if is_strict {
            Declined::Refuse
        } else {
            Declined::SendPlaintext
        };
        return Ok(HopPlan::Offer { offer, if_declined });
    }
    if is_strict {
        let address = target.address;
        return Err(CloseCause::PeerUnknown.because(format!(
            "discovery has not said whether {address} is meshed, and mutual TLS is strict"
        )));
    }
    Ok(HopPlan::Plain(Plaintext::Unknown))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::core::{
        catalog::manifest,
        model::MeshMode::{Off, Permissive, Strict},
    };

    const LONG_OUTAGE: Option<Duration> = Some(NOT_MESHED_LIFETIME.saturating_mul(2));

    fn source(mode: MeshMode, outage: Option<Duration>) -> HopSource {
        HopSource {
            mode,
            outage,
            has_certificate: true,
        }
    }

    fn target(peer: Peer) -> HopTarget {
        HopTarget::dialled(([10, 0, 0, 1], 80).into(), peer, None)
    }

    fn account() -> Account {
        Account {
            namespace: "shop".into(),
            name: "web".into(),
        }
    }

    fn plan(source: HopSource, target: &HopTarget) -> Result<HopPlan<'_>, CloseCause> {
        plan_hop(source, target, || true).map_err(|refusal| refusal.cause)
    }

    #[test]
    fn strict_mode_sends_no_plaintext_on_a_doubt() {
        let unknown = target(UNKNOWN);
        assert_eq!(
            plan(source(Strict, None), &unknown),
            Err(CloseCause::PeerUnknown)
        );
        let plain = |reason| Ok(HopPlan::Plain(reason));
        assert_eq!(
            plan(source(Permissive, None), &unknown),
            plain(Plaintext::Unknown)
        );
        assert_eq!(plan(source(Off, None), &unknown), plain(Plaintext::Off));
    }

    #[test]
    fn only_permissive_mode_does_without_a_certificate_and_only_in_an_outage() {
        let account = account();
        let meshed = target(Peer::Meshed {
            account: account.clone(),
            mesh_port: 4144,
        });
        let tunnel = || HopPlan::Tunnel {
            account: &account,
            mesh_port: 4144,
            preferred_port: TunnelPort::Mesh,
        };
        for (mode, outage, expected) in [
            (
                Permissive,
                LONG_OUTAGE,
                HopPlan::Plain(Plaintext::NoCertificate),
            ),
            (Permissive, None, tunnel()),
            (Strict, LONG_OUTAGE, tunnel()),
        ] {
            let source = HopSource {
                mode,
                outage,
                has_certificate: false,
            };
            assert_eq!(plan(source, &meshed), Ok(expected), "{mode} in {outage:?}");
        }
    }

    #[test]
    fn strict_mode_makes_an_offer_only_to_accounts_that_it_knows() {
        let offering = |accounts| HopTarget {
            offer: Some(Arc::new(Offer { accounts })),
            ..target(UNKNOWN)
        };
        let if_declined = |mode, target: &HopTarget| match plan(source(mode, LONG_OUTAGE), target) {
            Ok(HopPlan::Offer { if_declined, .. }) => Some(if_declined),
            _ => None,
        };
        let to_anyone = offering(Vec::new());
        let to_web = offering(vec![account()]);
        assert_eq!(
            if_declined(Permissive, &to_anyone),
            Some(Declined::SendPlaintext)
        );
        assert_eq!(if_declined(Strict, &to_anyone), None);
        assert_eq!(if_declined(Strict, &to_web), Some(Declined::Refuse));
        assert!(plan_hop(source(Strict, LONG_OUTAGE), &to_web, || false).is_err());
    }

    #[test]
    fn the_ranges_answer_for_what_is_outside_and_a_pod_s_answer_expires() {
        let objects = json!([
            {"kind": "Pod", "metadata": {"name": "a"}, "status": {"podIP": "10.0.1.1"}},
            {"kind": "Service", "metadata": {"name": "b"},
             "spec": {"clusterIP": "10.0.0.1", "ports": [{"port": 80}]}},
        ]);
        let catalog: Catalog = manifest::object(&objects.into(), "")
            .unwrap()
            .objects
            .into_iter()
            .collect();
        let api_server = vec!["10.0.0.9".parse().unwrap()];
        let bare = Network {
            api_server,
            ranges: Vec::new(),
        };
        let ranged = Network {
            ranges: vec!["10.0.0.0/16".parse().unwrap()],
            ..bare.clone()
        };
        for (peer, ip, network, outage, is_plaintext) in [
            (UNKNOWN, "10.0.0.9", &bare, LONG_OUTAGE, true),
            (UNKNOWN, "10.0.0.9", &ranged, LONG_OUTAGE, true),
            (UNKNOWN, "192.0.2.1", &bare, LONG_OUTAGE, false),
            (UNKNOWN, "192.0.2.1", &ranged, None, true),
            (UNKNOWN, "::ffff:10.0.1.2", &ranged, LONG_OUTAGE, false),
            (
                NOT_MESHED,
                "10.0.1.1",
                &bare,
                Some(NOT_MESHED_LIFETIME),
                true,
            ),
            (NOT_MESHED, "10.0.1.1", &bare, LONG_OUTAGE, false),
            (NOT_MESHED, "10.0.1.2", &ranged, LONG_OUTAGE, false),
            (NOT_MESHED, "10.0.0.1", &ranged, LONG_OUTAGE, true),
            (NOT_MESHED, "192.0.2.1", &bare, LONG_OUTAGE, true),
        ] {
            let address = SocketAddr::new(ip.parse().unwrap(), 80);
            let target = HopTarget::dialled_in_doubt(address, peer, Some(&catalog), network);
            let expected = if is_plaintext {
                Ok(HopPlan::Plain(Plaintext::NotMeshed))
            } else {
                Err(CloseCause::PeerUnknown)
            };
            assert_eq!(
                plan(source(Strict, outage), &target),
                expected,
                "{ip} in {network:?}"
            );
        }
    }
}
