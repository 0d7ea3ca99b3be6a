//! The server's half of a conversation.

use std::mem;

use super::{Conversation, Departure, Requests};
use crate::core::{
    model::Fault,
    wire::{
        Context, Event,
        http1::{
            body::Body,
            head::{Method, ResponseHead, Upgrade},
            head_reader::HeadReader,
        },
    },
};

/// What the server's next bytes belong to.
pub(super) enum Responses {
    Head(HeadReader<ResponseHead>),
    Body {
        body: Body,
        status: u16,
        grpc_status: Option<u8>,
        solicited: bool,
    },
    /// The server's bytes cannot be followed. They pass, and no further request does.
    Lost,
}

impl Conversation {
    pub(super) fn read_responses(
        &mut self,
        mut input: &[u8],
        cx: &mut Context,
    ) -> Result<(), Departure> {
        loop {
            match &mut self.responses {
                Responses::Lost => return Ok(()),
                Responses::Head(_) if input.is_empty() => return Ok(()),
                Responses::Head(reader) => match reader.read(&mut input, cx) {
                    Ok(Some(head)) if head.is_interim() => {}
                    Ok(Some(head)) => self.begin_response(&head, input.len(), cx)?,
                    Ok(None) => return Ok(()),
                    Err(fault) => return self.lose_responses(fault, cx),
                },
                Responses::Body { body, .. } => match body.read(&mut input, cx.limits) {
                    Ok(true) => {
                        self.end_response(cx);
                        self.resume_if_declined(cx)?;
                        self.refuse_in_turn(input.len(), cx)?;
                    }
                    Ok(false) => return Ok(()),
                    Err(fault) => return self.lose_responses(fault, cx),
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
        let body = if switch.is_some() {
            Ok(Body::Sized(0))
        } else {
            head.body(method)
        };
        let fault = body.as_ref().err().copied();
        let is_last = matches!(body, Ok(Body::UntilClose));
        self.responses = Responses::Body {
            body: body.unwrap_or(Body::UntilClose),
            status: head.status,
            grpc_status: head.grpc_status(),
            solicited: asked.is_some(),
        };
        if let Some(fault) = fault {
            return self.lose_responses(fault, cx);
        }
        if switch.is_some() && self.is_enforcing() && !self.has_offer() {
            return self.lose_responses(Fault::StatusLine, cx);
        }
        if switch.is_none_or(|to| to == Upgrade::Tunnel) && !mem::replace(&mut self.answered, true)
        {
            (cx.emit)(Event::StaysHttp1);
        }
        if let Some(to) = switch {
            return Err(match &mut self.requests {
                &mut Requests::Refused { fault, .. } => Departure::Refused {
                    fault,
                    answer: false,
                    rest,
                },
                Requests::Early(early) => Departure::Switched {
                    to,
                    early: early.bytes().to_vec(),
                    rest,
                },
                Requests::Unchecked => Departure::Switched {
                    to,
                    early: Vec::new(),
                    rest,
                },
                // Where the client's new protocol begins is unknown.
                _ => Departure::Switched {
                    to: Upgrade::Tunnel,
                    early: Vec::new(),
                    rest,
                },
            });
        }
        if is_last && self.is_enforcing() {
            self.bar_requests();
        } else if is_last && !matches!(self.requests, Requests::Refused { .. }) {
            self.requests = Requests::Unchecked;
        }
        Ok(())
    }

    pub(super) fn end_response(&mut self, cx: &mut Context) {
        if matches!(self.responses, Responses::Lost) {
            return;
        }
        let was = mem::replace(&mut self.responses, Responses::Head(HeadReader::default()));
        if let Responses::Body {
            status,
            grpc_status,
            solicited: true,
            ..
        } = was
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
        let Requests::Early(early) = &mut self.requests else {
            return Ok(());
        };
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

    /// Gives up on the responses. That must not let a held or a refused request through.
    pub fn lose_responses(&mut self, fault: Fault, cx: &mut Context) -> Result<(), Departure> {
        let is_refusing = matches!(self.requests, Requests::Refused { .. });
        if !is_refusing && !self.is_enforcing() {
            return Err(Departure::Lost(fault));
        }
        (cx.emit)(Event::Unobserved(fault));
        self.abandon(cx);
        self.responses = Responses::Lost;
        self.bar_requests();
        self.refuse_in_turn(0, cx)
    }

    /// Lets no byte pass that comes after the request under way.
    fn bar_requests(&mut self) {
        if matches!(
            self.requests,
            Requests::Head(_) | Requests::Early(_) | Requests::Waiting(_)
        ) {
            self.requests = Requests::Barred {
                withheld: self.withheld(),
            };
        }
    }

    /// Whether the one request that waits for its response has offered to switch protocols.
    fn has_offer(&self) -> bool {
        let is_offer = matches!(
            self.requests,
            Requests::Early(_)
                | Requests::Body {
                    offers_switch: true,
                    ..
                }
                | Requests::Unchecked
        );
        is_offer && self.pending.len() == 1
    }
}
