//! The values that flags and config keys take, each read in one place for both.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use ipnet::IpNet;

use super::edge::PortSettings;
use crate::core::{
    decide::Overrides,
    model::{MeshMode, PortHandling, Target, app_protocol, is_label, named_enum, parse_port},
};

pub const MAX_WORKERS: usize = 256;

named_enum! {
    #[derive(Default)]
    LogFormat {
        #[default]
        Text = "text",
        Json = "json",
    }
}

named_enum! {
    #[derive(Default)]
    LogLevel {
        Error = "error",
        Warn = "warn",
        #[default]
        Info = "info",
        Debug = "debug",
    }
}

/// A listener and where its connections go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forward {
    pub listen: SocketAddr,
    pub target: Target,
    pub edge: PortSettings,
}

impl FromStr for Forward {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (listen, target) = text.split_once('=').ok_or("expected LISTEN=TARGET")?;
        let listen = listen_address(listen.trim())?;
        let mut items = target.split(',');
        let target = items.next().unwrap_or_default().trim().parse()?;
        Ok(Self {
            listen,
            target,
            edge: PortSettings::read(items)?.of_forward()?,
        })
    }
}

/// `IP:PORT`, or a port alone for loopback. Port 0 asks the kernel for a free one.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text
        .parse()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| {
        format!("{text:?} is not PORT or IP:PORT, such as 127.0.0.1:8080 or [::]:8080")
    })
}

pub fn namespace(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    if is_label(&name) {
        Ok(name)
    } else {
        Err(format!("{text:?} is not a namespace's name"))
    }
}

/// The name of a Kubernetes object, which goes into a URL.
pub fn object_name(text: &str) -> Result<String, String> {
    let fits = text.len() <= 253
        && text.split('.').all(|part| {
            !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        });
    fits.then(|| text.to_ascii_lowercase())
        .ok_or_else(|| format!("{text:?} is not a Kubernetes name"))
}

/// A DNS name or an IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self {
                host: address.ip().to_string(),
                port: address.port(),
            });
        }
        let (host, port) = text.rsplit_once(':').ok_or("expected HOST:PORT")?;
        let host = object_name(host).map_err(|_| format!("{host:?} is not a host name"))?;
        Ok(Self {
            host,
            port: parse_port(port)?,
        })
    }
}

impl std::fmt::Display for HostPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

/// `IP/LENGTH`, or an address alone.
pub fn cidr(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let network = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| format!("{text:?} is not a CIDR, such as 10.0.0.0/8"))?;
    Ok(network.trunc())
}

/// `PORT=VALUE`.
pub fn protocol_override(text: &str) -> Result<(u16, PortHandling), String> {
    let (port, value) = text
        .split_once('=')
        .ok_or("expected PORT=VALUE, such as 9092=tcp")?;
    Ok((parse_port(port.trim())?, protocol(value.trim())?))
}

pub fn overrides(each: Vec<(u16, PortHandling)>) -> Result<Overrides, String> {
    let mut all = Overrides::new();
    for (port, handling) in each {
        if all
            .insert(port, handling)
            .is_some_and(|other| other != handling)
        {
            return Err(format!("port {port} two different values"));
        }
    }
    Ok(all)
}

/// A manifest's unknown value makes its port opaque, but the operator can be told at once.
pub fn protocol(value: &str) -> Result<PortHandling, String> {
    match value.parse() {
        Ok(handling @ (PortHandling::Http1 | PortHandling::Websocket)) => Ok(handling),
        _ => app_protocol::handling(value).map_err(|doubt| format!("{value:?} {doubt}")),
    }
}

pub fn count<const LEAST: usize, const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = text
        .replace('_', "")
        .parse()
        .ok()
        .filter(|count| (LEAST..=MOST).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a whole number from {LEAST} to {MOST}"))
}

/// A number of bytes, with or without a unit.
pub fn size<const LEAST: u64, const MOST: u64>(text: &str) -> Result<usize, String> {
    use bytesize::ByteSize;
    let size = text
        .parse()
        .ok()
        .map(|ByteSize(size)| size)
        .filter(|it| (LEAST..=MOST).contains(it));
    size.map(|size| size as usize).ok_or_else(|| {
        format!(
            "{text:?} is not a size from {} to {}",
            ByteSize(LEAST),
            ByteSize(MOST)
        )
    })
}

/// YAML 1.1, and so Helm, reads a bare `off` as `false`.
pub fn mesh_mode(text: &str) -> Result<MeshMode, String> {
    if text.eq_ignore_ascii_case("false") {
        Ok(MeshMode::Off)
    } else {
        text.parse()
    }
}

/// Of a certificate.
pub fn lifetime(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(10)..=Duration::from_secs(365 * 24 * 60 * 60);
    let lifetime = humantime::parse_duration(text)
        .ok()
        .filter(|it| allowed.contains(it));
    lifetime.ok_or_else(|| format!("{text:?} is not a duration from 10s to 365d"))
}

pub fn duration<const LEAST_MS: u64>(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(LEAST_MS)..=Duration::from_secs(24 * 60 * 60);
    let duration = humantime::parse_duration(text)
        .ok()
        .filter(|it| allowed.contains(it));
    duration.ok_or_else(|| {
        format!("{text:?} is not a duration from {LEAST_MS}ms to 24h, with a unit, such as 30s")
    })
}
