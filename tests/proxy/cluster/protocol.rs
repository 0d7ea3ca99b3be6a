//! Replays recorded sessions, so that each side goes on understanding every released peer.

#![expect(
    deprecated,
    reason = "these builders take ring, the only provider that is built"
)]

use std::{fs, net::SocketAddr, sync::Arc, thread};

use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite;

use super::{
    ApiServer, Controller, MESH_SECRET, TOKEN,
    client::{connect, receive, send},
    start_sidecar,
};
use crate::harness::{Proxy, backend, eventually};

/// The addresses that the recorded sidecars follow.
const POD_IPS: &str = "--pod-ips=10.0.0.1,10.96.0.2,10.96.0.3,10.96.0.1,10.0.0.9";

fn read_lines(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(format!("tests/data/protocol/{name}.jsonl")).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// What one side has said in a recorded session.
fn recorded(session: &str, from: &str) -> Vec<Value> {
    let lines = read_lines(session)
        .into_iter()
        .filter(|line| line["from"] == from);
    lines.map(|mut line| line["message"].take()).collect()
}

fn sidecar_that_hears(messages: Vec<Value>) -> Proxy {
    let (address, ca) = controller_that_says(messages);
    start_sidecar(address, &ca, &[POD_IPS])
}

/// Starts a controller that only says `messages`, and returns its address and its CA.
pub fn controller_that_says(messages: Vec<Value>) -> (SocketAddr, String) {
    scripted_controller(messages, |_| None)
}

/// The same, but it also signs the sidecar's certificate as `shop/web`, with the mesh's CA in `api`.
pub fn controller_that_signs_and_says(
    api: &ApiServer,
    messages: Vec<Value>,
) -> (SocketAddr, String) {
    let ca = api.secret(MESH_SECRET, "ca.crt");
    let key = rcgen::KeyPair::from_pem(&api.secret(MESH_SECRET, "ca.key")).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(&ca, key).unwrap();
    scripted_controller(messages, move |message| {
        let request = message["request"].as_str()?;
        let mut request = rcgen::CertificateSigningRequestParams::from_pem(request).unwrap();
        let id = "spiffe://cluster.local/ns/shop/sa/web".try_into().unwrap();
        request.params.subject_alt_names = vec![rcgen::SanType::URI(id)];
        let chain = request.signed_by(&issuer).unwrap().pem();
        Some(json!({"type": "certificate", "chain": chain, "ca": ca}))
    })
}

fn scripted_controller(
    messages: Vec<Value>,
    answer: impl Fn(&Value) -> Option<Value> + Send + 'static,
) -> (SocketAddr, String) {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(certified.signing_key.serialize_der()).unwrap();
    let chain = vec![certified.cert.der().clone()];
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let tls = ServerConnection::new(Arc::new(config.unwrap())).unwrap();
    let (listener, address) = backend();
    thread::spawn(move || {
        let stream = StreamOwned::new(tls, listener.accept().unwrap().0);
        let mut socket = tungstenite::accept(stream).unwrap();
        for message in &messages {
            send(&mut socket, message);
        }
        while let Some(message) = receive(&mut socket) {
            if let Some(answer) = answer(&message) {
                send(&mut socket, &answer);
            }
        }
    });
    (address, certified.cert.pem())
}

fn assert_ports_as_released(sidecar: &Proxy) {
    let released = read_lines("v1-ports");
    let rows = eventually("the answers", || {
        Some(sidecar.json("/ports")).filter(|rows| rows.len() == released.len())
    });
    for (row, released) in rows.iter().zip(&released) {
        assert_has_all(row, released);
    }
}

/// A later release may add fields, and may change none.
fn assert_has_all(actual: &Value, recorded: &Value) {
    match (actual, recorded) {
        (Value::Object(_), Value::Object(fields)) => {
            for (key, value) in fields {
                assert_has_all(&actual[key], value);
            }
        }
        (Value::Array(items), Value::Array(wanted)) if items.len() == wanted.len() => {
            for (item, wanted) in items.iter().zip(wanted) {
                assert_has_all(item, wanted);
            }
        }
        _ => assert_eq!(actual, recorded),
    }
}

#[test]
fn the_controller_answers_each_recorded_sidecar_as_it_was_answered_then() {
    let controller = Controller::beside(read_lines("cluster"));
    for session in ["v1", "v2"] {
        let mut socket = connect(&controller, TOKEN).unwrap();
        for message in recorded(session, "sidecar") {
            send(&mut socket, &message);
        }
        let mut awaited = recorded(session, "controller");
        while !awaited.is_empty() {
            let message = receive(&mut socket).unwrap();
            let is_it = |then: &mut Value| {
                ["type", "address"]
                    .iter()
                    .all(|key| then[key] == message[key])
            };
            let then = awaited.extract_if(.., is_it).next();
            match message["type"].as_str().unwrap() {
                "heartbeat" => assert!(message["age"].is_u64()),
                "certificate" => assert!(message["chain"].is_string() && message["ca"].is_string()),
                "welcome" => {
                    let mut caller = then.unwrap();
                    caller.as_object_mut().unwrap().remove("hello");
                    assert_has_all(&message, &caller);
                }
                _ => assert_has_all(&message, &then.unwrap_or_else(|| panic!("{message}"))),
            }
        }
    }
}

#[test]
fn a_sidecar_decides_as_the_released_one_whichever_controller_answers() {
    for session in ["v1", "v2"] {
        assert_ports_as_released(&sidecar_that_hears(recorded(session, "controller")));
    }
    let controller = Controller::beside(read_lines("cluster"));
    assert_ports_as_released(&controller.sidecar(&[POD_IPS]));
}

#[test]
fn a_sidecar_passes_over_what_it_cannot_read_and_keeps_its_link() {
    let mut messages = vec![
        json!({"type": "from-a-later-release", "field": 1}),
        json!({"type": "view", "address": "10.0.0.1", "objects": [{"newKind": {}}]}),
    ];
    for mut message in recorded("v2", "controller") {
        message["laterField"] = true.into();
        messages.push(message);
    }
    let sidecar = sidecar_that_hears(messages);
    assert_ports_as_released(&sidecar);
    sidecar.logged("cannot read a message of the controller's");
    assert_eq!(sidecar.metric("discovery_syncs_total", ""), 1.);
}

#[test]
fn a_hello_from_a_later_release_gets_what_both_sides_know() {
    let controller = Controller::ready(&ApiServer::start([]));
    for (capabilities, answer) in [
        (["typed-answers", "new"], "view"),
        (["new", "newer"], "answer"),
    ] {
        let mut socket = connect(&controller, TOKEN).unwrap();
        let hello = json!({"type": "hello", "version": 9, "release": "9.0.0", "capabilities": capabilities});
        send(&mut socket, &hello);
        send(&mut socket, &json!({"type": "from-a-later-release"}));
        send(
            &mut socket,
            &json!({"type": "subscribe", "address": "10.0.0.1"}),
        );
        let mut messages = std::iter::from_fn(|| receive(&mut socket));
        assert_eq!(messages.next().unwrap()["hello"]["version"], 2);
        let first_answer = messages.find(|message| message["address"].is_string());
        assert_eq!(first_answer.unwrap()["type"], answer);
    }
}
