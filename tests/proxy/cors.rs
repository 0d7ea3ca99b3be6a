//! The CORS filter, by the Fetch standard. `tests/real` has a browser make such requests too.

use std::io::BufReader;

use crate::{
    filters::{forwarded, ruled},
    harness::{OK, Pair, Peer, closed_port, slice},
    routes::{route, rule, start, world},
    web::{Client, service},
};

const CORS: &str = "{type: CORS, cors: {allowOrigins: ['https://app.test'], allowMethods: [put]}}";
const ALLOWED: &str = "access-control-allow-origin: https://app.test\r\n";
const VARY: &str = "vary: origin\r\n";

/// The response's head, in lower case.
fn head(client: &mut Client, request: &str) -> String {
    client.send(request);
    client.response().unwrap().0.to_lowercase()
}

fn preflight(path: &str, method: &str) -> String {
    format!("OPTIONS {path}\nOrigin: https://app.test\nAccess-Control-Request-Method: {method}")
}

#[test]
fn cors_answers_a_preflight_and_marks_responses_only_for_its_origins() {
    let proxy = ruled(
        "filters: [{type: CORS, cors: {allowOrigins: ['https://*.shop.test'], allowMethods: [PUT]}}]",
    );
    for (origin, is_allowed) in [
        ("https://www.shop.test", true),
        ("https://shop.test.evil", false),
    ] {
        let marked = format!("access-control-allow-origin: {origin}\r\n");
        let mut client = Client::of(&proxy);
        client.send(&format!(
            "OPTIONS /\nOrigin: {origin}\nAccess-Control-Request-Method: PUT"
        ));
        assert_eq!(
            client
                .response()
                .unwrap()
                .0
                .to_lowercase()
                .contains(&marked),
            is_allowed
        );

        let request = format!("GET / HTTP/1.1\r\nOrigin: {origin}\r\n\r\n");
        let Pair { mut ends, .. } = forwarded(&proxy, &request, &request);
        ends.server.send(OK);
        let head = Client(BufReader::new(ends.client)).response().unwrap().0;
        assert_eq!(head.to_lowercase().contains(&marked), is_allowed, "{head}");
    }
}

#[test]
fn the_proxy_s_own_answers_can_be_read_and_their_preflights_pass() {
    let (_socket, dead) = closed_port();
    let redirect = "{type: RequestRedirect, requestRedirect: {hostname: new}}";
    let rules = [
        (
            "invalid",
            format!("filters: [{CORS}], backendRefs: [{{name: gone, port: 80}}]"),
            500,
        ),
        (
            "empty",
            format!("filters: [{CORS}], backendRefs: [{{name: web, port: 80}}]"),
            503,
        ),
        (
            "dead",
            format!("backendRefs: [{{name: dead, port: 80, filters: [{CORS}]}}]"),
            503,
        ),
        ("before", format!("filters: [{CORS}, {redirect}]"), 302),
        ("after", format!("filters: [{redirect}, {CORS}]"), 302),
        (
            "flawed",
            format!("filters: [{CORS}, {{type: ExtensionRef}}]"),
            500,
        ),
    ];
    let each = rules
        .iter()
        .map(|(path, rule, _)| format!("{{matches: [{{path: {{value: /{path}}}}}], {rule}}},"));
    let services = service("web", "http", "") + &service("dead", "http", "");
    let proxy = start(
        &(services + &slice("dead", dead.port(), "http") + &route("r", &each.collect::<String>())),
    );
    let mut client = Client::of(&proxy);
    for (path, _, status) in rules {
        let answer = head(
            &mut client,
            &format!("GET /{path}\nOrigin: https://app.test"),
        );
        assert!(
            answer.starts_with(&format!("http/1.1 {status} ")),
            "{path}: {answer}"
        );
        assert!(
            answer.contains(ALLOWED) && answer.contains(VARY),
            "{path}: {answer}"
        );
        let foreign = head(
            &mut client,
            &format!("GET /{path}\nOrigin: https://other.test"),
        );
        assert!(!foreign.contains("access-control"), "{path}: {foreign}");
        let answer = head(&mut client, &preflight(&format!("/{path}"), "PUT"));
        assert!(
            answer.starts_with("http/1.1 204 ") && answer.contains(ALLOWED),
            "{path}: {answer}"
        );
    }
}

#[test]
fn a_timeout_can_be_read() {
    let proxy = ruled(&format!("filters: [{CORS}], timeouts: {{request: 100ms}}"));
    let answer = head(&mut Client::of(&proxy), "GET /\nOrigin: https://app.test");
    assert!(
        answer.starts_with("http/1.1 504 ") && answer.contains(ALLOWED),
        "{answer}"
    );
}

#[test]
fn a_preflight_is_answered_by_the_rule_that_its_request_will_get() {
    let with_cors = |matches: &str| {
        rule(matches, "a").replace("backendRefs", &format!("filters: [{CORS}], backendRefs"))
    };
    let rules = [
        with_cors("{path: {value: /cart}, method: PUT}"),
        with_cors("{path: {value: /beta}, headers: [{name: X-Beta, value: 'yes'}]}"),
        with_cors("{path: {value: /own}, method: PUT}"),
        rule("{path: {value: /own}, method: OPTIONS}", "c"),
        rule("", "b"),
    ];
    let proxy = start(&(world("http") + &route("r", &rules.concat())));
    let mut client = Client::of(&proxy);
    let naming_beta = preflight("/beta", "GET") + "\nAccess-Control-Request-Headers: a,x-beta";
    for (request, expected) in [
        (preflight("/cart", "PUT"), "204"),
        (preflight("/cart", "DELETE"), "b"),
        (naming_beta, "204"),
        (preflight("/beta", "GET"), "b"),
        (preflight("/own", "PUT"), "c"),
        ("OPTIONS /cart".to_owned(), "b"),
    ] {
        assert_eq!(client.ask(&request), expected, "{request}");
    }
    let answer = head(&mut client, &preflight("/cart", "PUT"));
    assert!(
        answer.contains(
            "vary: origin, access-control-request-method, access-control-request-headers"
        )
    );
    client.send(&preflight("/cart", "PUT"));
    assert!(
        client
            .response()
            .unwrap()
            .0
            .contains("Access-Control-Allow-Methods: PUT\r\n")
    );
}

#[test]
fn a_cache_is_told_that_every_response_depends_on_the_origin() {
    let replace = "{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: Vary, value: Accept}]}}";
    let proxy = ruled(&format!("filters: [{CORS}, {replace}]"));
    let request = "GET / HTTP/1.1\r\n\r\n";
    let Pair { mut ends, .. } = forwarded(&proxy, request, request);
    ends.server.send(OK);
    ends.client
        .expect(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nVary: Accept\r\nVary: Origin\r\n\r\nok");
}

#[test]
fn beside_credentials_a_wildcard_exposes_each_field_by_its_name() {
    let proxy = ruled(
        "filters: [{type: CORS, cors: {allowOrigins: ['*'], allowCredentials: true, exposeHeaders: ['*']}}]",
    );
    let request = "GET / HTTP/1.1\r\nOrigin: https://app.test\r\n\r\n";
    let Pair { mut ends, .. } = forwarded(&proxy, request, request);
    ends.server
        .send(b"HTTP/1.1 204 No Content\r\nX-Total: 3\r\nETag: a\r\n\r\n");
    let head = Client(BufReader::new(ends.client)).response().unwrap().0;
    assert!(
        head.contains("Access-Control-Expose-Headers: ETag, X-Total\r\n"),
        "{head}"
    );
}
