//! Finds out whether a connection that may be balanced is HTTP, and keeps its bytes meanwhile.

use std::mem;

use super::{
    Greeting,
    sniff::{Sniffer, Verdict},
};
use crate::core::model::{PortHandling, Side, Sides};

/// Watches a client, and the upstream that was dialled for it in case its server speaks first.
pub struct Detector {
    is_declared: bool,
    head_size: usize,
    sniffer: Sniffer,
    greeting: Greeting,
    held: Sides<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detection {
    Undecided,
    Http1,
    H2c,
    /// Not HTTP, so the connection stays with its upstream.
    Other,
    /// An HTTP server has given up on its idle connection. The client may still use another.
    UpstreamClosed,
}

impl Detector {
    pub fn new(handling: PortHandling, head_size: usize) -> Self {
        Self {
            is_declared: handling.is_http(),
            head_size,
            sniffer: Sniffer::new(head_size),
            greeting: Greeting::Silent,
            held: Sides::default(),
        }
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8]) -> Detection {
        self.held[from].extend_from_slice(bytes);
        let has_said_too_much = self.held.server.len() > self.head_size;
        if from == Side::Server && self.is_declared {
            // On a declared port the client alone shows the HTTP version.
            self.greeting.feed(bytes);
            return match self.greeting {
                Greeting::Foreign => Detection::Other,
                Greeting::Response(_) if self.greeting.is_settled() => self.closed(from),
                _ if has_said_too_much => self.closed(from),
                _ => Detection::Undecided,
            };
        }
        match self.sniffer.feed(from, bytes) {
            Verdict::Http1 => Detection::Http1,
            Verdict::H2c => Detection::H2c,
            Verdict::Undecided if !has_said_too_much => Detection::Undecided,
            Verdict::Undecided | Verdict::Opaque => Detection::Other,
        }
    }

    /// Notes that `from` has closed or reset its connection.
    pub fn closed(&mut self, from: Side) -> Detection {
        if from == Side::Client || !self.is_declared {
            return Detection::Other;
        }
        self.greeting = Greeting::Silent;
        self.held.server = Vec::new();
        Detection::UpstreamClosed
    }

    /// Whether it holds any bytes from `from`.
    pub fn holds(&self, from: Side) -> bool {
        !self.held[from].is_empty()
    }

    pub fn take(&mut self, from: Side) -> Vec<u8> {
        mem::take(&mut self.held[from])
    }
}

#[cfg(test)]
mod tests {
    use Detection::*;
    use PortHandling::Sniff;
    use Side::{Client, Server};

    use super::*;
    use crate::core::wire::http2::PREFACE;

    #[test]
    fn each_opening_gets_its_detection() {
        let declared = PortHandling::Http1;
        let settings = (Server, &b"\0\0\0\x04\0\0\0\0\0"[..]);
        let timeout = (Server, &b"HTTP/1.1 408 Request Timeout\r\n"[..]);
        let smtp = (Server, &b"220 mail.example\r\n"[..]);
        let get = (Client, &b"GET / HTTP/1.1\r\n"[..]);
        for (handling, script, expected) in [
            (declared, vec![(Client, &b"GET / HT"[..])], Undecided),
            (declared, vec![settings, get], Http1),
            (declared, vec![settings, (Client, PREFACE)], H2c),
            (declared, vec![timeout], UpstreamClosed),
            (declared, vec![timeout, get], Http1),
            (declared, vec![(Server, b"H"), (Server, b"ELLO")], Other),
            (declared, vec![smtp], Other),
            (Sniff, vec![get], Http1),
            (Sniff, vec![settings, (Client, PREFACE)], H2c),
            (Sniff, vec![settings, get], Other),
            (Sniff, vec![timeout], Other),
            (Sniff, vec![(Client, b"\0\0\0\x1c")], Other),
        ] {
            let mut detector = Detector::new(handling, 1024);
            let each: Vec<_> = script
                .iter()
                .map(|(from, bytes)| detector.feed(*from, bytes))
                .collect();
            assert_eq!(each.last(), Some(&expected), "{handling} {script:?}");
        }
    }
}
