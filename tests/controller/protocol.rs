//! Replays recorded sessions, so that each side goes on understanding the peers that are running.

use std::{
    fs,
    io::{BufRead, BufReader},
    iter,
    net::SocketAddr,
    process::{Command, Stdio},
    sync::{Arc, mpsc},
    thread,
    time::Instant,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs::default_provider,
    pki_types::PrivateKeyDer,
};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite;

use super::{
    ApiServer, Controller, MESH_SECRET, TOKEN,
    client::{connect, next_of, open_socket, receive, send},
    slice, start_sidecar,
};
use crate::harness::{PATIENCE, Proxy, backend, eventually};

/// The addresses that the recorded sidecars follow.
pub const POD_IPS: &str = "--pod-ips=10.0.0.1,10.96.0.2,10.96.0.3,10.96.0.1,10.0.0.9";

/// Runs three of the benchmark's sidecars. It prints each `appProtocol` that it wants declared.
const BENCHMARK: &str = "
import asyncio, sys
from sidecars import Controller, Crowd
port, ca, token = sys.argv[1:]
crowd = Crowd(3, Controller(('127.0.0.1', int(port)), '127.0.0.1', ca, token))
delays = asyncio.run(crowd.delays(2, lambda value: print(value, flush=True)))
assert len(delays) == 6, delays
";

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

/// Starts a controller that says `messages`, and also signs the sidecar's certificate as
/// `shop/web`, with the mesh's CA in `api`.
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
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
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

fn assert_ports_as_recorded(sidecar: &Proxy) {
    let recorded = read_lines("ports");
    let rows = eventually("the answers", || {
        Some(sidecar.json("/ports")).filter(|rows| rows.len() == recorded.len())
    });
    for (row, recorded) in rows.iter().zip(&recorded) {
        assert_has_all(row, recorded);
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

/// Sends what a recorded sidecar has sent, and expects all that it was answered then.
fn assert_answered_as_recorded(controller: &Controller, session: &str) {
    let mut socket = open_socket(controller, TOKEN).unwrap();
    for message in recorded(session, "sidecar") {
        // That would take back the view of its address, if the view has not gone out yet.
        if message["type"] != "unsubscribe" {
            send(&mut socket, &message);
        }
    }
    let mut awaited = recorded(session, "controller");
    let start = Instant::now();
    while !awaited.is_empty() {
        assert!(start.elapsed() < 2 * PATIENCE, "never sent: {awaited:?}");
        let message = receive(&mut socket).unwrap();
        if message["type"] == "heartbeat" {
            send(&mut socket, &json!({"type": "alive"}));
        }
        // The ranges come in a later message if the controller has yet to work them out.
        if message["ranges"] == json!([]) {
            continue;
        }
        let is_same_subject =
            |then: &Value| then["type"] == message["type"] && then["address"] == message["address"];
        let Some(index) = awaited.iter().position(is_same_subject) else {
            assert_ne!(message["type"], "view", "{message}");
            continue;
        };
        let mut then = awaited.remove(index);
        match message["type"].as_str().unwrap() {
            "heartbeat" => assert!(message["age"].is_u64()),
            "certificate" => assert!(message["chain"].is_string() && message["ca"].is_string()),
            "trust" => assert_eq!(message["controller"], controller.ca()),
            "welcome" => {
                let hello = then.as_object_mut().unwrap().remove("hello").unwrap();
                assert_has_all(&message, &then);
                assert_eq!(message["hello"]["version"], hello["version"]);
            }
            _ => assert_has_all(&message, &then),
        }
    }
}

#[test]
fn the_controller_answers_each_recorded_sidecar_as_it_was_answered_then() {
    for (session, cluster) in [("v2", "cluster"), ("1b848d4", "1b848d4-cluster")] {
        assert_answered_as_recorded(&Controller::beside(read_lines(cluster)), session);
    }
}

#[test]
fn a_sidecar_obeys_a_recorded_controller_and_says_all_that_it_needs() {
    let (heard, hearing) = mpsc::channel();
    let (address, ca) = scripted_controller(recorded("1b848d4", "controller"), move |message| {
        let _ = heard.send(message.clone());
        None
    });
    let sidecar = start_sidecar(address, &ca, &[POD_IPS]);
    assert_has_recorded_routes(&sidecar);
    sidecar.logged("this pod's AccessPolicies have changed");
    assert_eq!(sidecar.metric("discovery_errors_total", ""), 0.);

    let mut messages = iter::repeat_with(|| hearing.recv_timeout(PATIENCE).unwrap());
    let hello = messages.next().unwrap();
    assert_eq!(hello["version"], 2);
    // Without these, that controller holds back views, routes, roots and policies.
    for capability in [
        "typed-answers",
        "full-routes",
        "pushed-trust",
        "access-policy",
    ] {
        let named = hello["capabilities"].as_array().unwrap();
        assert!(named.contains(&json!(capability)), "{hello}");
    }
    let trusted = messages.find(|message| message["type"] == "trusted");
    assert_eq!(trusted.unwrap()["serial"], 1);
}

/// Checks `/ports` of a sidecar that has the views of `1b848d4-cluster.jsonl`.
pub fn assert_has_recorded_routes(sidecar: &Proxy) {
    let routes_at = |target: &str| {
        let mut row = eventually(target, || {
            sidecar
                .json("/ports")
                .into_iter()
                .find(|row| row["target"] == target)
        });
        row["routes"].take()
    };
    let web = routes_at("10.96.0.1:80");
    assert_eq!(web[0]["name"], "shop/web");
    assert_eq!(web[0]["applied"], true);
    for part in ["/v[0-9]+", "90%", "/api", "/old", "/admin"] {
        assert!(web[0]["rules"].to_string().contains(part), "{web}");
    }
    assert!(
        routes_at("10.96.0.2:50051")
            .to_string()
            .contains("shop.Cart")
    );
    assert_eq!(routes_at("10.96.0.3:9092"), json!([]));
}

#[test]
fn a_sidecar_decides_as_recorded_whichever_controller_answers() {
    assert_ports_as_recorded(&sidecar_that_hears(recorded("v2", "controller")));
    let controller = Controller::beside(read_lines("cluster"));
    assert_ports_as_recorded(&controller.sidecar(&[POD_IPS]));
}

#[test]
fn a_sidecar_passes_over_what_it_cannot_read_and_keeps_its_link() {
    let mut messages = vec![
        json!({"type": "from-a-later-release", "field": 1}),
        json!({"type": "view", "address": "10.0.0.1", "objects": "from-a-later-release"}),
    ];
    for mut message in recorded("v2", "controller") {
        message["laterField"] = true.into();
        if let Some(objects) = message.get_mut("objects") {
            objects.as_array_mut().unwrap().push(json!({"newKind": {}}));
        }
        messages.push(message);
    }
    let sidecar = sidecar_that_hears(messages);
    assert_ports_as_recorded(&sidecar);
    sidecar.logged("cannot read a message of the controller's");
    sidecar.logged("cannot read an object that the controller has sent");
    assert_eq!(sidecar.metric("discovery_syncs_total", ""), 1.);
}

#[test]
fn a_hello_from_a_later_release_is_served() {
    let controller = Controller::ready(&ApiServer::start([]));
    let mut socket = open_socket(&controller, TOKEN).unwrap();
    for message in [
        json!({"type": "hello", "version": 9, "release": "9.0.0", "capabilities": ["new"]}),
        json!({"type": "from-a-later-release"}),
        json!({"type": "subscribe", "address": "10.0.0.1"}),
    ] {
        send(&mut socket, &message);
    }
    assert_eq!(receive(&mut socket).unwrap()["hello"]["version"], 2);
    assert_eq!(next_of(&mut socket, "view").unwrap()["address"], "10.0.0.1");
}

#[test]
fn a_session_with_no_hello_is_refused_and_counted_and_its_pod_is_named_once() {
    let controller = Controller::ready(&ApiServer::start([]));
    let subscribe = json!({"type": "subscribe", "address": "10.0.0.1"});
    for _ in 0..2 {
        let mut socket = open_socket(&controller, TOKEN).unwrap();
        send(&mut socket, &subscribe);
        assert_eq!(next_of(&mut socket, "view"), None);
    }
    let mut socket = connect(&controller, TOKEN).unwrap();
    send(&mut socket, &subscribe);
    next_of(&mut socket, "view").unwrap();

    let process = &controller.process;
    let refusal = process.logged("recreate the pod");
    assert!(refusal["message"].to_string().contains("pod shop/web-0"));
    assert_eq!(
        process
            .logs(|line| line["message"] == refusal["message"])
            .len(),
        1
    );
    let (_, metrics) = process.get("/metrics");
    assert!(
        metrics.contains("\nportwise_controller_sessions_without_hello_total 2\n"),
        "{metrics}"
    );
}

#[test]
fn the_benchmark_s_sidecars_hear_of_each_change() {
    let spec = json!({"clusterIP": "10.96.100.1", "ports": [{"port": 80}]});
    let service =
        json!({"kind": "Service", "metadata": {"name": "web", "namespace": "shop"}, "spec": spec});
    let declaring = |app_protocol: &str| slice("shop", "web", "10.0.0.1", 80, app_protocol);
    let controller = Controller::ready(&ApiServer::start([service, declaring("http")]));
    let mut python = Command::new("python3")
        .args(["-B", "-c", BENCHMARK])
        .args([
            &controller.address.port().to_string(),
            &controller.ca(),
            TOKEN,
        ])
        .env("PYTHONPATH", "benches/scale")
        .env("KUBECONFIG", "unused")
        .stdout(Stdio::piped())
        .spawn()
        .expect("this test needs python3, version 3.11 or later");
    for app_protocol in BufReader::new(python.stdout.take().unwrap()).lines() {
        controller.api.apply(declaring(&app_protocol.unwrap()));
    }
    assert!(python.wait().unwrap().success());
}
