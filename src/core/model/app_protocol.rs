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

/// Why an `appProtocol` value cannot be relied on. A port with such a value is opaque.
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

/// The handling that an `appProtocol` value declares, in any letter case.
pub fn handling(value: &str) -> Result<PortHandling, Doubt> {
    let is_among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(value));
    if value == "HTTP2" {
        Err(Doubt::UpperCaseHttp2)
    } else if is_among(HTTP1) {
        Ok(PortHandling::Http1)
    } else if is_among(H2C) {
        Ok(PortHandling::H2c)
    } else if is_among(WEBSOCKET) {
        Ok(PortHandling::Websocket)
    } else if is_among(OPAQUE) {
        Ok(PortHandling::Opaque)
    } else {
        Err(Doubt::Unknown)
    }
}

/// The handling of a port: sniffed if it has no `appProtocol`, and opaque if that is not understood.
pub fn handling_or_opaque(value: Option<&str>) -> PortHandling {
    match value {
        Some(value) => handling(value).unwrap_or(PortHandling::Opaque),
        None => PortHandling::Sniff,
    }
}

/// The handling of a port that declares HTTP or WebSocket in TLS, once the TLS is terminated.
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
