//! HTTP/1 to a Service with several endpoints.

use std::{
    io::{Read, Write},
    net::TcpListener,
    time::Duration,
};

use crate::{
    harness::{GET, OK, Pair, Peer, Proxy, backend, closed_port, eventually, slice, words},
    routes::route,
    web::{Client, Web, service},
};

fn three() -> ([Web; 3], [String; 3]) {
    let webs = ["a", "b", "c"].map(Web::start);
    let slices = webs.each_ref().map(|it| it.slice("web", "http"));
    (webs, slices)
}

fn start(manifest: &str) -> Proxy {
    Proxy::with_manifest(manifest, &["web:web"], "")
}

/// The slice with more said of its one endpoint.
fn with(slice: &str, fields: &str) -> String {
    slice.replace("]}]\nports", &format!("], {fields}}}]\nports"))
}

#[test]
fn one_connection_uses_every_endpoint_and_shares_no_upstream() {
    let (webs, slices) = three();
    let proxy = start(&slices.concat());
    let at_rest = proxy.descriptors();
    let mut clients = [(); 2].map(|()| Client::of(&proxy));
    clients
        .iter_mut()
        .for_each(|it| assert_eq!(it.answerers("GET /"), "a b c"));
    assert!(webs.iter().all(|it| it.connections() >= 2));
    let record = proxy.record(clients[0].address());
    assert_eq!(words(&record, &["balancing", "handling"]), "balanced http1");
    assert_eq!(
        proxy.metric("balanced_requests_total", r#"backend="default/web:"#),
        300.
    );
    drop(clients);
    eventually("the upstreams to close", || {
        (proxy.descriptors() <= at_rest).then_some(())
    });
}

#[test]
fn the_slow_endpoint_gets_less() {
    let webs = [
        Web::start("quick"),
        Web::slow("slow", Duration::from_millis(60)),
    ];
    let proxy = start(&webs.each_ref().map(|it| it.slice("web", "http")).concat());
    let counts = Client::of(&proxy).tally("GET /", 200);
    assert!(counts["quick"] > 140, "{counts:?}");
    let fresh = (0..100)
        .filter(|_| Client::of(&proxy).ask("GET /") == "quick")
        .count();
    assert!(fresh > 65, "{fresh} of 100 new connections");
}

#[test]
fn annotation_affinity_and_an_undeclared_port_keep_a_client_at_one_endpoint() {
    let (_webs, slices) = three();
    let pinned = service("web", "http", "").replace(
        "{name: web}",
        "{name: web, annotations: {portwise.io/balancing: Pinned}}",
    );
    for (manifest, balancing) in [
        (pinned + &slices.concat(), "pinned"),
        (slices.concat().replace("http", "null"), "pinned"),
        (
            service("web", "http", "sessionAffinity: ClientIP") + &slices.concat(),
            "balanced",
        ),
    ] {
        let proxy = start(&manifest);
        let [mut first, mut second] = [(); 2].map(|()| Client::of(&proxy));
        let [one, other] = [first.answerers("GET /"), second.answerers("GET /")];
        assert_eq!(
            (one.len(), other.len(), one == other),
            (1, 1, balancing == "balanced")
        );
        assert_eq!(proxy.record(first.address())["balancing"], balancing);
    }
}

#[test]
fn an_open_connection_follows_readiness_locality_and_hints() {
    let (_webs, [a, b, c]) = three();
    let proxy = Proxy::with_manifest(&a, &["web:web"], "node: n1\nzone: z1");
    let mut client = Client::of(&proxy);
    let leaving = "conditions: {ready: false, serving: true, terminating: true}";
    let gone = "conditions: {ready: false, serving: false, terminating: true}";
    let zone = |name| format!("hints: {{forZones: [{{name: {name}}}]}}");
    let local = service("web", "http", "internalTrafficPolicy: Local");
    for (parts, expected) in [
        ([with(&a, leaving), b.clone(), c.clone()], "b c"),
        ([with(&a, leaving), with(&b, gone), String::new()], "a"),
        ([with(&a, gone), String::new(), String::new()], "503"),
        (
            [
                with(&a, &zone("z1")),
                with(&b, &zone("z2")),
                with(&c, &zone("z1")),
            ],
            "a c",
        ),
        (
            [with(&a, &zone("z1")), with(&b, &zone("z2")), c.clone()],
            "a b c",
        ),
        (
            [
                local.clone(),
                with(&b, "nodeName: n1"),
                with(&c, "nodeName: n2"),
            ],
            "b",
        ),
        (
            [local.clone(), with(&c, "nodeName: n2"), String::new()],
            "503",
        ),
    ] {
        proxy.rewrite(&parts.concat());
        assert_eq!(client.answerers("GET /"), expected, "{parts:?}");
    }
}

#[test]
fn a_failed_connect_tries_another_endpoint_and_sets_the_bad_one_aside() {
    let ((_socket, closed), web) = (closed_port(), Web::start("a"));
    for app_protocol in ["http", "tcp"] {
        let proxy =
            start(&(slice("web", closed.port(), app_protocol) + &web.slice("web", app_protocol)));
        (0..20).for_each(|_| assert_eq!(Client::of(&proxy).ask("GET /"), "a"));
        let failures = proxy.metric("endpoint_failures_total", r#"cause="connect-refused""#);
        assert!((1.0..5.).contains(&failures), "{failures}");
    }
}

#[test]
fn with_nowhere_to_go_a_503_says_why_and_the_connection_lives_on() {
    let ((_socket, closed), web) = (closed_port(), Web::start("a"));
    let proxy = start(&service("web", "http", ""));
    let mut client = Client::of(&proxy);
    for (slice, cause, why) in [
        ("#".into(), "no-endpoint", "no EndpointSlice has the label"),
        (
            slice("web", closed.port(), "http"),
            "unreachable",
            "Connection refused",
        ),
    ] {
        proxy.rewrite(&(service("web", "http", "") + &slice));
        client.send("POST /\nContent-Length: 4");
        client.0.get_mut().send(b"body");
        let (head, body) = client.response().unwrap();
        assert!(
            head.starts_with("HTTP/1.1 503 ") && head.contains(cause) && body.contains(why),
            "{head}{body}"
        );
    }
    proxy.rewrite(&web.slice("web", "http"));
    assert_eq!((client.ask("GET /"), web.requests()), ("a".into(), 1));
    assert_eq!(proxy.metric("denied_requests_total", ""), 2.);
}

#[test]
fn a_client_that_half_closes_or_asks_to_close_gets_its_503_and_then_fin() {
    let proxy = start(&service("web", "http", ""));
    for (request, half_closes) in [
        ("GET / HTTP/1.1\r\n\r\n", true),
        ("HEAD / HTTP/1.0\r\n\r\n", false),
    ] {
        let mut client = proxy.dial(0);
        client.send(request.as_bytes());
        half_closes.then(|| client.fin());
        let answer = String::from_utf8(client.rest()).unwrap();
        assert!(answer.starts_with("HTTP/1.1 503 "), "{answer}");
        assert_eq!(answer.ends_with("\r\n\r\n"), request.starts_with("HEAD"));
    }
}

#[test]
fn a_request_that_may_have_been_received_is_not_sent_again() {
    let (webs, slices) = three();
    let proxy = start(&slices.concat());
    let mut client = Client::of(&proxy);
    client.send("GET /drop");
    assert_eq!(client.response(), None);
    assert_eq!(webs.iter().map(Web::requests).sum::<usize>(), 1);
}

#[test]
fn an_upstream_that_closes_between_requests_takes_no_client_with_it() {
    let (_webs, slices) = three();
    let proxy = start(&slices.concat());
    let mut client = Client::of(&proxy);
    for _ in 0..4 {
        assert_eq!(client.ask("GET /bye").len(), 1);
        client.0.get_mut().expect_silence();
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_by_one_endpoint() {
    let (_webs, slices) = three();
    let proxy = start(&slices.concat());
    let mut client = Client::of(&proxy);
    for _ in 0..20 {
        let requests = (0..200).map(|number| format!("GET /echo/{number} HTTP/1.1\r\n\r\n"));
        client
            .0
            .get_mut()
            .send(requests.collect::<String>().as_bytes());
        let answers: Vec<_> = (0..200).map(|_| client.response().unwrap().1).collect();
        let endpoint = &answers[0][..1];
        assert_eq!(
            answers,
            Vec::from_iter((0..200).map(|number| format!("{endpoint}{number}")))
        );
    }
}

#[test]
fn ntlm_and_negotiate_stay_on_their_upstream() {
    let (webs, slices) = three();
    let proxy = start(&slices.concat());
    for field in [
        "Authorization: NTLM TlRMTVNTUAAB",
        "proxy-authorization: negotiate YIIB",
    ] {
        let mut client = Client::of(&proxy);
        let first = client.ask(&format!("GET /\n{field}"));
        assert_eq!(client.answerers("GET /"), first);
    }
    assert_eq!(webs.iter().map(Web::connections).sum::<usize>(), 2);
}

#[test]
fn a_foreign_greeting_is_a_mismatch_as_on_a_pinned_port() {
    let (listener, address) = backend();
    let proxy = start(&slice("web", address.port(), "http"));
    let mut pair = Pair::new(proxy.dial(0), &listener);
    pair.ends.server.send(b"220 mail.example ESMTP\r\n");
    assert_eq!(pair.ends.client.rest(), b"");
    assert_eq!(proxy.ending(pair.address), "proxy mismatch");
}

#[test]
fn the_drain_closes_an_idle_balanced_connection() {
    let (_webs, slices) = three();
    let mut proxy = start(&slices.concat());
    let (mut used, mut unused) = (Client::of(&proxy), proxy.dial(0));
    used.answerers("GET /");
    proxy.terminate();
    assert_eq!((used.0.get_mut().rest(), unused.rest()), (vec![], vec![]));
    drop((used, unused));
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn a_connection_made_ahead_of_use_outlives_its_first_upstream() {
    let (listener, address) = backend();
    let proxy = start(&slice("web", address.port(), "http"));
    for goodbye in ["", "HTTP/1.1 408 Request Timeout\r\n\r\n"] {
        let Pair { mut ends, .. } = Pair::new(proxy.dial(0), &listener);
        ends.server.send(goodbye.as_bytes());
        ends.server.fin();
        let _ = ends.server.read(&mut [0]);
        ends.client.send(GET);
        let mut pair = Pair::new(ends.client, &listener);
        pair.ends.server.expect(GET);
        pair.ends.server.send(OK);
        pair.ends.client.expect(OK);
    }
}

#[test]
fn an_upstream_that_has_long_been_idle_is_not_used_again() {
    let (listener, address) = backend();
    let proxy = start(&slice("web", address.port(), "http"));
    let mut first = Pair::new(proxy.dial(0), &listener);
    first.exchange(GET, OK);
    first.exchange(GET, OK);
    assert_eq!(first.ends.server.rest(), b"");
    first.ends.client.send(GET);
    let mut second = Pair::new(first.ends.client, &listener);
    second.ends.server.expect(GET);
    second.ends.server.send(OK);
    second.ends.client.expect(OK);
}

#[test]
fn an_idle_client_holds_no_slot_of_any_server_unless_it_is_tied_to_one() {
    let (_webs, slices) = three();
    let proxy = start(&slices.concat());
    let at_rest = proxy.descriptors();
    let [mut busy, mut tied, mut silent] = [(); 3].map(|()| Client::of(&proxy));
    let its_server = tied.ask("GET /\nAuthorization: NTLM TlRMTVNTUAAB");
    assert_eq!(busy.answerers("GET /"), "a b c");
    eventually("three clients and one upstream", || {
        (proxy.descriptors() == at_rest + 4).then_some(())
    });
    assert_eq!(tied.answerers("GET /"), its_server);
    assert_eq!((busy.ask("GET /").len(), silent.ask("GET /").len()), (1, 1));
}

#[test]
fn spares_close_while_their_client_waits_for_a_response() {
    let (listener, address) = backend();
    let web = Web::start("a");
    let slow_route = route(
        "slow",
        "{matches: [{path: {value: /slow}}], backendRefs: [{name: slow, port: 80}]}, {backendRefs: [{name: web, port: 80}]}",
    );
    let services = ["web", "slow"]
        .map(|name| service(name, "http", ""))
        .concat();
    let slices = web.slice("web", "http") + &slice("slow", address.port(), "http");
    let proxy = Proxy::with_manifest(&(services + &slices + &slow_route), &["web:80"], "");
    let at_rest = proxy.descriptors();
    let mut client = Client::of(&proxy);
    assert_eq!(client.ask("GET /"), "a");
    client.send("GET /slow");
    let _unanswered = listener.accept().unwrap();
    eventually("the spare to close", || {
        (proxy.descriptors() == at_rest + 2).then_some(())
    });
}

#[test]
fn clients_that_ask_every_second_mostly_keep_their_upstreams() {
    let (webs, slices) = three();
    let proxy = start(&slices.concat());
    let mut clients = [(); 20].map(|()| Client::of(&proxy));
    for round in 0..5 {
        std::thread::sleep(Duration::from_secs(round.min(1)));
        clients
            .iter_mut()
            .for_each(|client| assert_eq!(client.ask("GET /").len(), 1));
    }
    let connections: usize = webs.iter().map(Web::connections).sum();
    assert!(
        connections < 50,
        "{connections} connections for 100 requests"
    );
}

#[test]
fn a_close_that_ends_an_http_10_exchange_reaches_the_client() {
    let (listener, address) = backend();
    let proxy = start(&slice("web", address.port(), "http"));
    for request in ["", "Connection: keep-alive\r\n"] {
        for response in [
            "1.1 200 OK",
            "1.0 200 OK",
            "1.1 200 OK\r\nConnection: keep-alive",
        ] {
            let mut pair = Pair::new(proxy.dial(0), &listener);
            pair.exchange(
                format!("GET / HTTP/1.0\r\n{request}\r\n").as_bytes(),
                format!("HTTP/{response}\r\nContent-Length: 0\r\n\r\n").as_bytes(),
            );
            pair.ends.server.fin();
            assert_eq!(pair.ends.client.rest(), b"");
        }
    }
}

#[test]
fn an_endpoint_that_cuts_its_responses_short_gets_little() {
    let (listener, address) = backend();
    std::thread::spawn(move || {
        while let Ok((mut stream, _)) = listener.accept() {
            let _ = stream.read(&mut [0; 1024]);
            let _ = stream.write_all(&OK[..OK.len() - 1]);
        }
    });
    let sound = Web::slow("sound", Duration::from_millis(10));
    let proxy = start(&(sound.slice("web", "http") + &slice("web", address.port(), "http")));
    let cut = (0..100)
        .filter(|_| Client::of(&proxy).ask("GET /") != "sound")
        .count();
    assert!(cut < 20, "{cut} of 100");
}

/// Sends a body of `length` bytes to a server that has answered, and reads none of it. Returns the
/// connection, and how much of the body the proxy had read when it could pass on no more.
fn stall_upload(proxy: &Proxy, listener: &TcpListener, length: usize) -> (Pair, usize) {
    let head = format!("PUT / HTTP/1.1\r\nContent-Length: {length}\r\n\r\n");
    let mut pair = Pair::new(proxy.dial(0), listener);
    pair.exchange(
        head.as_bytes(),
        b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n",
    );
    pair.ends
        .client
        .set_write_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    let _ = pair.ends.client.write_all(&vec![b'x'; length]);
    pair.ends.client.expect_silence();
    let read = proxy.record(pair.address)["bytesFrom"]["client"]
        .as_u64()
        .unwrap();
    (pair, read as usize - head.len())
}

#[test]
fn the_tail_of_an_upload_never_reaches_the_next_upstream() {
    let (listener, address) = backend();
    let proxy = start(&slice("web", address.port(), "http"));
    let (_, mut room) = stall_upload(&proxy, &listener, 64 << 20);
    // The tail is in the proxy only if the body just fills the buffers, whose size varies.
    let mut tails = 0;
    for _ in 0..40 {
        let length = room - 1000;
        let (Pair { mut ends, .. }, read) = stall_upload(&proxy, &listener, length);
        if read < length {
            room = read;
            continue;
        }
        drop(ends.server);
        ends.client.expect_silence();
        ends.client.send(GET);
        Pair::new(ends.client, &listener).ends.server.expect(GET);
        room += 100_000;
        tails += 1;
        if tails == 8 {
            return;
        }
    }
    panic!("only {tails} uploads fitted");
}

#[test]
fn an_endpoint_that_fails_at_once_gets_little_until_it_recovers() {
    for status in [500, 429] {
        let webs = [
            Web::slow("sound", Duration::from_millis(20)),
            Web::start("flaky"),
        ];
        let proxy = start(&webs.each_ref().map(|web| web.slice("web", "http")).concat());
        let mut client = Client::of(&proxy);
        webs[1].answer_with(status);
        let counts = client.tally("GET /", 100);
        assert!(counts["sound"] > 80, "{counts:?}");
        webs[1].answer_with(200);
        eventually("its share to return", || {
            (client.tally("GET /", 20).get("flaky") > Some(&10)).then_some(())
        });
        assert_eq!(proxy.metric("endpoint_failures_total", ""), 0.);
    }
}

#[test]
fn a_request_whose_client_resets_during_the_connect_is_not_sent() {
    let (listener, address) = backend();
    let proxy = start(&slice("web", address.port(), "http"));
    // With its queue of one full, a listener drops further SYNs.
    socket2::SockRef::from(&listener).listen(0).unwrap();
    let _queued = std::net::TcpStream::connect(address).unwrap();
    let mut client = proxy.dial(0);
    let client_address = client.local_addr().unwrap();
    client.send(GET);
    proxy.record_when(client_address, |record| record["balancing"] == "balanced");
    client.abort();
    drop(client);
    assert_eq!(proxy.ending(client_address), "client reset");
    assert_eq!(proxy.metric("balanced_requests_total", ""), 0.);
}

#[test]
fn an_endpoint_that_fails_everything_gets_only_a_rare_probe() {
    let webs = ["sound", "failing"].map(Web::start);
    webs[1].answer_with(503);
    let proxy = start(&webs.each_ref().map(|web| web.slice("web", "http")).concat());
    let mut client = Client::of(&proxy);
    client.tally("GET /", 300);
    let kept = client.tally("GET /", 1000)["503"];
    let fresh = (0..1000)
        .filter(|_| Client::of(&proxy).ask("GET /") == "503")
        .count();
    assert!(
        (1..10).contains(&kept) && (1..10).contains(&fresh),
        "{kept} and {fresh} of 1,000"
    );
}

#[test]
fn a_server_that_drops_the_requests_of_clients_that_have_gone_has_not_failed() {
    let (listener, address) = backend();
    let other = Web::start("other");
    let own = slice("web", address.port(), "http");
    let proxy = start(&own);
    for _ in 0..10 {
        let Pair { mut ends, address } = Pair::new(proxy.dial(0), &listener);
        ends.client.send(GET);
        ends.server.expect(GET);
        ends.client.fin();
        assert_eq!(ends.server.rest(), b"");
        drop(ends.server);
        proxy.ending(address);
    }
    proxy.rewrite(&(own + &other.slice("web", "http")));
    let _clients = [(); 6].map(|()| proxy.dial(0));
    for _ in 0..2 {
        listener.accept().expect("its turn");
    }
}
