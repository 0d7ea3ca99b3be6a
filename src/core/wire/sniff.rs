//! Tells HTTP/1 and h2c from everything else. The sniffer stores no byte and has no timeout.

use super::{
    greeting::Greeting,
    http1::{LineProgress, RequestLine},
    http2::PREFACE,
};
use crate::core::model::Side;

/// What a connection's first bytes have shown it to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SniffVerdict {
    Undecided,
    Http1,
    H2c,
    Opaque,
}

/// Watches a connection's first bytes. A verdict other than `Undecided` is final, and does not
/// depend on how each side's bytes were split.
#[derive(Clone, Debug)]
pub struct Sniffer {
    /// How much of a request line has matched. `None` once HTTP/1 is ruled out.
    line: Option<RequestLine>,
    /// How much of the preface has matched; `None` once h2c is ruled out.
    preface: Option<u8>,
    greeting: Greeting,
    /// How many more of the client's bytes may be looked at.
    room: usize,
    verdict: SniffVerdict,
}

impl Sniffer {
    /// A sniffer that gives up on a request line longer than `head_size`.
    pub fn new(head_size: usize) -> Self {
        Self {
            line: Some(RequestLine::default()),
            preface: Some(0),
            greeting: Greeting::Silent,
            room: head_size,
            verdict: SniffVerdict::Undecided,
        }
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8]) -> SniffVerdict {
        if self.verdict == SniffVerdict::Undecided && !bytes.is_empty() {
            self.verdict = match from {
                Side::Client => self.read_client(bytes),
                Side::Server => self.read_server(bytes),
            };
        }
        self.verdict
    }

    pub fn verdict(&self) -> SniffVerdict {
        self.verdict
    }

    /// Whether the bytes were still a possible request line when the limit ended the search.
    pub fn has_overlong_request_line(&self) -> bool {
        self.room == 0 && self.line.is_some() && self.verdict == SniffVerdict::Opaque
    }

    fn read_client(&mut self, bytes: &[u8]) -> SniffVerdict {
        let bytes = &bytes[..bytes.len().min(self.room)];
        self.room -= bytes.len();
        if let Some(matched) = self.preface {
            let expected = &PREFACE[usize::from(matched)..];
            if bytes.starts_with(expected) {
                return SniffVerdict::H2c;
            }
            self.preface = if expected.starts_with(bytes) {
                Some(matched + bytes.len() as u8)
            } else {
                None
            };
        }
        if let Some(line) = &mut self.line {
            match line.feed(bytes) {
                LineProgress::Done(_) => return SniffVerdict::Http1,
                LineProgress::Invalid => self.line = None,
                LineProgress::More => {}
            }
        }
        self.undecided_or_opaque()
    }

    /// No HTTP/1 server speaks first, but HTTP/2 servers may send their SETTINGS.
    fn read_server(&mut self, bytes: &[u8]) -> SniffVerdict {
        self.line = None;
        self.greeting.feed(bytes);
        if !matches!(self.greeting, Greeting::Settings(_)) {
            self.preface = None;
        }
        self.undecided_or_opaque()
    }

    fn undecided_or_opaque(&self) -> SniffVerdict {
        if self.room > 0 && (self.line.is_some() || self.preface.is_some()) {
            SniffVerdict::Undecided
        } else {
            SniffVerdict::Opaque
        }
    }
}
