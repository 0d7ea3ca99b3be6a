//! Probes beside other callers and at the limit on open files.

use std::{
    io::{self, Read},
    net::TcpStream,
    thread,
    time::Duration,
};

use crate::{
    harness::{GET, Peer, Proxy, eventually, prepared},
    web::{Client, Web},
};

/// Less than the 10 s for which an idle caller could otherwise keep its place.
const PROMPTLY: Option<Duration> = Some(Duration::from_secs(5));

fn call(proxy: &Proxy, request: &str) -> TcpStream {
    let mut caller = prepared(TcpStream::connect(proxy.admin).unwrap());
    caller.send(request.as_bytes());
    caller
}

#[test]
fn idle_callers_give_their_places_to_a_probe_and_a_tap_keeps_its_own() {
    for request in ["", "GET /li", "GET /live HTTP/1.1\r\n\r\n"] {
        let proxy = Proxy::start(&["tcp"], "");
        let mut tap = call(&proxy, "GET /tap HTTP/1.1\r\n\r\n");
        tap.expect(b"HTTP/1.1 200");
        let _idle: Vec<_> = (0..300).map(|_| call(&proxy, request)).collect();
        let mut probe = call(&proxy, "GET /live HTTP/1.1\r\n\r\n");
        probe.set_read_timeout(PROMPTLY).unwrap();
        probe.expect(b"HTTP/1.1 200");

        let _pair = proxy.connect(0);
        let mut seen = String::new();
        while !seen.contains(r#""event":"open""#) {
            let mut byte = [0];
            tap.read_exact(&mut byte).unwrap();
            seen.push(byte[0].into());
        }
    }
}

#[test]
fn a_probe_is_answered_while_eight_taps_have_more_than_they_can_show() {
    let web = Web::start("a");
    let proxy = Proxy::with_manifest("#", &[web.address.to_string()], "");
    for _ in 0..8 {
        let mut tap = call(&proxy, "GET /tap HTTP/1.1\r\n\r\n");
        tap.expect(b"HTTP/1.1 200");
        thread::spawn(move || io::copy(&mut tap, &mut io::sink()));
    }
    let mut client = Client::of(&proxy);
    for _ in 0..5 {
        // Each burst fills the taps' queues, which take seconds to show.
        client.0.get_mut().send(&GET.repeat(1000));
        assert!((0..1000).all(|_| client.response().is_some()));
        let mut probe = call(&proxy, "GET /live HTTP/1.1\r\n\r\n");
        probe.set_read_timeout(PROMPTLY).unwrap();
        probe.expect(b"HTTP/1.1 200");
    }
}

#[test]
fn the_announced_number_of_balanced_clients_is_served_and_probes_beside_them() {
    let webs = ["a", "b", "c", "d"].map(Web::start);
    let manifest = webs.each_ref().map(|web| web.slice("web", "http")).concat();
    let proxy = Proxy::under(&["prlimit", "--nofile=256"], &manifest, &["web:web"], "");
    let announced = proxy.logged("leaves room for")["message"].to_string();
    let room: usize = announced.rsplit(' ').nth(1).unwrap().parse().unwrap();
    assert!(room > 70, "{announced}");

    let _idle: Vec<_> = (0..50).map(|_| call(&proxy, "")).collect();
    let mut clients: Vec<_> = (0..room).map(|_| Client::of(&proxy)).collect();
    for _ in 0..3 {
        for client in &mut clients {
            let answers = client.tally("GET /", 8);
            assert!(
                answers.keys().all(|answer| answer.len() == 1),
                "{answers:?}"
            );
        }
    }
    let _burst: Vec<_> = (0..300)
        .map(|_| TcpStream::connect(proxy.listeners[0]))
        .collect();
    eventually("the burst to be turned away", || {
        (proxy.metric("connections_closed_total", "connection-limit") == 300.).then_some(())
    });
    assert_eq!(proxy.get("/live").0, 200);
    assert!(
        proxy
            .logs(|line| line.to_string().contains("Too many open files"))
            .is_empty()
    );
}
