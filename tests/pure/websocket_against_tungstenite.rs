//! The frame reader must count the messages that tungstenite wrote.

use portwise::{
    model::{PortHandling, Side},
    wire::{Event, MessageKind},
};
use proptest::{collection::vec, prelude::*, sample::select};
use tokio_tungstenite::tungstenite::protocol::frame::{
    CloseFrame, Frame,
    coding::{Data, OpCode},
};

use crate::support::{Probe, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn messages_are_counted_once_however_they_are_fragmented(
        messages in vec((any::<bool>(), vec(select(&[0, 1, 125, 126, 65_535, 65_536][..]), 1..4), any::<bool>()), 0..5),
        mask: Option<[u8; 4]>,
        code in 1000..5000_u16,
        seed: u64,
    ) {
        let from = if mask.is_some() { Side::Client } else { Side::Server };
        let (mut frames, mut expected) = (Vec::new(), Vec::new());
        for (is_text, sizes, pings) in messages {
            let (data, kind) = if is_text { (Data::Text, MessageKind::Text) } else { (Data::Binary, MessageKind::Binary) };
            for (index, size) in sizes.iter().enumerate() {
                if pings {
                    frames.push(Frame::ping(vec![0x88; 3]));
                    expected.push(Event::Message(from, MessageKind::Ping));
                }
                let opcode = OpCode::Data(if index == 0 { data } else { Data::Continue });
                frames.push(Frame::message(vec![0x88; *size], opcode, index + 1 == sizes.len()));
            }
            expected.push(Event::Message(from, kind));
        }
        frames.push(Frame::close(Some(CloseFrame { code: code.into(), reason: "bye".into() })));
        expected.extend([Event::Message(from, MessageKind::Close), Event::CloseCode(code)]);
        let mut bytes = Vec::new();
        for mut frame in frames {
            frame.header_mut().mask = mask;
            frame.format(&mut bytes).unwrap();
        }

        let mut probe = Probe::new(PortHandling::Websocket);
        probe.feed(Side::Client, b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n");
        probe.feed(Side::Server, b"HTTP/1.1 101 OK\r\nUpgrade: WebSocket\r\n\r\n");
        probe.events.clear();
        probe.feed_split(from, &bytes, &mut fastrand::Rng::with_seed(seed));
        prop_assert_eq!(probe.events, expected);
    }
}
