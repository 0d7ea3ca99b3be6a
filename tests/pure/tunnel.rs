//! The frames of `portwise/2`, and the rules that keep its connections apart.

use portwise::{
    model::Side,
    wire::tunnel::{Channel, Frame, Reply, Violation},
};

use crate::two_channels::{check_input, check_script};

#[test]
fn no_script_lets_a_byte_reach_the_next_connection() {
    let carried = (0..20_000).map(|seed| {
        let mut script = [0; 400];
        fastrand::Rng::with_seed(seed).fill(&mut script);
        check_script(&script)
    });
    assert!(carried.filter(|connections| *connections > 2).count() > 100);
}

/// Every later release must read and write these.
#[test]
fn frames_keep_their_bytes() {
    let frames = [
        (Frame::Open { port: 9092 }, [1, 0, 0x23, 0x84]),
        (Frame::Wait, [2, 0, 0, 0]),
        (Frame::Reply(Reply::Denied), [3, 0, 0, 4]),
        (Frame::Data { length: 0x01_0203 }, [4, 1, 2, 3]),
        (Frame::Fin, [5, 0, 0, 0]),
        (Frame::Reset, [6, 0, 0, 0]),
        (Frame::End, [7, 0, 0, 0]),
    ];
    for (frame, start) in frames {
        let header = frame.write(0x0a0b_0c0d);
        assert_eq!(header[..], [start, [10, 11, 12, 13]].concat());
        assert_eq!(Frame::read(header), Some((frame, 0x0a0b_0c0d)));
        for (second, _) in frames {
            check_input(&[frame.write(0), second.write(0), header].concat());
        }
    }
}

#[test]
fn a_peer_that_breaks_the_rules_is_heard_no_further() {
    let data = Frame::Data { length: 1 }.write(0);
    for (frames, violation) in [
        (vec![Frame::Fin.write(0), data], Violation::OutOfTurn),
        (vec![Frame::Reset.write(0), data], Violation::OutOfTurn),
        (
            vec![Frame::Open { port: 80 }.write(0), data],
            Violation::OutOfTurn,
        ),
        (vec![Frame::End.write(0)], Violation::OutOfTurn),
        (vec![Frame::Fin.write(1)], Violation::BadAcknowledgement),
        (
            vec![Frame::Data { length: 0 }.write(0)],
            Violation::Malformed,
        ),
        (vec![[8, 0, 0, 0, 0, 0, 0, 0]], Violation::Malformed),
    ] {
        let mut server = Channel::new(Side::Server);
        server.read(&Frame::Open { port: 80 }.write(0), &mut []);
        server.reply(Reply::Open);
        let progress = server.read(&[frames.as_flattened(), b"x"].concat(), &mut [0; 8]);
        assert_eq!((progress.filled, server.violation()), (0, Some(violation)));
        server.close();
        assert!(!server.may_be_kept());
    }
}

#[test]
fn acknowledgements_outlast_four_gibibytes() {
    let mut client = Channel::new(Side::Client);
    client.open(80);
    client.read(&Frame::Reply(Reply::Open).write(0), &mut []);
    let mut sent = 0u32;
    for _ in 0..300 {
        client.data(Frame::MAX_LENGTH as usize).unwrap();
        sent = sent.wrapping_add(Frame::MAX_LENGTH);
        assert!(!client.may_reset_in_band());
        client.read(
            &[&Frame::Data { length: 1 }.write(sent)[..], b"x"].concat(),
            &mut [0],
        );
        assert!(client.may_reset_in_band());
    }
}

/// A server that has sent `count` bytes to a client that has said nothing.
fn server_after_download(count: u64) -> Channel {
    let mut server = Channel::new(Side::Server);
    server.read(&Frame::Open { port: 80 }.write(0), &mut []);
    server.reply(Reply::Open);
    let mut left = count;
    while left > 0 {
        let length = left.min(Frame::MAX_LENGTH.into());
        server.data(length as usize).unwrap();
        left -= length;
    }
    server
}

#[test]
fn a_client_may_first_speak_while_its_download_crosses_four_gibibytes() {
    for wrap in [1u64 << 32, 3 << 32] {
        let mut server = server_after_download(wrap + 1000);
        for (read, is_all) in [(wrap - 1000, false), (wrap, false), (wrap + 1000, true)] {
            let frame = Frame::Data { length: 1 }.write(read as u32);
            let progress = server.read(&[&frame[..], b"x"].concat(), &mut [0]);
            assert_eq!((progress.filled, server.violation()), (1, None));
            assert_eq!(server.is_acknowledged(), is_all);
        }
        server.read(&Frame::Fin.write(999), &mut []);
        assert_eq!(server.violation(), Some(Violation::BadAcknowledgement));
    }
}

#[test]
fn exactly_four_gibibytes_do_not_pass_for_none() {
    assert!(!server_after_download(1 << 32).may_reset_in_band());
}
