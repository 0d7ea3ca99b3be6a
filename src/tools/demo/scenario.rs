//! The demo's ports and addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub const ANY_PORT: SocketAddr = loopback(0);
/// Where the port `plain-web` listens with `--stay`.
pub const WEB: SocketAddr = loopback(4180);
/// Where the admin server listens with `--stay`.
pub const ADMIN: SocketAddr = loopback(4191);

/// What a client sends to a port, and what the backend there speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DemoProtocol {
    Kafka,
    Zookeeper,
    /// The server speaks first.
    Mysql,
    Http1,
    Grpc,
    Websocket,
}

/// One port of the demo's Service.
pub struct DemoPort {
    pub name: &'static str,
    pub protocol: DemoProtocol,
    pub app_protocol: Option<&'static str>,
}

pub const PORTS: [DemoPort; 16] = [
    port("kafka", DemoProtocol::Kafka, Some("tcp")),
    port("zookeeper", DemoProtocol::Zookeeper, Some("tcp")),
    port("mysql", DemoProtocol::Mysql, Some("mysql")),
    port("web", DemoProtocol::Http1, Some("http")),
    port("grpc", DemoProtocol::Grpc, Some("kubernetes.io/h2c")),
    port("chat", DemoProtocol::Websocket, Some("kubernetes.io/ws")),
    port("plain-kafka", DemoProtocol::Kafka, None),
    port("plain-zookeeper", DemoProtocol::Zookeeper, None),
    port("plain-mysql", DemoProtocol::Mysql, None),
    port("plain-web", DemoProtocol::Http1, None),
    port("plain-grpc", DemoProtocol::Grpc, None),
    port("plain-chat", DemoProtocol::Websocket, None),
    port("wrong-kafka", DemoProtocol::Kafka, Some("http")),
    port("wrong-zookeeper", DemoProtocol::Zookeeper, Some("http")),
    port("wrong-mysql", DemoProtocol::Mysql, Some("http")),
    port("wrong-web", DemoProtocol::Http1, Some("tcp")),
];

const fn port(
    name: &'static str,
    protocol: DemoProtocol,
    app_protocol: Option<&'static str>,
) -> DemoPort {
    DemoPort {
        name,
        protocol,
        app_protocol,
    }
}

const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}
