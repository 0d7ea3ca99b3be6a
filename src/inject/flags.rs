//! The redirect's settings, as the arguments and the variable of its container.
//!
//! That container reads them, or else the CNI agent reads them from the pod's spec.

use std::{ops::RangeInclusive, str::FromStr};

use clap::Parser;
use ipnet::IpNet;
use serde_json::Value;

use super::redirect::Rules;
use crate::core::{
    config::values::cidr,
    model::{
        parse_port, port_range, sidecar,
        sidecar::{Installer, MAX_SKIPS, MeshPortAccess, SETTINGS_VARIABLE, SourceAddress},
    },
};

pub const WAIT: &str = "--wait";

#[derive(Parser)]
pub struct RuleFlags {
    /// Change nothing, but wait until the node's CNI agent has installed these rules
    #[arg(long)]
    wait: bool,
    /// The user that the proxy runs as, whose connections are not redirected
    #[arg(long, value_name = "UID", default_value_t = sidecar::UID)]
    proxy_uid: u32,
    /// The port of the proxy's --inbound listener
    #[arg(long, value_name = "PORT", default_value_t = sidecar::INBOUND_PORT, value_parser = parse_port)]
    inbound_port: u16,
    /// The port of the proxy's --outbound listener
    #[arg(long, value_name = "PORT", default_value_t = sidecar::OUTBOUND_PORT, value_parser = parse_port)]
    outbound_port: u16,
    /// The port of the proxy's --health listener, which is not redirected
    #[arg(long, value_name = "PORT", default_value_t = sidecar::HEALTH_PORT, value_parser = parse_port)]
    health_port: u16,
    /// The port of the proxy's --mesh-port listener, which is not redirected either
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    mesh_port: Option<u16>,
    /// Which ports a tunnel to the mesh port may name: knock, for those that the client can also
    /// reach directly; open, for all; or closed, for none [default: knock]
    #[arg(long, value_name = "ACCESS", requires = "mesh_port", value_parser = MeshPortAccess::from_str)]
    mesh_port_access: Option<MeshPortAccess>,
    /// Whose address the application sees as its client's: client or pod [default: client]
    #[arg(long, value_name = "WHOSE", value_parser = SourceAddress::from_str)]
    source_address: Option<SourceAddress>,
    /// Local ports that are reached without the proxy, such as 22,9000-9100
    #[arg(long, value_name = "PORTS", value_delimiter = ',', value_parser = port_range)]
    skip_inbound_ports: Vec<RangeInclusive<u16>>,
    /// Remote ports that are reached without the proxy
    #[arg(long, value_name = "PORTS", value_delimiter = ',', value_parser = port_range)]
    skip_outbound_ports: Vec<RangeInclusive<u16>>,
    /// Clients that come in without the proxy, such as 10.8.0.0/16,fd00::/8
    #[arg(long, value_name = "CIDRS", value_delimiter = ',', value_parser = cidr)]
    skip_inbound_cidrs: Vec<IpNet>,
    /// Destinations that are reached without the proxy
    #[arg(long, value_name = "CIDRS", value_delimiter = ',', value_parser = cidr)]
    skip_outbound_cidrs: Vec<IpNet>,
}

/// Whether a container leaves the rules to the CNI agent.
pub fn is_waiting(container: &Value) -> bool {
    arguments(container).any(|argument| argument == WAIT)
}

/// The rules that a redirect container's spec asks for.
pub fn rules_of(container: &Value) -> Result<Rules, String> {
    // The first argument, "redirect", stands for the program's name.
    let flags = RuleFlags::try_parse_from(arguments(container));
    let flags = flags.map_err(|error| error.to_string().lines().take(1).collect::<String>())?;
    let mut variables = container["env"].as_array().into_iter().flatten();
    let variable = variables.rfind(|variable| variable["name"] == SETTINGS_VARIABLE);
    let settings = read_settings(variable.and_then(|variable| variable["value"].as_str()))?;
    // A later release may ask for a rule that this one would leave out.
    if settings
        .as_ref()
        .is_some_and(|settings| settings.version > sidecar::Settings::VERSION)
    {
        return Err(format!("its {SETTINGS_VARIABLE} is of a later release"));
    }
    flags.into_rules(settings.as_ref())
}

/// Reads the value of [`SETTINGS_VARIABLE`].
pub fn read_settings(text: Option<&str>) -> Result<Option<sidecar::Settings>, String> {
    let settings = text.map(serde_json::from_str).transpose();
    settings.map_err(|error| format!("cannot read {SETTINGS_VARIABLE}: {error}"))
}

fn arguments(container: &Value) -> impl Iterator<Item = &str> {
    container["args"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

impl RuleFlags {
    /// A flag counts for more than what injection has put into `settings`.
    pub fn into_rules(self, settings: Option<&sidecar::Settings>) -> Result<Rules, String> {
        let ports = self.skip_inbound_ports.len() + self.skip_outbound_ports.len();
        if ports + self.skip_inbound_cidrs.len() + self.skip_outbound_cidrs.len() > MAX_SKIPS {
            return Err(format!(
                "more than {MAX_SKIPS} ports, ranges and CIDRs to skip"
            ));
        }
        if self.inbound_port == self.outbound_port {
            return Err("--inbound-port and --outbound-port must differ".to_owned());
        }
        let injected_access = settings.map(|settings| settings.mesh_port.into());
        let injected_source = settings.map(|settings| settings.source_address);
        Ok(Rules {
            installer: if self.wait {
                Installer::Cni
            } else {
                Installer::Init
            },
            is_injected: settings.is_some(),
            proxy_uid: self.proxy_uid,
            inbound_port: self.inbound_port,
            outbound_port: self.outbound_port,
            health_port: self.health_port,
            mesh_port: self.mesh_port,
            mesh_port_access: self
                .mesh_port_access
                .or(injected_access)
                .unwrap_or_default(),
            source_address: self.source_address.or(injected_source).unwrap_or_default(),
            skip_inbound_ports: self.skip_inbound_ports,
            skip_outbound_ports: self.skip_outbound_ports,
            skip_inbound_cidrs: self.skip_inbound_cidrs,
            skip_outbound_cidrs: self.skip_outbound_cidrs,
        })
    }
}
