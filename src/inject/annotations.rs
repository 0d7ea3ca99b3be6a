//! Reads a pod's `portwise.io/` annotations.
//!
//! Each value is parsed and written anew, so a bad one stops the pod at admission, with its cause,
//! and none reaches a command line as it was typed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::RangeInclusive,
};

use serde_json::Value;

use super::resources::{Quantity, Resource, Resources};
pub use crate::core::model::sidecar::{CA, RECEIPT};
use crate::core::{
    config::{LogFormat, LogLevel, edge, edge::InboundPort, values},
    model::{
        MeshMode, OnMismatch, named_enum, port_range, show_port_range,
        sidecar::{CREDENTIALS, Installer, MAX_SKIPS, MeshPortAccess, SourceAddress},
    },
    yaml,
};

pub const PREFIX: &str = "portwise.io/";
/// As a label it brings a pod to the webhook, or keeps it away. As an annotation it can only do
/// the latter.
pub const SWITCH: &str = "portwise.io/inject";
/// Injection reads or writes these itself.
pub(super) const OTHERS: [&str; 3] = [SWITCH, RECEIPT, CA];

named_enum! {
    /// Those that go to a container as a flag have its name.
    Key {
        Protocols = "protocols",
        OnMismatch = "on-mismatch",
        Mtls = "mtls",
        PlaintextPorts = "plaintext-ports",
        Ports = "ports",
        SkipInboundPorts = "skip-inbound-ports",
        SkipOutboundPorts = "skip-outbound-ports",
        SkipInboundCidrs = "skip-inbound-cidrs",
        SkipOutboundCidrs = "skip-outbound-cidrs",
        SourceAddress = "source-address",
        MeshPort = "mesh-port",
        Redirect = "redirect",
        LogLevel = "log-level",
        LogFormat = "log-format",
        AccessLog = "access-log",
        Workers = "workers",
        CpuRequest = "cpu-request",
        CpuLimit = "cpu-limit",
        MemoryRequest = "memory-request",
        MemoryLimit = "memory-limit",
    }
}

#[derive(Default)]
pub struct Options {
    pub proxy_flags: Vec<String>,
    pub redirect_flags: Vec<String>,
    pub skipped_inbound: Vec<RangeInclusive<u16>>,
    pub skipped_outbound: Vec<RangeInclusive<u16>>,
    pub mtls: MeshMode,
    /// Whether the pod's own annotation has given that.
    pub(super) has_own_mode: bool,
    /// The keys of each Secret that the proxy is to be given.
    pub secrets: BTreeMap<String, BTreeSet<&'static str>>,
    /// Those that have settings, and those that they lead to.
    pub edge_ports: Vec<(u16, Option<u16>)>,
    pub plaintext_ports: Vec<RangeInclusive<u16>>,
    pub source_address: SourceAddress,
    pub mesh_port: MeshPortAccess,
    pub installer: Installer,
    pub(super) resources: Resources,
    skips: usize,
}

/// Who has given a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Default,
    Pod,
}

impl Options {
    pub fn read(
        annotations: impl IntoIterator<Item = (String, String)>,
        defaults: &[(String, String)],
    ) -> Result<Self, String> {
        let mut all = BTreeMap::new();
        for (name, value) in defaults {
            all.insert(key(name)?, (value.to_owned(), Origin::Default));
        }
        for (name, value) in annotations {
            let name = name.to_ascii_lowercase();
            // As from an unset Helm value. Setting a strict default aside takes a word.
            if name.strip_prefix(PREFIX) == Some(Key::Mtls.as_str()) && value.trim().is_empty() {
                continue;
            }
            if let Some(name) = name
                .strip_prefix(PREFIX)
                .filter(|_| !OTHERS.contains(&&*name))
                && let Some((_, Origin::Pod)) =
                    all.insert(key(name)?, (value.trim().to_owned(), Origin::Pod))
            {
                return Err(format!("annotation {PREFIX}{name} is given twice"));
            }
        }
        let mut options = Self::default();
        // An empty value sets a default aside.
        for (key, (value, origin)) in all.into_iter().filter(|(_, (value, _))| !value.is_empty()) {
            let set = options.set(key, &value, origin);
            set.map_err(|cause| format!("annotation {PREFIX}{key}: {cause}"))?;
        }
        for (resource, key) in [
            (Resource::Cpu, Key::CpuRequest),
            (Resource::Memory, Key::MemoryRequest),
        ] {
            let reconciled = options.resources.of(resource).reconcile();
            reconciled.map_err(|cause| format!("annotation {PREFIX}{key}: {cause}"))?;
        }
        Ok(options)
    }

    /// The `resources` of both containers.
    pub fn resources(&self) -> Value {
        self.resources.to_json()
    }

    fn set(&mut self, key: Key, value: &str, origin: Origin) -> Result<(), String> {
        let flag = |value: &dyn Display| format!("--{key}={value}");
        match key {
            Key::Protocols => {
                let overrides = values::overrides(list(value, values::protocol_override)?);
                let overrides = overrides.map_err(|cause| format!("it gives {cause}"))?;
                let each = overrides
                    .iter()
                    .map(|(port, handling)| format!("--protocol={port}={handling}"));
                self.proxy_flags.extend(each);
            }
            Key::Mtls => {
                self.mtls = values::mesh_mode(value)?;
                self.has_own_mode = origin == Origin::Pod;
                self.proxy_flags
                    .extend((self.mtls != MeshMode::Off).then(|| flag(&self.mtls)));
            }
            Key::PlaintextPorts => {
                self.plaintext_ports = list(value, port_range)?;
                let ranges: Vec<_> = self.plaintext_ports.iter().map(show_port_range).collect();
                self.proxy_flags
                    .extend((!ranges.is_empty()).then(|| flag(&ranges.join(","))));
            }
            Key::Ports => {
                let lines = value
                    .split([';', '\n'])
                    .filter(|line| !line.trim().is_empty());
                let ports = lines
                    .map(|line| self.inbound_port(line))
                    .collect::<Result<Vec<_>, _>>()?;
                self.edge_ports = ports
                    .iter()
                    .map(|InboundPort(number, settings)| (*number, settings.to))
                    .collect();
                let each = edge::by_port(ports)?.into_iter();
                self.proxy_flags
                    .extend(each.map(|(port, edge)| format!("--inbound-port={port}{edge}")));
            }
            Key::OnMismatch => self.proxy_flags.push(flag(&value.parse::<OnMismatch>()?)),
            Key::LogLevel => self.proxy_flags.push(flag(&value.parse::<LogLevel>()?)),
            Key::LogFormat => self.proxy_flags.push(flag(&value.parse::<LogFormat>()?)),
            Key::AccessLog => self
                .proxy_flags
                .extend(switch(value)?.then(|| format!("--{key}"))),
            Key::Workers => {
                self.proxy_flags
                    .push(flag(&values::count::<1, { values::MAX_WORKERS }>(value)?));
            }
            Key::SkipInboundPorts | Key::SkipOutboundPorts => {
                let ranges = list(value, port_range)?;
                self.skip(key, ranges.iter().map(show_port_range).collect())?;
                if key == Key::SkipInboundPorts {
                    self.skipped_inbound = ranges;
                } else {
                    self.skipped_outbound = ranges;
                }
            }
            Key::SkipInboundCidrs | Key::SkipOutboundCidrs => {
                self.skip(
                    key,
                    list(value, |text| Ok(values::cidr(text)?.to_string()))?,
                )?;
            }
            Key::SourceAddress => self.source_address = value.parse()?,
            Key::MeshPort => self.mesh_port = value.parse()?,
            Key::Redirect => self.installer = value.parse()?,
            Key::CpuRequest => self.resources.cpu.request = Some(quantity(value, origin)?),
            Key::CpuLimit => self.resources.cpu.limit = Some(quantity(value, origin)?),
            Key::MemoryRequest => self.resources.memory.request = Some(memory(value, origin)?),
            Key::MemoryLimit => self.resources.memory.limit = Some(memory(value, origin)?),
        }
        Ok(())
    }

    /// As the flag has it, but with Secrets in place of files.
    fn inbound_port(&mut self, line: &str) -> Result<InboundPort, String> {
        let mut items = Vec::new();
        for item in line.split(',') {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let files = match &*name.trim().to_ascii_lowercase() {
                "tls-secret" => &[("tls-cert", "tls.crt"), ("tls-key", "tls.key")][..],
                "backend-ca-secret" => &[("backend-ca", "ca.crt")],
                "tls-cert" | "tls-key" | "backend-ca" => {
                    return Err(format!(
                        "{} names a file; in a pod, give tls-secret or backend-ca-secret",
                        name.trim()
                    ));
                }
                _ => {
                    items.push(item.to_owned());
                    continue;
                }
            };
            let secret = values::object_name(value.trim())?;
            for (setting, key) in files {
                items.push(format!(
                    "{setting}={CREDENTIALS}/{}",
                    secret_path(&secret, key)
                ));
                self.secrets.entry(secret.clone()).or_default().insert(key);
            }
        }
        let in_own_words = |cause: String| {
            let cause = cause
                .replace("tls-cert, tls-key", "tls-secret")
                .replace("tls-cert", "tls-secret");
            cause.replace("backend-ca", "backend-ca-secret")
        };
        items.join(",").parse().map_err(in_own_words)
    }

    fn skip(&mut self, key: Key, items: Vec<String>) -> Result<(), String> {
        self.skips += items.len();
        if self.skips > MAX_SKIPS {
            return Err(format!(
                "more than {MAX_SKIPS} ports, ranges and CIDRs to skip"
            ));
        }
        if !items.is_empty() {
            self.redirect_flags
                .push(format!("--{key}={}", items.join(",")));
        }
        Ok(())
    }
}

/// Where a Secret's key lies in the sidecar's volume.
pub fn secret_path(secret: &str, key: &str) -> String {
    format!("secrets/{secret}/{key}")
}

/// `NAME=VALUE`, as an annotation without its prefix.
pub fn default_annotation(text: &str) -> Result<(String, String), String> {
    let (name, value) = text
        .split_once('=')
        .ok_or("expected NAME=VALUE, such as log-level=warn")?;
    let pair = (
        name.trim().trim_start_matches(PREFIX).to_owned(),
        value.trim().to_owned(),
    );
    Options::read([], std::slice::from_ref(&pair)).map(|_| pair)
}

pub fn switch(value: &str) -> Result<bool, String> {
    match &*value.to_ascii_lowercase() {
        "enabled" => Ok(true),
        "disabled" => Ok(false),
        _ => yaml::boolean(value).map_err(|_| format!("{value:?} is not enabled or disabled")),
    }
}

fn key(name: &str) -> Result<Key, String> {
    name.parse()
        .map_err(|cause| format!("annotation {PREFIX}{name} is unknown: {cause}"))
}

/// Items between commas or line ends.
fn list<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    text.split([',', '\n'])
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(parse)
        .collect()
}

fn quantity(text: &str, origin: Origin) -> Result<Quantity, String> {
    let quantity = Quantity::parse(text)?;
    Ok(if origin == Origin::Pod {
        quantity.own()
    } else {
        quantity
    })
}

fn memory(text: &str, origin: Origin) -> Result<Quantity, String> {
    let quantity = quantity(text, origin)?;
    if 0. < quantity.amount() && quantity.amount() < 1e6 {
        return Err(format!(
            "{text:?} is under a megabyte; write a unit, as in 64Mi"
        ));
    }
    Ok(quantity)
}
