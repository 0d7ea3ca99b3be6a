//! SETTINGS, of which each side of the proxy has its own.

use super::{
    hpack::{NEWEST, WITH_INDEXING, indexed, literal, plain, size_update},
    rig::{Direction, Link, body, both_ways},
    wire::*,
};

/// Sends a new table entry and then refers to it often, so that the proxy may index it too.
fn repeat_field(link: &Link, direction: Direction, value: &str) {
    let new = literal(WITH_INDEXING, "x-repeated", value);
    for field in [new, indexed(NEWEST), indexed(NEWEST), indexed(NEWEST)] {
        let head = link.begin(direction, &field).head();
        assert_eq!(head.regular(), [format!("x-repeated: {value}")]);
    }
}

#[test]
fn a_window_that_shrinks_below_what_is_in_flight_holds_data_until_it_is_positive_again() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[]);
        let (flow, body) = (link.begin(direction, &[]), body(300_000));
        flow.pass(&body[..30_000]);
        // The sender does not hear of the change, and so uses the credit that it had.
        flow.sender.stop_reading();
        flow.receiver
            .change_settings(&[(INITIAL_WINDOW_SIZE, 10_000)]);
        flow.receiver.sync();
        let sent = 30_000 + flow.sender.send_what_fits(flow.sent_on, &body[30_000..]);
        flow.sender.resume_reading();
        flow.receiver.grant(flow.received_on, 20_000);
        link.settle();
        assert_eq!(flow.received(), 30_000);
        assert!(flow.finish(&body[sent..], 7_000).body == body);
    });
}

#[test]
fn a_window_of_zero_is_opened_by_settings_alone() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(INITIAL_WINDOW_SIZE, 0)]);
        let (flow, body) = (link.begin(direction, &[]), body(600_000));
        flow.sender.send_body(flow.sent_on, &body[..10_000]);
        link.settle();
        flow.receiver
            .change_settings(&[(INITIAL_WINDOW_SIZE, WIDE)]);
        assert!(flow.finish(&body[10_000..], 1).body == body);
    });
}

#[test]
fn the_widest_window_and_the_largest_frames_are_taken_and_can_be_taken_back() {
    both_ways(|direction| {
        let widest = [
            (INITIAL_WINDOW_SIZE, MAX_WINDOW),
            (MAX_FRAME_SIZE, (1 << 24) - 1),
        ];
        let (link, body) = (Link::toward(direction, &widest), body(1_000_000));
        assert!(link.begin(direction, &[]).finish(&body, 1).body == body);
        link.receiver(direction).change_settings(&[
            (INITIAL_WINDOW_SIZE, 100_000),
            (MAX_FRAME_SIZE, FRAME_SIZE as u32),
        ]);
        link.settle();
        let flow = link.begin(direction, &plain("x-long", "v".repeat(40_000)));
        assert!(flow.finish(&body, 100_000).body == body);
    });
}

#[test]
fn the_last_of_repeated_settings_counts_and_unknown_settings_and_frames_are_ignored() {
    both_ways(|direction| {
        let settings = [
            (INITIAL_WINDOW_SIZE, 1_000_000),
            (0xf00d, 7),
            (INITIAL_WINDOW_SIZE, 100),
        ];
        let link = Link::toward(direction, &settings);
        let flow = link.begin(direction, &[]);
        for stream in [0, flow.sent_on] {
            flow.sender.send(UNKNOWN_FRAME, 0xff, stream, b"anything");
        }
        flow.sender
            .send(PRIORITY, 0, flow.sent_on, &[0, 0, 0, 0, 9]);
        assert!(flow.finish(&body(1_000), 100).body == body(1_000));
    });
}

#[test]
fn a_server_that_allows_no_streams_gets_the_request_once_it_allows_one() {
    let link = Link::toward(Direction::Upload, &[(MAX_CONCURRENT_STREAMS, 0)]);
    let stream = link.client.request(END_STREAM, GET);
    link.settle();
    link.server.change_settings(&[(MAX_CONCURRENT_STREAMS, 1)]);
    link.server
        .send_headers(link.server.accept(), END_STREAM, OK);
    assert!(link.client.head(stream).has(":status: 200"));
}

#[test]
fn a_stream_limit_that_falls_spares_open_streams_and_holds_back_new_ones() {
    let link = Link::toward(Direction::Upload, &[(MAX_CONCURRENT_STREAMS, 4)]);
    let calls = [(); 4].map(|()| link.call(END_STREAM, GET));
    link.server.change_settings(&[(MAX_CONCURRENT_STREAMS, 1)]);
    link.settle();
    // Any further upstream that the proxy dials is left unanswered.
    let waiting = [(); 2].map(|()| link.client.request(END_STREAM, GET));
    for call in calls {
        link.settle();
        link.answer(call);
    }
    for _ in waiting {
        let stream = link.server.accept();
        link.settle();
        link.server.send_headers(stream, END_STREAM, OK);
    }
    for stream in waiting {
        assert!(link.client.head(stream).has(":status: 200"));
    }
}

#[test]
fn a_client_s_stream_limit_of_zero_does_not_limit_its_own_requests() {
    Link::toward(Direction::Download, &[(MAX_CONCURRENT_STREAMS, 0)]).assert_works();
}

#[test]
fn a_receiver_with_no_table_gets_fields_that_their_sender_has_indexed() {
    both_ways(|direction| {
        let link = Link::toward(direction, &[(HEADER_TABLE_SIZE, 0)]);
        repeat_field(&link, direction, "one");
    });
}

#[test]
fn a_table_size_that_changes_twice_between_blocks_is_signalled_at_its_lowest() {
    both_ways(|direction| {
        let link = Link::start();
        repeat_field(&link, direction, "one");
        for sizes in [[0, 4096], [60, 1 << 20], [8192, 100]] {
            for size in sizes {
                link.receiver(direction)
                    .change_settings(&[(HEADER_TABLE_SIZE, size)]);
            }
            link.settle();
            let head = link.begin(direction, &indexed(NEWEST)).head();
            assert_eq!(head.regular(), ["x-repeated: one"]);
            repeat_field(&link, direction, "one");
        }
    });
}

#[test]
fn a_sender_may_empty_its_table_and_grow_it_again_at_the_start_of_a_block() {
    both_ways(|direction| {
        let link = Link::start();
        repeat_field(&link, direction, "one");
        let updates = [size_update(0), size_update(4096)].concat();
        let block = [&updates, direction.pseudo_headers()].concat();
        link.begin_with(direction, |sender, stream| {
            sender.send_headers(stream, 0, &block);
        });
        repeat_field(&link, direction, "two");
    });
}
