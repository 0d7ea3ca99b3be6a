//! SIGTERM and SIGHUP.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    process::Command,
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    harness::{BINARY, GET, OK, Pair, Peer, Proxy, backend, eventually, slice},
    routes::split,
    web::service,
};

const HELLO: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";

#[test]
fn idle_http_closes_and_work_in_flight_finishes() {
    let mut proxy = Proxy::start(&["http", "null"], "timeouts: {drain: 1h}");
    let [unused, mut idle, mut idle_h2] = [0, 1, 1].map(|listener| proxy.connect(listener));
    let [mut busy, mut busy_h2, mut opaque] = [0, 0, 1].map(|listener| proxy.connect(listener));
    idle.exchange(GET, OK);
    idle_h2.exchange(HELLO, SETTINGS);
    busy.exchange(GET, &OK[..OK.len() - 1]);
    busy_h2.exchange(
        &[HELLO, b"\0\0\x02\x01\x05\0\0\0\x01\x82\x84"].concat(),
        SETTINGS,
    );
    opaque.exchange(b"\0ping", b"pong");

    proxy.terminate();
    for mut pair in [unused, idle, idle_h2] {
        assert_eq!(
            (pair.ends.client.rest(), pair.ends.server.rest()),
            (vec![], vec![])
        );
        assert_eq!(proxy.ending(pair.address), "proxy drained");
    }
    assert_eq!((proxy.get("/ready").0, proxy.get("/live").0), (503, 200));
    eventually("the listener to close", || {
        TcpStream::connect(proxy.listeners[0]).err()
    });

    for (pair, last) in [
        (&mut busy, &b"k"[..]),
        (&mut busy_h2, b"\0\0\x01\x01\x05\0\0\0\x01\x88"),
    ] {
        pair.ends.client.expect_silence();
        pair.ends.server.send(last);
        assert_eq!(pair.ends.client.rest(), last);
    }
    opaque.exchange(b"\0ping", b"pong");
    drop(opaque);
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn the_deadline_or_a_second_signal_resets_what_remains() {
    for (deadline, signals) in [("100ms", 1), ("1h", 2)] {
        let mut proxy = Proxy::start(&["tcp"], &format!("timeouts: {{drain: {deadline}}}"));
        let mut pair = proxy.connect(0);
        pair.exchange(b"ping", b"pong");
        for _ in 0..signals {
            proxy.terminate();
            proxy.logged("draining");
        }
        pair.ends.client.expect_reset();
        pair.ends.server.expect_reset();
        assert_eq!(proxy.exit_code(), Some(0));
        eventually("the access log", || {
            proxy.logs(|line| line["cause"] == "drain-deadline").pop()
        });
    }
}

#[test]
fn a_response_that_is_whole_but_unread_survives_the_clients_next_frame() {
    let mut proxy = Proxy::start(&["null"], "timeouts: {drain: 1h}");
    let mut pair = proxy.connect(0);
    pair.exchange(
        &[HELLO, b"\0\0\x02\x01\x05\0\0\0\x01\x82\x84"].concat(),
        SETTINGS,
    );
    let response = [
        &b"\0\0\x01\x01\x04\0\0\0\x01\x88\x10\0\0\0\x01\0\0\0\x01"[..],
        &vec![0; 1 << 20],
    ]
    .concat();
    pair.ends.server.send(&response);
    proxy.record_when(pair.address, |record| record["requests"] == 1);
    proxy.terminate();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    pair.ends.client.send(b"\0\0\x04\x08\0\0\0\0\0\0\x01\0\0");
    assert!(pair.ends.client.rest() == response);
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn a_pooled_connection_that_the_server_has_closed_is_idle() {
    let mut proxy = Proxy::start(&["http"], "timeouts: {drain: 1h}");
    let mut pair = proxy.connect(0);
    pair.exchange(GET, OK);
    pair.ends.server.fin();
    assert_eq!(pair.ends.client.rest(), b"");
    proxy.terminate();
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn a_client_that_has_sent_nothing_holds_up_no_kind_of_port() {
    let (listener, address) = backend();
    let ports = [
        ("opaque", "tcp"),
        ("sniffed", "null"),
        ("balanced", "http"),
        ("web", "null"),
    ];
    let each = ports.map(|(name, it)| service(name, it, "") + &slice(name, address.port(), it));
    let targets = [
        "opaque:80",
        "opaque:80",
        "sniffed:80",
        "balanced:80",
        "web:80",
        "opaque:80,accept-proxy",
    ];
    let config = "timeouts: {drain: 1h, head: 1h}";
    let mut proxy = Proxy::with_manifest(&(each.concat() + &split(1, 1)), &targets, config);
    let mut pairs = [0, 1, 2, 3, 4].map(|index| Pair::new(proxy.dial(index), &listener));
    pairs[0].ends.server.send(b"220 ready\r\n");
    pairs[0].ends.client.expect(b"220 ready\r\n");
    let mut without_header = proxy.dial(5);
    proxy.record(without_header.local_addr().unwrap());
    proxy.terminate();
    assert_eq!(proxy.exit_code(), Some(0));
    for client in pairs
        .iter_mut()
        .map(|pair| &mut pair.ends.client)
        .chain([&mut without_header])
    {
        assert_eq!(client.rest(), b"");
    }
}

#[test]
fn a_silent_client_whose_server_never_accepts_does_not_hold_it_up() {
    let mut proxy = Proxy::start(&["tcp"], "timeouts: {drain: 1h, connect: 1h}");
    socket2::SockRef::from(&proxy.backends[0])
        .listen(0)
        .unwrap();
    let _queued = TcpStream::connect(proxy.backends[0].local_addr().unwrap()).unwrap();
    let client = proxy.dial(0);
    proxy.record(client.local_addr().unwrap());
    proxy.terminate();
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn a_client_that_only_listens_to_a_feed_keeps_its_grace_period() {
    let proxy = Proxy::start(&["tcp"], "timeouts: {drain: 1h}");
    let mut pair = proxy.connect(0);
    let mut tick_after = |millis| {
        thread::sleep(Duration::from_millis(millis));
        pair.ends.server.send(b"tick");
        pair.ends.client.expect(b"tick");
    };
    tick_after(0);
    tick_after(1200);
    proxy.terminate();
    tick_after(2500);
}

#[test]
fn a_hangup_begins_the_drain_and_a_second_one_does_not_end_it() {
    let (listener, address) = backend();
    let wrapper = ["env", "--default-signal=HUP"];
    let mut proxy = Proxy::under(
        &wrapper,
        "#",
        &[address.to_string()],
        "timeouts: {drain: 1h}",
    );
    let mut pair = Pair::new(proxy.dial(0), &listener);
    for _ in 0..2 {
        pair.exchange(b"\0ping", b"pong");
        kill_process(proxy.pid(), Signal::HUP).unwrap();
        proxy.logged("draining");
        pair.ends.client.expect_silence();
    }
    drop(pair);
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn a_log_that_nobody_reads_does_not_keep_the_process() {
    let web = crate::web::Web::start("a");
    let (log, writer) = io::pipe().unwrap();
    let mut filler = writer.try_clone().unwrap();
    let mut child = Command::new(BINARY)
        .args(["run", "--access-log", "--log-format", "json", "--forward"])
        .arg(format!("0={}", web.address))
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(log).lines().map(Result::unwrap);
    let listening = lines
        .find(|line| line.contains(r#""message":"listening""#))
        .unwrap();
    let listening: serde_json::Value = serde_json::from_str(&listening).unwrap();
    thread::spawn(move || while filler.write_all(b"\n").is_ok() {});

    let client = TcpStream::connect(listening["listen"].as_str().unwrap()).unwrap();
    let mut client = crate::web::Client(BufReader::new(crate::harness::prepared(client)));
    // More lines than the log's queue holds.
    client.tally("GET /", 9000);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let exited = thread::scope(|scope| {
        scope
            .spawn(|| eventually("the exit", || child.try_wait().unwrap()))
            .join()
    });
    let _ = child.kill();
    child.wait().unwrap();
    assert_eq!(exited.unwrap().code(), Some(0));
}
