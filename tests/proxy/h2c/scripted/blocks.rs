//! Header blocks: their frames, and the HPACK tables on both sides of the proxy.

use super::{
    hpack::{
        NEVER_INDEXED, NEWEST, WITH_INDEXING, indexed, line, literal, named_by, plain, size_update,
    },
    rig::{Direction, Link, Rig, body, both_ways},
    wire::*,
};
use crate::routes::route;

fn status(code: &str) -> Vec<u8> {
    plain(":status", code)
}

#[test]
fn a_block_may_be_cut_at_any_byte_and_have_empty_fragments() {
    both_ways(|direction| {
        let link = Link::start();
        let mut huffman = Vec::new();
        httlib_huffman::encode(b"coded text", &mut huffman).unwrap();
        let block = [
            &size_update(4096),
            direction.pseudo_headers(),
            &[0, 1, b'h', 0x80 | huffman.len() as u8],
            &huffman,
            &literal(WITH_INDEXING, "x-long", "v".repeat(130)),
            &indexed(NEWEST),
        ]
        .concat();
        let long = line("x-long", "v".repeat(130));
        for cut in 0..=block.len() {
            let flow = link.begin_with(direction, |sender, stream| {
                sender.send_fragments(stream, 0, &[&block[..cut], &[], &block[cut..]]);
            });
            assert_eq!(flow.head().regular(), ["h: coded text", &long, &long]);
        }
    });
}

#[test]
fn a_large_block_arrives_in_one_piece_beside_a_body_on_another_stream() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, WIDE)]);
        let bulk = link.begin(direction, &[]);
        let sent = bulk.sender.send_what_fits(bulk.sent_on, &body(200_000));
        let names = (0..20).map(|index| format!("x-{index}"));
        let value = "~".repeat(10_000);
        let fields = names.clone().flat_map(|name| plain(name, &value));
        let head = link.begin(direction, &Vec::from_iter(fields)).head();
        assert!(head.regular() == Vec::from_iter(names.map(|name| line(name, &value))));
        assert!(bulk.finish(&body(200_000)[sent..], 1).body == body(200_000));
    });
}

#[test]
fn a_block_of_a_few_indexes_is_split_when_its_receiver_has_no_table() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(HEADER_TABLE_SIZE, 0)]);
        let value = "~".repeat(4_000);
        let flow = link.begin(direction, &literal(WITH_INDEXING, "x-large", &value));
        flow.sender
            .send_headers(flow.sent_on, END_STREAM, &indexed(NEWEST).repeat(20));
        let trailers = &flow.receiver.whole(flow.received_on).heads[1];
        assert!(trailers.lines == vec![line("x-large", &value); 20]);
    });
}

#[test]
fn a_block_that_crosses_its_stream_s_reset_still_changes_the_table() {
    both_ways(|direction| {
        let link = Link::start();
        let flow = link.begin(direction, &literal(WITH_INDEXING, "x-early", "1"));
        flow.receiver.reset(flow.received_on, CANCEL);
        flow.sender.reset_code(flow.sent_on);
        let trailers = literal(WITH_INDEXING, "x-late", "2");
        flow.sender
            .send_fragments(flow.sent_on, END_STREAM, &[&trailers[..4], &trailers[4..]]);
        let both = [indexed(NEWEST), indexed(NEWEST + 1)].concat();
        let head = link.begin(direction, &both).head();
        assert_eq!(head.regular(), ["x-late: 2", "x-early: 1"]);
    });
}

#[test]
fn a_block_that_is_refused_still_changes_the_table_after_its_fault() {
    both_ways(|direction| {
        let link = Link::start();
        for (fault, value) in [
            (plain("connection", "close"), "malformed"),
            (plain("x-large", "~".repeat(270_000)), "oversized"),
        ] {
            let entry = literal(WITH_INDEXING, "x-after", value);
            let block = [direction.pseudo_headers(), &fault, &entry].concat();
            link.client.outcome(link.offer(direction, &block));
            let head = link.begin(direction, &indexed(NEWEST)).head();
            assert_eq!(head.regular(), [line("x-after", value)]);
        }
    });
}

#[test]
fn a_name_may_come_from_the_entry_that_its_own_field_evicts() {
    both_ways(|direction| {
        let link = Link::start();
        link.begin(
            direction,
            &literal(WITH_INDEXING, "x-name", "a".repeat(3_000)),
        );
        link.begin(direction, &indexed(NEWEST));
        for value in ["b", "c", "d"].map(|letter| letter.repeat(3_000)) {
            for field in [named_by(WITH_INDEXING, NEWEST, &value), indexed(NEWEST)] {
                assert!(link.begin(direction, &field).head().regular() == [line("x-name", &value)]);
            }
        }
    });
}

#[test]
fn an_entry_that_fills_the_table_stays_and_one_byte_more_empties_it() {
    both_ways(|direction| {
        let link = Link::start();
        let fitting = "v".repeat(4096 - 32 - "x".len());
        link.begin(direction, &literal(WITH_INDEXING, "x", &fitting));
        let oversized = format!("{fitting}v");
        let fields = [indexed(NEWEST), named_by(WITH_INDEXING, NEWEST, &oversized)];
        let flow = link.begin(direction, &fields.concat());
        assert!(flow.head().regular() == [line("x", &fitting), line("x", &oversized)]);
        flow.sender
            .send_headers(flow.sent_on, END_STREAM, &indexed(NEWEST));
        flow.sender.wait_for_close();
    });
}

#[test]
fn a_never_indexed_field_stays_so_though_the_table_has_an_equal_entry() {
    both_ways(|direction| {
        let link = Link::start();
        link.begin(direction, &literal(WITH_INDEXING, "x-token", "secret"));
        link.begin(direction, &indexed(NEWEST));
        for field in [
            named_by(NEVER_INDEXED, NEWEST, "secret"),
            literal(NEVER_INDEXED, "x-token", "secret"),
        ] {
            let head = link.begin(direction, &field).head();
            assert_eq!(head.never_indexed, ["x-token: secret"]);
        }
    });
}

#[test]
fn a_replayed_head_is_whole_though_its_entries_have_left_the_table() {
    let link = Link::start();
    let secret = literal(NEVER_INDEXED, "x-token", "secret");
    link.begin(Direction::Upload, &literal(WITH_INDEXING, "x-old", "1"));
    let kept = link.call(END_STREAM, &[GET, &indexed(NEWEST), &secret].concat());
    link.call(END_STREAM, &[GET, &indexed(NEWEST), &secret].concat());
    let evicting = literal(WITH_INDEXING, "x-new", "v".repeat(4_050));
    link.answer(link.call(END_STREAM, &[GET, &evicting].concat()));
    link.server.go_away(kept.at_server, NO_ERROR);
    let second = link.rig.server(&[]);
    let head = second.head(second.accept());
    assert_eq!(head.regular(), ["x-old: 1", "x-token: secret"]);
    assert_eq!(head.never_indexed, ["x-token: secret"]);
}

#[test]
fn heads_that_are_cancelled_behind_a_full_socket_leave_the_tables_in_step() {
    let link = Link::start();
    link.server.stop_reading();
    let entry = |round: usize| format!("{round:0900}");
    let filler = plain("x-filler", "~".repeat(8_000));
    for round in 0..200 {
        let new = literal(WITH_INDEXING, "x-round", entry(round));
        let block = [GET, &new, &indexed(NEWEST), &filler].concat();
        let stream = link.client.request(END_STREAM, &block);
        link.client.sync();
        link.client.reset(stream, CANCEL);
    }
    let last_four = Vec::from_iter((NEWEST..NEWEST + 4).flat_map(indexed));
    link.client.request(END_STREAM, &[GET, &last_four].concat());
    link.server.resume_reading();
    let fields = loop {
        let fields = link.server.head(link.server.accept()).regular();
        if fields.len() == 4 {
            break fields;
        }
        assert!(fields[0] == fields[1]);
    };
    assert!(fields == [199, 198, 197, 196].map(|round| line("x-round", entry(round))));
}

#[test]
fn interim_responses_arrive_in_order_with_their_fields() {
    let link = Link::start();
    let call = link.call(0, &[GET, &plain("expect", "100-continue")].concat());
    for block in [
        [status("103"), literal(WITH_INDEXING, "link", "</a>")].concat(),
        status("100"),
        [status("103"), indexed(NEWEST)].concat(),
    ] {
        link.server.send_headers(call.at_server, 0, &block);
    }
    link.server.send_headers(call.at_server, END_STREAM, OK);
    let heads = link.client.whole(call.at_client).heads;
    let hint = ":status: 103, link: </a>";
    assert_eq!(
        Vec::from_iter(heads.iter().map(|head| head.lines.join(", "))),
        [hint, ":status: 100", hint, ":status: 200"]
    );
}

#[test]
fn the_client_gets_one_100_however_many_attempts_send_one() {
    let rule = "{retry: {codes: [503], backoff: 1ms}, backendRefs: [{name: web, port: 80}]}";
    let rig = Rig::with(&route("r", rule), "");
    let client = rig.client(&[]);
    let stream = client.request(0, &[GET, &plain("expect", "100-continue")].concat());
    let server = rig.server(&[]);
    for code in ["503", "200"] {
        let attempt = server.accept();
        server.send_headers(attempt, 0, &status("100"));
        if code == "503" {
            client.head(stream);
            client.send(DATA, END_STREAM, stream, b"body");
        }
        assert_eq!(server.whole(attempt).body, b"body");
        server.send_headers(attempt, END_STREAM, &status(code));
    }
    let heads = client.whole(stream).heads;
    assert_eq!(
        Vec::from_iter(heads.iter().map(|head| &head.lines[0])),
        [":status: 100", ":status: 200"]
    );
}
