//! SIGTERM.

use std::net::TcpStream;

use crate::harness::{GET, OK, Peer, Proxy, eventually};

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
    busy_h2.exchange(&[HELLO, b"\0\0\x02\x01\x05\0\0\0\x01\x82\x84"].concat(), SETTINGS);
    opaque.exchange(b"\0ping", b"pong");

    proxy.terminate();
    for mut pair in [unused, idle, idle_h2] {
        assert_eq!((pair.ends.client.rest(), pair.ends.server.rest()), (vec![], vec![]));
        assert_eq!(proxy.ending(pair.address), "proxy drained");
    }
    assert_eq!((proxy.get("/ready").0, proxy.get("/live").0), (503, 200));
    eventually("the listener to close", || TcpStream::connect(proxy.listeners[0]).err());

    for (pair, last) in [(&mut busy, &b"k"[..]), (&mut busy_h2, b"\0\0\x01\x01\x05\0\0\0\x01\x88")]
    {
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
        eventually("the access log", || proxy.logs(|line| line["cause"] == "drain-deadline").pop());
    }
}

#[test]
fn a_response_that_is_whole_but_unread_survives_the_clients_next_frame() {
    let mut proxy = Proxy::start(&["null"], "timeouts: {drain: 1h}");
    let mut pair = proxy.connect(0);
    pair.exchange(&[HELLO, b"\0\0\x02\x01\x05\0\0\0\x01\x82\x84"].concat(), SETTINGS);
    let response =
        [&b"\0\0\x01\x01\x04\0\0\0\x01\x88\x10\0\0\0\x01\0\0\0\x01"[..], &vec![0; 1 << 20]]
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
