//! The values that flags, config keys and annotations take. Each is parsed in one place for all.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use bytesize::ByteSize;
use ipnet::IpNet;

use crate::core::{
    decide::Overrides,
    model::{
        MeshMode, PortError, PortHandling, UnknownName,
        app_protocol::{self, Doubt},
        parse_object_name, parse_port,
    },
};

pub const MAX_WORKERS: usize = 256;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// A DNS name or an IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

/// Why a text is not the value that was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("{0:?} is not PORT or IP:PORT, such as 127.0.0.1:8080 or [::]:8080")]
    ListenAddress(String),
    #[error("expected HOST:PORT")]
    HostPort,
    #[error("{0:?} is not a host name")]
    Host(String),
    #[error("{0:?} is not a CIDR, such as 10.0.0.0/8")]
    Cidr(String),
    #[error("expected PORT=VALUE, such as 9092=tcp")]
    Override,
    #[error("{text:?} {doubt}")]
    Protocol { text: String, doubt: Doubt },
    #[error("{text:?} is not a whole number from {least} to {most}")]
    Count {
        text: String,
        least: usize,
        most: usize,
    },
    #[error("{text:?} is not a size from {least} to {most}")]
    Size {
        text: String,
        least: ByteSize,
        most: ByteSize,
    },
    #[error("{0:?} is not a duration from 10s to 365d")]
    Lifetime(String),
    #[error("{text:?} is not a duration from {least_ms}ms to 24h, with a unit, such as 30s")]
    Duration { text: String, least_ms: u64 },
    #[error("the path is empty")]
    EmptyPath,
    #[error(transparent)]
    Port(#[from] PortError),
}

/// Two overrides that give one port different protocols. The message follows the name of the flag
/// or the annotation, as its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("gives port {port} two different values")]
pub struct OverrideConflict {
    pub port: u16,
}

/// Reads `IP:PORT`, or a port alone for loopback. Port 0 asks the kernel for a free one.
pub fn listen_address(text: &str) -> Result<SocketAddr, ValueError> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.parse()
        .map_err(|_| ValueError::ListenAddress(text.to_owned()))
}

/// Reads `IP/LENGTH`, or an address alone. Host bits are cleared.
pub fn cidr(text: &str) -> Result<IpNet, ValueError> {
    let text = text.trim();
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.into());
    }
    match text.parse::<IpNet>() {
        Ok(network) => Ok(network.trunc()),
        Err(_) => Err(ValueError::Cidr(text.to_owned())),
    }
}

/// Reads `PORT=VALUE`, which is one entry of [`Overrides`].
pub fn protocol_override(text: &str) -> Result<(u16, PortHandling), ValueError> {
    let (port, value) = text.split_once('=').ok_or(ValueError::Override)?;
    Ok((parse_port(port.trim())?, protocol(value.trim())?))
}

/// Gathers overrides by port. A port may be repeated only with the same protocol.
pub fn overrides(entries: Vec<(u16, PortHandling)>) -> Result<Overrides, OverrideConflict> {
    let mut overrides = Overrides::new();
    for (port, handling) in entries {
        add_override(&mut overrides, port, handling)?;
    }
    Ok(overrides)
}

/// Adds an override, unless its port already has a different one.
pub fn add_override(
    overrides: &mut Overrides,
    port: u16,
    handling: PortHandling,
) -> Result<(), OverrideConflict> {
    let kept = *overrides.entry(port).or_insert(handling);
    if kept != handling {
        return Err(OverrideConflict { port });
    }
    Ok(())
}

/// Reads an `appProtocol` value, or the name of a handling. An unknown value is an error here,
/// where the operator can be told at once, though in a manifest it only makes its port opaque.
pub fn protocol(text: &str) -> Result<PortHandling, ValueError> {
    if let Ok(handling @ (PortHandling::Http1 | PortHandling::Websocket)) = text.parse() {
        return Ok(handling);
    }
    app_protocol::handling(text).map_err(|doubt| ValueError::Protocol {
        text: text.to_owned(),
        doubt,
    })
}

/// Reads a whole number, which may have underscores between its digits.
pub fn count<const LEAST: usize, const MOST: usize>(text: &str) -> Result<usize, ValueError> {
    match text.replace('_', "").parse() {
        Ok(count) if (LEAST..=MOST).contains(&count) => Ok(count),
        _ => Err(ValueError::Count {
            text: text.to_owned(),
            least: LEAST,
            most: MOST,
        }),
    }
}

/// Reads a number of worker threads.
pub fn workers(text: &str) -> Result<usize, ValueError> {
    count::<1, MAX_WORKERS>(text)
}

/// Reads a number of bytes, with or without a unit.
pub fn size<const LEAST: u64, const MOST: u64>(text: &str) -> Result<usize, ValueError> {
    match text.parse() {
        Ok(ByteSize(size)) if (LEAST..=MOST).contains(&size) => Ok(size as usize),
        _ => Err(ValueError::Size {
            text: text.to_owned(),
            least: ByteSize(LEAST),
            most: ByteSize(MOST),
        }),
    }
}

/// Reads a mode of mutual TLS. `false` means off, since YAML 1.1, and so Helm, turns a bare `off`
/// into that.
pub fn mesh_mode(text: &str) -> Result<MeshMode, UnknownName> {
    if text.eq_ignore_ascii_case("false") {
        return Ok(MeshMode::Off);
    }
    text.parse()
}

/// Reads the lifetime of a certificate.
pub fn lifetime(text: &str) -> Result<Duration, ValueError> {
    let allowed = Duration::from_secs(10)..=365 * DAY;
    match humantime::parse_duration(text) {
        Ok(lifetime) if allowed.contains(&lifetime) => Ok(lifetime),
        _ => Err(ValueError::Lifetime(text.to_owned())),
    }
}

/// Reads a duration of at most a day.
pub fn duration<const LEAST_MS: u64>(text: &str) -> Result<Duration, ValueError> {
    let allowed = Duration::from_millis(LEAST_MS)..=DAY;
    match humantime::parse_duration(text) {
        Ok(duration) if allowed.contains(&duration) => Ok(duration),
        _ => Err(ValueError::Duration {
            text: text.to_owned(),
            least_ms: LEAST_MS,
        }),
    }
}

impl FromStr for HostPort {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self {
                host: address.ip().to_string(),
                port: address.port(),
            });
        }
        let (host, port) = text.rsplit_once(':').ok_or(ValueError::HostPort)?;
        Ok(Self {
            host: parse_object_name(host).map_err(|_| ValueError::Host(host.to_owned()))?,
            port: parse_port(port)?,
        })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}
