//! The settings from which the redirect's rules are written.

use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::core::{
    config::sidecar_spec::{
        EnvSettings, Installer, MeshPortAccess, RedirectArgs, SourceAddress, TooManySkips,
    },
    model::{RedirectFeature, sidecar},
};

/// The redirect's settings, checked and with every default filled in. They are numbers and addresses
/// only, so no text of a user's reaches nft.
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
    /// The clients that come in without the proxy.
    pub skip_inbound_cidrs: Vec<IpNet>,
    /// The destinations that are reached without the proxy.
    pub skip_outbound_cidrs: Vec<IpNet>,
}

/// Settings of the redirect that do not go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RulesError {
    #[error("--inbound-port and --outbound-port must differ")]
    SamePorts,
    #[error(transparent)]
    Skips(#[from] TooManySkips),
}

impl Rules {
    /// Combines the arguments and the variable of a redirect's container. Where both give a setting,
    /// the argument counts.
    pub fn new(args: RedirectArgs, env: Option<&EnvSettings>) -> Result<Self, RulesError> {
        args.check_skips()?;
        let inbound_port = args.inbound_port.unwrap_or(sidecar::INBOUND_PORT);
        let outbound_port = args.outbound_port.unwrap_or(sidecar::OUTBOUND_PORT);
        if inbound_port == outbound_port {
            return Err(RulesError::SamePorts);
        }
        let mut mesh_port_access = MeshPortAccess::default();
        let mut source_address = SourceAddress::default();
        if let Some(env) = env {
            mesh_port_access = env.mesh_port_access;
            source_address = env.source_address;
        }
        Ok(Self {
            installer: args.installer,
            is_injected: env.is_some(),
            proxy_uid: args.proxy_uid.unwrap_or(sidecar::UID),
            inbound_port,
            outbound_port,
            health_port: args.health_port.unwrap_or(sidecar::HEALTH_PORT),
            mesh_port: args.mesh_port,
            mesh_port_access: args.mesh_port_access.unwrap_or(mesh_port_access),
            source_address: args.source_address.unwrap_or(source_address),
            skip_inbound_ports: args.skip_inbound_ports,
            skip_outbound_ports: args.skip_outbound_ports,
            skip_inbound_cidrs: args.skip_inbound_cidrs,
            skip_outbound_cidrs: args.skip_outbound_cidrs,
        })
    }

    /// The features that these settings call for, beyond the redirect itself.
    pub fn features(&self) -> Vec<RedirectFeature> {
        let mut features = vec![
            RedirectFeature::RoutedTraffic,
            RedirectFeature::Resets,
            RedirectFeature::TrueRefusals,
        ];
        if self.source_address == SourceAddress::Client {
            features.push(RedirectFeature::SourceAddress);
        }
        if self.mesh_port.is_some() {
            features.push(RedirectFeature::PortTunnels);
        }
        if self.mesh_port.is_some() && self.mesh_port_access == MeshPortAccess::Knock {
            features.push(RedirectFeature::Knocks);
        }
        features
    }
}
