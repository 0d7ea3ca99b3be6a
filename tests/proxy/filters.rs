//! The filters of a rule on HTTP/1, byte for byte, and the offers that would lead around a route.

use crate::{
    harness::{Pair, Peer, Proxy, backend, slice},
    routes::{route, start, world},
    web::{Client, service},
};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

/// `web`, whose one rule has the fields `rule`, and leads to the test's own server.
pub fn ruled(rule: &str) -> Proxy {
    let (listener, address) = backend();
    let rule = format!("{{{rule}, backendRefs: [{{name: own, port: 80}}]}}");
    let mut proxy = start(
        &(service("web", "http", "")
            + &service("own", "http", "")
            + &slice("own", address.port(), "http")
            + &route("r", &rule)),
    );
    proxy.backends.push(listener);
    proxy
}

/// Sends `request` on a new connection, whose server must get `expected`.
pub fn forwarded(proxy: &Proxy, request: &str, expected: &str) -> Pair {
    let mut client = proxy.dial(0);
    client.send(request.as_bytes());
    let mut pair = Pair::new(client, &proxy.backends[0]);
    pair.ends.server.expect(expected.as_bytes());
    pair
}

#[test]
fn header_modifiers_change_only_what_they_name() {
    let edits =
        "{set: [{name: x-set, value: new}], add: [{name: X-Add, value: two}], remove: [X-GONE]}";
    let proxy = ruled(&format!(
        "filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {edits}}}, \
         {{type: ResponseHeaderModifier, responseHeaderModifier: {edits}}}]"
    ));
    let before = "x-gone: 1\r\nODD-case:  kept \r\nX-Set: a\r\nx-add: one\r\nx-SET: b\r\nContent-Length: 2\r\n\r\nhi";
    let after =
        "ODD-case:  kept \r\nX-Set: new\r\nx-add: one\r\nContent-Length: 2\r\nX-Add: two\r\n\r\nhi";
    let [sent, got] = [before, after].map(|rest| format!("PUT /a?b HTTP/1.1\r\n{rest}"));
    // The second is pipelined.
    let Pair { mut ends, .. } = forwarded(&proxy, &sent.repeat(2), &got);
    let interim = "HTTP/1.1 100 Continue\r\nx-gone: 1\r\n\r\n";
    for byte in format!("{interim}HTTP/1.1 200 Fine\r\n{before}").bytes() {
        ends.server.send(&[byte]);
    }
    ends.client
        .expect(format!("{interim}HTTP/1.1 200 Fine\r\n{after}").as_bytes());
    ends.server.expect(got.as_bytes());
}

#[test]
fn a_value_cannot_add_a_line_or_change_the_framing() {
    for field in [
        r#"{name: a, value: "b\r\nevil: 1"}"#,
        r#"{name: "a: b\nc", value: d}"#,
        "{name: Content-Length, value: '0'}",
    ] {
        let proxy = ruled(&format!(
            "filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {{set: [{field}]}}}}]"
        ));
        assert_eq!(Client::of(&proxy).ask("GET /"), "500", "{field}");
    }
}

#[test]
fn a_rewrite_replaces_the_host_and_the_prefix_and_keeps_the_query() {
    for (prefix, path, expected) in [
        ("/new", "/old/x?q=/old", "/new/x?q=/old"),
        ("/", "/old", "/"),
        ("/", "/old/x", "/x"),
    ] {
        let proxy = ruled(&format!(
            "matches: [{{path: {{value: /old}}}}], filters: [{{type: URLRewrite, urlRewrite: \
             {{hostname: inner, path: {{type: ReplacePrefixMatch, replacePrefixMatch: {prefix}}}}}}}]"
        ));
        let request = |path, host| format!("GET {path} HTTP/1.1\r\nhOST: {host}\r\nA: b\r\n\r\n");
        forwarded(&proxy, &request(path, "web"), &request(expected, "inner"));
    }
}

#[test]
fn a_rewrite_puts_its_own_query_before_the_request_s() {
    for (path, sent, expected) in [
        (
            "type: ReplaceFullPath, replaceFullPath: '/s?v=2'",
            "/old/x?q=1",
            "/s?v=2&q=1",
        ),
        (
            "type: ReplaceFullPath, replaceFullPath: '/s?v=2'",
            "/old",
            "/s?v=2",
        ),
        (
            "type: ReplacePrefixMatch, replacePrefixMatch: '/s/?v=2'",
            "/old/x?q=1",
            "/s/x?v=2&q=1",
        ),
    ] {
        let proxy = ruled(&format!(
            "matches: [{{path: {{value: /old}}}}], filters: [{{type: URLRewrite, urlRewrite: {{path: {{{path}}}}}}}]"
        ));
        let request = |target| format!("GET {target} HTTP/1.1\r\n\r\n");
        forwarded(&proxy, &request(sent), &request(expected));
    }
}

#[test]
fn a_redirect_is_answered_by_the_proxy_on_a_connection_that_stays_open() {
    for (redirect, status, location) in [
        ("hostname: example.org", 302, "http://example.org/x?y"),
        ("scheme: https, statusCode: 308", 308, "https://a/x?y"),
        (
            "port: 8443, path: {type: ReplaceFullPath, replaceFullPath: /z}",
            302,
            "http://a:8443/z?y",
        ),
        (
            "path: {type: ReplaceFullPath, replaceFullPath: '/login?next=/a?b#top'}",
            302,
            "http://a/login?next=/a?b#top",
        ),
        (
            "path: {type: ReplacePrefixMatch, replacePrefixMatch: '/v2?z'}",
            302,
            "http://a/v2/x?z&y",
        ),
    ] {
        let rule =
            format!("{{filters: [{{type: RequestRedirect, requestRedirect: {{{redirect}}}}}]}}");
        let proxy = start(&(service("web", "http", "") + &route("r", &rule)));
        let mut client = Client::of(&proxy);
        for _ in 0..2 {
            client.send("GET /x?y");
            let head = client.response().unwrap().0;
            let is_right = head.starts_with(&format!("HTTP/1.1 {status} "))
                && head.contains(&format!("Location: {location}\r\n"));
            assert!(is_right, "{head}");
        }
    }
}

#[test]
fn an_answer_to_a_request_that_holds_its_body_back_ends_the_connection() {
    let rule = "{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}";
    for rule in [rule, "{}"] {
        let proxy = start(&(service("web", "http", "") + &route("r", rule)));
        let mut client = proxy.dial(0);
        client.send(b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n");
        assert!(
            String::from_utf8(client.rest())
                .unwrap()
                .contains("Connection: close")
        );
    }
}

#[test]
fn a_prefix_is_replaced_only_where_the_very_bytes_have_it() {
    let rules = "{matches: [{path: {value: /old}}], filters: [{type: RequestRedirect, requestRedirect: \
                 {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}]}, {backendRefs: [{name: a, port: 80}]}";
    let proxy = start(&(world("http") + &route("r", rules)));
    let mut client = Client::of(&proxy);
    assert_eq!(
        ["GET /old/x", "GET //old/x"].map(|request| client.ask(request)),
        ["302", "a"]
    );
}

#[test]
fn an_offer_of_h2c_is_declined_on_a_routed_port_and_one_of_a_websocket_is_not() {
    let proxy = ruled("timeouts: {request: 100ms}");
    let offer = "GET / HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nHost: a\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c\r\n\r\n";
    let mut pair = forwarded(&proxy, offer, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    pair.ends.server.send(OK);
    pair.ends.client.expect(OK);

    let offer = "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let switch =
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut pair = forwarded(&proxy, offer, offer);
    pair.ends.server.send(switch);
    pair.ends.client.expect(switch);
    // The timeout is for the handshake alone.
    std::thread::sleep(std::time::Duration::from_millis(200));
    pair.exchange(b"\x81\x80abcd", b"\x81\x00");
}

#[test]
fn a_tunnel_that_a_rule_lets_through_is_counted() {
    let proxy = ruled("name: all");
    let request = "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n";
    let switch =
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n";
    let mut pair = forwarded(&proxy, request, request);
    pair.ends.server.send(switch);
    pair.ends.client.expect(switch);
    assert_eq!(
        proxy.metric("route_bypasses_total", r#"cause="tunnel""#),
        1.
    );
}
