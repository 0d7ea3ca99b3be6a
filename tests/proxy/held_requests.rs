//! A request that a route blocks reaches no server, whatever the response before it is like.

use std::io::{Read, Write};

use crate::{
    harness::{GET, Pair, Peer, Proxy, backend, slice},
    routes::{route, rule},
    web::service,
};

const BLOCKED: &str = "DELETE /admin HTTP/1.1\r\nHost: a\r\n\r\n";
const NO_LENGTH: &str = "HTTP/1.1 200 OK\r\n\r\nok";
const BAD_LENGTH: &str = "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\nok";
/// Responses after which the next cannot be found.
const UNFRAMED: [&str; 7] = [
    NO_LENGTH,
    BAD_LENGTH,
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nx\r\n",
    "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
    "HTTP/1.1 two hundred\r\n\r\n",
    "220 no HTTP at all\r\n",
];

fn start(app_protocol: &str, rules: &str) -> Proxy {
    let (listener, address) = backend();
    let objects = service("web", app_protocol, "") + &slice("web", address.port(), app_protocol);
    let manifest = objects + &route("r", rules);
    let mut proxy = Proxy::with_manifest(&manifest, &["web:80"], "onMismatch: passthrough");
    proxy.backends.push(listener);
    proxy
}

fn blocking(app_protocol: &str) -> Proxy {
    start(
        app_protocol,
        &(rule("", "web") + "{matches: [{path: {value: /admin}}]}"),
    )
}

/// Sends `request` and then `behind` it. The server must get `request`.
fn pipeline(proxy: &Proxy, request: &[u8], behind: &str) -> Pair {
    let mut client = proxy.dial(0);
    client.send(&[request, behind.as_bytes()].concat());
    let mut pair = Pair::new(client, &proxy.backends[0]);
    pair.ends.server.expect(request);
    pair
}

/// Has the server close, and checks that it has got no further byte by then.
fn expect_nothing_more(pair: Pair, case: &str) {
    let Pair { mut ends, .. } = pair;
    std::thread::sleep(std::time::Duration::from_millis(50));
    let _ = ends.server.shutdown(std::net::Shutdown::Write);
    drop(ends.client);
    let mut rest = Vec::new();
    let _ = ends.server.read_to_end(&mut rest);
    assert_eq!(rest.escape_ascii().to_string(), "", "{case}");
}

#[test]
fn neither_before_nor_after_a_response_that_cannot_be_followed() {
    for app_protocol in ["http", "null"] {
        let proxy = blocking(app_protocol);
        for response in UNFRAMED {
            for split in [0, 10, BLOCKED.len()] {
                let (before, after) = BLOCKED.split_at(split);
                let mut pair = pipeline(&proxy, GET, before);
                pair.ends.server.send(response.as_bytes());
                pair.ends.client.expect(response.as_bytes());
                let _ = pair.ends.client.write_all(after.as_bytes());
                expect_nothing_more(pair, &format!("{app_protocol}: {response:?} at {split}"));
            }
        }
        assert_eq!(proxy.metric("route_bypasses_total", ""), 0.);
    }
}

#[test]
fn nor_behind_an_offer_that_the_server_declines() {
    let proxy = blocking("http");
    let offer = b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    for response in [
        NO_LENGTH,
        BAD_LENGTH,
        "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
    ] {
        for behind in [BLOCKED, " DELETE /admin HTTP/1.1"] {
            let mut pair = pipeline(&proxy, offer, behind);
            pair.ends.server.send(response.as_bytes());
            pair.ends.client.expect(response.as_bytes());
            expect_nothing_more(pair, &format!("{behind:?} and {response:?}"));
        }
    }
}

#[test]
fn an_upload_and_a_response_with_no_length_both_go_on_to_their_ends() {
    let proxy = blocking("http");
    let mut pair = pipeline(&proxy, b"PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\nab", "");
    pair.ends.server.send(NO_LENGTH.as_bytes());
    pair.ends.client.expect(NO_LENGTH.as_bytes());
    pair.ends.client.send(format!("cd{BLOCKED}").as_bytes());
    pair.ends.server.expect(b"cd");
    pair.ends.server.send(b"the rest");
    pair.ends.server.fin();
    assert_eq!(pair.ends.client.rest(), b"the rest");
    assert_eq!(pair.ends.server.rest(), b"");
}

#[test]
fn a_response_that_cannot_be_followed_is_cut_only_for_a_further_request_and_then_by_a_reset() {
    let proxy = blocking("http");
    let mut pair = pipeline(&proxy, GET, "");
    for part in [BAD_LENGTH, "and more"] {
        pair.ends.server.send(part.as_bytes());
        pair.ends.client.expect(part.as_bytes());
    }
    pair.ends.client.send(GET);
    pair.ends.client.expect_reset();
    pair.ends.server.expect_reset();
    assert_eq!(proxy.ending(pair.address), "proxy lost-framing");
}

#[test]
fn a_route_that_guards_nothing_lets_raw_bytes_follow_a_response_with_no_length() {
    let proxy = start("http", &rule("", "web"));
    let mut pair = pipeline(&proxy, GET, "");
    pair.ends.server.send(NO_LENGTH.as_bytes());
    pair.ends.client.expect(NO_LENGTH.as_bytes());
    pair.exchange(b"ls -l\n", b"total 0\n");
}
