//! How many connections a route makes its applications take, and which.

use std::{thread, time::Duration};

use crate::{
    harness::{Peer, Proxy},
    mesh::Pods,
    routes::{route, rule, split, start},
    web::{Client, Web, service},
};

const CLIENTS: usize = 40;

/// Has each of [`CLIENTS`] connections make one request, which `expected` must answer.
fn ask_one_by_one(proxy: &Proxy, expected: &str) {
    for _ in 0..CLIENTS {
        let mut client = Client::of(proxy);
        let address = client.address();
        assert_eq!(client.ask("GET /"), expected);
        drop(client);
        proxy.ending(address);
    }
}

#[test]
fn on_a_declared_port_nothing_is_dialled_but_for_a_request() {
    let [stable, canary] = ["a", "b"].map(Web::start);
    let services = ["web", "a", "b"]
        .map(|name| service(name, "http", ""))
        .concat();
    let slices = [
        (&stable, "web"),
        (&canary, "web"),
        (&stable, "a"),
        (&canary, "b"),
    ];
    let slices = slices.map(|(web, name)| web.slice(name, "http")).concat();
    let proxy = start(&(services + &slices + &split(100, 0)));
    for opening in [&b""[..], b"\0\0\0\x0e\0\x12\0\0", b"GET / HTTP/1.1\r\nHost"] {
        let mut client = proxy.dial(0);
        client.send(opening);
        thread::sleep(Duration::from_millis(50));
        client.fin();
        proxy.ending(client.local_addr().unwrap());
    }
    ask_one_by_one(&proxy, "a");
    assert_eq!([stable.connections(), canary.connections()], [CLIENTS, 0]);
}

#[test]
fn on_an_undeclared_port_the_dial_for_a_greeting_serves_the_first_request() {
    let web = Web::start("a");
    let proxy = start(
        &(service("web", "null", "") + &web.slice("web", "null") + &route("r", &rule("", "web"))),
    );
    ask_one_by_one(&proxy, "a");
    let mut late = Client::of(&proxy);
    late.0.get_mut().expect_silence();
    assert_eq!(late.ask("GET /"), "a");
    // A dial is given up if its client is very slow with the rest of the head.
    assert!(
        (CLIENTS + 1..CLIENTS + 4).contains(&web.connections()),
        "{}",
        web.connections()
    );
}

#[test]
fn an_undeclared_port_that_has_carried_http_gives_its_clients_a_head_start() {
    let [own, routed] = ["web", "a"].map(Web::start);
    let services = service("web", "null", "") + &service("a", "null", "");
    let proxy =
        start(&(services + &own.slice("web", "null") + &routed.slice("a", "null") + &split(1, 0)));
    ask_one_by_one(&proxy, "a");
    assert!(own.connections() < CLIENTS / 2, "{}", own.connections());
}

#[test]
fn a_route_spoils_no_kept_tunnel() {
    let web = Web::start("a");
    let manifest =
        service("web", "http", "") + &web.slice("web", "http") + &route("r", &rule("", "web"));
    let pods = Pods::with(&manifest, |_| vec!["web:80".into()]);
    ask_one_by_one(&pods.client, "a");
    assert_eq!(web.connections(), CLIENTS);
    let reuses = pods.client.metric("tunnel_connects_total", "reuse");
    assert!(reuses > CLIENTS as f64 / 2., "{reuses}");
}
