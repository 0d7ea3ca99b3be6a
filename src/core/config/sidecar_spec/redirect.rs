//! The arguments of the redirect's container.

use std::ops::RangeInclusive;

use ipnet::IpNet;

use strum::VariantArray;

use super::{
    argument::{Argument, ArgumentError, ArgumentWriter, add_items, set_once},
    env::{MeshPortAccess, SourceAddress},
};
use crate::core::{
    config::values::cidr,
    model::{UnknownName, parse_port, port_range},
};

/// How many ports, ranges and CIDRs a redirect may skip.
const MAX_SKIPS: usize = 1000;

/// The flags of `portwise redirect` that shape the rules. A field that is `None` or empty is not
/// written, and so has the flag's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RedirectArgs {
    pub installer: Installer,
    pub proxy_uid: Option<u32>,
    pub inbound_port: Option<u16>,
    pub outbound_port: Option<u16>,
    pub health_port: Option<u16>,
    /// The proxy's port for tunnels. `None` if the pod has no mutual TLS.
    pub mesh_port: Option<u16>,
    /// Overrides the value in `PORTWISE_SETTINGS`, which is where injection puts it.
    pub mesh_port_access: Option<MeshPortAccess>,
    /// Overrides the value in `PORTWISE_SETTINGS`, which is where injection puts it.
    pub source_address: Option<SourceAddress>,
    pub skip_inbound_ports: Vec<RangeInclusive<u16>>,
    pub skip_outbound_ports: Vec<RangeInclusive<u16>>,
    /// The clients that come in without the proxy.
    pub skip_inbound_cidrs: Vec<IpNet>,
    /// The destinations that are reached without the proxy.
    pub skip_outbound_cidrs: Vec<IpNet>,
}

/// Who installs a pod's rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum Installer {
    /// The pod's first init container, which needs `NET_ADMIN`.
    #[default]
    Init,
    /// The node's CNI agent. The init container has `--wait`, and only waits for the rules.
    Cni,
}

/// The flag for each field of [`RedirectArgs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum RedirectFlag {
    Wait,
    ProxyUid,
    InboundPort,
    OutboundPort,
    HealthPort,
    MeshPort,
    MeshPortAccess,
    SourceAddress,
    SkipInboundPorts,
    SkipOutboundPorts,
    SkipInboundCidrs,
    SkipOutboundCidrs,
}

/// The result of [`RedirectArgs::read`].
pub struct RedirectReading {
    /// Everything that could be read.
    pub args: RedirectArgs,
    /// The first argument that could not be read. Rules must not be installed if there is one.
    pub error: Option<BadArgument>,
}

/// An argument of the redirect's container that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the argument {word:?}: {cause}")]
pub struct BadArgument {
    word: String,
    cause: ArgumentError,
}

/// A redirect that would have too many rules, since each skipped item takes some of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("more than {MAX_SKIPS} ports, ranges and CIDRs to skip")]
pub struct TooManySkips;

impl RedirectArgs {
    /// Writes the container's `args`.
    pub fn write(&self) -> Vec<String> {
        let mut args = ArgumentWriter::new("redirect");
        args.optional(RedirectFlag::ProxyUid, self.proxy_uid);
        args.optional(RedirectFlag::InboundPort, self.inbound_port);
        args.optional(RedirectFlag::OutboundPort, self.outbound_port);
        args.optional(RedirectFlag::HealthPort, self.health_port);
        args.optional(RedirectFlag::MeshPort, self.mesh_port);
        args.optional(RedirectFlag::MeshPortAccess, self.mesh_port_access);
        args.optional(RedirectFlag::SourceAddress, self.source_address);
        args.ports(RedirectFlag::SkipInboundPorts, &self.skip_inbound_ports);
        args.ports(RedirectFlag::SkipOutboundPorts, &self.skip_outbound_ports);
        args.list(RedirectFlag::SkipInboundCidrs, &self.skip_inbound_cidrs);
        args.list(RedirectFlag::SkipOutboundCidrs, &self.skip_outbound_cidrs);
        if self.installer == Installer::Cni {
            args.switch(RedirectFlag::Wait);
        }
        args.finish()
    }

    /// Reads a container's `args`, and goes on past those that cannot be read.
    pub fn read<'a>(words: impl IntoIterator<Item = &'a str>) -> RedirectReading {
        let mut args = Self::default();
        let mut error = None;
        for argument in Argument::split(words) {
            let mut flags = RedirectFlag::VARIANTS.iter();
            let outcome = match flags.find(|flag| argument.is(flag.into_str())) {
                Some(&flag) => args.set(flag, argument.value),
                None => Err(ArgumentError::Unknown),
            };
            if let Err(cause) = outcome
                && error.is_none()
            {
                let word = argument.word.to_owned();
                error = Some(BadArgument { word, cause });
            }
        }
        RedirectReading { args, error }
    }

    /// Reads one flag, from a pod's spec or from the command line of `portwise redirect`.
    pub fn set(&mut self, flag: RedirectFlag, value: Option<&str>) -> Result<(), ArgumentError> {
        let text = || value.ok_or(ArgumentError::MissingValue);
        match flag {
            RedirectFlag::Wait if value.is_some() => Err(ArgumentError::UnexpectedValue),
            RedirectFlag::Wait => {
                self.installer = Installer::Cni;
                Ok(())
            }
            RedirectFlag::ProxyUid => set_once(&mut self.proxy_uid, text()?.parse()?),
            RedirectFlag::InboundPort => set_once(&mut self.inbound_port, parse_port(text()?)?),
            RedirectFlag::OutboundPort => set_once(&mut self.outbound_port, parse_port(text()?)?),
            RedirectFlag::HealthPort => set_once(&mut self.health_port, parse_port(text()?)?),
            RedirectFlag::MeshPort => set_once(&mut self.mesh_port, parse_port(text()?)?),
            RedirectFlag::MeshPortAccess => set_once(&mut self.mesh_port_access, text()?.parse()?),
            RedirectFlag::SourceAddress => set_once(&mut self.source_address, text()?.parse()?),
            RedirectFlag::SkipInboundPorts => {
                add_items(&mut self.skip_inbound_ports, text()?, port_range)
            }
            RedirectFlag::SkipOutboundPorts => {
                add_items(&mut self.skip_outbound_ports, text()?, port_range)
            }
            RedirectFlag::SkipInboundCidrs => {
                add_items(&mut self.skip_inbound_cidrs, text()?, cidr)
            }
            RedirectFlag::SkipOutboundCidrs => {
                add_items(&mut self.skip_outbound_cidrs, text()?, cidr)
            }
        }
    }

    /// Checks that the four lists of what to skip are not too long together.
    pub fn check_skips(&self) -> Result<(), TooManySkips> {
        let ports = self.skip_inbound_ports.len() + self.skip_outbound_ports.len();
        let cidrs = self.skip_inbound_cidrs.len() + self.skip_outbound_cidrs.len();
        if ports + cidrs > MAX_SKIPS {
            return Err(TooManySkips);
        }
        Ok(())
    }
}
