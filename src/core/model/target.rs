//! A destination as a user types it.

use std::{fmt, net::SocketAddr, ops::RangeInclusive, str::FromStr};

/// `IP:PORT` or `SERVICE[.NAMESPACE]:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Address(SocketAddr),
    Service(ServiceTarget),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceTarget {
    pub name: String,
    pub namespace: Option<String>,
    pub port: PortRef,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortRef {
    Number(u16),
    Name(String),
}

pub fn parse_port(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| format!("{text:?} is not a port number from 1 to 65535"))
}

/// `PORT` or `FIRST-LAST`.
pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = parse_port(first.trim())?..=parse_port(last.trim())?;
    if range.is_empty() {
        Err(format!("{text:?} ends before it begins"))
    } else {
        Ok(range)
    }
}

pub fn show_port_range(range: &RangeInclusive<u16>) -> String {
    let first = range.start();
    let last = range.end();
    if first == last {
        first.to_string()
    } else {
        format!("{first}-{last}")
    }
}

impl FromStr for PortRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.bytes().all(|b| b.is_ascii_digit()) {
            return parse_port(text).map(Self::Number);
        }
        let name = is_label(text).then(|| Self::Name(text.to_ascii_lowercase()));
        name.ok_or_else(|| format!("{text:?} is not a port's number or name"))
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not IP:PORT or SERVICE[.NAMESPACE]:PORT");
        let lower = text.to_ascii_lowercase();
        let (host, port) = lower.rsplit_once(':').ok_or_else(malformed)?;
        let port = port.parse()?;
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self::Address(address));
        }
        if host == "localhost" {
            return Err("host names are not resolved: write 127.0.0.1 or [::1]".to_owned());
        }
        let (name, namespace) = match *host.split('.').collect::<Vec<_>>() {
            [name] => (name, None),
            [name, namespace] | [name, namespace, "svc", ..] => (name, Some(namespace)),
            _ => return Err(malformed()),
        };
        if !is_label(name) || !namespace.is_none_or(is_label) {
            return Err(malformed());
        }
        let namespace = namespace.map(str::to_owned);
        Ok(Self::Service(ServiceTarget {
            name: name.to_owned(),
            namespace,
            port,
        }))
    }
}

/// Whether `text` could name a Service, a namespace or a port.
pub fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && !text.starts_with('-')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Service(ServiceTarget {
                name,
                namespace: None,
                port,
            }) => {
                write!(f, "{name}:{port}")
            }
            Self::Service(ServiceTarget {
                name,
                namespace: Some(namespace),
                port,
            }) => {
                write!(f, "{name}.{namespace}:{port}")
            }
        }
    }
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Target;

    #[test]
    fn reads_what_people_type() {
        for (typed, read) in [
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("[::1]:80", "[::1]:80"),
            ("Kafka:External", "kafka:external"),
            ("kafka.prod:9092", "kafka.prod:9092"),
            ("kafka.prod.svc.cluster.local:9092", "kafka.prod:9092"),
        ] {
            assert_eq!(typed.parse::<Target>().unwrap().to_string(), read);
        }
    }

    #[test]
    fn refuses_the_rest() {
        for typed in [
            "kafka",
            "kafka:",
            ":80",
            "kafka:0",
            "kafka:65536",
            "kafka:-1",
            "10.0.0.1:0",
            "10.0.0.256:80",
            "10.0.0.1:http",
            "::1:80",
            "www.example.com:80",
            "localhost:80",
        ] {
            assert!(typed.parse::<Target>().is_err(), "{typed}");
        }
    }
}
