//! Tunnels that are kept for the next connection.

use std::{
    io::{self, Write},
    net::{Shutdown, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    harness::{GET, OK, Pair, Peer, Proxy, backend, eventually, mesh_port, slice},
    mesh::{CLIENT, HOUR, Pods, SERVER, pod},
    web::{Client, Web},
};

/// How many connects have got their tunnel `via` this.
pub fn connects(pods: &Pods, via: &str) -> f64 {
    pods.client.metric("tunnel_connects_total", via)
}

fn settle(proxy: &Proxy) {
    eventually("the close", || {
        (proxy.metric("open_connections", "") == 0.).then_some(())
    });
}

fn close(pods: &Pods, Pair { mut ends, .. }: Pair) {
    ends.client.fin();
    assert!(ends.server.rest().is_empty());
    drop(ends.server);
    assert!(ends.client.rest().is_empty());
    settle(&pods.client);
}

/// One exchange on a connection of its own. It returns whether that has reused a tunnel.
fn call(pods: &Pods, listener: usize) -> bool {
    let before = connects(pods, "reuse");
    let mut pair = pods.connect(listener);
    pair.exchange(GET, OK);
    close(pods, pair);
    connects(pods, "reuse") > before
}

#[test]
fn a_tunnel_serves_one_port_and_each_connection_has_its_own_record() {
    let pods = Pods::start(&["http", "tcp"]);
    assert_eq!(
        [0, 0, 1, 0, 1].map(|port| call(&pods, port)),
        [false, true, false, true, true]
    );
    let records = pods.server.json("/connections");
    let handlings: Vec<_> = records
        .iter()
        .map(|it| it["handling"].as_str().unwrap())
        .collect();
    assert_eq!(handlings, ["http1", "http1", "opaque", "http1", "opaque"]);
    for record in records {
        assert!(record["peerIdentity"] == CLIENT && record["bytesFrom"]["client"] == GET.len());
    }
}

#[test]
fn balanced_clients_reuse_tunnels() {
    let web = Web::start("a");
    let pods = Pods::with(&web.slice("web", "http"), |_| vec!["web:web".into()]);
    eventually("a reuse", || {
        assert_eq!(Client::of(&pods.client).answerers("GET /"), "a");
        (connects(&pods, "reuse") > 0.).then_some(())
    });
}

#[test]
fn a_reset_goes_in_band_when_nothing_is_in_flight() {
    let pods = Pods::start(&["tcp"]);
    let mut pair = pods.connect(0);
    pair.exchange(b"ask", b"answer");
    pair.ends.client.abort();
    drop(pair.ends.client);
    pair.ends.server.expect_reset();
    settle(&pods.server);
    settle(&pods.client);

    // The server's sidecar is not reading, since it has had the client's FIN.
    let mut pair = pods.connect(0);
    pair.ends.client.send(b"ask");
    pair.ends.client.fin();
    assert_eq!(pair.ends.server.rest(), b"ask");
    pair.ends.server.abort();
    drop(pair.ends.server);
    pair.ends.client.expect_reset();
    settle(&pods.client);
    assert!(call(&pods, 0));
    assert_eq!(connects(&pods, "reuse"), 2.);
}

#[test]
fn a_reset_does_not_queue_behind_bytes_that_nobody_reads() {
    let pods = Pods::start(&["tcp"]);
    let mut pair = pods.connect(0);
    pair.ends
        .client
        .set_write_timeout(Some(Duration::from_millis(500)))
        .unwrap();
    while pair.ends.client.write_all(&[7; 1 << 16]).is_ok() {}
    pair.ends.client.abort();
    drop(pair.ends.client);
    settle(&pods.server);
    assert_eq!(pods.last_at_server()["closeCause"], "reset");
    assert!(!call(&pods, 0));
}

#[test]
fn each_connection_is_authorized_afresh() {
    let pods = Pods::start(&["tcp"]);
    call(&pods, 0);
    let policy = "---\nkind: AccessPolicy\nmetadata: {name: none}\nspec: {podSelector: {}}\n";
    pods.server
        .rewrite(&(pod(mesh_port(&pods.server)) + policy));
    pods.expect_refusal("access-denied", "no AccessPolicy");
    assert_eq!(
        connects(&pods, "handshake") + connects(&pods, "resumption"),
        1.
    );
}

#[test]
fn a_tunnel_is_not_reused_past_a_certificate() {
    let pods = Pods::start(&["tcp"]);
    call(&pods, 0);
    for (index, id) in [(0, CLIENT), (1, SERVER)] {
        pods.reissue(index, &pods.ca, id, HOUR);
        assert_eq!([call(&pods, 0), call(&pods, 0)], [false, true]);
    }
    pods.reissue(1, &pods.ca, CLIENT, HOUR);
    pods.expect_refusal("wrong-identity", "sa/server, but it is");
}

#[test]
fn a_tunnel_is_not_reused_for_another_account_at_its_address() {
    let pods = Pods::start(&["tcp"]);
    call(&pods, 0);
    let port = pods.backends[0].local_addr().unwrap().port();
    let successor = pod(mesh_port(&pods.server)).replace("AccountName: server", "AccountName: new");
    pods.client
        .rewrite(&(successor + &slice("web", port, "tcp")));
    pods.expect_refusal("wrong-identity", "sa/new, but it is");
}

/// Stands between the sidecars. The connections before number `forgotten` lose every packet.
fn start_firewall(to: u16, forgotten: Arc<AtomicUsize>) -> u16 {
    let (listener, address) = backend();
    thread::spawn(move || {
        for (number, near) in listener.incoming().map_while(Result::ok).enumerate() {
            let far = TcpStream::connect(("127.0.0.1", to)).unwrap();
            for [mut from, mut to] in [[&near, &far], [&far, &near]]
                .map(|pair| pair.map(|stream| stream.try_clone().unwrap()))
            {
                let forgotten = forgotten.clone();
                thread::spawn(move || {
                    let mut buffer = [0; 4096];
                    while let Ok(count @ 1..) = io::Read::read(&mut from, &mut buffer) {
                        if number >= forgotten.load(Relaxed) {
                            let _ = to.write_all(&buffer[..count]);
                        }
                    }
                    let _ = to.shutdown(Shutdown::Write);
                });
            }
        }
    });
    address.port()
}

#[test]
fn a_stale_tunnel_costs_the_client_no_error() {
    let pods = Pods::start(&["tcp"]);
    let forgotten = Arc::new(AtomicUsize::new(0));
    let firewall = start_firewall(mesh_port(&pods.server), forgotten.clone());
    let port = pods.backends[0].local_addr().unwrap().port();
    pods.client
        .rewrite(&(pod(firewall) + &slice("web", port, "tcp")));
    call(&pods, 0);
    forgotten.store(1, Relaxed);
    assert_eq!([call(&pods, 0), call(&pods, 0)], [false, true]);
    assert_eq!(pods.client.metric("stale_tunnels_total", ""), 1.);
}

#[test]
fn a_slow_connect_is_not_taken_for_a_stale_tunnel() {
    let pods = Pods::start(&["tcp"]);
    call(&pods, 0);
    // With its backlog full, the application drops the SYN until it is sent again.
    let application = &pods.backends[0];
    socket2::SockRef::from(application).listen(0).unwrap();
    let _waiting = TcpStream::connect(application.local_addr().unwrap()).unwrap();
    let client = pods.client.dial(0);
    thread::sleep(Duration::from_millis(600));
    application.accept().unwrap();
    Pair::new(client, application).exchange(GET, OK);
    assert_eq!(
        (
            connects(&pods, "reuse"),
            pods.client.metric("stale_tunnels_total", "")
        ),
        (1., 0.)
    );
}

#[test]
fn idle_tunnels_hold_up_no_drain() {
    let mut pods = Pods::start(&["tcp"]);
    call(&pods, 0);
    pods.server.terminate();
    assert_eq!(pods.server.exit_code(), Some(0));
    assert!(pods.server.logs(|line| line["level"] == "WARN").is_empty());
    pods.expect_refusal("connect-refused", "cannot connect");
}

#[test]
fn a_second_burst_resumes_every_session() {
    const BURST: usize = 64;
    let pods = Pods::start(&["tcp"]);
    let signal = |signal| rustix::process::kill_process(pods.server.pid(), signal).unwrap();
    let burst = || {
        // Stopped, the server answers no handshake before all have begun.
        signal(rustix::process::Signal::STOP);
        let open = pods.client.metric("open_connections", "");
        let mut clients: Vec<_> = (0..BURST).map(|_| pods.client.dial(0)).collect();
        eventually("the dials", || {
            (pods.client.metric("open_connections", "") == open + BURST as f64).then_some(())
        });
        thread::sleep(Duration::from_millis(300));
        signal(rustix::process::Signal::CONT);
        let mut servers: Vec<_> = (0..BURST)
            .map(|_| pods.backends[0].accept().unwrap().0)
            .collect();
        for server in &mut servers {
            server.send(b"hello");
        }
        for client in &mut clients {
            client.expect(b"hello");
        }
        (clients, servers)
    };
    let _first = burst();
    let full = connects(&pods, "handshake");
    let _second = burst();
    assert!(full > 8. && connects(&pods, "resumption") >= full, "{full}");
}

#[test]
fn a_tunnel_takes_no_connection_two_seconds_after_its_dial() {
    let pods = Pods::start(&["tcp"]);
    call(&pods, 0);
    let opened = Instant::now();
    loop {
        let age = opened.elapsed();
        if !call(&pods, 0) && age > Duration::from_secs(1) {
            break;
        }
        assert!(
            age < Duration::from_secs(2),
            "a tunnel was reused after {age:?}"
        );
    }
    assert!(connects(&pods, "reuse") > 0. && connects(&pods, "resumption") > 0.);
}

/// Stands between the sidecars, and delivers what either sends after `delay`.
fn start_long_link(to: u16, delay: Duration) -> u16 {
    let (listener, address) = backend();
    thread::spawn(move || {
        for near in listener.incoming().map_while(Result::ok) {
            let far = TcpStream::connect(("127.0.0.1", to)).unwrap();
            copy_late(near.try_clone().unwrap(), far.try_clone().unwrap(), delay);
            copy_late(far, near, delay);
        }
    });
    address.port()
}

fn copy_late(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = io::Read::read(&mut from, &mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..count].to_vec()));
        }
    });
    thread::spawn(move || {
        to.set_nodelay(true).unwrap();
        for (due, bytes) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

#[test]
fn a_long_round_trip_makes_no_tunnel_stale() {
    let pods = Pods::start(&["tcp"]);
    let link = start_long_link(mesh_port(&pods.server), Duration::from_millis(150));
    let port = pods.backends[0].local_addr().unwrap().port();
    pods.client
        .rewrite(&(pod(link) + &slice("web", port, "tcp")));
    let reuses = (0..6).filter(|_| call(&pods, 0)).count();
    assert!(reuses > 0);
    assert_eq!(pods.client.metric("stale_tunnels_total", ""), 0.);
    assert_eq!(pods.server.json("/connections").len(), 6);
}
