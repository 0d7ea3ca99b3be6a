//! A client's upstreams: whose they are, how they are dialled, and what they hold.

use std::{collections::BTreeSet, io::Write, thread, time::Duration};

use bytes::Bytes;
use h2::Reason;
use hyper::{HeaderMap, Response};

use super::{
    H2C, World, dial,
    raw::{self, DATA, END_STREAM, GET, GOAWAY, HEADERS, OK, RST_STREAM, Raw, SETTINGS},
    read_all, send, within,
};
use crate::harness::{Proxy, backend, eventually, next_keepalive_probe, slice, words};

const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const CANCEL: [u8; 4] = 8u32.to_be_bytes();

#[tokio::test]
async fn each_client_spreads_its_streams_over_upstreams_of_its_own() {
    let mut world = World::start(3).await;
    let first = BTreeSet::from_iter(world.exchanges(150).await);
    let _kept = std::mem::replace(&mut world.client, dial(&world.proxy).await);
    let second = BTreeSet::from_iter(world.exchanges(150).await);
    assert_eq!((first.len(), second.len()), (3, 3));
    assert!(first.is_disjoint(&second));
    assert_eq!(
        words(
            &world.proxy.json("/connections")[1],
            &["balancing", "handling", "observed"]
        ),
        "balanced h2c grpc"
    );
}

#[test]
fn an_upstream_that_is_slow_with_its_settings_has_keepalive_too() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    client.send_headers(1, END_STREAM, GET);
    // The client's leg gets it while the upstream is in its handshake.
    next_keepalive_probe(&client.0);
    let mut server = Raw::server(&listener, &[]);
    server.expect(HEADERS);
    assert!(next_keepalive_probe(&server.0) < Duration::from_secs(60));
}

#[test]
fn a_server_that_hangs_up_on_one_client_leaves_the_others_alone() {
    let (proxy, listener) = raw::start();
    let [
        (mut bystander, mut its_server),
        (mut offender, mut angry_server),
    ] = [(); 2].map(|()| {
        let mut client = Raw::client(&proxy, &[]);
        let mut server = Raw::server(&listener, &[]);
        client.send_headers(1, END_STREAM, GET);
        server.expect(HEADERS);
        (client, server)
    });
    angry_server.go_away(1, 11);
    drop(angry_server);
    offender.expect(RST_STREAM);
    its_server.send_headers(1, END_STREAM, OK);
    bystander.expect(HEADERS);
    drop(bystander);
    while its_server.next().is_some() {}
}

#[test]
fn a_dial_outlives_the_call_that_began_it_and_a_cancelled_call_is_not_sent() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    for stream in [1, 3, 5] {
        client.send_headers(stream, END_STREAM, GET);
        client.sync();
        client.send(RST_STREAM, 0, stream, &CANCEL);
    }
    client.send_headers(7, 0, GET);
    client.send(DATA, END_STREAM, 7, b"wanted");
    client.sync();
    let mut server = Raw::server(&listener, &[]);
    assert_eq!(server.expect(HEADERS).stream, 1);
    assert_eq!(server.body(), b"wanted");
}

#[test]
fn dials_run_side_by_side_for_one_client_and_for_several() {
    let (proxy, listener) = raw::start();
    let _clients = [(); 5].map(|()| Raw::client(&proxy, &[]));
    let _unanswered = [(); 5].map(|()| listener.accept().unwrap());

    let mut client = Raw::client(&proxy, &[]);
    for stream in [1, 3, 5, 7, 9] {
        client.send_headers(stream, END_STREAM, GET);
    }
    client.sync();
    let _first = Raw::server(&listener, &[(MAX_CONCURRENT_STREAMS, 1)]);
    let _others = [(); 4].map(|()| listener.accept().unwrap());
}

#[test]
fn no_stream_waits_at_a_full_endpoint_while_another_has_room() {
    let (sender, arrivals) = std::sync::mpsc::channel();
    let slices = [1, 1000].map(|limit| {
        let (listener, address) = backend();
        let sender = sender.clone();
        thread::spawn(move || {
            // A server at its limit on connections lets further ones wait in its backlog.
            let mut server = Raw::server(&listener, &[(MAX_CONCURRENT_STREAMS, limit)]);
            while let Some(frame) = server.next() {
                if frame.kind == HEADERS {
                    let _ = sender.send(limit);
                }
            }
        });
        slice("web", address.port(), H2C)
    });
    let proxy = Proxy::with_manifest(&slices.concat(), &["web:web"], "timeouts: {connect: 1h}");
    let mut client = Raw::client(&proxy, &[]);
    for stream in (1..400).step_by(2) {
        client.send_headers(stream, END_STREAM, GET);
        arrivals.recv_timeout(crate::harness::PATIENCE).unwrap();
    }
}

#[test]
fn calls_that_are_cancelled_while_the_server_is_frozen_do_not_pile_up() {
    const CALLS: u32 = 2000;
    let (proxy, listener) = raw::start();
    socket2::SockRef::from(&listener)
        .set_recv_buffer_size(64 * 1024)
        .unwrap();
    let mut client = Raw::client(&proxy, &[]);
    let mut server = Raw::server(&listener, &[(MAX_CONCURRENT_STREAMS, 100)]);
    let token: Vec<_> = std::iter::repeat_with(|| fastrand::alphanumeric() as u8)
        .take(6000)
        .collect();
    let request = [GET, &raw::field(0, "authorization", &token)].concat();
    for batch in (0..CALLS).step_by(50) {
        let streams = (batch..batch + 50).map(|call| 2 * call + 1);
        streams
            .clone()
            .for_each(|stream| client.send_headers(stream, END_STREAM, &request));
        client.sync();
        streams.for_each(|stream| client.send(RST_STREAM, 0, stream, &CANCEL));
    }
    client.send_headers(2 * CALLS + 1, 0, GET);
    client.send(DATA, END_STREAM, 2 * CALLS + 1, b"live");
    client.sync();
    let frames = std::iter::repeat_with(|| server.next().expect("the live call"));
    let frames = frames.take_while(|frame| frame.kind != DATA);
    let delivered = frames.filter(|frame| frame.kind == HEADERS).count();
    assert!(
        delivered < 300,
        "{delivered} of {CALLS} dead calls were delivered"
    );
}

#[test]
fn a_client_that_reads_nothing_stops_its_server_however_small_the_messages() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[(INITIAL_WINDOW_SIZE, 1 << 30)]);
    let mut server = Raw::server(&listener, &[]);
    client.send_headers(1, END_STREAM, GET);
    server.expect(HEADERS);
    // Interim responses are subject to no window.
    let interim = [&b"\0\0\x05\x01\x04\0\0\0\x01\x08\x03"[..], b"103"]
        .concat()
        .repeat(4096);
    server
        .0
        .set_write_timeout(Some(Duration::from_secs(2)))
        .unwrap();
    socket2::SockRef::from(&client.0)
        .set_recv_buffer_size(64 * 1024)
        .unwrap();
    let taken = (0..2000)
        .take_while(|_| server.0.write_all(&interim).is_ok())
        .count();
    assert!(taken < 2000, "the proxy takes without bound");
}

#[test]
fn upstreams_that_only_finish_their_streams_leave_room_for_new_ones() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let mut servers = Vec::new();
    for stream in (1..300).step_by(2) {
        client.send_headers(stream, END_STREAM, GET);
        let mut server = Raw::server(&listener, &[]);
        server.expect(HEADERS);
        server.go_away(1, 0);
        server.sync();
        servers.push(server);
    }
}

#[tokio::test]
async fn hundreds_of_stalled_downloads_leave_room_for_one_that_moves() {
    let mut world = World::start(1).await;
    let mut stalled = Vec::new();
    for _ in 0..600 {
        let (mut sender, receiver) = world.download().await;
        sender
            .send_data(Bytes::from_static(&[7; 140_000]), true)
            .unwrap();
        stalled.push((sender, receiver));
    }
    let (mut sender, mut receiver) = world.download().await;
    sender.send_data(vec![1; 1 << 20].into(), true).unwrap();
    assert_eq!(read_all(&mut receiver).await.unwrap().len(), 1 << 20);
    for (_, receiver) in &mut stalled {
        assert_eq!(read_all(receiver).await.unwrap().len(), 140_000);
    }
}

#[tokio::test]
async fn hundreds_of_unread_uploads_leave_room_for_one_that_is_read() {
    let mut world = World::start(1).await;
    let mut unread = Vec::new();
    for _ in 0..600 {
        let (response, mut upload, call) = world.call(false).await;
        upload
            .send_data(Bytes::from_static(&[7; 140_000]), true)
            .unwrap();
        unread.push((response, call));
    }
    let (_response, mut upload, mut call) = world.call(false).await;
    upload.send_data(vec![1; 1 << 20].into(), true).unwrap();
    assert_eq!(
        read_all(call.request.body_mut()).await.unwrap().len(),
        1 << 20
    );
    for (_, call) in &mut unread {
        assert_eq!(
            read_all(call.request.body_mut()).await.unwrap().len(),
            140_000
        );
    }
}

#[tokio::test]
async fn an_endpoint_that_fails_at_once_gets_little_however_it_says_so() {
    let status = |code: u16| HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
    for failure in [
        "429",
        "status in the head",
        "status in the trailers",
        "reset",
    ] {
        let mut world = World::start(2).await;
        let mut failed = 0;
        for _ in 0..100 {
            let (response, _) = send(&mut world.client, "application/grpc", true);
            let mut call = within(world.calls.recv()).await.unwrap();
            let mut head = Response::new(());
            let is_failing = call.port == world.ports[0];
            failed += usize::from(is_failing);
            match failure {
                _ if !is_failing => tokio::time::sleep(Duration::from_millis(10)).await,
                "429" => *head.status_mut() = 429.try_into().unwrap(),
                "status in the head" => *head.headers_mut() = status(8),
                "status in the trailers" => {
                    let mut body = call
                        .respond
                        .send_response(Response::new(()), false)
                        .unwrap();
                    body.send_trailers(status(13)).unwrap();
                }
                _ => call.respond.send_reset(Reason::INTERNAL_ERROR),
            }
            let _ = call.respond.send_response(head, true);
            if let Ok(mut response) = within(response).await {
                read_all(response.body_mut()).await.unwrap();
            }
        }
        assert!(failed < 20, "{failure}: {failed} of 100");
    }
}

#[test]
fn an_idle_client_that_answers_no_ping_does_not_hold_up_the_drain() {
    let (listener, address) = backend();
    let manifest = slice("web", address.port(), H2C);
    let mut proxy = Proxy::with_manifest(&manifest, &["web:web"], "timeouts: {drain: 1h}");
    let mut client = Raw::client(&proxy, &[]);
    let _server = Raw::server(&listener, &[]);
    eventually("SETTINGS", || {
        client.next().filter(|frame| frame.kind == SETTINGS)
    });
    proxy.terminate();
    assert_eq!(proxy.exit_code(), Some(0));
    client.expect(GOAWAY);
}

#[test]
fn busy_upstreams_do_not_starve_another_while_their_client_is_behind() {
    const BUSY_FRAMES: usize = 20_000;
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    // Each server takes one stream, so each stream gets an upstream of its own.
    let [first, second, third, mut quiet] = [1, 3, 5, 7].map(|stream| {
        client.send_headers(stream, END_STREAM, GET);
        let mut server = Raw::server(&listener, &[(MAX_CONCURRENT_STREAMS, 1)]);
        server.expect(HEADERS);
        server
    });
    let early_hints = [&b"\x08\x03103"[..], &raw::field(0, "link", &[b'x'; 8000])].concat();
    let frame = [
        &(early_hints.len() as u32).to_be_bytes()[1..],
        b"\x01\x04\0\0\0\x01",
        &early_hints,
    ]
    .concat();
    for mut busy in [first, second, third] {
        let frame = frame.clone();
        thread::spawn(move || (0..BUSY_FRAMES).try_for_each(|_| busy.0.write_all(&frame)));
    }
    // The client falls behind.
    thread::sleep(Duration::from_millis(300));
    quiet.send_headers(1, END_STREAM, OK);
    let mut earlier_frames = 0;
    while client.next().unwrap().stream != 7 {
        earlier_frames += 1;
        assert!(earlier_frames < BUSY_FRAMES / 4, "the response is starved");
        thread::sleep(Duration::from_micros(500));
    }
}
