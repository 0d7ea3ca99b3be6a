//! Pairs requests with responses on one HTTP/1 connection.

use std::{collections::VecDeque, mem, time::Duration};

use super::{
    answer::status,
    body::Body,
    early::Early,
    head::{ConnectionAffinity, Method, RequestHead, ResponseHead, Upgrade},
    head_reader::HeadReader,
    pending::{Pending, PendingRequest, Waiting},
};
use crate::core::{
    model::{Fault, Limits, Side},
    wire::{Context, Event, Request},
};

/// Both directions of an HTTP/1 connection.
///
/// A strict conversation, on a declared port, withholds each request head until it is whole and
/// refuses a malformed request. Otherwise it only watches. Responses are always only watched.
pub struct Conversation {
    strict: bool,
    /// Whether each request waits to be [released](Self::release), so that it can be sent elsewhere.
    gated: bool,
    /// Those of the messages so far on the present upstream.
    ties: ConnectionAffinity,
    requests: Requests,
    responses: Responses,
    /// Requests whose responses have not ended, oldest first.
    pending: VecDeque<Pending>,
    /// How many request heads have been read.
    heads: u64,
    answered: bool,
    /// Whether the latest request was HTTP/1.0.
    is_http10: bool,
}

/// Why the bytes that follow are no longer this conversation's.
#[derive(Debug, PartialEq, Eq)]
pub enum Departure {
    /// The peers agreed on another protocol. It begins with `early`, which the client sent ahead
    /// of the agreement, and with the last `rest` bytes that the server just sent.
    Switched { to: Upgrade, early: Vec<u8>, rest: usize },
    /// The bytes cannot be followed, and should be relayed as they are.
    Lost(Fault),
    /// Time to close, after answering the refused request if `answer` is set. The last `rest`
    /// bytes that the server just sent come after the last response that the client is owed.
    Refused { fault: Fault, answer: bool, rest: usize },
}

enum Requests {
    Head(HeadReader<RequestHead>),
    Body {
        body: Body,
        offers_switch: bool,
    },
    Early(Early),
    Waiting(Waiting),
    /// The response ends with the connection, so no later request can be answered. Docker's
    /// attach, for one, sends raw bytes from here on.
    Unanswerable,
    /// The last `dropped` bytes hold a malformed request, to be answered in its turn.
    Refused {
        fault: Fault,
        dropped: usize,
    },
}

enum Responses {
    Head(HeadReader<ResponseHead>),
    Body { body: Body, status: u16, grpc_status: Option<u8>, solicited: bool },
}

impl Conversation {
    pub fn new(strict: bool) -> Self {
        Self {
            strict,
            gated: false,
            ties: ConnectionAffinity::default(),
            requests: Requests::Head(HeadReader::default()),
            responses: Responses::Head(HeadReader::default()),
            pending: VecDeque::new(),
            heads: 0,
            answered: false,
            is_http10: false,
        }
    }

    pub fn gated() -> Self {
        Self { gated: true, ..Self::new(true) }
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8], cx: &mut Context) -> Result<(), Departure> {
        match from {
            Side::Client => self.feed_requests(bytes, self.withheld(), cx),
            Side::Server => self.read_responses(bytes, cx),
        }
    }

    /// The request that waits to be released, if one does.
    pub fn gate(&self) -> Option<PendingRequest> {
        let Requests::Waiting(waiting) = &self.requests else { return None };
        Some(waiting.gate(self.ties, self.owes_nothing()))
    }

    /// Lets the waiting request go on. `withheld` are the client's bytes from its start on.
    pub fn release(
        &mut self,
        withheld: &[u8],
        has_moved: bool,
        cx: &mut Context,
    ) -> Result<(), Departure> {
        let was = mem::replace(&mut self.requests, Requests::Unanswerable);
        let Requests::Waiting(Waiting { head, length, since, .. }) = was else {
            self.requests = was;
            return Ok(());
        };
        if has_moved {
            self.ties = ConnectionAffinity::default();
        }
        self.begin_request(head, since, cx)?;
        self.feed_requests(withheld.get(length..).unwrap_or_default(), length, cx)
    }

    /// Whether the client would lose nothing if its upstream went now.
    pub fn is_upstream_idle(&self) -> bool {
        self.gated
            && self.ties == ConnectionAffinity::default()
            && self.owes_nothing()
            && matches!(self.requests, Requests::Head(_) | Requests::Waiting(_))
    }

    /// The first release's name for [`Self::is_upstream_idle`].
    #[doc(hidden)]
    pub fn is_resting(&self) -> bool {
        self.is_upstream_idle()
    }

    /// Whether the latest request to be released has been read to its end.
    pub fn has_whole_request(&self) -> bool {
        matches!(self.requests, Requests::Head(_) | Requests::Waiting(_) | Requests::Early(_))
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
            _ if !self.strict => 0,
            Requests::Head(reader) => reader.buffered(),
            Requests::Early(early) => early.risky(),
            Requests::Waiting(waiting) => waiting.withheld,
            Requests::Refused { dropped, .. } => *dropped,
            _ => 0,
        }
    }

    /// Whether the client must wait for responses before more of its bytes are read.
    pub fn is_saturated(&self, limits: &Limits) -> bool {
        match &self.requests {
            _ if !self.strict => false,
            Requests::Head(_) => self.pending.len() >= limits.observed_streams,
            Requests::Early(early) => early.risky() > 0 || early.bytes().len() >= limits.head_size,
            Requests::Refused { .. } | Requests::Waiting(_) => true,
            Requests::Body { .. } | Requests::Unanswerable => false,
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
            other => matches!(other, Requests::Unanswerable),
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
            (Side::Client, _) => self.requests = Requests::Unanswerable,
            (Side::Server, &Requests::Refused { fault, .. }) => {
                return Err(Departure::Refused { fault, answer: false, rest: 0 });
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
        self.pending.pop_front().map(|Pending { request, started, .. }| (request, started))
    }

    /// Reports the requests whose responses will not be seen to end.
    pub fn abandon(&mut self, cx: &mut Context) {
        self.end_response(cx);
        while let Some(pending) = self.pending.pop_front() {
            pending.report(None, None, cx);
        }
    }

    /// `earlier` bytes of the request that `bytes` go on with are still unsent.
    fn feed_requests(
        &mut self,
        bytes: &[u8],
        earlier: usize,
        cx: &mut Context,
    ) -> Result<(), Departure> {
        let unread = self.read_requests(bytes, earlier, cx)?;
        if let Requests::Early(early) = &mut self.requests {
            if !self.strict && early.bytes().len() + unread.len() > cx.limits.head_size {
                return Err(Departure::Lost(Fault::HeadSize));
            }
            early.extend(unread);
        }
        self.refuse_in_turn(0, cx)
    }

    /// Returns what follows an offer, unread.
    fn read_requests<'a>(
        &mut self,
        mut input: &'a [u8],
        earlier: usize,
        cx: &mut Context,
    ) -> Result<&'a [u8], Departure> {
        // The bytes from the start of the current request, as far as they may be unsent.
        let mut unsent = earlier + input.len();
        loop {
            match &mut self.requests {
                Requests::Head(_) if input.is_empty() => break,
                Requests::Head(reader) => match reader.read(&mut input, cx) {
                    Ok(Some(head)) if self.gated => {
                        let length = unsent - input.len();
                        let since = cx.now;
                        self.requests =
                            Requests::Waiting(Waiting { head, length, withheld: length, since });
                    }
                    Ok(Some(head)) => self.begin_request(head, cx.now, cx)?,
                    Ok(None) => break,
                    Err(fault) => break self.reject(fault, unsent, cx)?,
                },
                Requests::Body { body, offers_switch } => match body.read(&mut input, cx.limits) {
                    Ok(true) => {
                        unsent = input.len();
                        self.requests = if *offers_switch && !self.pending.is_empty() {
                            Requests::Early(Early::default())
                        } else {
                            Requests::Head(HeadReader::default())
                        };
                    }
                    Ok(false) => break,
                    Err(fault) => break self.reject(fault, unsent, cx)?,
                },
                Requests::Early(_) => return Ok(input),
                Requests::Unanswerable => break,
                Requests::Waiting(Waiting { withheld, .. })
                | Requests::Refused { dropped: withheld, .. } => {
                    *withheld += input.len();
                    break;
                }
            }
        }
        Ok(&[])
    }

    fn begin_request(
        &mut self,
        head: RequestHead,
        started: Duration,
        cx: &Context,
    ) -> Result<(), Departure> {
        if !self.strict && self.pending.len() >= cx.limits.observed_streams {
            return Err(Departure::Lost(Fault::Streams));
        }
        let RequestHead { method, request, body, offers_switch, is_http10, ties, .. } = head;
        self.is_http10 = is_http10;
        self.tie(ties);
        if self.pending.capacity() == 0 {
            // Few clients pipeline, and this stays allocated while the connection is idle.
            self.pending.reserve_exact(1);
        }
        self.pending.push_back(Pending { method, request, started });
        self.requests = Requests::Body { body, offers_switch };
        self.heads += 1;
        Ok(())
    }

    /// Deals with a malformed request, which began `dropped` bytes ago.
    fn reject(&mut self, fault: Fault, dropped: usize, cx: &mut Context) -> Result<(), Departure> {
        if !self.strict {
            return Err(Departure::Lost(fault));
        }
        (cx.emit)(Event::Refused(fault));
        let was = mem::replace(&mut self.requests, Requests::Refused { fault, dropped });
        if matches!(was, Requests::Body { .. }) {
            let answer_has_begun = self.pending.len() == 1 && !self.is_between_responses();
            if answer_has_begun || self.pending.pop_back().is_none() {
                return Err(Departure::Refused { fault, answer: false, rest: 0 });
            }
        }
        Ok(())
    }

    /// Ends the conversation if a refused request is the next to be answered.
    fn refuse_in_turn(&mut self, rest: usize, cx: &mut Context) -> Result<(), Departure> {
        let Requests::Refused { fault, .. } = self.requests else { return Ok(()) };
        if !self.pending.is_empty() {
            return Ok(());
        }
        let answer = self.is_between_responses();
        let refused =
            Pending { method: Method::Other, request: Request::default(), started: cx.now };
        refused.report(answer.then(|| status(fault).0), None, cx);
        Err(Departure::Refused { fault, answer, rest })
    }

    fn read_responses(&mut self, mut input: &[u8], cx: &mut Context) -> Result<(), Departure> {
        loop {
            match &mut self.responses {
                Responses::Head(_) if input.is_empty() => return Ok(()),
                Responses::Head(reader) => match reader.read(&mut input, cx) {
                    Ok(Some(head)) if head.is_interim() => {}
                    Ok(Some(head)) => self.begin_response(&head, input.len(), cx)?,
                    Ok(None) => return Ok(()),
                    Err(fault) => return Err(self.lost(fault)),
                },
                Responses::Body { body, .. } => match body.read(&mut input, cx.limits) {
                    Ok(true) => {
                        self.end_response(cx);
                        self.resume_if_declined(cx)?;
                        self.refuse_in_turn(input.len(), cx)?;
                    }
                    Ok(false) => return Ok(()),
                    Err(fault) => return Err(self.lost(fault)),
                },
            }
        }
    }

    fn begin_response(
        &mut self,
        head: &ResponseHead,
        rest: usize,
        cx: &mut Context,
    ) -> Result<(), Departure> {
        let asked = self.pending.front().map(|pending| pending.method);
        let method = asked.unwrap_or(Method::Other);
        let switch = head.switch(method);
        self.tie(head.ties);
        self.ties.closes |= self.is_http10 && self.pending.len() <= 1 && !head.keeps_alive();
        let body = if switch.is_some() { Ok(Body::Sized(0)) } else { head.body(method) };
        let fault = body.as_ref().err().copied();
        let is_last = matches!(body, Ok(Body::UntilClose));
        self.responses = Responses::Body {
            body: body.unwrap_or(Body::UntilClose),
            status: head.status,
            grpc_status: head.grpc_status(),
            solicited: asked.is_some(),
        };
        if let Some(fault) = fault {
            return Err(self.lost(fault));
        }
        if switch.is_none_or(|to| to == Upgrade::Tunnel) && !mem::replace(&mut self.answered, true)
        {
            (cx.emit)(Event::StaysHttp1);
        }
        if let Some(to) = switch {
            return Err(match &mut self.requests {
                &mut Requests::Refused { fault, .. } => {
                    Departure::Refused { fault, answer: false, rest }
                }
                Requests::Early(early) => {
                    Departure::Switched { to, early: early.bytes().to_vec(), rest }
                }
                Requests::Unanswerable => Departure::Switched { to, early: Vec::new(), rest },
                // Where the client's new protocol begins is unknown.
                _ => Departure::Switched { to: Upgrade::Tunnel, early: Vec::new(), rest },
            });
        }
        if is_last && !matches!(self.requests, Requests::Refused { .. }) {
            self.requests = Requests::Unanswerable;
        }
        Ok(())
    }

    fn end_response(&mut self, cx: &mut Context) {
        let was = mem::replace(&mut self.responses, Responses::Head(HeadReader::default()));
        if let Responses::Body { status, grpc_status, solicited: true, .. } = was
            && let Some(pending) = self.pending.pop_front()
        {
            pending.report(Some(status), grpc_status, cx);
            if self.pending.is_empty() {
                // A burst of pipelining must not stay allocated.
                self.pending.shrink_to(1);
            }
        }
    }

    /// Once an offer has been answered without a switch, what came after it is more requests.
    fn resume_if_declined(&mut self, cx: &mut Context) -> Result<(), Departure> {
        let Requests::Early(early) = &mut self.requests else { return Ok(()) };
        if !self.pending.is_empty() {
            return Ok(());
        }
        let mut early = mem::take(early);
        self.requests = Requests::Head(HeadReader::default());
        let unread = self.read_requests(early.bytes(), 0, cx)?.len();
        // Another offer. Copying what follows it each time would be quadratic.
        if unread > 0 {
            early.keep_last(unread);
            self.requests = Requests::Early(early);
        }
        Ok(())
    }

    /// Losing track of the responses must not let a refused request through.
    fn lost(&self, fault: Fault) -> Departure {
        match self.requests {
            Requests::Refused { fault, .. } => Departure::Refused { fault, answer: false, rest: 0 },
            _ => Departure::Lost(fault),
        }
    }

    fn tie(&mut self, ties: ConnectionAffinity) {
        self.ties.closes |= ties.closes;
        self.ties.authenticates |= ties.authenticates;
    }

    fn owes_nothing(&self) -> bool {
        self.pending.is_empty() && self.is_between_responses()
    }

    pub fn is_between_responses(&self) -> bool {
        matches!(&self.responses, Responses::Head(reader) if reader.buffered() == 0)
    }
}
