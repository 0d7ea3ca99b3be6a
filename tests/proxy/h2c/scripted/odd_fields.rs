//! Fields that are odd but harmless pass unchanged. Dangerous ones reset only their stream.

use super::{
    hpack::{NEWEST, WITH_INDEXING, indexed, line, literal, plain},
    rig::{Direction, Link, both_ways, each_case},
    wire::*,
};

/// Checks that a field arrives as it was sent: in a head, from the table, and in trailers.
fn assert_passes(direction: Direction, name: &str, value: &[u8]) {
    let link = Link::start();
    for field in [literal(WITH_INDEXING, name, value), indexed(NEWEST)] {
        let flow = link.begin(direction, &field);
        flow.sender
            .send_headers(flow.sent_on, END_STREAM, &plain(name, value));
        for head in flow.receiver.whole(flow.received_on).heads {
            assert_eq!(head.regular(), [line(name, value)]);
        }
    }
}

/// Checks that a head is passed to nobody, that its sender gets PROTOCOL_ERROR, and that all else
/// goes on.
fn assert_refused(link: &Link, direction: Direction, block: &[u8]) {
    let neighbour = link.call(END_STREAM, GET);
    let stream = link.offer(direction, block);
    link.settle();
    let last_opened = link.server.look(|ledger| *ledger.opened.last().unwrap());
    let at_client = link.client.look(|ledger| ledger.stream(stream).clone());
    assert!(at_client.heads.is_empty(), "{:?}", at_client.heads);
    match direction {
        Direction::Upload => {
            assert_eq!(last_opened, neighbour.at_server, "the server got it");
            assert_eq!(link.client.reset_code(stream), PROTOCOL_ERROR);
        }
        Direction::Download => {
            assert_eq!(link.server.reset_code(last_opened), PROTOCOL_ERROR);
            assert_ne!(link.client.reset_code(stream), NO_ERROR);
        }
    }
    link.answer(neighbour);
    link.assert_works();
}

fn dangerous_fields() -> Vec<(&'static str, Vec<u8>)> {
    let mut coded_newline = Vec::new();
    httlib_huffman::encode(b"a\nb", &mut coded_newline).unwrap();
    let coded_length = 0x80 | coded_newline.len() as u8;
    vec![
        ("NUL in a value", plain("x", "a\0b")),
        ("CR in a value", plain("x", "a\rb")),
        ("LF in a value", plain("x", "a\nb")),
        (
            "LF in a Huffman value",
            [&[0, 1, b'x', coded_length], &coded_newline[..]].concat(),
        ),
        ("an empty name", plain("", "a")),
        ("a space in a name", plain("x y", "a")),
        ("a control character in a name", plain("x\x01", "a")),
        ("DEL in a name", plain("x\x7f", "a")),
        ("a colon inside a name", plain("x:y", "a")),
        ("an unknown pseudo-header", plain(":odd", "a")),
        ("connection", plain("connection", "close")),
        ("keep-alive", plain("keep-alive", "timeout=5")),
        ("proxy-connection", plain("proxy-connection", "close")),
        ("transfer-encoding", plain("transfer-encoding", "chunked")),
        ("Transfer-Encoding", plain("Transfer-Encoding", "chunked")),
        ("upgrade", plain("upgrade", "websocket")),
    ]
}

#[test]
fn odd_values_pass_unchanged() {
    let controls = (1..32).chain([127]).filter(|byte| !b"\r\n".contains(byte));
    let values = [
        ("control characters", Vec::from_iter(controls)),
        ("bytes over 127", Vec::from_iter(128..=255)),
        ("white space around", b" \ta b\t ".to_vec()),
        ("empty", Vec::new()),
    ];
    each_case(values, |value| {
        both_ways(|direction| assert_passes(direction, "x-odd", &value));
    });
}

#[test]
fn a_bracket_in_a_name_passes_unchanged() {
    both_ways(|direction| assert_passes(direction, "x-list[0]", b"a"));
}

#[test]
fn a_capital_letter_in_a_name_passes_in_a_response() {
    assert_passes(Direction::Download, "X-Capital", b"a");
}

#[test]
fn a_capital_letter_in_a_name_resets_a_request() {
    let block = [GET, &plain("X-Capital", "a")].concat();
    assert_refused(&Link::start(), Direction::Upload, &block);
}

#[test]
fn a_dangerous_field_in_a_head_resets_only_its_stream() {
    each_case(dangerous_fields(), |field| {
        both_ways(|direction| {
            let block = [direction.pseudo_headers(), &field].concat();
            assert_refused(&Link::start(), direction, &block);
        });
    });
}

#[test]
fn a_dangerous_field_in_trailers_resets_only_its_stream() {
    let cases = [
        ("LF in a value", plain("x", "a\nb")),
        ("a space in a name", plain("x y", "a")),
        ("a pseudo-header", plain(":path", "/")),
        ("connection", plain("connection", "close")),
    ];
    each_case(cases, |field| {
        both_ways(|direction| {
            let link = Link::start();
            let flow = link.begin(direction, &[]);
            flow.sender.send_headers(flow.sent_on, END_STREAM, &field);
            let received = flow.receiver.outcome(flow.received_on);
            assert!(!received.has_ended && received.heads.len() == 1);
            link.assert_works();
        });
    });
}

#[test]
fn a_dangerous_field_is_refused_again_when_it_comes_from_the_table() {
    both_ways(|direction| {
        let link = Link::start();
        for field in [literal(WITH_INDEXING, "x", "a\r\nb: c"), indexed(NEWEST)] {
            let block = [direction.pseudo_headers(), &field].concat();
            assert_refused(&link, direction, &block);
        }
    });
}

#[test]
fn a_request_with_wrong_pseudo_headers_resets_only_its_stream() {
    let (method_and_scheme, path) = (&GET[..2], &GET[2..3]);
    let cases = [
        ("a repeated path", [GET, &plain(":path", "/b")].concat()),
        (
            "a repeated authority",
            [GET, &plain(":authority", "y")].concat(),
        ),
        (
            "a late path",
            [method_and_scheme, &plain("a", "b"), path].concat(),
        ),
        ("a status", [GET, OK].concat()),
        ("no method", GET[1..].to_vec()),
        (
            "LF in the path",
            [method_and_scheme, &plain(":path", "/a\nb")].concat(),
        ),
        ("te: gzip", [GET, &plain("te", "gzip")].concat()),
    ];
    each_case(cases, |block| {
        assert_refused(&Link::start(), Direction::Upload, &block);
    });
}

#[test]
fn a_response_with_wrong_pseudo_headers_resets_only_its_stream() {
    let cases = [
        ("a repeated status", [OK, OK].concat()),
        ("a late status", [&plain("a", "b"), OK].concat()),
        ("a path", [OK, &plain(":path", "/")].concat()),
    ];
    each_case(cases, |block| {
        assert_refused(&Link::start(), Direction::Download, &block);
    });
}

#[test]
fn a_head_past_the_limit_gets_431_or_a_reset_and_costs_only_its_stream() {
    let entry = literal(WITH_INDEXING, "x", "v".repeat(4_000));
    let cases = [
        ("one long field", plain("x", "v".repeat(270_000))),
        ("many short fields", plain("x", "v").repeat(9_000)),
        ("many indexes", [entry, indexed(NEWEST).repeat(70)].concat()),
    ];
    each_case(cases, |fields| {
        both_ways(|direction| {
            let link = Link::start();
            let neighbour = link.call(END_STREAM, GET);
            let stream = link.offer(direction, &[direction.pseudo_headers(), &fields].concat());
            if let Some(head) = link.client.outcome(stream).heads.first() {
                assert!(direction == Direction::Upload && head.has(":status: 431"));
            }
            link.answer(neighbour);
            link.assert_works();
        });
    });
}

#[test]
fn fields_keep_their_order_and_split_cookies_stay_split() {
    let fields = [
        ("z", "1"),
        ("cookie", "a=1"),
        ("a", "2"),
        ("z", "3"),
        ("cookie", "b=2"),
        ("set-cookie", "c=3"),
        ("a", "2"),
        ("cookie", "d=4; e=5"),
    ];
    both_ways(|direction| {
        let link = Link::start();
        let block = fields.map(|(name, value)| plain(name, value)).concat();
        assert_eq!(
            link.begin(direction, &block).head().regular(),
            fields.map(|(name, value)| line(name, value))
        );
    });
}

#[test]
fn a_request_keeps_te_trailers_and_a_host_in_place_of_its_authority() {
    let link = Link::start();
    let block = [&GET[..3], &plain("host", "web"), &plain("te", "trailers")].concat();
    let head = link.server.head(link.call(END_STREAM, &block).at_server);
    assert_eq!(head.regular(), ["host: web", "te: trailers"]);
    assert_eq!(head.lines.len(), 5, "{head:?}");
}
