//! Every scripted conversation, without the proxy and through it, whole and dribbled: pinned,
//! balanced, and through the mesh's tunnel.

use std::net::TcpStream;

use serde_json::Value;

use crate::{
    harness::{Pair, Proxy, backend, eventually, words},
    mesh::Pods,
    script::{Conversation, Route},
};

const PORTS: [&str; 5] = [
    "null",
    "tcp",
    "http",
    "kubernetes.io/h2c",
    "kubernetes.io/ws",
];

fn play_all(yaml: &str) {
    let conversations: Vec<Conversation> = serde_saphyr::from_str(yaml).unwrap();
    assert!(!conversations.is_empty());
    let proxy = Proxy::start(&PORTS, "limits: {history: 3}");
    let balancer = Proxy::balancing(&PORTS, "limits: {history: 3}");
    let pods = Pods::start(&["null"]);
    let (direct, address) = backend();
    for conversation in &conversations {
        eprintln!("{}", conversation.name);
        conversation.play(
            Pair::new(TcpStream::connect(address).unwrap(), &direct),
            Route::Direct,
            false,
        );
        let declared = PORTS
            .iter()
            .position(|it| *it == conversation.app_protocol())
            .unwrap();
        eprintln!("  tunnelled");
        conversation.play(pods.connect(0), Route::Sniffed, false);
        let mut runs = vec![
            (&proxy, Route::Sniffed, 0),
            (&proxy, Route::Declared, declared),
        ];
        if ["http", "kubernetes.io/ws"].contains(&conversation.app_protocol())
            && !conversation.needs_pinning
        {
            runs.push((&balancer, Route::Declared, declared));
        }
        for (run, (proxy, route, listener)) in runs.into_iter().enumerate() {
            for dribble in [false, true] {
                eprintln!("  run {run}, {route:?}, dribbled: {dribble}");
                let pair = proxy.connect(listener);
                if std::ptr::eq(proxy, &balancer) {
                    // A dial that the proxy has not seen succeed is closed, even if its client resets.
                    proxy.record_when(pair.address, |record| record["endpoint"].is_string());
                }
                let client = conversation.play(pair, route, dribble);
                check(
                    proxy,
                    conversation,
                    route,
                    &proxy.record_when(client, |it| it["open"] == false),
                );
            }
        }
    }
}

fn check(proxy: &Proxy, conversation: &Conversation, route: Route, record: &Value) {
    let (handling, reason) = match route {
        Route::Declared => (
            conversation
                .declared_handling
                .unwrap_or(conversation.handling),
            "declared",
        ),
        _ => (conversation.handling, "sniffed"),
    };
    assert_eq!(
        words(record, &["handling", "reason"]),
        format!("{handling} {reason}")
    );
    assert_eq!(
        record["fault"].as_str(),
        conversation.fault.map(|it| it.into_str())
    );
    if conversation.is_refused() && route == Route::Declared {
        return assert_eq!(
            words(record, &["closedBy", "closeCause"]),
            "proxy bad-request"
        );
    }
    if let Some(ending) = &conversation.ending {
        assert_eq!(&words(record, &["closedBy", "closeCause"]), ending);
    }
    if let Some(expected) = &conversation.requests {
        let lines = |message: &str| {
            proxy.logs(|line| line["id"] == record["id"] && line["message"] == message)
        };
        eventually("the access log", || lines("connection").pop());
        let describe = |line: &Value| {
            let grpc = line
                .get("grpc_status")
                .map(|it| format!(" {it}"))
                .unwrap_or_default();
            format!(
                "{} {}{grpc}",
                words(line, &["method", "path"]),
                line["status"].as_u64().unwrap_or(0)
            )
        };
        assert_eq!(
            &lines("request").iter().map(describe).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn classification() {
    play_all(include_str!("../data/conversations/classification.yaml"));
}

#[test]
fn http1() {
    play_all(include_str!("../data/conversations/http1.yaml"));
}

#[test]
fn upgrades() {
    play_all(include_str!("../data/conversations/upgrades.yaml"));
}

#[test]
fn ambiguous_framing() {
    play_all(include_str!("../data/conversations/ambiguous.yaml"));
}

#[test]
fn http2() {
    play_all(include_str!("../data/conversations/http2.yaml"));
}

#[test]
fn tcp() {
    play_all(include_str!("../data/conversations/tcp.yaml"));
}
