//! A client or a server that keeps to the protocol, and asserts that the switch does.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::LazyLock,
};

use portwise::{
    model::Side,
    wire::http2::{
        DEFAULT_WINDOW, ErrorCode, FieldList, PREFACE,
        frame::{
            ACK, CONTINUATION, DATA, END_HEADERS, END_STREAM, Frame, GOAWAY, HEADER_SIZE, HEADERS,
            Header, MAX_FRAME_SIZE, PADDED, PING, RST_STREAM, SETTINGS, Setting, SettingId,
            WINDOW_UPDATE,
        },
        hpack::Decoder,
    },
};

use super::{
    fields::{BlockEncoder, check_fillers, number},
    script::Script,
};

/// The only code with which the script resets a stream, besides those that have a meaning.
pub const SCRIPTED_CODE: ErrorCode = ErrorCode(0x77);
const PATTERN_PERIOD: usize = 251;

/// How long each message's body was, once its sender has ended it. A message is named by a number
/// in its head: a request by its client's stream id, and a response by an even number of its own.
pub type Ledger = BTreeMap<usize, usize>;

pub struct Peer {
    side: Side,
    /// What the peer has sent, and the switch has not been given.
    pub outgoing: VecDeque<u8>,
    incoming: Vec<u8>,
    preface: &'static [u8],
    encoder: BlockEncoder,
    decoder: Decoder,
    block: Option<(Header, Vec<u8>)>,
    pub send_window: i64,
    pub receive_window: i64,
    /// The switch's initial window, and the peer's own as far as the switch has acknowledged it.
    initial_send: i64,
    initial_receive: i64,
    max_streams: usize,
    unacknowledged: VecDeque<Vec<Setting>>,
    pub streams: BTreeMap<u32, PeerStream>,
    pub last_stream: u32,
    /// The last stream of the GOAWAY that a server has sent.
    pub gone_away: Option<u32>,
    pub whole_messages: usize,
}

#[derive(Default)]
pub struct PeerStream {
    pub send_credit: i64,
    pub receive_credit: i64,
    /// The message that the peer sends, once it has sent its head.
    pub sent_message: Option<usize>,
    pub sent: usize,
    pub has_ended: bool,
    has_head: bool,
    /// The message that the peer receives. The proxy's own responses have no number.
    pub received_message: Option<usize>,
    received: usize,
    pub peer_has_ended: bool,
}

impl Peer {
    pub fn new(side: Side) -> Self {
        let mut peer = Self {
            side,
            outgoing: VecDeque::new(),
            incoming: Vec::new(),
            preface: PREFACE,
            encoder: BlockEncoder::default(),
            decoder: Decoder::default(),
            block: None,
            send_window: DEFAULT_WINDOW.into(),
            receive_window: DEFAULT_WINDOW.into(),
            initial_send: DEFAULT_WINDOW.into(),
            initial_receive: DEFAULT_WINDOW.into(),
            max_streams: usize::MAX,
            unacknowledged: VecDeque::new(),
            streams: BTreeMap::new(),
            last_stream: 0,
            gone_away: None,
            whole_messages: 0,
        };
        if side == Side::Client {
            peer.outgoing.extend(mem::take(&mut peer.preface));
        }
        peer.send_settings(&[]);
        peer
    }

    pub fn send_settings(&mut self, settings: &[Setting]) {
        let payload: Vec<_> = settings
            .iter()
            .flat_map(|setting| setting.to_bytes())
            .collect();
        self.frame(SETTINGS, 0, 0, &payload);
        self.unacknowledged.push_back(settings.to_vec());
    }

    pub fn open(&mut self, id: u32) -> &mut PeerStream {
        assert!(id > self.last_stream && id % 2 == 1);
        self.last_stream = id;
        self.streams.entry(id).or_insert(PeerStream {
            send_credit: self.initial_send,
            receive_credit: self.initial_receive,
            ..PeerStream::default()
        })
    }

    pub fn send_fields(&mut self, id: u32, fixed: &[(&str, &str)], flags: u8, script: &mut Script) {
        let block = self.encoder.block(fixed, script);
        let first_size = if script.one_in(4) {
            script.size()
        } else {
            usize::MAX
        };
        let (first, mut rest) = block.split_at(first_size.min(block.len()).min(MAX_FRAME_SIZE));
        let end_flag = |rest: &[u8]| if rest.is_empty() { END_HEADERS } else { 0 };
        self.frame(HEADERS, flags | end_flag(rest), id, first);
        while !rest.is_empty() {
            let (fragment, later) = rest.split_at(rest.len().min(MAX_FRAME_SIZE));
            self.frame(CONTINUATION, end_flag(later), id, fragment);
            rest = later;
        }
    }

    /// Sends up to `size` bytes of a body, as far as the windows allow, and returns how many.
    pub fn send_data(&mut self, id: u32, size: usize, padding: u8) -> usize {
        let mut left = size;
        while let Some(stream) = self.streams.get_mut(&id)
            && let Some(message) = stream.sent_message
        {
            let window = self.send_window.min(stream.send_credit);
            let room = window.clamp(0, MAX_FRAME_SIZE as i64) as usize;
            let count = left.min(room.saturating_sub(padding.into()));
            if count == 0 {
                break;
            }
            let mut payload = pattern(message + stream.sent, count).to_vec();
            if padding > 0 {
                payload.insert(0, padding - 1);
                payload.resize(count + usize::from(padding), 0);
            }
            stream.sent += count;
            stream.send_credit -= payload.len() as i64;
            self.send_window -= payload.len() as i64;
            self.frame(DATA, if padding > 0 { PADDED } else { 0 }, id, &payload);
            left -= count;
        }
        size - left
    }

    /// Ends a body, with trailers or without.
    pub fn send_end(&mut self, id: u32, script: &mut Script, ledger: &mut Ledger) {
        if script.one_in(2) {
            self.send_fields(id, &[], END_STREAM, script);
        } else {
            self.frame(DATA, END_STREAM, id, &[]);
        }
        self.note_end(id, ledger);
    }

    pub fn note_end(&mut self, id: u32, ledger: &mut Ledger) {
        let stream = self.streams.get_mut(&id).unwrap();
        stream.has_ended = true;
        ledger.insert(stream.sent_message.unwrap(), stream.sent);
        if stream.peer_has_ended {
            self.streams.remove(&id);
        }
    }

    pub fn send_reset(&mut self, id: u32, ErrorCode(code): ErrorCode) {
        self.streams.remove(&id);
        self.frame(RST_STREAM, 0, id, &code.to_be_bytes());
    }

    /// Widens a stream's window, or the connection's if `id` is 0.
    pub fn send_window_update(&mut self, id: u32, increment: usize) {
        match self.streams.get_mut(&id) {
            Some(stream) => stream.receive_credit += increment as i64,
            None => self.receive_window += increment as i64,
        }
        self.frame(WINDOW_UPDATE, 0, id, &(increment as u32).to_be_bytes());
    }

    pub fn send_go_away(&mut self, last_stream: u32, ErrorCode(code): ErrorCode) {
        let last_stream = last_stream.min(self.gone_away.unwrap_or(last_stream));
        self.gone_away = Some(last_stream);
        self.streams.retain(|id, _| *id <= last_stream);
        let payload = [last_stream.to_be_bytes(), code.to_be_bytes()];
        self.frame(GOAWAY, 0, 0, payload.as_flattened());
    }

    pub fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = payload.len();
        let header = Header {
            length,
            kind,
            flags,
            stream,
        };
        self.outgoing.extend(&header.to_bytes());
        self.outgoing.extend(payload);
    }

    /// Takes bytes that the switch has sent.
    pub fn receive(&mut self, bytes: &[u8], ledger: &Ledger) {
        let (start, bytes) = bytes.split_at(self.preface.len().min(bytes.len()));
        self.preface = self.preface.strip_prefix(start).unwrap();
        let mut incoming = mem::take(&mut self.incoming);
        incoming.extend_from_slice(bytes);
        let mut rest = incoming.as_slice();
        while let Some(header) = Header::at_start_of(rest)
            && let Some((payload, later)) = rest[HEADER_SIZE..].split_at_checked(header.length)
        {
            assert!(header.length <= MAX_FRAME_SIZE);
            assert_eq!(self.block.is_some(), header.kind == CONTINUATION);
            self.handle(header, Frame::parse(header, payload).unwrap(), ledger);
            rest = later;
        }
        self.incoming = rest.to_vec();
    }

    fn handle(&mut self, header: Header, frame: Frame, ledger: &Ledger) {
        let id = header.stream;
        let is_idle =
            id > self.last_stream && header.kind != HEADERS && header.kind != CONTINUATION;
        assert!(!is_idle, "{frame:?} on a stream that has not been opened");
        match frame {
            Frame::Data(bytes) => self.handle_data(header, bytes, ledger),
            Frame::Fragment(fragment) => {
                let (first, mut block) = self.block.take().unwrap_or((header, Vec::new()));
                block.extend_from_slice(fragment);
                if header.has_flag(END_HEADERS) {
                    let fields = self.decoder.decode(&block, 1 << 20).unwrap().unwrap();
                    self.handle_fields(first, &fields, ledger);
                } else {
                    self.block = Some((first, block));
                }
            }
            Frame::Reset(code) => {
                let blameless = [
                    SCRIPTED_CODE,
                    ErrorCode::NO_ERROR,
                    ErrorCode::CANCEL,
                    ErrorCode::REFUSED_STREAM,
                    ErrorCode::INTERNAL_ERROR,
                ];
                assert!(blameless.contains(&code), "{code}");
                if let Some(stream) = self.streams.remove(&id) {
                    assert!(code != ErrorCode::NO_ERROR || stream.peer_has_ended);
                }
            }
            Frame::Settings(settings) => self.handle_settings(settings),
            Frame::SettingsAck => self.apply_own_settings(),
            Frame::Ping(payload) => self.frame(PING, ACK, 0, &payload),
            Frame::GoAway { code, .. } => assert_eq!(code, ErrorCode::NO_ERROR),
            Frame::WindowUpdate(0) => panic!("a WINDOW_UPDATE of 0"),
            Frame::WindowUpdate(increment) if id == 0 => self.send_window += i64::from(increment),
            Frame::WindowUpdate(increment) => {
                if let Some(stream) = self.streams.get_mut(&id) {
                    stream.send_credit += i64::from(increment);
                }
            }
            Frame::PingAck(_) | Frame::Ignored => {}
        }
    }

    fn handle_data(&mut self, header: Header, bytes: &[u8], ledger: &Ledger) {
        self.receive_window -= header.length as i64;
        assert!(
            self.receive_window >= 0,
            "the connection's window is overdrawn"
        );
        let Some(stream) = self.streams.get_mut(&header.stream) else {
            return;
        };
        stream.receive_credit -= header.length as i64;
        assert!(
            bytes.is_empty() || stream.receive_credit >= 0,
            "a window is overdrawn"
        );
        assert!(stream.has_head && !stream.peer_has_ended);
        if let Some(message) = stream.received_message {
            assert!(bytes == pattern(message + stream.received, bytes.len()));
        }
        stream.received += bytes.len();
        if header.has_flag(END_STREAM) {
            self.handle_end(header.stream, ledger);
        }
    }

    fn handle_fields(&mut self, header: Header, fields: &FieldList, ledger: &Ledger) {
        let id = header.stream;
        check_fillers(fields);
        if self.side == Side::Server && id > self.last_stream {
            assert!(self.streams.len() < self.max_streams, "too many streams");
            self.open(id);
            if matches!(self.gone_away, Some(last) if id > last) {
                self.streams.remove(&id);
            }
        }
        let Some(stream) = self.streams.get_mut(&id) else {
            return;
        };
        assert!(!stream.peer_has_ended);
        if stream.has_head {
            assert!(header.has_flag(END_STREAM));
            // The proxy has cut a gRPC response short.
            if number(fields, "grpc-status").is_some() {
                stream.received_message = None;
            }
        } else if !matches!(number(fields, ":status"), Some(..200)) {
            stream.has_head = true;
            stream.received_message = number(fields, "message");
        }
        if header.has_flag(END_STREAM) {
            self.handle_end(id, ledger);
        }
    }

    fn handle_end(&mut self, id: u32, ledger: &Ledger) {
        let stream = self.streams.get_mut(&id).unwrap();
        stream.peer_has_ended = true;
        if let Some(message) = stream.received_message {
            assert_eq!(
                ledger.get(&message),
                Some(&stream.received),
                "a part looks whole"
            );
            self.whole_messages += 1;
        }
        if stream.has_ended {
            self.streams.remove(&id);
        }
    }

    fn handle_settings(&mut self, settings: &[[u8; 6]]) {
        for bytes in settings {
            let setting = Setting::parse(*bytes).unwrap().unwrap();
            if setting.id == SettingId::InitialWindowSize {
                let change = i64::from(setting.value) - self.initial_send;
                self.initial_send += change;
                for stream in self.streams.values_mut() {
                    stream.send_credit += change;
                }
            }
        }
        self.frame(SETTINGS, ACK, 0, &[]);
    }

    /// The switch's frames come in order, so those after its acknowledgement obey the new values.
    fn apply_own_settings(&mut self) {
        for setting in self.unacknowledged.pop_front().unwrap() {
            if setting.id == SettingId::MaxConcurrentStreams {
                self.max_streams = setting.value as usize;
            } else if setting.id == SettingId::InitialWindowSize {
                let change = i64::from(setting.value) - self.initial_receive;
                self.initial_receive += change;
                for stream in self.streams.values_mut() {
                    stream.receive_credit += change;
                }
            }
        }
    }
}

/// The `length` bytes that every body has from `position` on, which counts from its message's number.
fn pattern(position: usize, length: usize) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let positions = 0..MAX_FRAME_SIZE + PATTERN_PERIOD;
        positions
            .map(|position| (position % PATTERN_PERIOD) as u8)
            .collect()
    });
    &PATTERN[position % PATTERN_PERIOD..][..length]
}
