//! Timeouts, retries and mirrors on HTTP/1.

use std::{
    io::{BufReader, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use crate::{
    filters::{forwarded, ruled},
    harness::{Pair, Peer, Proxy, backend, closed_port, eventually, prepared, slice},
    routes::{route, start},
    web::{Client, Web, service},
};

const GET: &str = "GET / HTTP/1.1\r\n\r\n";
const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const BUSY: &[u8] = b"HTTP/1.1 503 Busy\r\nContent-Length: 4\r\n\r\nbusy";
const RETRY: &str = "retry: {codes: [503], attempts: 2, backoff: 1ms}";

fn accept(listener: &TcpListener) -> TcpStream {
    prepared(listener.accept().unwrap().0)
}

fn status(client: &TcpStream) -> String {
    Client(BufReader::new(client.try_clone().unwrap()))
        .response()
        .unwrap()
        .0[9..12]
        .to_owned()
}

fn upload(size: usize) -> String {
    format!(
        "PUT / HTTP/1.1\r\nContent-Length: {size}\r\n\r\n{}",
        "x".repeat(size)
    )
}

/// `web` with these servers, and one rule with the fields `rule`.
fn over(servers: &[&Web], rule: &str, more: &str) -> Proxy {
    let slices: String = servers
        .iter()
        .map(|server| server.slice("web", "http"))
        .collect();
    let rule = format!("{{{rule}, backendRefs: [{{name: web, port: 80}}]}}");
    start(&(service("web", "http", "") + &slices + &route("r", &rule) + more))
}

#[test]
fn a_timeout_gives_504_and_the_late_response_reaches_no_one() {
    let proxy = ruled("timeouts: {request: 300ms}");
    let Pair { mut ends, .. } = forwarded(&proxy, GET, GET);
    assert_eq!(status(&ends.client), "504");
    let _ = ends.server.write_all(BUSY);
    ends.client.send(GET.as_bytes());
    let mut server = accept(&proxy.backends[0]);
    server.expect(GET.as_bytes());
    server.send(OK);
    ends.client.expect(OK);
    assert_eq!(proxy.metric("route_requests_total", r#"status="504""#), 1.);
}

#[test]
fn a_timeout_in_the_middle_of_a_response_resets_the_client() {
    let proxy = ruled("timeouts: {request: 500ms}");
    let Pair { mut ends, address } = forwarded(&proxy, GET, GET);
    ends.server.send(&OK[..OK.len() - 1]);
    ends.client.expect(&OK[..OK.len() - 1]);
    ends.client.expect_reset();
    assert_eq!(proxy.ending(address), "proxy request-timeout");
}

#[test]
fn a_status_a_close_a_reset_and_a_slow_attempt_are_each_retried_with_the_whole_body() {
    let proxy = ruled(&format!("{RETRY}, timeouts: {{backendRequest: 1s}}"));
    let request = upload(50_000);
    let failures: [fn(TcpStream); 4] = [
        |mut server| server.send(BUSY),
        drop,
        |server| server.abort(),
        |mut server| assert!(server.rest().is_empty()),
    ];
    for fail in failures {
        let Pair { mut ends, .. } = forwarded(&proxy, &request, &request);
        fail(ends.server);
        let mut server = accept(&proxy.backends[0]);
        server.expect(request.as_bytes());
        server.send(OK);
        ends.client.expect(OK);
    }
    assert_eq!(
        proxy.metric("route_retries_total", r#"outcome="retried""#),
        4.
    );
    assert_eq!(proxy.metric("route_requests_total", ""), 4.);
}

#[test]
fn an_upload_that_is_refused_half_way_goes_on_in_the_next_attempt() {
    let proxy = ruled(RETRY);
    let request = upload(1000);
    let (first, rest) = request.split_at(500);
    let Pair { mut ends, .. } = forwarded(&proxy, first, first);
    ends.server.send(BUSY);
    let mut server = accept(&proxy.backends[0]);
    ends.client.send(rest.as_bytes());
    server.expect(request.as_bytes());
    server.send(OK);
    ends.client.expect(OK);
}

#[test]
fn a_client_gets_one_100_however_many_attempts_send_one() {
    let proxy = ruled(RETRY);
    let request = "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let interim = b"HTTP/1.1 100 Continue\r\n\r\n";
    let Pair { mut ends, .. } = forwarded(&proxy, request, request);
    ends.server.send(interim);
    ends.client.expect(interim);
    ends.client.send(b"hi");
    ends.server.expect(b"hi");
    ends.server.send(BUSY);
    let mut server = accept(&proxy.backends[0]);
    server.expect(format!("{request}hi").as_bytes());
    server.send(&[interim, OK].concat());
    ends.client.expect(OK);
}

#[test]
fn a_body_past_the_limit_is_sent_once() {
    let proxy = ruled(RETRY);
    let request = upload((1 << 20) + 1);
    let mut client = proxy.dial(0);
    thread::scope(|scope| {
        scope.spawn(|| client.send(request.as_bytes()));
        let mut server = accept(&proxy.backends[0]);
        server.expect(request.as_bytes());
        server.send(BUSY);
    });
    client.expect(BUSY);
    assert_eq!(
        proxy.metric("route_retries_total", r#"outcome="not-kept""#),
        1.
    );
}

#[test]
fn a_retry_prefers_another_endpoint_and_only_listed_statuses_call_for_one() {
    let good = Web::start("good");
    let bad = Web::start("bad");
    bad.answer_with(503);
    let proxy = over(
        &[&good, &bad],
        "retry: {codes: [503], attempts: 1, backoff: 1ms}",
        "",
    );
    for _ in 0..30 {
        assert_eq!(Client::of(&proxy).ask("GET /"), "good");
    }
    assert!(bad.requests() > 0);
    good.answer_with(500);
    assert_eq!(Client::of(&proxy).ask("GET /"), "500");
    assert_eq!(good.requests(), 31);
}

#[test]
fn retries_cannot_multiply_an_outage() {
    let down = Web::start("down");
    down.answer_with(503);
    let proxy = over(
        &[&down],
        "retry: {codes: [503], attempts: 5, backoff: 0ms}",
        "",
    );
    let began = std::time::Instant::now();
    assert_eq!(Client::of(&proxy).tally("GET /", 500)["503"], 500);
    let allowed = 100 + 500 / 5 + 10 * (began.elapsed().as_secs() as usize + 1);
    assert!(
        (600..=500 + allowed).contains(&down.requests()),
        "{}",
        down.requests()
    );
    assert!(proxy.metric("route_retries_total", r#"outcome="over-budget""#) > 0.);
}

#[test]
fn a_rule_that_asks_for_no_retry_gets_none() {
    let web = Web::start("web");
    let proxy = over(&[&web], "timeouts: {request: 10s}", "");
    let mut client = Client::of(&proxy);
    client.send("GET /drop");
    assert!(client.response().is_none());
    assert_eq!(web.requests(), 1);
}

fn mirrored(port: u16, share: &str) -> Proxy {
    let rule = format!(
        "filters: [{{type: RequestMirror, requestMirror: {{backendRef: {{name: shadow, port: 80}}, {share}}}}}]"
    );
    over(
        &[&Web::start("real")],
        &rule,
        &(service("shadow", "http", "") + &slice("shadow", port, "http")),
    )
}

#[test]
fn a_mirror_gets_the_very_bytes_and_its_answer_goes_nowhere() {
    let (listener, address) = backend();
    let proxy = mirrored(address.port(), "");
    let mut client = Client::of(&proxy);
    let request = upload(20_000);
    client.0.get_mut().send(request.as_bytes());
    assert_eq!(client.response().unwrap().1, "real");
    let mut shadow = accept(&listener);
    shadow.expect(request.as_bytes());
    shadow.send(BUSY);
    eventually("its count", || {
        (proxy.metric("mirrored_requests_total", r#"result="failure""#) == 1.).then_some(())
    });
    assert_eq!(client.ask("GET /"), "real");
    shadow.expect(b"GET / HTTP/1.1");
}

#[test]
fn a_mirror_gets_its_fraction() {
    let shadow = Web::start("shadow");
    let proxy = mirrored(
        shadow.address.port(),
        "fraction: {numerator: 1, denominator: 4}",
    );
    assert_eq!(Client::of(&proxy).tally("GET /", 800)["real"], 800);
    eventually("the copies", || (shadow.requests() > 130).then_some(()));
    assert!(shadow.requests() < 270, "{}", shadow.requests());
}

#[test]
fn a_dead_or_silent_mirror_touches_no_real_request() {
    let (_socket, dead) = closed_port();
    let (_listener, silent) = backend();
    for (address, result) in [(dead, "unanswered"), (silent, "dropped")] {
        let proxy = mirrored(address.port(), "");
        assert_eq!(Client::of(&proxy).tally("GET /", 400)["real"], 400);
        assert!(proxy.metric("mirrored_requests_total", result) > 0.);
        assert_eq!(proxy.metric("endpoint_failures_total", ""), 0.);
    }
}

#[test]
fn a_client_that_closes_during_the_backoff_is_not_retried() {
    let proxy = ruled("retry: {codes: [503], backoff: 1s}");
    let Pair { mut ends, .. } = forwarded(&proxy, GET, GET);
    ends.server.send(BUSY);
    assert_eq!(ends.server.rest(), b"");
    ends.client.fin();
    assert_eq!(status(&ends.client), "503");
    proxy.backends[0].set_nonblocking(true).unwrap();
    assert!(proxy.backends[0].accept().is_err());
}

#[test]
fn a_client_whose_fin_lies_behind_a_pipelined_request_is_not_retried() {
    let proxy = ruled(RETRY);
    let Pair { mut ends, .. } = forwarded(&proxy, &GET.repeat(2), GET);
    ends.client.fin();
    ends.server.expect_silence();
    ends.server.send(BUSY);
    ends.client.expect(BUSY);
    assert_eq!(
        proxy.metric("route_retries_total", r#"outcome="client-gone""#),
        1.
    );
}

#[test]
fn grpc_web_s_unavailable_is_retried_with_503() {
    let proxy = ruled(RETRY);
    let Pair { mut ends, .. } = forwarded(&proxy, GET, GET);
    ends.server
        .send(b"HTTP/1.1 200 OK\r\nGrpc-Status: 14\r\nContent-Length: 0\r\n\r\n");
    let mut server = accept(&proxy.backends[0]);
    server.expect(GET.as_bytes());
    server.send(OK);
    ends.client.expect(OK);
}
