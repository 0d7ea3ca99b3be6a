//! The switch's bounds, on a clock that moves only when a test says so. They must stop abuse, and
//! nothing that real peers do.

use std::time::{Duration, Instant};

use portwise::{
    model::Limits,
    switch::{Event, MAX_BACKLOG, PeerId, StreamContext, Switch, UpstreamId},
    wire::http2::{
        ErrorCode, MAX_WINDOW, PREFACE, ProtocolError,
        frame::{
            DATA, END_HEADERS, HEADER_SIZE, HEADERS, Header, PING, RST_STREAM, SETTINGS, SettingId,
            WINDOW_UPDATE,
        },
    },
};

const POST: &[u8] = b"\x83\x86\x84";
/// Well over what any of the default buckets holds.
const MANY: u32 = 50_000;

#[derive(Default)]
struct NoContext;

impl StreamContext for NoContext {}

/// A switch whose gate sends every request to its one upstream.
struct Rig {
    switch: Switch<NoContext>,
    upstream: UpstreamId,
    now: Instant,
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = payload.len();
    let header = Header {
        length,
        kind,
        flags,
        stream,
    };
    [&header.to_bytes(), payload].concat()
}

impl Rig {
    fn start(server_stream_limit: u32) -> Self {
        let mut switch = Switch::new(&Limits::default());
        switch.greet_client();
        let mut rig = Self {
            upstream: switch.add_upstream(),
            switch,
            now: Instant::now(),
        };
        let window = SettingId::InitialWindowSize.set_to(1 << 20).to_bytes();
        let limit = SettingId::MaxConcurrentStreams
            .set_to(server_stream_limit)
            .to_bytes();
        rig.send(PeerId::Client, PREFACE).unwrap();
        for peer in [PeerId::Client, rig.server()] {
            rig.send(peer, &frame(SETTINGS, 0, 0, &[window, limit].concat()))
                .unwrap();
            rig.send(
                peer,
                &frame(WINDOW_UPDATE, 0, 0, &(MAX_WINDOW / 2).to_be_bytes()),
            )
            .unwrap();
            rig.take_output(peer);
        }
        rig.take_output(PeerId::Client);
        rig
    }

    fn server(&self) -> PeerId {
        PeerId::Upstream(self.upstream)
    }

    fn send(&mut self, from: PeerId, bytes: &[u8]) -> Result<(), ProtocolError> {
        let upstream = self.upstream;
        self.switch.receive(from, bytes, self.now, &mut |switch| {
            while let Some(event) = switch.next_event() {
                match event {
                    Event::Request(id) => switch.forward(id, upstream),
                    Event::Response(id) => switch.release(id),
                    _ => {}
                }
            }
        })
    }

    fn take_output(&mut self, to: PeerId) -> Vec<u8> {
        let output = self.switch.output(to).to_vec();
        self.switch.wrote(to, output.len());
        output
    }

    fn open(&mut self, stream: u32) {
        self.send(PeerId::Client, &frame(HEADERS, END_HEADERS, stream, POST))
            .unwrap();
        self.take_output(self.server());
    }
}

#[test]
fn a_receiver_may_answer_every_message_with_a_ping_as_grpc_does() {
    let mut rig = Rig::start(100);
    let server = rig.server();
    rig.open(1);
    rig.send(server, &frame(HEADERS, END_HEADERS, 1, b"\x88"))
        .unwrap();
    for (sender, receiver) in [(server, PeerId::Client), (PeerId::Client, server)] {
        for _ in 0..MANY {
            rig.send(sender, &frame(DATA, 0, 1, b"m")).unwrap();
            rig.take_output(receiver);
            rig.send(receiver, &frame(PING, 0, 0, b"bdp-ping")).unwrap();
        }
    }
    assert_eq!(rig.switch.streams().len(), 1);
}

#[test]
fn calls_that_pass_a_short_deadline_are_free_and_those_cancelled_at_once_are_not() {
    for (deadline, outcome) in [(10, Ok(())), (0, Err(ErrorCode::ENHANCE_YOUR_CALM))] {
        let mut rig = Rig::start(1000);
        let cancelled = (0..MANY).step_by(1000).try_for_each(|first| {
            let streams = (first..first + 1000).map(|number| 2 * number + 1);
            for stream in streams.clone() {
                rig.open(stream);
            }
            rig.now += Duration::from_millis(deadline);
            let resets = streams.flat_map(|stream| frame(RST_STREAM, 0, stream, b"\0\0\0\x08"));
            rig.send(PeerId::Client, &Vec::from_iter(resets))
        });
        assert_eq!(cancelled.map_err(|error| error.code), outcome);
    }
}

#[test]
fn uploads_that_wait_for_a_place_make_room_for_one_that_has_it() {
    const PIECE: usize = 16_384;
    let mut rig = Rig::start(1);
    rig.open(1);
    let mut last = 1;
    for _ in 0..MAX_BACKLOG / PIECE {
        last += 2;
        rig.open(last);
        rig.send(PeerId::Client, &frame(DATA, 0, last, &[0; PIECE]))
            .unwrap();
    }
    assert!(rig.switch.wants_write(PeerId::Client));
    let output = rig.take_output(PeerId::Client);
    assert!(output.starts_with(&frame(RST_STREAM, 0, last, b"\0\0\0\x07")));
    let refill = (MAX_BACKLOG as u32 / 2).to_be_bytes();
    assert!(output.ends_with(&frame(WINDOW_UPDATE, 0, 0, &refill)));
    rig.send(PeerId::Client, &frame(DATA, 0, 1, b"goes on"))
        .unwrap();
    assert_eq!(rig.take_output(rig.server())[HEADER_SIZE..], *b"goes on");
}

#[test]
fn heads_that_expand_are_read_no_faster_than_they_are_written() {
    let mut rig = Rig::start(1000);
    // The first head puts a name of 3,967 bytes in the table, and the others use it 60 times.
    let insertion = [POST, b"\x40\x7f\x80\x1e", &[b'n'; 3967], b"\0"].concat();
    let mut input = frame(HEADERS, END_HEADERS, 1, &insertion);
    let expanding = [POST, &b"\x0f\x2f\0".repeat(60)].concat();
    for stream in (3..200).step_by(2) {
        input.extend(frame(HEADERS, END_HEADERS, stream, &expanding));
    }
    rig.send(PeerId::Client, &input).unwrap();
    while rig.switch.has_unread_frames(PeerId::Client) {
        assert!(rig.switch.usage().waiting < 2 << 20);
        while !rig.take_output(rig.server()).is_empty() {}
        rig.send(PeerId::Client, &[]).unwrap();
    }
    assert!(rig.switch.usage().waiting < 2 << 20);
    assert_eq!(rig.switch.streams().len(), 100);
}

#[test]
fn blocks_for_a_stream_that_has_been_refused_count_as_a_flood() {
    let mut rig = Rig::start(100);
    let malformed = frame(HEADERS, END_HEADERS, 1, b"\x83");
    let flooded = rig.send(PeerId::Client, &malformed.repeat(MANY as usize));
    assert_eq!(
        flooded.map_err(|error| error.code),
        Err(ErrorCode::ENHANCE_YOUR_CALM)
    );
}
