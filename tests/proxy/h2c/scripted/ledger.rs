//! What one scripted peer has sent and received. It panics at any frame that RFC 9113 forbids.

use std::collections::{BTreeMap, VecDeque};

use portwise::model::Side;

use super::{
    hpack::{DEFAULT_TABLE_SIZE, Decoder, Head},
    wire::*,
};

pub struct Ledger {
    side: Side,
    streams: BTreeMap<u32, Stream>,
    /// The streams that the proxy has opened, in order.
    pub opened: Vec<u32>,
    /// How many bytes of DATA this peer may send on the connection.
    pub send_window: i64,
    /// How many bytes of DATA the proxy may send on the connection.
    pub receive_window: i64,
    /// The error code of the proxy's latest GOAWAY.
    pub go_away: Option<u32>,
    /// The highest payload that the proxy has echoed in a PING.
    pub last_pong: u64,
    /// Bytes that have yet to be given to the socket.
    pub outbox: Vec<u8>,
    pub proxy_settings: Settings,
    acknowledged: Settings,
    unacknowledged: VecDeque<Settings>,
    decoder: Decoder,
    /// A HEADERS frame whose block goes on in CONTINUATION frames.
    unfinished: Option<Frame>,
}

#[derive(Clone, Default)]
pub struct Stream {
    /// Interim responses, the head and the trailers, as they arrived.
    pub heads: Vec<Head>,
    pub body: Vec<u8>,
    pub has_ended: bool,
    pub reset: Option<u32>,
    has_sent_end: bool,
    has_sent_reset: bool,
    /// Updates less DATA, to which the initial window is added.
    send_balance: i64,
    receive_balance: i64,
}

#[derive(Clone, Copy)]
pub struct Settings {
    table_size: u32,
    stream_limit: u32,
    initial_window: u32,
    frame_size: u32,
    pub has_extended_connect: bool,
}

static IDLE: Stream = Stream {
    heads: Vec::new(),
    body: Vec::new(),
    has_ended: false,
    reset: None,
    has_sent_end: false,
    has_sent_reset: false,
    send_balance: 0,
    receive_balance: 0,
};

impl Settings {
    const DEFAULT: Self = Self {
        table_size: DEFAULT_TABLE_SIZE as u32,
        stream_limit: u32::MAX,
        initial_window: DEFAULT_WINDOW,
        frame_size: FRAME_SIZE as u32,
        has_extended_connect: false,
    };

    fn changed_by(mut self, payload: &[u8]) -> Self {
        for setting in payload.chunks(6) {
            let value = number(&setting[2..]);
            match u16::from_be_bytes([setting[0], setting[1]]) {
                HEADER_TABLE_SIZE => self.table_size = value,
                MAX_CONCURRENT_STREAMS => self.stream_limit = value,
                INITIAL_WINDOW_SIZE => self.initial_window = value,
                MAX_FRAME_SIZE => self.frame_size = value,
                ENABLE_CONNECT_PROTOCOL => self.has_extended_connect = value == 1,
                _ => {}
            }
        }
        self
    }
}

impl Stream {
    fn is_open(&self) -> bool {
        self.reset.is_none() && !self.has_sent_reset && !(self.has_ended && self.has_sent_end)
    }
}

impl Ledger {
    pub fn new(side: Side) -> Self {
        Self {
            side,
            streams: BTreeMap::new(),
            opened: Vec::new(),
            send_window: DEFAULT_WINDOW.into(),
            receive_window: DEFAULT_WINDOW.into(),
            go_away: None,
            last_pong: 0,
            outbox: Vec::new(),
            proxy_settings: Settings::DEFAULT,
            acknowledged: Settings::DEFAULT,
            unacknowledged: VecDeque::new(),
            decoder: Decoder::new(),
            unfinished: None,
        }
    }

    pub fn stream(&self, id: u32) -> &Stream {
        self.streams.get(&id).unwrap_or(&IDLE)
    }

    /// How many bytes of DATA this peer may send on a stream, by the stream's window alone.
    pub fn stream_send_window(&self, id: u32) -> i64 {
        i64::from(self.proxy_settings.initial_window) + self.stream(id).send_balance
    }

    /// How many bytes of DATA the proxy may send on a stream, by the stream's window alone.
    pub fn stream_receive_window(&self, id: u32) -> i64 {
        i64::from(self.allowed(|settings| settings.initial_window))
            + self.stream(id).receive_balance
    }

    /// The size of the largest DATA frame that this peer may send on a stream now.
    pub fn room(&self, id: u32) -> usize {
        let window = self.stream_send_window(id).min(self.send_window);
        window.clamp(0, self.proxy_settings.frame_size.into()) as usize
    }

    /// Queues a frame, valid or not, and enters it in the books.
    pub fn send(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) {
        self.outbox.extend(frame(kind, flags, id, payload));
        if kind == SETTINGS && flags & ACK == 0 {
            let latest = self.unacknowledged.back().unwrap_or(&self.acknowledged);
            self.unacknowledged.push_back(latest.changed_by(payload));
        }
        if id == 0 {
            if kind == WINDOW_UPDATE {
                self.receive_window += i64::from(number(payload));
            }
            return;
        }
        let stream = self.streams.entry(id).or_default();
        stream.has_sent_end |= matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0;
        match kind {
            DATA => {
                stream.send_balance -= payload.len() as i64;
                self.send_window -= payload.len() as i64;
            }
            WINDOW_UPDATE => stream.receive_balance += i64::from(number(payload)),
            RST_STREAM => stream.has_sent_reset = true,
            _ => {}
        }
    }

    /// Checks a frame from the proxy and enters it in the books. SETTINGS and PING are answered.
    pub fn receive(&mut self, frame: Frame) {
        let frame_size = self.allowed(|settings| settings.frame_size);
        assert!(frame.payload.len() <= frame_size as usize, "a long frame");
        if let Some(mut headers) = self.unfinished.take() {
            assert!(
                frame.kind == CONTINUATION && frame.stream == headers.stream,
                "a frame inside a header block"
            );
            headers.payload.extend(frame.payload);
            headers.flags |= frame.flags & END_HEADERS;
            return self.receive_block(headers);
        }
        match frame.kind {
            DATA => self.receive_data(&frame),
            HEADERS => {
                let payload = content(&frame).to_vec();
                self.receive_block(Frame { payload, ..frame });
            }
            RST_STREAM => {
                let stream = self.known_stream(frame.stream);
                stream.reset = stream.reset.or(Some(number(&frame.payload)));
            }
            SETTINGS if frame.flags & ACK == 0 => {
                self.proxy_settings = self.proxy_settings.changed_by(&frame.payload);
                self.send(SETTINGS, ACK, 0, &[]);
            }
            SETTINGS => {
                if let Some(settings) = self.unacknowledged.pop_front() {
                    self.acknowledged = settings;
                    self.decoder
                        .limit_acknowledged(settings.table_size as usize);
                }
            }
            PING if frame.flags & ACK == 0 => self.send(PING, ACK, 0, &frame.payload),
            PING => {
                let pong = u64::from_be_bytes(frame.payload.try_into().unwrap());
                self.last_pong = self.last_pong.max(pong);
            }
            GOAWAY => self.go_away = Some(number(&frame.payload[4..])),
            WINDOW_UPDATE => self.receive_update(frame.stream, number(&frame.payload).into()),
            kind => panic!("a frame of type {kind}, which ends at the proxy"),
        }
    }

    /// The most that a setting allows the proxy, which may obey a change before it acknowledges it.
    fn allowed(&self, setting: fn(&Settings) -> u32) -> u32 {
        let pending = self.unacknowledged.iter().map(setting);
        pending.fold(setting(&self.acknowledged), u32::max)
    }

    fn known_stream(&mut self, id: u32) -> &mut Stream {
        assert!(
            self.side == Side::Client || self.opened.last() >= Some(&id),
            "a frame on the idle stream {id}"
        );
        self.streams.entry(id).or_default()
    }

    fn receive_update(&mut self, id: u32, increment: i64) {
        assert!(increment > 0, "an empty WINDOW_UPDATE");
        if id == 0 {
            self.send_window += increment;
        } else {
            self.known_stream(id).send_balance += increment;
        }
        let widest = self.send_window.max(self.stream_send_window(id));
        assert!(widest <= MAX_WINDOW.into(), "a window overflows");
    }

    fn receive_data(&mut self, frame: &Frame) {
        let length = frame.payload.len() as i64;
        let stream_window = self.stream_receive_window(frame.stream);
        let window = stream_window.min(self.receive_window);
        assert!(
            length == 0 || length <= window,
            "{length} bytes of DATA in a window of {window}"
        );
        self.receive_window -= length;
        let stream = self.known_stream(frame.stream);
        assert!(!stream.heads.is_empty(), "DATA before HEADERS");
        assert!(!stream.has_ended && stream.reset.is_none(), "late DATA");
        stream.receive_balance -= length;
        stream.body.extend_from_slice(content(frame));
        stream.has_ended = frame.flags & END_STREAM != 0;
    }

    fn receive_block(&mut self, headers: Frame) {
        if headers.flags & END_HEADERS == 0 {
            self.unfinished = Some(headers);
            return;
        }
        let table_size = self.allowed(|settings| settings.table_size);
        let head = self.decoder.decode(&headers.payload, table_size as usize);
        if self.side == Side::Server && self.stream(headers.stream).heads.is_empty() {
            self.admit(headers.stream);
        }
        let stream = self.known_stream(headers.stream);
        assert!(!stream.has_ended && stream.reset.is_none(), "late HEADERS");
        stream.heads.push(head);
        stream.has_ended = headers.flags & END_STREAM != 0;
    }

    fn admit(&mut self, id: u32) {
        assert!(
            id % 2 == 1 && self.opened.last() < Some(&id),
            "stream {id} is out of order"
        );
        let limit = self.allowed(|settings| settings.stream_limit) as usize;
        if self.opened.len() >= limit {
            let open = self.streams.values().filter(|stream| stream.is_open());
            assert!(open.count() < limit, "a stream past the limit of {limit}");
        }
        self.opened.push(id);
    }
}

/// The payload of a DATA or HEADERS frame, without its padding and priority.
fn content(frame: &Frame) -> &[u8] {
    let mut content = &frame.payload[..];
    if frame.flags & PADDED != 0 {
        content = &content[1..content.len() - usize::from(content[0])];
    }
    if frame.kind == HEADERS && frame.flags & HAS_PRIORITY != 0 {
        content = &content[5..];
    }
    content
}

/// The scripts rely on the ledger to notice these, so it must be seen to.
mod tests {
    use super::*;
    use crate::h2c::scripted::hpack::{NEWEST, indexed};

    /// Gives `frames` to a server whose `settings` have been acknowledged.
    fn receive(settings: &[(u16, u32)], frames: &[Vec<u8>]) {
        let mut ledger = Ledger::new(Side::Server);
        ledger.send(SETTINGS, 0, 0, &settings_payload(settings));
        let bytes = [frame(SETTINGS, ACK, 0, &[]), frames.concat()].concat();
        let mut rest = &bytes[..];
        while let Some(frame) = take_frame(&mut rest) {
            ledger.receive(frame);
        }
    }

    fn request(stream: u32) -> Vec<u8> {
        frame(HEADERS, END_HEADERS, stream, GET)
    }

    #[test]
    #[should_panic(expected = "4 bytes of DATA in a window of 3")]
    fn an_overdrawn_window_is_noticed() {
        let data = frame(DATA, 0, 1, b"four");
        receive(&[(INITIAL_WINDOW_SIZE, 7)], &[request(1), data.repeat(2)]);
    }

    #[test]
    #[should_panic(expected = "a stream past the limit of 1")]
    fn a_stream_past_the_limit_is_noticed() {
        receive(&[(MAX_CONCURRENT_STREAMS, 1)], &[request(1), request(3)]);
    }

    #[test]
    #[should_panic(expected = "no size update")]
    fn a_missing_size_update_is_noticed() {
        receive(&[(HEADER_TABLE_SIZE, 0)], &[request(1)]);
    }

    #[test]
    #[should_panic(expected = "an index in the table")]
    fn a_stale_index_is_noticed() {
        receive(&[], &[frame(HEADERS, END_HEADERS, 1, &indexed(NEWEST))]);
    }

    #[test]
    #[should_panic(expected = "a frame inside a header block")]
    fn a_frame_inside_a_block_is_noticed() {
        receive(&[], &[frame(HEADERS, 0, 1, GET), request(3)]);
    }
}
