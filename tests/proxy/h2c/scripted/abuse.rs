//! Peers that flood the proxy with cheap frames, and busy ones that must not be taken for such.

use std::{iter::repeat_n, ops::Range, thread, time::Duration};

use super::{
    hpack::{NEWEST, WITH_INDEXING, indexed, literal, plain},
    memory::{Allowance, Gauge},
    peer::Fate,
    rig::{Direction, Link, Rig, both_ways},
    wire::*,
};
use crate::harness::PATIENCE;

/// The default of `limits.observedStreams`.
const MOST_STREAMS: u32 = 10_000;
const WHOLE_REQUEST: u8 = END_HEADERS | END_STREAM;

/// The frames of each of a client's first `count` streams, in batches of a hundred streams.
fn for_streams(count: u32, frames: impl Fn(u32) -> Vec<u8>) -> impl Iterator<Item = Vec<u8>> {
    let batch = move |numbers: Range<u32>| {
        Vec::from_iter(numbers.map(|number| frames(2 * number + 1))).concat()
    };
    (0..count)
        .step_by(100)
        .map(move |first| batch(first..count.min(first + 100)))
}

/// Checks that a client is ended before it has had ten times its limit of streams reset.
fn assert_resets_end(script: &str, frames: impl Fn(u32) -> Vec<u8>) {
    let link = Link::start();
    let gauge = Gauge::start(&link.rig);
    let fate = link
        .client
        .flood(for_streams(10 * MOST_STREAMS, frames), PATIENCE);
    gauge.check(&link.rig, script, fate, Allowance::Streams);
    assert_eq!(fate, Fate::Ended);
}

/// Checks that a peer is ended before it has sent 200,000 such frames in the middle of a message.
fn assert_flood_ends(what: &str, frame_on: impl Fn(u32) -> Vec<u8>) {
    both_ways(|direction| {
        let link = Link::start();
        let gauge = Gauge::start(&link.rig);
        let flow = link.begin(direction, &[]);
        let batches = repeat_n(frame_on(flow.sent_on).repeat(1_000), 200);
        let fate = flow.sender.flood(batches, PATIENCE);
        let script = format!("{what} from {}", direction.sender());
        gauge.check(&link.rig, &script, fate, Allowance::Nothing);
        assert_eq!(fate, Fate::Ended);
        if direction == Direction::Download {
            link.client.reset_code(flow.received_on);
            link.client.sync();
        }
    });
}

/// Checks that a peer is ended before it has added `count` such fragments to one block.
fn assert_continuations_end(what: &str, fragment: &[u8], count: usize) {
    both_ways(|direction| {
        let link = Link::start();
        let gauge = Gauge::start(&link.rig);
        let stream = begin_block(&link, direction);
        let batch = frame(CONTINUATION, 0, stream, fragment).repeat(100);
        let sender = link.sender(direction);
        for _ in 0..count / 100 {
            sender.send_bytes(&batch);
            if sender.flush(PATIENCE).is_some() {
                break;
            }
        }
        let fate = sender.fate_in_silence();
        let script = format!("{what} from {}", direction.sender());
        gauge.check(&link.rig, &script, fate, Allowance::Nothing);
        assert_eq!(fate, Fate::Ended);
    });
}

/// Sends a HEADERS frame that does not end its block, and returns the id of its stream.
fn begin_block(link: &Link, direction: Direction) -> u32 {
    let stream = match direction {
        Direction::Upload => link.client.new_stream(),
        Direction::Download => link.call(END_STREAM, GET).at_server,
    };
    link.sender(direction)
        .send(HEADERS, 0, stream, direction.pseudo_headers());
    stream
}

#[test]
fn rapid_resets_end_the_connection() {
    assert_resets_end("Rapid resets", |stream| {
        let reset = frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes());
        [frame(HEADERS, WHOLE_REQUEST, stream, GET), reset].concat()
    });
}

#[test]
fn resets_that_are_provoked_by_a_window_s_overflow_end_the_connection() {
    assert_resets_end("Resets provoked by a window's overflow", |stream| {
        let overflow = frame(WINDOW_UPDATE, 0, stream, &MAX_WINDOW.to_be_bytes());
        [frame(HEADERS, WHOLE_REQUEST, stream, GET), overflow].concat()
    });
}

#[test]
fn resets_that_are_provoked_by_malformed_requests_end_the_connection() {
    let block = [GET, &plain("connection", "close")].concat();
    assert_resets_end("Resets provoked by malformed requests", |stream| {
        frame(HEADERS, WHOLE_REQUEST, stream, &block)
    });
}

#[test]
fn a_client_may_cancel_all_of_its_streams_whatever_their_ids() {
    // These ids differ only in their high bits, and so collide in a map that hashes them weakly.
    let spread = |stream: u32| ((stream / 2) << 17) + 1;
    let link = Link::start();
    let gauge = Gauge::start(&link.rig);
    let requests = for_streams(MOST_STREAMS, |stream| {
        frame(HEADERS, WHOLE_REQUEST, spread(stream), GET)
    });
    requests.for_each(|batch| link.client.send_bytes(&batch));
    link.server.wait("every request", |ledger| {
        ledger.opened.len() == MOST_STREAMS as usize
    });
    let cancellations = for_streams(MOST_STREAMS, |stream| {
        frame(RST_STREAM, 0, spread(stream), &CANCEL.to_be_bytes())
    });
    let fate = link
        .client
        .flood([Vec::from_iter(cancellations).concat()], PATIENCE);
    let script = "10,000 streams with chosen ids, all cancelled";
    gauge.check(&link.rig, script, fate, Allowance::Streams);
    assert_eq!(fate, Fate::Served);
    for _ in 0..MOST_STREAMS {
        assert_eq!(link.server.reset_code(link.server.accept()), CANCEL);
    }
    link.client.send_headers(MAX_STREAM_ID, END_STREAM, GET);
    link.server
        .send_headers(link.server.accept(), END_STREAM, OK);
    assert!(link.client.head(MAX_STREAM_ID).has(":status: 200"));
}

#[test]
fn a_block_of_endless_bytes_ends_the_connection() {
    let fields = plain("x", "v".repeat(1_000)).repeat(16);
    assert_continuations_end("Full CONTINUATION frames", &fields, 4_000);
}

#[test]
fn a_block_of_endless_empty_frames_ends_the_connection() {
    assert_continuations_end("Empty CONTINUATION frames", &[], 200_000);
}

#[test]
fn a_block_that_a_client_never_finishes_ends_the_connection_at_the_head_timeout() {
    let rig = Rig::with("", "timeouts: {head: 200ms}");
    let link = Link::narrow(rig, Direction::Upload, &[]);
    let gauge = Gauge::start(&link.rig);
    link.assert_works();
    // Idleness is not on the clock.
    thread::sleep(Duration::from_millis(300));
    link.assert_works();
    begin_block(&link, Direction::Upload);
    let fate = link.client.fate_in_silence();
    let script = "A block that a client never finishes";
    gauge.check(&link.rig, script, fate, Allowance::Nothing);
    assert_eq!(fate, Fate::Ended);
}

#[test]
fn an_hpack_bomb_is_not_expanded() {
    both_ways(|direction| {
        let link = Link::start();
        let gauge = Gauge::start(&link.rig);
        // One frame, which decodes to 48 MB.
        let entry = literal(WITH_INDEXING, "x", "v".repeat(4_000));
        let bomb = [
            direction.pseudo_headers(),
            &entry,
            &indexed(NEWEST).repeat(12_000),
        ]
        .concat();
        let stream = link.offer(direction, &bomb);
        let fate = link.sender(direction).fate_within(PATIENCE);
        let script = format!("An HPACK bomb from {}", direction.sender());
        gauge.check(&link.rig, &script, fate, Allowance::Nothing);
        match direction {
            Direction::Upload => assert!(link.server.look(|ledger| ledger.opened.is_empty())),
            Direction::Download => assert!(link.client.outcome(stream).heads.is_empty()),
        }
    });
}

#[test]
fn a_flood_of_empty_data_ends_the_connection() {
    assert_flood_ends("Empty DATA", |stream| frame(DATA, 0, stream, &[]));
}

#[test]
fn a_flood_of_priorities_ends_the_connection() {
    assert_flood_ends("PRIORITY", |stream| {
        frame(PRIORITY, 0, stream, &[0, 0, 0, 0, 9])
    });
}

#[test]
fn a_flood_of_unknown_frames_ends_the_connection() {
    assert_flood_ends("Unknown frames", |_| frame(UNKNOWN_FRAME, 0, 0, b"abc"));
}

#[test]
fn a_flood_of_pings_ends_the_connection() {
    assert_flood_ends("PING", |_| frame(PING, 0, 0, &[0; 8]));
}

#[test]
fn a_flood_of_settings_ends_the_connection() {
    assert_flood_ends("SETTINGS", |_| frame(SETTINGS, 0, 0, &[]));
}

#[test]
fn keepalive_pings_end_no_idle_connection() {
    let link = Link::start();
    for _ in 0..100 {
        link.client.sync();
        link.server.sync();
        thread::sleep(Duration::from_millis(10));
    }
    link.assert_works();
}

/// gRPC measures the bandwidth with a PING for each message that it receives.
#[test]
fn a_ping_for_each_message_ends_no_connection() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, WIDE)]);
        let flow = link.begin(direction, &[]);
        for _ in 0..2_000 {
            flow.pass(b"message");
            flow.receiver.grant(0, 7);
            flow.receiver.sync();
        }
        link.assert_works();
    });
}
