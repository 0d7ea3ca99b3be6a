//! Slow peers, bulk neighbours, timers and shortages.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use portwise::model::Side;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::harness::{GET, OK, Pair, Peer, Proxy, eventually, next_keepalive_probe, words};

fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut bytes[1..]);
    bytes
}

/// Sends `bytes` over and over until the path is full, and returns how many were taken.
fn fill(stream: &mut TcpStream, bytes: &[u8]) -> usize {
    const FAR_MORE_THAN_THE_KERNEL_BUFFERS: usize = 256 << 20;
    stream
        .set_write_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    let mut sent = 0;
    while sent < FAR_MORE_THAN_THE_KERNEL_BUFFERS {
        match stream.write(&bytes[sent % bytes.len()..]) {
            Ok(count) => sent += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return sent,
            Err(error) => panic!("{error}"),
        }
    }
    panic!("the proxy took everything");
}

fn transfer(pair: &mut Pair, bytes: &[u8]) {
    thread::scope(|scope| {
        scope.spawn(|| pair.ends.client.send(bytes));
        pair.ends.server.expect(bytes);
    });
}

fn limit_descriptors(proxy: &Proxy, current: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    prlimit(
        Some(proxy.pid()),
        Resource::Nofile,
        Rlimit {
            current: current.or(maximum),
            maximum,
        },
    )
    .unwrap();
}

#[test]
fn a_reader_that_stalls_stops_the_writer_and_then_gets_every_byte_and_the_fin() {
    let proxy = Proxy::start(&["tcp", "http"], "");
    let (endless, pattern) = (b"Content-Length: 9999999999\r\n\r\n", noise(1 << 20));
    let frames = [&b"\0\x0f\xff\xf7\0\0\0\0\0\x01"[1..], &pattern[9..]].concat();
    let http1 = [
        [b"PUT / HTTP/1.1\r\n", &endless[..]].concat(),
        [b"HTTP/1.1 200 OK\r\n", &endless[..]].concat(),
    ];
    let h2c = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec(),
        b"\0\0\0\x04\0\0\0\0\0".to_vec(),
    ];
    for (listener, [request, response], pattern) in [
        (0, &http1, &pattern),
        (1, &http1, &pattern),
        (1, &h2c, &frames),
    ] {
        for from in [Side::Client, Side::Server] {
            let mut pair = proxy.connect(listener);
            pair.exchange(request, response);
            let sent = fill(&mut pair.ends[from], pattern);
            // The other direction is not held up.
            pair.ends[from.other()].send(b"\0");
            pair.ends[from].expect(b"\0");
            pair.ends[from].fin();
            let received = pair.ends[from.other()].rest();
            assert_eq!(received.len(), sent);
            assert!(
                received
                    .chunks(pattern.len())
                    .all(|piece| pattern.starts_with(piece))
            );
            assert_eq!(proxy.record(pair.address)["fault"].as_str(), None);
        }
    }
}

#[test]
fn a_sender_that_closes_and_is_then_gone_still_has_its_bytes_delivered() {
    let proxy = Proxy::start(&["tcp"], "");
    let Pair { mut ends, .. } = proxy.connect(0);
    let bytes = noise(1 << 20);
    ends.server.send(&bytes);
    ends.server.fin();
    // Until the proxy has the FIN, the reset below would rightly destroy bytes.
    let port = format!(":{:04X} ", ends.server.local_addr().unwrap().port());
    let is_fin_wait2 =
        |line: &str| line.contains(&port) && line.split_whitespace().nth(3) == Some("05");
    eventually("the FIN's ack", || {
        std::fs::read_to_string("/proc/net/tcp")
            .unwrap()
            .lines()
            .any(is_fin_wait2)
            .then_some(())
    });
    ends.server.abort();
    drop(ends.server);
    thread::sleep(Duration::from_millis(1500));
    assert!(ends.client.rest() == bytes);
}

#[test]
fn a_reset_reaches_a_peer_that_is_not_reading() {
    let proxy = Proxy::start(&["tcp"], "");
    let Pair { mut ends, address } = proxy.connect(0);
    fill(&mut ends.server, &noise(1 << 20));
    ends.server.abort();
    drop(ends.server);
    assert_eq!(proxy.ending(address), "server reset");
    assert_eq!(
        ends.client.read_to_end(&mut Vec::new()).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}

#[test]
fn an_endless_bulk_flow_leaves_its_neighbour_turns() {
    let proxy = Proxy::start(&["tcp", "http"], "");
    let (Pair { mut ends, .. }, mut neighbour) = (proxy.connect(0), proxy.connect(1));
    let (done, block) = (AtomicBool::new(false), noise(1 << 20));
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let blocks = (0..100_000)
                .take_while(|_| !done.load(Relaxed))
                .map(|_| ends.client.send(&block))
                .count();
            ends.client.fin();
            blocks
        });
        scope.spawn(|| std::io::copy(&mut ends.server, &mut std::io::sink()).unwrap());
        (0..200).for_each(|_| neighbour.exchange(GET, OK));
        done.store(true, Relaxed);
        assert!(
            sender.join().unwrap() < 100_000,
            "the neighbour had to wait for the end"
        );
    });
}

#[test]
fn the_head_timer_answers_on_a_declared_port_and_only_ends_observation_on_a_sniffed_one() {
    let proxy = Proxy::start(&["http", "null"], "timeouts: {head: 50ms}");
    let (begun, rest) = GET.split_at(20);
    let mut declared = proxy.connect(0);
    // Neither silence, nor a slow response, nor idleness is on the clock.
    declared.ends.client.expect_silence();
    declared.exchange(GET, b"");
    declared.ends.client.expect_silence();
    declared.exchange(b"", OK);
    declared.ends.client.expect_silence();
    declared.ends.client.send(begun);
    assert!(declared.ends.client.rest().starts_with(b"HTTP/1.1 408 "));
    assert_eq!(declared.ends.server.rest(), b"");

    let mut sniffed = proxy.connect(1);
    sniffed.exchange(&begun[..2], b"");
    sniffed.ends.client.expect_silence();
    assert_eq!(proxy.record(sniffed.address)["handling"], "undecided");
    sniffed.exchange(&begun[2..], b"");
    proxy.record_when(sniffed.address, |it| {
        words(it, &["handling", "fault"]) == "opaque head-timeout"
    });
    sniffed.exchange(rest, OK);
}

#[test]
fn an_endless_request_line_gets_a_431_on_a_declared_port() {
    let proxy = Proxy::start(&["http"], "");
    let mut pair = proxy.connect(0);
    pair.ends
        .client
        .send(format!("GET /{}", "a".repeat(1 << 20)).as_bytes());
    assert!(pair.ends.client.rest().starts_with(b"HTTP/1.1 431 "));
    assert_eq!(pair.ends.server.rest(), b"");
}

#[test]
fn connections_past_the_limit_are_reset_until_there_is_room() {
    let proxy = Proxy::start(&["tcp"], "limits: {connections: 2}");
    let [first, mut second] = [(); 2].map(|()| proxy.connect(0));
    assert_eq!(
        proxy.expect_turned_away(0)["closeCause"],
        "connection-limit"
    );
    second.exchange(b"still", b"here");
    drop(first);
    eventually("room", || {
        (proxy.metric("open_connections", "") == 1.).then_some(())
    });
    proxy.connect(0).exchange(b"room", b"again");
}

#[test]
fn running_out_of_descriptors_degrades_and_recovers() {
    let proxy = Proxy::start(&["tcp"], "");
    let at_rest = proxy.descriptors();
    let (mut open, bulk) = (proxy.connect(0), noise(8 << 20));
    limit_descriptors(&proxy, Some(3));

    // No pipe can be made, so this is copied; and no connection accepted, so this one waits.
    transfer(&mut open, &bulk);
    let waiting = proxy.dial(0);
    proxy.logged("cannot accept connections");
    open.exchange(b"still", b"here");

    limit_descriptors(&proxy, None);
    let mut admitted = Pair::new(waiting, &proxy.backends[0]);
    transfer(&mut admitted, &bulk);
    assert_eq!(proxy.logs(|line| line["level"] == "WARN").len(), 1);
    drop((open, admitted));
    eventually("every socket and pipe to close", || {
        (proxy.descriptors() == at_rest).then_some(())
    });
}

#[test]
fn both_legs_have_keepalive_at_under_a_minute() {
    let proxy = Proxy::start(&["tcp"], "");
    let mut pair = proxy.connect(0);
    pair.exchange(b"ping", b"pong");
    for end in [&pair.ends.client, &pair.ends.server] {
        assert!(next_keepalive_probe(end) < Duration::from_secs(60));
    }
}

#[test]
fn a_refusal_waits_for_a_slow_reader_who_is_still_sending() {
    let proxy = Proxy::start(&["http"], "");
    let mut pair = proxy.connect(0);
    pair.ends
        .client
        .send(&[GET, b"POST / HTTP/1.1\r\nContent-Length: +5\r\n\r\n"].concat());
    pair.ends.server.expect(GET);
    let response = [
        &b"HTTP/1.1 200 OK\r\nContent-Length: 1048576\r\n\r\n"[..],
        &noise(1 << 20),
    ]
    .concat();
    pair.ends.server.send(&response);
    thread::sleep(Duration::from_millis(1500));
    pair.ends.client.send(b"hello");
    pair.ends.client.expect(&response);
    assert!(pair.ends.client.rest().starts_with(b"HTTP/1.1 400 "));
}

#[test]
fn a_head_that_a_fin_cuts_short_is_refused_on_a_declared_port_and_passed_on_a_sniffed_one() {
    let proxy = Proxy::start(&["http", "null"], "");
    let [mut declared, mut sniffed] = [0, 1].map(|listener| {
        let mut pair = proxy.connect(listener);
        pair.ends.client.send(&GET[..20]);
        pair.ends.client.fin();
        pair.ends
    });
    assert!(declared.client.rest().starts_with(b"HTTP/1.1 400 "));
    assert_eq!(
        (declared.server.rest(), sniffed.server.rest()),
        (vec![], GET[..20].to_vec())
    );
}

#[test]
fn an_urgent_byte_in_bulk_does_not_end_the_stream() {
    let proxy = Proxy::start(&["tcp"], "");
    let (mut pair, bulk) = (proxy.connect(0), noise(30_000));
    (0..2).for_each(|_| pair.exchange(&bulk, b""));
    socket2::SockRef::from(&pair.ends.client)
        .send_out_of_band(b"!")
        .unwrap();
    pair.exchange(b"after", b"");
}

#[test]
fn a_connection_with_no_descriptor_for_its_upstream_is_reset() {
    let proxy = Proxy::start(&["tcp"], "");
    let taken = |number: &u64| {
        std::fs::read_link(format!("/proc/{}/fd/{number}", proxy.child.id()))
            .is_ok_and(|it| !it.starts_with(proxy.folder.path()))
    };
    limit_descriptors(
        &proxy,
        (0..)
            .find(|number| !taken(number))
            .map(|first_free| first_free + 1),
    );
    let read = TcpStream::connect(proxy.listeners[0]).and_then(|mut client| client.read(&mut [0]));
    assert_eq!(read.unwrap_err().kind(), ErrorKind::ConnectionReset);
    limit_descriptors(&proxy, None);
    assert_eq!(
        proxy.json("/connections")[0]["closeCause"],
        "out-of-resources"
    );
    proxy.connect(0).exchange(b"room", b"again");
}

#[test]
fn a_destination_that_never_answers_times_out() {
    let proxy = Proxy::start(&["tcp"], "timeouts: {connect: 100ms}");
    // With its queue of one full, a listener drops further SYNs.
    socket2::SockRef::from(&proxy.backends[0])
        .listen(0)
        .unwrap();
    let _queued = TcpStream::connect(proxy.backends[0].local_addr().unwrap()).unwrap();
    assert_eq!(proxy.expect_turned_away(0)["closeCause"], "connect-timeout");
}
