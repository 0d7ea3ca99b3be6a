//! The webhook, while the API server or the controller's other callers give trouble.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{ApiServer, Controller, api_server::Fault, client::dial};
use crate::harness::eventually;

/// Returns the HTTP status, and the patch.
pub fn admit(controller: &Controller, namespace: &str, annotations: Value) -> (u16, String) {
    let pod =
        json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "a"}]}});
    let request = json!({"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": namespace, "object": pod});
    let body = json!({"request": request}).to_string();
    let mut stream = dial(controller);
    // Under the 10 s after which the API server gives up, and the controller drops a silent caller.
    stream
        .sock
        .set_read_timeout(Some(Duration::from_secs(7)))
        .unwrap();
    write!(
        stream,
        "POST /inject HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let review: Value = serde_json::from_str(body).unwrap_or_default();
    assert_ne!(review["response"]["allowed"], false, "{body}");
    let patch = BASE64_STANDARD.decode(review["response"]["patch"].as_str().unwrap_or_default());
    (
        head[9..12].parse().unwrap(),
        String::from_utf8(patch.unwrap()).unwrap(),
    )
}

#[test]
fn a_throttled_api_server_denies_no_pod() {
    let api = ApiServer::start([json!({"kind": "Namespace", "metadata": {"name": "known"}})]);
    let controller = Controller::ready(&api);
    // The watch has not seen this namespace, which is strict.
    assert!(
        admit(&controller, "new", json!({}))
            .1
            .contains("--mtls=strict")
    );

    api.set_faults(|call| {
        (call.parent == "namespaces").then_some(Fault {
            status: 429,
            retry_after: None,
        })
    });
    eventually("the watch", || {
        admit(&controller, "known", json!({}))
            .1
            .contains("--mtls=permissive")
            .then_some(())
    });
    assert_eq!(
        admit(
            &controller,
            "new",
            json!({"portwise.io/inject": "disabled"})
        ),
        (200, "[]".to_owned())
    );
    assert_eq!(admit(&controller, "new", json!({})).0, 503);
}

#[test]
fn strangers_cannot_use_up_the_connections() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit {
        current: limit.maximum,
        ..limit
    };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
    let controller = Controller::ready(&ApiServer::start([]));
    let silent: Vec<_> = (0..1500)
        .map(|_| TcpStream::connect(controller.address).unwrap())
        .collect();
    assert_eq!(admit(&controller, "shop", json!({})).0, 200);
    drop(silent);

    let stall = |_| {
        let mut stream = dial(&controller);
        stream
            .write_all(b"POST /inject HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            .unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..1100).map(stall).collect();
    assert_eq!(admit(&controller, "shop", json!({})).0, 200);
}
