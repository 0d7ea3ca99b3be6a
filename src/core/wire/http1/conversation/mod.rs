//! Pairs requests with responses on one HTTP/1 connection.

mod requests;
mod responses;

use std::{collections::VecDeque, mem, time::Duration};

use requests::Requests;
use responses::Responses;

use super::{
    body::Body,
    head::{ConnectionAffinity, Upgrade},
    head_reader::HeadReader,
    pending::{Continuity, InspectMode, Pending, PendingRequest, Release, Waiting},
};
use crate::core::{
    model::{Fault, Limits, Side},
    wire::{Context, Request},
};

/// Both directions of an HTTP/1 connection. Responses are only ever watched.
pub struct Conversation {
    scrutiny: Scrutiny,
    /// As the latest release has set it.
    mode: InspectMode,
    /// Those of the messages so far on the present upstream.
    ties: ConnectionAffinity,
    requests: Requests,
    responses: Responses,
    /// Requests whose responses have not ended, oldest first.
    pending: VecDeque<Pending>,
    /// How many request heads have been read.
    heads: u64,
    /// The line ends before a first request that is to be held. They wait with it, since there may
    /// be no upstream yet.
    leading_line_ends: u32,
    answered: bool,
    /// Whether the latest request was HTTP/1.0.
    is_http10: bool,
}

/// What a conversation does with requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    /// Only reports them.
    Watch,
    /// Withholds each head until it is whole, and refuses a malformed request.
    Check,
    /// Checks them, and holds each until it is [released](Conversation::release).
    Hold,
}

/// Why the bytes that follow are no longer this conversation's.
#[derive(Debug, PartialEq, Eq)]
pub enum Departure {
    /// The peers agreed on another protocol. It begins with `early`, which the client sent ahead
    /// of the agreement, and with the last `rest` bytes that the server just sent.
    Switched {
        to: Upgrade,
        early: Vec<u8>,
        rest: usize,
    },
    /// The bytes cannot be followed, and should be relayed as they are.
    Lost(Fault),
    /// Time to close, after answering the refused request if `answer` is set. The last `rest`
    /// bytes that the server just sent come after the last response that the client is owed.
    Refused {
        fault: Fault,
        answer: bool,
        rest: usize,
    },
    /// The connection must end, and a FIN would make the response under way look whole.
    Aborted,
}

impl Conversation {
    pub fn new(scrutiny: Scrutiny) -> Self {
        Self {
            scrutiny,
            mode: InspectMode::Observe,
            ties: ConnectionAffinity::default(),
            requests: Requests::Head(HeadReader::default()),
            responses: Responses::Head(HeadReader::default()),
            pending: VecDeque::new(),
            heads: 0,
            leading_line_ends: 0,
            answered: false,
            is_http10: false,
        }
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8], cx: &mut Context) -> Result<(), Departure> {
        match from {
            Side::Client => self.feed_requests(bytes, self.withheld(), cx),
            Side::Server => self.read_responses(bytes, cx),
        }
    }

    /// The request that waits to be released, if one does.
    pub fn held_request(&self) -> Option<PendingRequest> {
        let Requests::Waiting(waiting) = &self.requests else {
            return None;
        };
        Some(waiting.describe(self.ties, self.owes_nothing()))
    }

    /// Lets the held request go on. `withheld` are the client's bytes from its start on.
    pub fn release(
        &mut self,
        withheld: &[u8],
        release: Release,
        cx: &mut Context,
    ) -> Result<(), Departure> {
        let was = mem::replace(&mut self.requests, Requests::Unchecked);
        let Requests::Waiting(Waiting {
            mut head,
            length,
            since,
            ..
        }) = was
        else {
            self.requests = was;
            return Ok(());
        };
        if release.continuity == Continuity::Moved {
            self.ties = ConnectionAffinity::default();
        }
        self.mode = release.mode;
        head.offers_switch = release.offers_switch;
        self.begin_request(head, since, cx)?;
        self.feed_requests(withheld.get(length..).unwrap_or_default(), length, cx)
    }

    /// Whether losing the framing must not free the client's bytes. A held request makes it so in
    /// any mode.
    pub fn is_enforcing(&self) -> bool {
        self.mode == InspectMode::Enforce
            || matches!(
                self.requests,
                Requests::Waiting(_) | Requests::Barred { .. }
            )
    }

    /// Whether the client would lose nothing if its upstream went now.
    pub fn is_upstream_idle(&self) -> bool {
        self.ties == ConnectionAffinity::default()
            && self.owes_nothing()
            && matches!(self.requests, Requests::Head(_) | Requests::Waiting(_))
    }

    /// Whether the latest request to be released has been read to its end.
    pub fn has_whole_request(&self) -> bool {
        !matches!(
            self.requests,
            Requests::Body { .. } | Requests::Refused { .. } | Requests::Unchecked
        )
    }

    /// How many of the next bytes from `from` are body content.
    pub fn content_ahead(&self, from: Side) -> u64 {
        match (from, &self.requests, &self.responses) {
            (Side::Client, Requests::Body { body, .. }, _)
            | (Side::Server, _, Responses::Body { body, .. }) => body.content_ahead(),
            _ => 0,
        }
    }

    /// Accounts for `count` bytes of content that were relayed unseen.
    pub fn skip(&mut self, from: Side, count: u64, cx: &mut Context) -> Result<(), Departure> {
        if let (Side::Client, Requests::Body { body, .. }, _)
        | (Side::Server, _, Responses::Body { body, .. }) =
            (from, &mut self.requests, &mut self.responses)
        {
            body.skip(count);
        }
        self.feed(from, &[], cx)
    }

    /// How many of the client's latest bytes must not be forwarded yet.
    pub fn withheld(&self) -> usize {
        match &self.requests {
            _ if self.scrutiny == Scrutiny::Watch => 0,
            Requests::Head(reader) => self.leading_line_ends as usize + reader.buffered(),
            // Some servers act on a request line that the end of the connection finishes.
            Requests::Early(early) if self.mode == InspectMode::Enforce => early.bytes().len(),
            Requests::Early(early) => early.risky(),
            Requests::Barred { withheld } => *withheld,
            Requests::Waiting(waiting) => waiting.withheld,
            Requests::Refused { dropped, .. } => *dropped,
            Requests::Body { .. } | Requests::Unchecked => 0,
        }
    }

    /// Whether the client must wait for responses before more of its bytes are read.
    pub fn is_saturated(&self, limits: &Limits) -> bool {
        match &self.requests {
            _ if self.scrutiny == Scrutiny::Watch => false,
            Requests::Head(_) => self.pending.len() >= limits.observed_streams,
            Requests::Early(early) => {
                self.withheld() > 0 || early.bytes().len() >= limits.head_size
            }
            Requests::Barred { withheld } => *withheld > 0,
            Requests::Refused { .. } | Requests::Waiting(_) => true,
            Requests::Body { .. } | Requests::Unchecked => false,
        }
    }

    /// A number that identifies the request head that has begun and not ended, if there is one.
    pub fn unfinished_head(&self) -> Option<u64> {
        matches!(&self.requests, Requests::Head(reader) if reader.buffered() > 0)
            .then_some(self.heads)
    }

    pub fn is_idle(&self) -> bool {
        let has_begun_none = match &self.requests {
            Requests::Head(reader) => reader.buffered() == 0,
            other => matches!(other, Requests::Unchecked),
        };
        has_begun_none && self.owes_nothing()
    }

    /// Whether the client may be waiting for the server to close, as after an HTTP/1.0 exchange.
    pub fn awaits_close(&self) -> bool {
        self.is_http10 && self.is_idle()
    }

    /// Whether a close by the server would cut a response's body short.
    pub fn is_mid_response(&self) -> bool {
        matches!(&self.responses, Responses::Body { body, .. } if !matches!(body, Body::UntilClose))
    }

    /// Gives up on the unfinished head.
    pub fn refuse_head(&mut self, fault: Fault, cx: &mut Context) -> Result<(), Departure> {
        self.reject(fault, self.withheld(), cx)?;
        self.refuse_in_turn(0, cx)
    }

    /// `from` has sent FIN.
    pub fn closed(&mut self, from: Side, cx: &mut Context) -> Result<(), Departure> {
        match (from, &self.requests) {
            // Some servers act on a head that ends with the connection, and this one is unchecked.
            (Side::Client, Requests::Head(_)) if self.withheld() > 0 => {
                return self.refuse_head(Fault::HeadCutShort, cx);
            }
            (Side::Client, _) if self.withheld() > 0 => {}
            (Side::Client, _) => self.requests = Requests::Unchecked,
            (Side::Server, &Requests::Refused { fault, .. }) => {
                return Err(Departure::Refused {
                    fault,
                    answer: false,
                    rest: 0,
                });
            }
            (Side::Server, _) => {
                self.ties.closes = true;
                self.abandon(cx);
            }
        }
        Ok(())
    }

    /// Hands over the request that has been answered with a switch, and when it began.
    pub fn take_request(&mut self) -> Option<(Request, Duration)> {
        self.pending.pop_front().map(
            |Pending {
                 request, started, ..
             }| (request, started),
        )
    }

    /// Reports the requests whose responses will not be seen to end.
    pub fn abandon(&mut self, cx: &mut Context) {
        self.end_response(cx);
        while let Some(pending) = self.pending.pop_front() {
            pending.report(None, None, cx);
        }
    }

    fn tie(&mut self, ties: ConnectionAffinity) {
        self.ties.closes |= ties.closes;
        self.ties.authenticates |= ties.authenticates;
    }

    fn owes_nothing(&self) -> bool {
        self.pending.is_empty() && self.is_between_responses()
    }

    /// Whether the response under way has no end but the connection's, as far as can be told.
    fn is_last_response(&self) -> bool {
        matches!(
            self.responses,
            Responses::Lost
                | Responses::Body {
                    body: Body::UntilClose,
                    ..
                }
        )
    }

    pub fn is_between_responses(&self) -> bool {
        matches!(&self.responses, Responses::Head(reader) if reader.buffered() == 0)
    }
}
