//! Calls a controller as a sidecar or the API server does.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    sync::Arc,
    time::Instant,
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, client::IntoClientRequest};

use super::Controller;
use crate::harness::{PATIENCE, prepared};

pub type Tls = StreamOwned<ClientConnection, TcpStream>;

pub fn dial(controller: &Controller) -> Tls {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(controller.ca().as_bytes()).unwrap())
        .unwrap();
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls = ClientConnection::new(Arc::new(config), controller.address.ip().into()).unwrap();
    StreamOwned::new(
        tls,
        prepared(TcpStream::connect(controller.address).unwrap()),
    )
}

/// Opens a session, and says hello. `None` if that is refused.
pub fn connect(controller: &Controller, token: &str) -> Option<WebSocket<Tls>> {
    let mut socket = open_socket(controller, token)?;
    send(
        &mut socket,
        &json!({"type": "hello", "version": 2, "release": "test", "capabilities": []}),
    );
    Some(socket)
}

/// Opens a session's WebSocket, and says nothing. `None` if that is refused.
pub fn open_socket(controller: &Controller, token: &str) -> Option<WebSocket<Tls>> {
    let url = format!("wss://{}/v1/discovery", controller.address);
    let mut request = url.into_client_request().unwrap();
    request
        .headers_mut()
        .insert("authorization", format!("Bearer {token}").parse().unwrap());
    Some(tungstenite::client(request, dial(controller)).ok()?.0)
}

pub fn send(socket: &mut WebSocket<impl Read + Write>, message: &Value) {
    socket.send(Message::text(message.to_string())).unwrap();
}

/// The next message. `None` if the peer has hung up, and not if it is only silent.
pub fn receive(socket: &mut WebSocket<impl Read + Write>) -> Option<Value> {
    match socket.read() {
        Ok(message) => Some(serde_json::from_str(message.to_text().unwrap()).unwrap()),
        Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
            panic!("the peer is silent")
        }
        Err(_) => None,
    }
}

/// The next message of this type. `None` if the controller hangs up first.
pub fn next_of(socket: &mut WebSocket<Tls>, kind: &str) -> Option<Value> {
    let start = Instant::now();
    loop {
        assert!(
            start.elapsed() < 2 * PATIENCE,
            "the controller has neither sent {kind} nor hung up"
        );
        let message = receive(socket)?;
        if message["type"] == "heartbeat" {
            send(socket, &json!({"type": "alive"}));
        }
        if message["type"] == kind {
            return Some(message);
        }
    }
}
