//! Flow control: whose credit a sender gets, what is refunded, and what waits behind held DATA.

use std::thread;

use super::{
    hpack::{NEWEST, WITH_INDEXING, indexed, literal, plain},
    ledger::Ledger,
    rig::{Direction, Flow, Link, Rig, body, both_ways, each_case},
    wire::*,
};
use crate::routes::route;

/// Sends `credit` bytes, and checks that the sender may then send no more.
fn assert_credit(link: &Link, flow: &Flow, credit: usize) {
    flow.pass(&body(credit));
    link.settle();
    let left = |ledger: &Ledger| ledger.stream_send_window(flow.sent_on);
    assert_eq!(flow.sender.look(left), 0);
}

#[test]
fn a_sender_gets_the_credit_that_its_receiver_has_given_and_no_more() {
    let cases = [
        ("upload", (Direction::Upload, 65_535)),
        ("download", (Direction::Download, 32_000)),
        ("wide upload", (Direction::Upload, 100_000)),
        ("wide download", (Direction::Download, 100_000)),
    ];
    each_case(cases, |(direction, window)| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, window)]);
        let flow = link.begin(direction, &[]);
        assert_credit(&link, &flow, window as usize);
        flow.receiver.grant(flow.received_on, 5_000);
        assert_credit(&link, &flow, 5_000);
    });
}

#[test]
fn a_receiver_s_wider_initial_window_is_passed_on_once() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, 100_000)]);
        let flow = link.begin(direction, &[]);
        assert_credit(&link, &flow, 100_000);
        flow.receiver
            .change_settings(&[(INITIAL_WINDOW_SIZE, 130_000)]);
        assert_credit(&link, &flow, 30_000);
    });
}

#[test]
fn a_stream_s_window_is_at_most_256_kib_however_wide_its_receiver_s() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, WIDE)]);
        let flow = link.begin(direction, &[]);
        for _ in 0..5 {
            flow.pass(&body(100_000));
            link.settle();
            let window = |ledger: &Ledger| ledger.stream_send_window(flow.sent_on);
            assert!(flow.sender.look(window) <= 256 * 1024);
        }
    });
}

#[test]
fn a_first_window_that_is_sent_before_any_settings_waits_for_a_server_with_a_small_one() {
    let to_web = route("r", "{backendRefs: [{name: web, port: 80}]}");
    each_case([("no route", ""), ("a route", &to_web)], |routes| {
        let (rig, body) = (Rig::with(routes, ""), body(200_000));
        let client = rig.client(&[]);
        client.stop_reading();
        let sent_on = client.request(0, GET);
        let (first, rest) = body.split_at(DEFAULT_WINDOW as usize);
        client.send_body(sent_on, first);
        client.resume_reading();
        client.sync();
        let server = rig.server(&[(INITIAL_WINDOW_SIZE, 100)]);
        let flow = Flow {
            sender: &client,
            sent_on,
            receiver: &server,
            received_on: server.accept(),
        };
        assert!(flow.finish(rest, 3_000).body == body);
    });
}

#[test]
fn under_a_route_an_upload_s_window_grows_to_that_of_its_server() {
    let rig = Rig::with(&route("r", "{backendRefs: [{name: web, port: 80}]}"), "");
    let client = rig.client(&[]);
    let stream = client.request(0, GET);
    let server = rig.server(&[(INITIAL_WINDOW_SIZE, 1 << 17)]);
    client.send_body(stream, &body(1 << 17));
    client.end(stream);
    assert!(server.whole(server.accept()).body == body(1 << 17));
}

#[test]
fn a_replay_keeps_to_a_window_that_is_smaller_than_what_was_already_sent() {
    let link = Link::toward(Direction::Upload, &[(INITIAL_WINDOW_SIZE, WIDE)]);
    let (first, body) = (link.begin(Direction::Upload, &[]), body(700_000));
    first.pass(&body[..400_000]);
    link.server.go_away(0, NO_ERROR);
    let server = link.rig.server(&[(INITIAL_WINDOW_SIZE, 100)]);
    let second = Flow {
        receiver: &server,
        received_on: server.accept(),
        ..first
    };
    assert!(second.finish(&body[400_000..], 9_000).body == body);
}

#[test]
fn data_that_crosses_a_reset_is_refunded_to_the_connection_s_window() {
    /// More than the 32 MiB that the proxy may hold, and so more than its window.
    const DROPPED: usize = 36 << 20;
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, WIDE)]);
        let (body, mut dropped) = (body(256 * 1024), 0);
        while dropped < DROPPED {
            let flow = link.begin(direction, &[]);
            flow.receiver.reset(flow.received_on, CANCEL);
            flow.sender.reset_code(flow.sent_on);
            flow.sender
                .wait("a refund", |ledger| ledger.room(flow.sent_on) > 0);
            dropped += flow.sender.send_what_fits(flow.sent_on, &body);
        }
        assert!(link.begin(direction, &[]).finish(&body, 1).body == body);
    });
}

#[test]
fn data_that_is_held_when_its_stream_is_reset_is_refunded_too() {
    const DROPPED: usize = 36 << 20;
    both_ways(|direction| {
        let link = Link::narrow(Rig::start(), direction, &[(INITIAL_WINDOW_SIZE, WIDE)]);
        let (body, mut dropped) = (body(256 * 1024), 0);
        while dropped < DROPPED {
            let flow = link.begin(direction, &[]);
            flow.sender
                .wait("a refund", |ledger| ledger.room(flow.sent_on) > 0);
            dropped += flow.sender.send_what_fits(flow.sent_on, &body);
            flow.sender.sync();
            flow.receiver.reset(flow.received_on, CANCEL);
        }
        link.receiver(direction).grant(0, WIDE);
        assert!(link.begin(direction, &[]).finish(&body, 1).body == body);
    });
}

#[test]
fn padding_is_no_part_of_a_message_and_is_refunded() {
    both_ways(|direction| {
        let link = Link::start();
        let priority = [0, 0, 0, 0, 200];
        let head = [&priority, direction.pseudo_headers(), &plain("a", "b")].concat();
        let flow = link.begin_with(direction, |sender, stream| {
            sender.send_headers(stream, PADDED | HAS_PRIORITY, &padded(&head, 255));
        });
        assert_eq!(flow.head().regular(), ["a: b"]);
        // The padding alone is twice the widest window that a stream can have.
        let body = body(20_000);
        let received = thread::scope(|scope| {
            scope.spawn(|| {
                for payload in body.chunks(10).map(|piece| padded(piece, 255)) {
                    let has_room = |ledger: &Ledger| ledger.room(flow.sent_on) >= payload.len();
                    flow.sender.wait("a refund", has_room);
                    flow.sender.send(DATA, PADDED, flow.sent_on, &payload);
                }
                flow.sender
                    .wait("a refund", |ledger| ledger.room(flow.sent_on) > 0);
                flow.sender
                    .send(DATA, PADDED | END_STREAM, flow.sent_on, &padded(b"", 0));
            });
            flow.read(DEFAULT_WINDOW)
        });
        assert!(received.body == body);
    });
}

#[test]
fn trailers_wait_behind_held_data_while_both_tables_move_on() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, 10)]);
        let flow = link.begin(direction, &literal(WITH_INDEXING, "x-sum", "7"));
        link.begin(direction, &indexed(NEWEST));
        flow.sender.send_body(flow.sent_on, &body(5_000));
        flow.sender
            .send_headers(flow.sent_on, END_STREAM, &indexed(NEWEST));
        for letter in ["a", "b", "c", "d", "e", "f"] {
            let value = letter.repeat(900);
            for field in [literal(WITH_INDEXING, "x-other", &value), indexed(NEWEST)] {
                let head = link.begin(direction, &field).head();
                assert_eq!(head.regular(), [format!("x-other: {value}")]);
            }
        }
        let received = flow.read(1_000);
        assert!(received.body == body(5_000));
        assert_eq!(received.heads[1].lines, ["x-sum: 7"]);
    });
}

#[test]
fn heads_trailers_and_an_empty_end_need_no_window() {
    both_ways(|direction| {
        let link = Link::narrow(Rig::start(), direction, &[]);
        let [full, empty] = [(); 2].map(|()| link.begin(direction, &[]));
        full.pass(&body(DEFAULT_WINDOW as usize));
        full.sender.end(full.sent_on);
        empty
            .sender
            .send_headers(empty.sent_on, END_STREAM, &plain("x-sum", "0"));
        for flow in [full, empty] {
            flow.receiver.whole(flow.received_on);
        }
        link.assert_works();
    });
}

#[test]
fn streams_that_wait_for_the_connection_s_window_take_turns() {
    both_ways(|direction| {
        let link = Link::narrow(Rig::start(), direction, &[(INITIAL_WINDOW_SIZE, WIDE)]);
        let first = link.begin(direction, &[]);
        first.pass(&body(DEFAULT_WINDOW as usize));
        let flows = [(); 4].map(|()| link.begin(direction, &[]));
        link.settle();
        let mut held = 0;
        for flow in &flows {
            held += flow.sender.send_what_fits(flow.sent_on, &body(200_000));
        }
        link.settle();
        // Without turns, half of the bytes would be those of the first two streams.
        for _ in 0..held / 2 / 10_000 {
            first.receiver.grant(0, 10_000);
            first
                .receiver
                .wait("DATA", |ledger| ledger.receive_window == 0);
        }
        let shares = flows.each_ref().map(Flow::received);
        assert!(shares.iter().all(|share| *share >= 10_000), "{shares:?}");
    });
}
