//! A client or a server that sends what a script says, and checks all that it receives.
//!
//! Two threads move its bytes, so that a script can drive several peers without ever blocking one.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use portwise::{model::Side, wire::http2::PREFACE};

use super::{
    hpack::Head,
    ledger::{Ledger, Stream},
    wire::*,
};
use crate::harness::{PATIENCE, Peer};

/// A sender that has made no progress for this long counts as stopped.
pub const QUIET: Duration = Duration::from_millis(400);

pub struct ScriptedPeer {
    socket: TcpStream,
    shared: Arc<Shared>,
}

/// What became of a peer that flooded the proxy.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    /// The proxy took everything, and the connection goes on.
    Served,
    /// The proxy stopped reading, or stopped granting credit.
    Stopped,
    /// The proxy ended the connection.
    Ended,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    ledger: Ledger,
    is_reading: bool,
    is_closed: bool,
    /// Bytes that have left the outbox, but that the socket has not taken.
    in_hand: usize,
    written: usize,
    has_write_failed: bool,
    pings: u64,
    accepted: usize,
    next_stream: u32,
}

impl ScriptedPeer {
    /// Greets the proxy with `settings`. The connection's window stays at its default.
    pub fn new(mut socket: TcpStream, side: Side, settings: &[(u16, u32)]) -> Self {
        match side {
            Side::Client => socket.send(PREFACE),
            Side::Server => socket.expect(PREFACE),
        }
        socket.set_read_timeout(None).unwrap();
        socket.set_write_timeout(None).unwrap();
        let mut ledger = Ledger::new(side);
        ledger.send(SETTINGS, 0, 0, &settings_payload(settings));
        let state = State {
            ledger,
            is_reading: true,
            is_closed: false,
            in_hand: 0,
            written: 0,
            has_write_failed: false,
            pings: 0,
            accepted: 0,
            next_stream: 1,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        for work in [Shared::read, Shared::write] {
            let (shared, socket) = (shared.clone(), socket.try_clone().unwrap());
            thread::spawn(move || work(&shared, socket));
        }
        Self { socket, shared }
    }

    pub fn send(&self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.shared
            .update(|state| state.ledger.send(kind, flags, stream, payload));
    }

    /// Sends bytes that the ledger takes no note of.
    pub fn send_bytes(&self, bytes: &[u8]) {
        self.shared
            .update(|state| state.ledger.outbox.extend_from_slice(bytes));
    }

    pub fn send_headers(&self, stream: u32, flags: u8, block: &[u8]) {
        self.send_fragments(stream, flags, &Vec::from_iter(block.chunks(FRAME_SIZE)));
    }

    /// Sends a header block with a frame for each fragment.
    pub fn send_fragments(&self, stream: u32, flags: u8, fragments: &[&[u8]]) {
        self.shared.update(|state| {
            for (index, fragment) in fragments.iter().enumerate() {
                let (kind, mut flags) = match index {
                    0 => (HEADERS, flags),
                    _ => (CONTINUATION, 0),
                };
                if index + 1 == fragments.len() {
                    flags |= END_HEADERS;
                }
                state.ledger.send(kind, flags, stream, fragment);
            }
        });
    }

    /// The id for a client's next stream.
    pub fn new_stream(&self) -> u32 {
        let mut state = self.shared.lock();
        state.next_stream += 2;
        state.next_stream - 2
    }

    /// Opens a stream with a header block, and returns its id.
    pub fn request(&self, flags: u8, block: &[u8]) -> u32 {
        let stream = self.new_stream();
        self.send_headers(stream, flags, block);
        stream
    }

    /// Sends as much of `body` as the windows allow now, and returns how much that was.
    pub fn send_what_fits(&self, stream: u32, body: &[u8]) -> usize {
        self.shared.update(|state| {
            let mut rest = body;
            loop {
                let (piece, later) = rest.split_at(state.ledger.room(stream).min(rest.len()));
                if piece.is_empty() {
                    return body.len() - rest.len();
                }
                state.ledger.send(DATA, 0, stream, piece);
                rest = later;
            }
        })
    }

    /// Sends all of `body` as the windows allow, and leaves the stream open.
    pub fn send_body(&self, stream: u32, mut body: &[u8]) {
        while !body.is_empty() {
            self.wait("credit", |ledger| ledger.room(stream) > 0);
            body = &body[self.send_what_fits(stream, body)..];
        }
    }

    pub fn end(&self, stream: u32) {
        self.send(DATA, END_STREAM, stream, &[]);
    }

    pub fn change_settings(&self, settings: &[(u16, u32)]) {
        self.send(SETTINGS, 0, 0, &settings_payload(settings));
    }

    /// Widens the window of a stream, or that of the connection if `stream` is 0.
    pub fn grant(&self, stream: u32, increment: u32) {
        self.send(WINDOW_UPDATE, 0, stream, &increment.to_be_bytes());
    }

    pub fn reset(&self, stream: u32, code: u32) {
        self.send(RST_STREAM, 0, stream, &code.to_be_bytes());
    }

    pub fn go_away(&self, last_stream: u32, code: u32) {
        let payload = [last_stream.to_be_bytes(), code.to_be_bytes()].concat();
        self.send(GOAWAY, 0, 0, &payload);
    }

    /// Sends a FIN after all that is queued, and goes on reading.
    pub fn half_close(&self) {
        assert!(self.shared.wait(PATIENCE, State::is_flushed));
        self.socket.fin();
    }

    /// Stops reading the socket, and takes no note of a read that was under way.
    pub fn stop_reading(&self) {
        self.shared.update(|state| state.is_reading = false);
    }

    pub fn resume_reading(&self) {
        self.shared.update(|state| state.is_reading = true);
    }

    pub fn look<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        read(&self.shared.lock().ledger)
    }

    /// Says whether `condition` came to hold within `patience`, and before the connection closed.
    pub fn sees(&self, patience: Duration, condition: impl Fn(&Ledger) -> bool) -> bool {
        self.shared.wait(patience, |state| {
            condition(&state.ledger) || state.is_closed
        });
        self.look(condition)
    }

    #[track_caller]
    pub fn wait(&self, what: &str, condition: impl Fn(&Ledger) -> bool) {
        if !self.sees(PATIENCE, condition) {
            let go_away = self.look(|ledger| ledger.go_away);
            let is_closed = self.shared.lock().is_closed;
            panic!("gave up waiting for {what} (closed: {is_closed}, GOAWAY: {go_away:?})");
        }
    }

    #[track_caller]
    pub fn wait_for_close(&self) {
        let is_closed = self.shared.wait(PATIENCE, |state| state.is_closed);
        assert!(is_closed, "the connection stays open");
    }

    /// Returns once the proxy has read all that was sent.
    #[track_caller]
    pub fn sync(&self) {
        let ping = self.ping();
        self.wait("an answer to a PING", |ledger| ledger.last_pong >= ping);
    }

    /// Waits for the next stream that the proxy opens to this server, and returns its id.
    #[track_caller]
    pub fn accept(&self) -> u32 {
        let index = self.shared.lock().accepted;
        self.wait("a request", |ledger| ledger.opened.len() > index);
        self.shared.lock().accepted += 1;
        self.look(|ledger| ledger.opened[index])
    }

    /// Waits for the first header block of a stream.
    #[track_caller]
    pub fn head(&self, id: u32) -> Head {
        let stream = self.stream_when(id, "a head", |stream| !stream.heads.is_empty());
        assert!(!stream.heads.is_empty(), "reset with {:?}", stream.reset);
        stream.heads[0].clone()
    }

    /// Waits until a stream has ended or has been reset.
    #[track_caller]
    pub fn outcome(&self, id: u32) -> Stream {
        self.stream_when(id, "the end of a stream", |stream| stream.has_ended)
    }

    /// Waits for the end of a stream, which must not be reset before it.
    #[track_caller]
    pub fn whole(&self, id: u32) -> Stream {
        let stream = self.outcome(id);
        assert!(stream.has_ended, "reset with {:?}", stream.reset);
        stream
    }

    /// Waits for a stream to be reset, and returns the code.
    #[track_caller]
    pub fn reset_code(&self, id: u32) -> u32 {
        self.stream_when(id, "a reset", |_| false).reset.unwrap()
    }

    /// Sends one batch of frames after another, until the proxy takes nothing for `patience`.
    pub fn flood(&self, batches: impl IntoIterator<Item = Vec<u8>>, patience: Duration) -> Fate {
        let is_reading = self.shared.lock().is_reading;
        for batch in batches {
            self.send_bytes(&batch);
            if let Some(fate) = self.flush(patience) {
                return fate;
            }
        }
        if is_reading {
            return self.fate_within(patience);
        }
        Fate::Served
    }

    /// Says whether the proxy reads all that was sent within `patience`, or ends the connection.
    pub fn fate_within(&self, patience: Duration) -> Fate {
        let ping = self.ping();
        let has_caught_up = |state: &State| state.ledger.last_pong >= ping || state.is_ended();
        if !self.shared.wait(patience, has_caught_up) {
            return Fate::Stopped;
        }
        self.flush(patience).unwrap_or(Fate::Served)
    }

    /// Waits until the socket has taken all that is queued, or else says why it has not.
    pub fn flush(&self, patience: Duration) -> Option<Fate> {
        loop {
            let written = self.shared.lock().written;
            let has_moved = self.shared.wait(patience, |state| {
                state.written > written || state.is_flushed() || state.is_ended()
            });
            let state = self.shared.lock();
            if state.is_ended() {
                return Some(Fate::Ended);
            }
            if state.is_flushed() {
                return None;
            }
            if !has_moved {
                return Some(Fate::Stopped);
            }
        }
    }

    /// Waits for the proxy to end the connection. This sends no PING, so it suits an open block.
    pub fn fate_in_silence(&self) -> Fate {
        if self.shared.wait(PATIENCE, State::is_ended) {
            Fate::Ended
        } else {
            Fate::Served
        }
    }

    fn ping(&self) -> u64 {
        self.shared.update(|state| {
            state.pings += 1;
            state.ledger.send(PING, 0, 0, &state.pings.to_be_bytes());
            state.pings
        })
    }

    #[track_caller]
    fn stream_when(&self, id: u32, what: &str, condition: impl Fn(&Stream) -> bool) -> Stream {
        self.wait(what, |ledger| {
            condition(ledger.stream(id)) || ledger.stream(id).reset.is_some()
        });
        self.look(|ledger| ledger.stream(id).clone())
    }
}

impl Drop for ScriptedPeer {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        // A script that did not look again must still fail if the ledger has panicked.
        if !thread::panicking() || !self.shared.state.is_poisoned() {
            self.shared.update(|state| state.is_closed = true);
        }
    }
}

impl State {
    fn is_flushed(&self) -> bool {
        self.ledger.outbox.is_empty() && self.in_hand == 0
    }

    fn is_ended(&self) -> bool {
        self.is_closed || self.has_write_failed || self.ledger.go_away.is_some()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the proxy kept to the protocol")
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// Says whether `condition` came to hold within `patience`.
    fn wait(&self, patience: Duration, condition: impl Fn(&State) -> bool) -> bool {
        let start = Instant::now();
        let mut state = self.lock();
        while !condition(&state) {
            let Some(left) = patience.checked_sub(start.elapsed()) else {
                return false;
            };
            // A reader that has panicked wakes nobody, so each wait is short.
            let woken = self.changed.wait_timeout(state, left.min(QUIET));
            (state, _) = woken.expect("the proxy kept to the protocol");
        }
        true
    }

    fn read(&self, mut socket: TcpStream) {
        let (mut buffer, mut unparsed) = (vec![0; 64 * 1024], Vec::new());
        while let Ok(count @ 1..) = socket.read(&mut buffer) {
            self.wait(Duration::MAX, |state| state.is_reading || state.is_closed);
            unparsed.extend_from_slice(&buffer[..count]);
            let mut rest = &unparsed[..];
            self.update(|state| {
                while let Some(frame) = take_frame(&mut rest) {
                    state.ledger.receive(frame);
                }
            });
            unparsed = rest.to_vec();
        }
        self.update(|state| state.is_closed = true);
    }

    fn write(&self, mut socket: TcpStream) {
        loop {
            self.wait(Duration::MAX, |state| {
                !state.ledger.outbox.is_empty() || state.is_closed
            });
            let bytes = self.update(|state| {
                state.in_hand = state.ledger.outbox.len();
                std::mem::take(&mut state.ledger.outbox)
            });
            if bytes.is_empty() {
                return;
            }
            for piece in bytes.chunks(64 * 1024) {
                if socket.write_all(piece).is_err() {
                    return self.update(|state| state.has_write_failed = true);
                }
                self.update(|state| {
                    state.in_hand -= piece.len();
                    state.written += piece.len();
                });
            }
        }
    }
}
