//! Peers that do not read, or grant no window, while the other side sends all that it may.

use std::iter::repeat_n;

use super::{
    hpack::{NEWEST, WITH_INDEXING, indexed, literal, plain},
    memory::{Allowance, Gauge},
    peer::{Fate, QUIET, ScriptedPeer},
    rig::{Direction, Flow, Link, Rig, both_ways},
    wire::*,
};
use crate::{harness::PATIENCE, routes::route};

/// Well over every limit on buffers, so a sender that gets this far was not stopped.
const TOO_MUCH: usize = 128 << 20;

/// What a sender got rid of before it was stopped.
struct Poured {
    fate: Fate,
    by_stream: Vec<usize>,
}

/// Sends DATA on the streams in turn, for as long as the windows and the socket allow.
fn pour(sender: &ScriptedPeer, streams: &[u32]) -> Poured {
    let mut by_stream = vec![0; streams.len()];
    let fate = 'pouring: loop {
        for (stream, sent) in streams.iter().zip(&mut by_stream) {
            *sent += sender.send_what_fits(*stream, &[7; FRAME_SIZE]);
            if let Some(fate) = sender.flush(QUIET) {
                break 'pouring fate;
            }
        }
        if by_stream.iter().sum::<usize>() > TOO_MUCH {
            break Fate::Served;
        }
        let has_credit = sender.sees(QUIET, |ledger| {
            streams.iter().any(|stream| ledger.room(*stream) > 0)
        });
        if !has_credit {
            break sender.flush(QUIET).unwrap_or(Fate::Stopped);
        }
    };
    Poured { fate, by_stream }
}

/// Stalls `count` bodies, and checks that their sender is stopped and that no byte is lost.
///
/// The receiver begins with `stream_window` and the default window for the connection. `stall` is
/// what it does once it has the heads.
fn assert_stall_is_bounded(how: &str, count: usize, stream_window: u32, stall: fn(&ScriptedPeer)) {
    both_ways(|direction| {
        let settings = [(INITIAL_WINDOW_SIZE, stream_window)];
        let link = Link::narrow(Rig::start(), direction, &settings);
        let gauge = Gauge::start(&link.rig);
        let flows: Vec<Flow> = (0..count).map(|_| link.begin(direction, &[])).collect();
        let (sender, receiver) = (link.sender(direction), link.receiver(direction));
        stall(receiver);
        let poured = pour(
            sender,
            &Vec::from_iter(flows.iter().map(|flow| flow.sent_on)),
        );
        let (bodies, allowance) = match direction {
            Direction::Upload => ("Uploads", Allowance::Uploads),
            Direction::Download => ("Downloads", Allowance::Downloads),
        };
        let script = format!("{bodies} ({count}) to {} that {how}", direction.receiver());
        gauge.check(&link.rig, &script, poured.fate, allowance);
        assert_eq!(poured.fate, Fate::Stopped);

        receiver.resume_reading();
        receiver.change_settings(&[(INITIAL_WINDOW_SIZE, WIDE)]);
        receiver.grant(0, WIDE / 2);
        flows.iter().for_each(|flow| sender.end(flow.sent_on));
        for (flow, sent) in flows.iter().zip(poured.by_stream) {
            assert_eq!(receiver.whole(flow.received_on).body.len(), sent);
        }
    });
}

fn read_nothing(receiver: &ScriptedPeer) {
    receiver.grant(0, WIDE);
    receiver.sync();
    receiver.stop_reading();
}

#[test]
fn one_unread_body_stops_its_sender() {
    assert_stall_is_bounded("never reads", 1, WIDE, read_nothing);
}

#[test]
fn hundreds_of_unread_bodies_stop_their_sender() {
    assert_stall_is_bounded("never reads", 400, WIDE, read_nothing);
}

#[test]
fn bodies_that_get_no_stream_window_stop_their_sender() {
    assert_stall_is_bounded("grants no stream window", 1_000, 0, |receiver| {
        receiver.grant(0, WIDE);
    });
}

#[test]
fn bodies_that_get_no_connection_window_stop_their_sender() {
    assert_stall_is_bounded("grants no connection window", 400, WIDE, |_| {});
}

#[test]
fn uploads_that_wait_for_an_upstream_stop_their_sender() {
    let rig = Rig::with("", "timeouts: {connect: 1h}");
    let gauge = Gauge::start(&rig);
    let client = rig.client(&[]);
    let streams: Vec<_> = (0..1_500).map(|_| client.request(0, GET)).collect();
    client.sync();
    let poured = pour(&client, &streams);
    let script = "Uploads (1500) that wait for an upstream";
    gauge.check(&rig, script, poured.fate, Allowance::Uploads);
    assert_eq!(poured.fate, Fate::Stopped);

    streams.iter().for_each(|stream| client.end(*stream));
    client.sync();
    let server = rig.server(&[(INITIAL_WINDOW_SIZE, WIDE)]);
    let received = streams
        .iter()
        .map(|_| server.whole(server.accept()).body.len());
    assert_eq!(
        received.sum::<usize>(),
        poured.by_stream.iter().sum::<usize>()
    );
}

#[test]
fn heads_that_wait_for_an_upstream_get_503_past_their_limit() {
    let rig = Rig::with("", "timeouts: {connect: 1h}");
    let gauge = Gauge::start(&rig);
    let client = rig.client(&[]);
    let block = [GET, &plain("x-large", "v".repeat(16_000))].concat();
    let streams: Vec<_> = (0..4_000)
        .map(|_| client.request(END_STREAM, &block))
        .collect();
    client.sync();
    let script = "Heads (4000 of 16 KB) that wait for an upstream";
    gauge.check(&rig, script, client.fate_within(QUIET), Allowance::Heads);
    assert!(client.head(streams[3_999]).has(":status: 503"));
}

#[test]
fn heads_that_grow_on_their_way_to_a_peer_that_never_reads_are_bounded() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(HEADER_TABLE_SIZE, 0)]);
        let gauge = Gauge::start(&link.rig);
        link.begin(direction, &literal(WITH_INDEXING, "x", "~".repeat(4_000)));
        // Each head is a few bytes here, and 200 KB for a receiver with no table.
        let block = [direction.pseudo_headers(), &indexed(NEWEST).repeat(50)].concat();
        let streams = (0..500).map(|_| match direction {
            Direction::Upload => link.client.new_stream(),
            Direction::Download => link.call(END_STREAM, GET).at_server,
        });
        let heads = streams.map(|stream| frame(HEADERS, END_HEADERS | END_STREAM, stream, &block));
        let heads = Vec::from_iter(heads).concat();
        link.receiver(direction).stop_reading();
        let sender = link.sender(direction);
        sender.send_bytes(&heads);
        let fate = sender.fate_within(2 * QUIET);
        let script = format!(
            "Heads (500 of 200 KB) to {} that never reads",
            direction.receiver()
        );
        gauge.check(&link.rig, &script, fate, Allowance::Heads);
    });
}

#[test]
fn interim_responses_to_a_client_that_never_reads_are_bounded() {
    let link = Link::start();
    let gauge = Gauge::start(&link.rig);
    let call = link.call(END_STREAM, GET);
    link.client.stop_reading();
    // No table holds this field, so the proxy cannot make it shorter.
    let hint = [plain(":status", "103"), plain("link", "~".repeat(8_000))].concat();
    let batch = frame(HEADERS, END_HEADERS, call.at_server, &hint).repeat(8);
    let fate = link.server.flood(repeat_n(batch, TOO_MUCH >> 16), QUIET);
    let script = "Interim responses to a client that never reads";
    gauge.check(&link.rig, script, fate, Allowance::Downloads);
    let reset = link
        .server
        .look(|ledger| ledger.stream(call.at_server).reset);
    assert!(fate != Fate::Served || reset.is_some());
}

#[test]
fn a_peer_that_never_reads_the_answers_to_its_pings_and_settings_is_stopped_or_ended() {
    both_ways(|direction| {
        let link = Link::start();
        let gauge = Gauge::start(&link.rig);
        let flow = link.begin(direction, &[]);
        flow.sender.stop_reading();
        let pair = [frame(PING, 0, 0, &[0; 8]), frame(SETTINGS, 0, 0, &[])].concat();
        let batch = pair.repeat(2_500);
        let mut fate = flow.sender.flood(repeat_n(batch, TOO_MUCH >> 16), QUIET);
        // For a moment after its GOAWAY the proxy takes and drops whatever comes.
        if fate == Fate::Served {
            flow.sender.resume_reading();
            fate = flow.sender.fate_in_silence();
        }
        let script = format!(
            "PING and SETTINGS from {} that never reads",
            direction.sender()
        );
        gauge.check(&link.rig, &script, fate, Allowance::Nothing);
        assert_ne!(fate, Fate::Served);
    });
}

#[test]
fn a_client_that_never_reads_the_proxy_s_own_answers_is_stopped_or_ended() {
    let redirect = "{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}";
    let rig = Rig::with(&route("r", redirect), "");
    let gauge = Gauge::start(&rig);
    let client = rig.client(&[]);
    client.sync();
    client.stop_reading();
    // Each answer repeats the path in its `location`.
    let batches = (0..TOO_MUCH / 8_000).map(|number| {
        let path = plain(":path", format!("/{number:08000}"));
        let block = [b"\x82\x86\x01\x01x", &path[..]].concat();
        frame(
            HEADERS,
            END_HEADERS | END_STREAM,
            client.new_stream(),
            &block,
        )
    });
    let fate = client.flood(batches, QUIET);
    let script = "Redirects to a client that never reads";
    gauge.check(&rig, script, fate, Allowance::Downloads);
    assert_ne!(fate, Fate::Served);
}

#[test]
fn heads_that_are_kept_for_a_mirror_are_bounded() {
    let mirror = "{type: RequestMirror, requestMirror: {backendRef: {name: other, port: 80}}}";
    let rule = format!("{{filters: [{mirror}], backendRefs: [{{name: web, port: 80}}]}}");
    let rig = Rig::with(&route("mirrored", &rule), "");
    let gauge = Gauge::start(&rig);
    let client = rig.client(&[]);
    client.request(
        0,
        &[GET, &literal(WITH_INDEXING, "x", "~".repeat(4_000))].concat(),
    );
    let server = rig.server(&[]);
    server.accept();
    let block = [GET, &indexed(NEWEST).repeat(60)].concat();
    for _ in 0..600 {
        client.request(0, &block);
    }
    let script = "Heads (600 that expand to 240 KB) that are kept for a mirror";
    gauge.check(
        &rig,
        script,
        client.fate_within(PATIENCE),
        Allowance::Streams,
    );
}
