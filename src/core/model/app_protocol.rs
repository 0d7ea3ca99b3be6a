//! What each `appProtocol` value means.

use super::PortHandling;

pub const HTTP1: &[&str] = &["http", "grpc-web"];
pub const H2C: &[&str] = &["kubernetes.io/h2c", "h2c", "grpc", "http2"];
pub const WEBSOCKET: &[&str] = &["kubernetes.io/ws", "ws"];
pub const OPAQUE: &[&str] = &[
    "tcp",
    "opaque",
    "tls",
    "https",
    "kubernetes.io/wss",
    "wss",
    "linkerd.io/opaque",
    "linkerd.io/tcp",
    "tcp-server-first",
    "amqp",
    "amqps",
    "cassandra",
    "dns",
    "ftp",
    "imap",
    "jmx",
    "kafka",
    "ldap",
    "ldaps",
    "mariadb",
    "memcached",
    "mongo",
    "mongodb",
    "mqtt",
    "mysql",
    "nats",
    "postgres",
    "postgresql",
    "redis",
    "rtsp",
    "sip",
    "smtp",
    "ssh",
    "stomp",
    "syslog",
    "thrift",
    "zookeeper",
];

/// Why a value says nothing that can be relied on. Such a port is opaque.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error(
        "means TLS on GKE but cleartext on Istio; write kubernetes.io/h2c for cleartext or https for TLS"
    )]
    UpperCaseHttp2,
    #[error(
        "is not a known protocol; the usual values are tcp, http, kubernetes.io/h2c and kubernetes.io/ws"
    )]
    Unknown,
}

pub fn handling(value: &str) -> Result<PortHandling, Doubt> {
    if value == "HTTP2" {
        return Err(Doubt::UpperCaseHttp2);
    }
    [
        (HTTP1, PortHandling::Http1),
        (H2C, PortHandling::H2c),
        (WEBSOCKET, PortHandling::Websocket),
        (OPAQUE, PortHandling::Opaque),
    ]
    .into_iter()
    .find(|(names, _)| names.iter().any(|name| name.eq_ignore_ascii_case(value)))
    .map(|(_, handling)| handling)
    .ok_or(Doubt::Unknown)
}

/// What a port with this value, or with none, gets.
pub fn handling_or_opaque(value: Option<&str>) -> PortHandling {
    value.map_or(PortHandling::Sniff, |value| {
        handling(value).unwrap_or(PortHandling::Opaque)
    })
}

/// What a value that means HTTP or WebSocket in TLS stands for, once the TLS is taken off.
pub fn decrypted(value: &str) -> Option<PortHandling> {
    match &*value.to_ascii_lowercase() {
        "https" => Some(PortHandling::Http1),
        "kubernetes.io/wss" | "wss" => Some(PortHandling::Websocket),
        _ => None,
    }
}

impl Doubt {
    /// What to tell the operator who declared `value`.
    pub fn warning(self, value: &str) -> String {
        format!("appProtocol {value:?} {self}. The port is opaque")
    }
}
