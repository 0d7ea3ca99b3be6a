//! The nftables rules that send a pod's TCP traffic to the proxy, and hide the proxy from the pod.
//!
//! `docs/sidecars.md` explains each part.

mod backstop;
mod feature;
mod nat;
mod refusals;
mod source;
mod table;
mod tunnels;

use std::ops::RangeInclusive;

pub use feature::Feature;
use ipnet::IpNet;
use table::Table;

use crate::core::model::{
    mark::Mark,
    sidecar::{Installer, MeshPortAccess, SourceAddress},
};

/// Naming the table first makes the delete succeed whether or not it was there. nft applies one
/// text as one transaction, so no packet meets half of the rules.
pub const REMOVAL: &str = "table inet portwise\ndelete table inet portwise\n";

/// Numbers and addresses only, so no text of a user's reaches nft.
pub struct Rules {
    pub installer: Installer,
    /// Whether the proxy is an injected sidecar, which the kubelet starts first and restarts.
    pub is_injected: bool,
    pub proxy_uid: u32,
    pub inbound_port: u16,
    pub outbound_port: u16,
    pub health_port: u16,
    pub mesh_port: Option<u16>,
    pub mesh_port_access: MeshPortAccess,
    pub source_address: SourceAddress,
    pub skip_inbound_ports: Vec<RangeInclusive<u16>>,
    pub skip_outbound_ports: Vec<RangeInclusive<u16>>,
    /// Sources.
    pub skip_inbound_cidrs: Vec<IpNet>,
    /// Destinations.
    pub skip_outbound_cidrs: Vec<IpNet>,
}

impl Rules {
    /// The features that these settings call for, beyond the redirect itself.
    pub fn features(&self) -> Vec<Feature> {
        let mut features = vec![
            Feature::RoutedTraffic,
            Feature::Resets,
            Feature::TrueRefusals,
        ];
        if self.source_address == SourceAddress::Client {
            features.push(Feature::SourceAddress);
        }
        if self.mesh_port.is_some() {
            features.push(Feature::PortTunnels);
        }
        if self.mesh_port.is_some() && self.mesh_port_access == MeshPortAccess::Knock {
            features.push(Feature::Knocks);
        }
        features
    }

    /// Writes the script that installs the redirect and these `features`.
    pub fn script(&self, features: &[Feature]) -> String {
        let mut table = Table::new(self, features);
        if table.has(Feature::Knocks) {
            table.remember_knocks();
        }
        table.redirect_inbound();
        table.redirect_outbound();
        table.stop_inbound_bypasses();
        table.stop_outbound_bypasses();
        if self.installer == Installer::Cni {
            let answer = format!("{} drop", table.beacon(Mark::Redirect));
            table.filter_leaving("installed", [answer]);
        }
        if table.has(Feature::SourceAddress) {
            table.keep_source_address();
        }
        if table.has(Feature::TrueRefusals) {
            table.refuse_closed_ports();
            if self.is_injected {
                table.hold_while_proxy_restarts();
            }
        }
        if table.has(Feature::PortTunnels) {
            table.mark_tunnels();
        }
        table.guard_mesh_port();
        format!("{REMOVAL}{}", table.finish())
    }
}
