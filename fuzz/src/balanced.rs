//! A balanced HTTP/1 connection with no sockets: the inspector, its gate and `next`, joined as the
//! proxy joins them.

use std::{collections::VecDeque, time::Duration};

use portwise::{
    model::{DenialCause, Limits, OnMismatch, PortHandling, Side},
    wire::{
        Context, Event, Inspector,
        http1::{self, Current, Gate, Next, Route},
    },
};

use crate::{filters, small_limits, turns};

struct Connection<'a> {
    limits: &'a Limits,
    inspector: Inspector,
    /// The client's bytes that the inspector has not been shown, since it accepts none for now.
    unread: VecDeque<u8>,
    withheld: Vec<u8>,
    /// The backend that the upstream leads to.
    upstream: Option<usize>,
    /// Whether the latest request has had the proxy's own answer, so that its body goes nowhere.
    is_discarding: bool,
    /// The requests that have been let through and not reported yet.
    unanswered: usize,
    /// Whether the latest request's rule follows it to its end.
    is_managed: bool,
}

/// Plays `data` in pieces of `piece` bytes. Nothing may panic, every upstream must begin with a
/// whole head, and none may be left while it owes a response or is owed a part of a request.
pub fn check(data: &[u8], piece: usize, on_mismatch: OnMismatch) {
    let limits = &small_limits();
    let mut connection = Connection::new(limits, on_mismatch);
    connection.unread.extend(b"GET / HTTP/1.1\r\n");
    connection.read_client(usize::MAX);
    for (from, bytes) in turns(data) {
        match from {
            Side::Client => connection.unread.extend(bytes),
            Side::Server => {
                filters::check_response(bytes, piece, limits.head_size);
                if !connection.retries(bytes) {
                    bytes.chunks(piece).for_each(|bytes| connection.hear_server(bytes));
                }
            }
        }
        connection.read_client(piece);
    }
    connection.tell(|inspector, cx| inspector.closed(Side::Client, cx));
    connection.tell(Inspector::abandon);
}

impl<'a> Connection<'a> {
    fn new(limits: &'a Limits, on_mismatch: OnMismatch) -> Self {
        let mut inspector = Inspector::new(PortHandling::Http1, on_mismatch, limits);
        inspector.balance();
        Self {
            limits,
            inspector,
            unread: VecDeque::new(),
            withheld: Vec::new(),
            upstream: None,
            is_discarding: false,
            unanswered: 0,
            is_managed: false,
        }
    }

    fn tell(&mut self, step: impl FnOnce(&mut Inspector, &mut Context)) {
        let emit = &mut |event| {
            if matches!(event, Event::Exchange(_)) {
                self.unanswered = self.unanswered.saturating_sub(1);
            }
        };
        let limits = self.limits;
        let cx = &mut Context { limits, now: Duration::ZERO, describe_requests: false, emit };
        step(&mut self.inspector, cx);
    }

    /// Under a rule that retries, a 503 goes nowhere, and the next response stands in its place.
    fn retries(&mut self, bytes: &[u8]) -> bool {
        let is_waiting =
            self.is_managed && self.unanswered > 0 && self.inspector.is_between_responses();
        assert!(!is_waiting || self.unanswered == 1, "a managed request is not alone");
        is_waiting && bytes.starts_with(b"HTTP/1.1 503")
    }

    fn hear_server(&mut self, bytes: &[u8]) {
        if self.inspector.is_resting() {
            assert_eq!(self.unanswered, 0, "an upstream that owes a response counts as idle");
            self.upstream = None;
        } else if self.upstream.is_some() && self.inspector.accepts(Side::Server, self.limits) {
            self.tell(|inspector, cx| inspector.feed(Side::Server, bytes, cx));
            self.commit();
        }
    }

    fn read_client(&mut self, piece: usize) {
        loop {
            if let Some(gate) = self.inspector.gate() {
                if !self.pass(gate) {
                    return;
                }
            } else if !self.unread.is_empty() && self.inspector.accepts(Side::Client, self.limits) {
                let bytes: Vec<_> = self.unread.drain(..piece.min(self.unread.len())).collect();
                self.withheld.extend(&bytes);
                self.tell(|inspector, cx| inspector.feed(Side::Client, &bytes, cx));
                self.commit();
            } else {
                return;
            }
        }
    }

    fn commit(&mut self) {
        let cleared = self.withheld.len().saturating_sub(self.inspector.withheld(Side::Client));
        let has_receiver = self.upstream.is_some() || self.is_discarding;
        // Empty lines between messages belong to neither.
        let is_nothing = self.withheld[..cleared].iter().all(|byte| b"\r\n".contains(byte));
        assert!(has_receiver || is_nothing, "bytes were cleared for nobody");
        self.withheld.drain(..cleared);
    }

    /// Decides for the request at the gate, and returns whether it has gone on.
    fn pass(&mut self, gate: Gate) -> bool {
        let mut alone = Connection::new(self.limits, OnMismatch::Refuse);
        // Between messages a stray CR is passed over, but not at the start of a connection.
        let line_ends = self.withheld.iter().take_while(|byte| b"\r\n".contains(byte)).count();
        alone.tell(|inspector, cx| inspector.feed(Side::Client, &self.withheld[line_ends..], cx));
        let head_length = alone.inspector.gate().map(|gate| line_ends + gate.head_length);
        assert_eq!(head_length, Some(gate.head_length), "what is withheld is no request");

        filters::check_request(&self.withheld[line_ends..gate.head_length]);
        if self.is_managed && !gate.is_settled {
            return false;
        }

        // The head's length stands for its route.
        let backend = gate.head_length % 3;
        let route = match backend {
            0 => Route::LocalReply,
            _ if gate.head_length.is_multiple_of(2) => Route::Managed,
            _ => Route::Backend,
        };
        let current = match self.upstream {
            None => Current::None,
            Some(other) if other != backend => Current::OtherBackend,
            Some(_) if gate.head_length.is_multiple_of(5) => Current::Unlisted,
            Some(_) => Current::Listed,
        };
        let next = http1::next(gate, current, route);
        match next {
            Next::Reuse => assert!(self.upstream.is_some()),
            Next::AwaitResponses => {
                assert!(self.upstream.is_some(), "it waits for no one");
                return false;
            }
            Next::Close => {
                assert_eq!(self.unanswered, 0, "a client that is owed a response was left");
                return false;
            }
            Next::Switch | Next::Respond => {
                assert_eq!(self.unanswered, 0, "an upstream that owes a response was left");
                self.upstream = (next == Next::Switch).then_some(backend);
            }
        }
        self.is_managed = route == Route::Managed;
        self.is_discarding = next == Next::Respond;
        self.unanswered += 1;
        let withheld = self.withheld.clone();
        self.tell(|inspector, cx| inspector.release(&withheld, next != Next::Reuse, cx));
        self.commit();
        if next == Next::Respond {
            let reply = http1::denial(DenialCause::NoRule, "no rule", gate);
            self.tell(|inspector, cx| inspector.feed(Side::Server, reply.as_bytes(), cx));
            if gate.is_last {
                self.unread.clear();
                return false;
            }
            self.commit();
        }
        true
    }
}
