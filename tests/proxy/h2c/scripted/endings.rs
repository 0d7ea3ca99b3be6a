//! Resets, GOAWAYs and half-closes that meet streams in the middle of their work.

use super::{
    hpack::plain,
    rig::{Direction, Link, body, both_ways},
    wire::*,
};

fn numbered(number: usize) -> Vec<u8> {
    [GET, &plain("x-number", number.to_string())].concat()
}

#[test]
fn a_reset_with_no_error_waits_for_the_whole_response_before_it() {
    let link = Link::toward(Direction::Download, &[(INITIAL_WINDOW_SIZE, 10)]);
    let call = link.call(0, GET);
    link.server.send_headers(call.at_server, 0, OK);
    link.server.send_body(call.at_server, &body(10_000));
    link.server
        .send_headers(call.at_server, END_STREAM, &plain("x-sum", "7"));
    link.server.reset(call.at_server, NO_ERROR);
    link.settle();
    // The client knows nothing of the reset, and goes on with its upload.
    link.client.send_body(call.at_client, b"more");
    link.settle();
    link.client.grant(call.at_client, 10_000);
    let response = link.client.whole(call.at_client);
    assert!(response.body == body(10_000));
    assert_eq!(response.heads[1].lines, ["x-sum: 7"]);
    assert_eq!(link.client.reset_code(call.at_client), NO_ERROR);
}

#[test]
fn a_whole_response_that_is_still_held_outlives_its_upstream() {
    let link = Link::toward(Direction::Download, &[(INITIAL_WINDOW_SIZE, 10)]);
    let flow = link.begin(Direction::Download, &[]);
    link.server.send_body(flow.sent_on, &body(10_000));
    link.server.end(flow.sent_on);
    link.server.go_away(flow.sent_on, NO_ERROR);
    link.server.half_close();
    link.server.wait_for_close();
    assert!(flow.read(1_000).body == body(10_000));
}

#[test]
fn a_reset_behind_held_data_keeps_its_code() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, 10)]);
        let flow = link.begin(direction, &[]);
        flow.sender.send_body(flow.sent_on, &body(10_000));
        link.settle();
        flow.sender.reset(flow.sent_on, 0x77);
        link.settle();
        flow.receiver.grant(flow.received_on, 10_000);
        assert_eq!(flow.receiver.reset_code(flow.received_on), 0x77);
        link.assert_works();
    });
}

#[test]
fn a_reset_with_no_error_does_not_make_half_a_response_look_whole() {
    let link = Link::start();
    let flow = link.begin(Direction::Download, &[]);
    flow.pass(b"half");
    link.server.reset(flow.sent_on, NO_ERROR);
    assert!(!link.client.outcome(flow.received_on).has_ended);
}

#[test]
fn updates_and_resets_for_a_stream_that_has_closed_are_ignored() {
    let link = Link::start();
    let call = link.call(END_STREAM, GET);
    link.answer(call);
    for (peer, stream) in [
        (&link.client, call.at_client),
        (&link.server, call.at_server),
    ] {
        peer.grant(stream, 100);
        peer.reset(stream, CANCEL);
    }
    link.settle();
    link.assert_works();
}

#[test]
fn a_second_goaway_that_lowers_the_id_has_only_the_streams_above_it_sent_again() {
    let link = Link::start();
    let calls = [0, 1, 2].map(|number| link.call(END_STREAM, &numbered(number)));
    link.server.go_away(MAX_STREAM_ID, NO_ERROR);
    link.settle();
    link.server.go_away(calls[1].at_server, NO_ERROR);
    let second = link.rig.server(&[]);
    let serve = |number: usize| {
        let stream = second.accept();
        assert_eq!(
            second.head(stream).regular(),
            [format!("x-number: {number}")]
        );
        second.send_headers(stream, END_STREAM, OK);
        assert!(
            link.client
                .head(calls[number].at_client)
                .has(":status: 200")
        );
    };
    serve(2);
    link.server.go_away(calls[0].at_server, NO_ERROR);
    serve(1);
    link.answer(calls[0]);
    second.sync();
    assert_eq!(second.look(|ledger| ledger.opened.len()), 2);
    assert_eq!(link.client.look(|ledger| ledger.go_away), None);
}

#[test]
fn a_request_whose_response_has_begun_is_not_sent_again_whatever_the_server_says() {
    let link = Link::start();
    let [refused, disowned] = [(); 2].map(|()| link.begin(Direction::Download, &[]));
    link.server.reset(refused.sent_on, REFUSED_STREAM);
    link.server.go_away(0, NO_ERROR);
    for flow in [refused, disowned] {
        assert!(!link.client.outcome(flow.received_on).has_ended);
    }
    link.client.request(END_STREAM, &numbered(9));
    let second = link.rig.server(&[]);
    assert_eq!(second.head(second.accept()).regular(), ["x-number: 9"]);
}

#[test]
fn a_client_s_goaway_lets_its_open_streams_finish() {
    let link = Link::start();
    let flow = link.begin(Direction::Download, &[]);
    link.client.go_away(0, NO_ERROR);
    link.settle();
    assert!(flow.finish(&body(200_000), 50_000).body == body(200_000));
}

#[test]
fn a_half_close_ends_an_upload_that_can_no_longer_be_finished() {
    let link = Link::start();
    let flow = link.begin(Direction::Upload, &[]);
    flow.pass(b"half");
    link.client.half_close();
    link.server.wait_for_close();
    let has_ended = link
        .server
        .look(|ledger| ledger.stream(flow.received_on).has_ended);
    assert!(!has_ended);
    link.client.wait_for_close();
}

#[test]
fn a_half_close_ends_a_download_that_can_no_longer_get_a_window() {
    let link = Link::toward(Direction::Download, &[(INITIAL_WINDOW_SIZE, 10)]);
    let flow = link.begin(Direction::Download, &[]);
    link.server.send_body(flow.sent_on, &body(10_000));
    link.settle();
    link.client.half_close();
    link.client.wait_for_close();
    link.server.wait_for_close();
}
