//! Follows one connection through its handlings, and tells the relay what it may forward.

use std::mem;

use super::{
    Context, Event,
    greeting::Greeting,
    http1,
    http1::{Departure, Release, Scrutiny, Upgrade},
    http2,
    name::Namer,
    opening::Opening,
    sniff::Verdict,
    websocket,
};
use crate::core::model::{
    Fault, Handling, Limits, OnMismatch, PortHandling, Protocol, Side, Sides,
};

/// Sees every byte of a connection before it is forwarded.
///
/// It changes none. On a port declared as HTTP it may ask that the client's latest bytes be
/// [withheld](Self::withheld), or that the connection be [refused](Self::refusal); on any other
/// port it only reports.
pub struct Inspector {
    /// Set on a port that is declared as an HTTP kind.
    declared: Option<OnMismatch>,
    /// On such a port, the server's first few bytes, until they have shown whether they are HTTP.
    greeting: Option<(Greeting, Vec<u8>)>,
    namer: Option<Box<Namer>>,
    holds_requests: bool,
    stage: Stage,
}

/// Why the proxy closes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The bytes are not HTTP, so no HTTP is sent in reply.
    Mismatch,
    /// `answer` is false where a response would land inside or after the server's own.
    BadRequest { fault: Fault, answer: bool },
    /// A request cannot be judged or answered, and the end of the response under way is unknown.
    LostFraming,
}

enum Stage {
    Opening(Opening),
    Http1(http1::Conversation),
    H2c(Box<http2::Observer>),
    Websocket(Sides<websocket::Frames>),
    /// HTTP/1 that has become something else by agreement: CONNECT, or an unknown upgrade.
    Tunnel,
    Opaque,
    Refused {
        refusal: Refusal,
        dropped: Sides<usize>,
    },
}

impl Inspector {
    pub fn new(handling: PortHandling, on_mismatch: OnMismatch, limits: &Limits) -> Self {
        let stage = match handling {
            PortHandling::Opaque => Stage::Opaque,
            _ => Stage::Opening(Opening::new(handling.is_http(), limits)),
        };
        Self {
            declared: handling.is_http().then_some(on_mismatch),
            greeting: handling.is_http().then(Default::default),
            namer: Some(Box::default()),
            holds_requests: false,
            stage,
        }
    }

    /// Holds each request until it is [released](Self::release). The connection must have proved
    /// itself HTTP/1.
    pub fn hold_requests(&mut self) {
        self.holds_requests = true;
    }

    pub fn held_request(&self) -> Option<http1::PendingRequest> {
        let Stage::Http1(conversation) = &self.stage else {
            return None;
        };
        conversation.held_request()
    }

    /// Lets the held request go on. `withheld` are the client's bytes from its start on.
    pub fn release(&mut self, withheld: &[u8], release: Release, cx: &mut Context) {
        self.step_http1(&[], cx, |conversation, cx| {
            conversation.release(withheld, release, cx)
        });
    }

    /// Whether the upstream could go without the client's knowing.
    pub fn is_upstream_idle(&self) -> bool {
        match &self.stage {
            Stage::Opening(_) => self.holds_requests,
            Stage::Http1(conversation) => conversation.is_upstream_idle(),
            _ => false,
        }
    }

    /// Whether the client of an idle upstream is to see it close all the same.
    pub fn awaits_close(&self) -> bool {
        matches!(&self.stage, Stage::Http1(conversation) if conversation.awaits_close())
    }

    /// Whether a close by the server would cut an HTTP/1 response short.
    pub fn is_mid_response(&self) -> bool {
        matches!(&self.stage, Stage::Http1(conversation) if conversation.is_mid_response())
    }

    /// Whether the latest HTTP/1 request has been read to its end.
    pub fn has_whole_request(&self) -> bool {
        matches!(&self.stage, Stage::Http1(conversation) if conversation.has_whole_request())
    }

    /// Whether the client has had no byte of an HTTP/1 response that is still under way.
    pub fn is_between_responses(&self) -> bool {
        let is_greeting = self
            .greeting
            .as_ref()
            .is_some_and(|(_, earlier)| !earlier.is_empty());
        !is_greeting
            && matches!(&self.stage, Stage::Http1(conversation) if conversation.is_between_responses())
    }

    /// Whether a CONNECT, or an upgrade to neither WebSocket nor h2c, has ended its HTTP.
    pub fn is_tunnel(&self) -> bool {
        matches!(self.stage, Stage::Tunnel)
    }

    /// Whether more HTTP/1 requests can come.
    pub fn is_http1(&self) -> bool {
        matches!(self.stage, Stage::Http1(_))
    }

    pub fn feed(&mut self, from: Side, bytes: &[u8], cx: &mut Context) {
        match from {
            Side::Server if self.greeting.is_some() => self.greet(bytes, cx),
            _ => self.dispatch(from, bytes, cx),
        }
        self.namer
            .take_if(|namer| !namer.feed(from, bytes, cx.emit));
    }

    /// Whether nothing is left to look for, so that `feed` may be left out.
    pub fn is_blind(&self) -> bool {
        matches!(self.stage, Stage::Opaque | Stage::Tunnel) && self.namer.is_none()
    }

    /// Whether [`Context::now`] is read. Only requests are timed.
    pub fn needs_time(&self) -> bool {
        matches!(
            self.stage,
            Stage::Opening(_) | Stage::Http1(_) | Stage::H2c(_)
        )
    }

    /// How many of the next bytes from `from` may be relayed unseen, and then [skipped](Self::skip).
    pub fn unseen_allowance(&self, from: Side) -> u64 {
        match &self.stage {
            Stage::Http1(conversation) => conversation.content_ahead(from),
            _ if self.is_blind() => u64::MAX,
            _ => 0,
        }
    }

    pub fn skip(&mut self, from: Side, count: u64, cx: &mut Context) {
        self.step_http1(&[], cx, |conversation, cx| {
            conversation.skip(from, count, cx)
        });
    }

    /// `from` has sent FIN.
    pub fn closed(&mut self, from: Side, cx: &mut Context) {
        match &self.stage {
            // A connection that closes without a word, such as a health check, is nothing at all.
            Stage::Opening(opening) if from == Side::Client && !opening.seen.client.is_empty() => {
                self.not_http(cx);
            }
            _ => self.step_http1(&[], cx, |conversation, cx| conversation.closed(from, cx)),
        }
    }

    /// The [unfinished head](Self::unfinished_head) has taken too long.
    pub fn head_timed_out(&mut self, cx: &mut Context) {
        match self.stage {
            Stage::Opening(_) => self.not_http(cx),
            _ => self.step_http1(&[], cx, |it, cx| it.refuse_head(Fault::HeadTimeout, cx)),
        }
    }

    /// Reports the requests that are still open. Called when the connection is over.
    pub fn abandon(&mut self, cx: &mut Context) {
        match &mut self.stage {
            Stage::Http1(conversation) => conversation.abandon(cx),
            Stage::H2c(observer) => observer.abandon(cx),
            _ => {}
        }
    }

    /// How many of the latest bytes from `from` must not be forwarded yet. It may be more than
    /// are still unsent.
    pub fn withheld(&self, from: Side) -> usize {
        match (&self.stage, from) {
            (Stage::Http1(conversation), Side::Client) => conversation.withheld(),
            (Stage::Opening(opening), Side::Client)
                if self.holds_requests || self.refuses_mismatch() =>
            {
                opening.seen.client.len()
            }
            (Stage::Refused { dropped, .. }, _) => dropped[from],
            _ => 0,
        }
    }

    /// Whether more bytes from `from` should be read now.
    pub fn accepts(&self, from: Side, limits: &Limits) -> bool {
        match &self.stage {
            Stage::Http1(conversation) => {
                from == Side::Server || !conversation.is_saturated(limits)
            }
            Stage::Refused { .. } => false,
            _ => true,
        }
    }

    pub fn refusal(&self) -> Option<Refusal> {
        match self.stage {
            Stage::Refused { refusal, .. } => Some(refusal),
            _ => None,
        }
    }

    /// A number that identifies the request head that is on the clock, if one is. Sniffing never is.
    pub fn unfinished_head(&self) -> Option<u64> {
        match &self.stage {
            Stage::Opening(opening) if self.declared.is_some() => {
                (!opening.seen.client.is_empty()).then_some(0)
            }
            Stage::Http1(conversation) => conversation.unfinished_head(),
            _ => None,
        }
    }

    /// Whether this is HTTP with no request under way, so that closing it loses nothing.
    pub fn is_idle_http(&self) -> bool {
        match &self.stage {
            Stage::Opening(opening) => self.declared.is_some() && opening.seen.client.is_empty(),
            Stage::Http1(conversation) => conversation.is_idle(),
            Stage::H2c(observer) => observer.is_idle(),
            _ => false,
        }
    }

    /// No reader sees the server's bytes before this check is over, or a split could decide
    /// whether they are a mismatch or merely a response that cannot be followed.
    fn greet(&mut self, bytes: &[u8], cx: &mut Context) {
        let Some((mut greeting, mut earlier)) = self.greeting.take() else {
            return;
        };
        greeting.feed(bytes);
        if !greeting.is_settled() {
            earlier.extend_from_slice(bytes);
            self.greeting = Some((greeting, earlier));
        } else if greeting == Greeting::Foreign {
            // Even after a valid request: the backend is not what the port declares.
            self.namer.get_or_insert_default();
            self.mismatch(cx);
        } else {
            self.dispatch(Side::Server, &earlier, cx);
            self.dispatch(Side::Server, bytes, cx);
        }
    }

    fn dispatch(&mut self, from: Side, bytes: &[u8], cx: &mut Context) {
        let followed = match &mut self.stage {
            Stage::Opening(_) => return self.open(from, bytes, cx),
            Stage::Http1(_) => {
                return self.step_http1(bytes, cx, |it, cx| it.feed(from, bytes, cx));
            }
            Stage::H2c(observer) => observer.feed(from, bytes, cx),
            Stage::Websocket(frames) => frames[from].feed(from, bytes, cx),
            Stage::Tunnel | Stage::Opaque => Ok(()),
            Stage::Refused { dropped, .. } => {
                dropped[from] = dropped[from].saturating_add(bytes.len());
                Ok(())
            }
        };
        if let Err(fault) = followed {
            self.lose(fault, cx);
        }
    }

    fn open(&mut self, from: Side, bytes: &[u8], cx: &mut Context) {
        let refuses = self.refuses_mismatch();
        let Stage::Opening(opening) = &mut self.stage else {
            return;
        };
        let is_h2c = match opening.feed(from, bytes) {
            Verdict::Undecided if opening.seen.server.len() > cx.limits.head_size => {
                return self.lose(Fault::HeadSize, cx);
            }
            Verdict::Undecided => return,
            Verdict::H2c => true,
            Verdict::Http1 => false,
            // An endless request line is HTTP enough to be told so.
            Verdict::Opaque if refuses && opening.overflowed() => false,
            Verdict::Opaque => return self.not_http(cx),
        };
        let seen = mem::take(&mut opening.seen);
        let stage = if is_h2c {
            Stage::H2c(Box::default())
        } else if self.holds_requests {
            Stage::Http1(http1::Conversation::new(Scrutiny::Hold))
        } else if self.declared.is_some() {
            Stage::Http1(http1::Conversation::new(Scrutiny::Check))
        } else {
            Stage::Http1(http1::Conversation::new(Scrutiny::Watch))
        };
        self.namer = None;
        self.enter(stage, cx);
        self.dispatch(Side::Server, &seen.server, cx);
        self.dispatch(Side::Client, &seen.client, cx);
        self.dispatch(from, bytes, cx);
    }

    /// Runs one step of an HTTP/1 conversation, during which `bytes` arrived, and moves on if the
    /// conversation is over.
    fn step_http1(
        &mut self,
        bytes: &[u8],
        cx: &mut Context,
        step: impl FnOnce(&mut http1::Conversation, &mut Context) -> Result<(), Departure>,
    ) {
        let Stage::Http1(conversation) = &mut self.stage else {
            return;
        };
        match step(conversation, cx) {
            Ok(()) => {}
            Err(Departure::Lost(fault)) => self.lose(fault, cx),
            Err(Departure::Refused {
                fault,
                answer,
                rest,
            }) => {
                let dropped = Sides {
                    client: conversation.withheld(),
                    server: rest,
                };
                let refusal = Refusal::BadRequest { fault, answer };
                self.enter(Stage::Refused { refusal, dropped }, cx);
            }
            Err(Departure::Aborted) => {
                let dropped = Sides {
                    client: conversation.withheld(),
                    server: 0,
                };
                self.enter(
                    Stage::Refused {
                        refusal: Refusal::LostFraming,
                        dropped,
                    },
                    cx,
                );
            }
            Err(Departure::Switched { to, early, rest }) => {
                let stage = match to {
                    Upgrade::Websocket => Stage::Websocket(Sides::default()),
                    Upgrade::H2c => Stage::H2c(Box::new(http2::Observer::upgraded(
                        conversation.take_request(),
                    ))),
                    Upgrade::Tunnel => Stage::Tunnel,
                };
                self.enter(stage, cx);
                self.dispatch(Side::Client, &early, cx);
                self.dispatch(Side::Server, &bytes[bytes.len() - rest..], cx);
            }
        }
    }

    fn not_http(&mut self, cx: &mut Context) {
        match self.declared {
            Some(_) => self.mismatch(cx),
            None => self.enter(Stage::Opaque, cx),
        }
    }

    fn mismatch(&mut self, cx: &mut Context) {
        if matches!(self.stage, Stage::Opaque | Stage::Refused { .. }) {
            return;
        }
        (cx.emit)(Event::Mismatch);
        let is_enforcing =
            matches!(&self.stage, Stage::Http1(conversation) if conversation.is_enforcing());
        if is_enforcing && !self.refuses_mismatch() {
            return self.step_http1(&[], cx, |conversation, cx| {
                conversation.lose_responses(Fault::StatusLine, cx)
            });
        }
        let stage = if self.refuses_mismatch() {
            Stage::Refused {
                refusal: Refusal::Mismatch,
                dropped: Sides::from_fn(|_| usize::MAX),
            }
        } else {
            Stage::Opaque
        };
        self.enter(stage, cx);
    }

    fn lose(&mut self, fault: Fault, cx: &mut Context) {
        (cx.emit)(Event::Unobserved(fault));
        self.enter(Stage::Opaque, cx);
    }

    fn enter(&mut self, stage: Stage, cx: &mut Context) {
        let (handling, observed) = match stage {
            Stage::Http1(_) => (Some(Handling::Http1), Some(Protocol::Http1)),
            Stage::H2c(_) => (Some(Handling::H2c), Some(Protocol::H2c)),
            Stage::Websocket(_) => (Some(Handling::Websocket), Some(Protocol::Websocket)),
            Stage::Opaque => (Some(Handling::Opaque), None),
            Stage::Opening(_) | Stage::Tunnel | Stage::Refused { .. } => (None, None),
        };
        self.abandon(cx);
        self.stage = stage;
        let events = [observed.map(Event::Observed), handling.map(Event::Handling)];
        events.into_iter().flatten().for_each(&mut cx.emit);
    }

    fn refuses_mismatch(&self) -> bool {
        self.declared == Some(OnMismatch::Refuse)
    }
}
