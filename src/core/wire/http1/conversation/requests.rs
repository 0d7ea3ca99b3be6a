//! The client's half of a conversation.

use std::{mem, time::Duration};

use super::{Conversation, Departure, Responses, Scrutiny};
use crate::core::{
    model::Fault,
    wire::{
        Context, Event, Request,
        http1::{
            answer::status,
            body::Body,
            early::Early,
            head::{Method, RequestHead},
            head_reader::HeadReader,
            pending::{Pending, Waiting},
        },
    },
};

/// What the client's next bytes belong to.
pub(super) enum Requests {
    Head(HeadReader<RequestHead>),
    Body {
        body: Body,
        offers_switch: bool,
    },
    Early(Early),
    Waiting(Waiting),
    /// No later request can be answered, and the client's bytes pass unchecked. Docker's attach,
    /// for one, sends raw bytes beside a response that ends with the connection.
    Unchecked,
    /// No later request can be answered, and the last `withheld` bytes are never forwarded.
    Barred {
        withheld: usize,
    },
    /// The last `dropped` bytes hold a malformed request, to be answered in its turn.
    Refused {
        fault: Fault,
        dropped: usize,
    },
}

impl Conversation {
    /// `earlier` bytes of the request that `bytes` go on with are still unsent.
    pub(super) fn feed_requests(
        &mut self,
        bytes: &[u8],
        earlier: usize,
        cx: &mut Context,
    ) -> Result<(), Departure> {
        let unread = self.read_requests(bytes, earlier, cx)?;
        if let Requests::Early(early) = &mut self.requests {
            if self.scrutiny == Scrutiny::Watch
                && early.bytes().len() + unread.len() > cx.limits.head_size
            {
                return Err(Departure::Lost(Fault::HeadSize));
            }
            early.extend(unread);
        }
        self.refuse_in_turn(0, cx)
    }

    /// Returns what follows an offer, unread.
    pub(super) fn read_requests<'a>(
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
                    Ok(Some(head)) if self.scrutiny == Scrutiny::Hold => {
                        let length = unsent - input.len();
                        let since = cx.now;
                        self.leading_line_ends = 0;
                        self.requests = Requests::Waiting(Waiting {
                            head,
                            length,
                            withheld: length,
                            since,
                        });
                    }
                    Ok(Some(head)) => self.begin_request(head, cx.now, cx)?,
                    Ok(None) if self.scrutiny == Scrutiny::Hold && self.heads == 0 => {
                        self.leading_line_ends =
                            u32::try_from(unsent - reader.buffered()).unwrap_or(0);
                        break;
                    }
                    Ok(None) => break,
                    Err(fault) => break self.reject(fault, unsent, cx)?,
                },
                Requests::Body {
                    body,
                    offers_switch,
                } => match body.read(&mut input, cx.limits) {
                    Ok(true) => {
                        unsent = input.len();
                        let has_open_offer = *offers_switch && !self.pending.is_empty();
                        self.requests = if self.is_last_response() {
                            Requests::Barred { withheld: 0 }
                        } else if has_open_offer {
                            Requests::Early(Early::default())
                        } else {
                            Requests::Head(HeadReader::default())
                        };
                    }
                    Ok(false) => break,
                    Err(fault) => break self.reject(fault, unsent, cx)?,
                },
                Requests::Early(_) => return Ok(input),
                Requests::Unchecked => break,
                // Some clients add a line end to a body.
                Requests::Barred { withheld: 0 }
                    if input.iter().all(|byte| b"\r\n".contains(byte)) =>
                {
                    break;
                }
                Requests::Waiting(Waiting { withheld, .. })
                | Requests::Barred { withheld }
                | Requests::Refused {
                    dropped: withheld, ..
                } => {
                    *withheld += input.len();
                    break;
                }
            }
        }
        Ok(&[])
    }

    pub(super) fn begin_request(
        &mut self,
        head: RequestHead,
        started: Duration,
        cx: &Context,
    ) -> Result<(), Departure> {
        if self.scrutiny == Scrutiny::Watch && self.pending.len() >= cx.limits.observed_streams {
            return Err(Departure::Lost(Fault::Streams));
        }
        let RequestHead {
            method,
            request,
            body,
            offers_switch,
            is_http10,
            ties,
            ..
        } = head;
        self.is_http10 = is_http10;
        self.tie(ties);
        if self.pending.capacity() == 0 {
            // Few clients pipeline, and this stays allocated while the connection is idle.
            self.pending.reserve_exact(1);
        }
        self.pending.push_back(Pending {
            method,
            request,
            started,
        });
        self.requests = Requests::Body {
            body,
            offers_switch,
        };
        self.heads += 1;
        Ok(())
    }

    /// Deals with a malformed request, which began `dropped` bytes ago.
    pub(super) fn reject(
        &mut self,
        fault: Fault,
        dropped: usize,
        cx: &mut Context,
    ) -> Result<(), Departure> {
        if self.scrutiny == Scrutiny::Watch {
            return Err(Departure::Lost(fault));
        }
        (cx.emit)(Event::Refused(fault));
        let was = mem::replace(&mut self.requests, Requests::Refused { fault, dropped });
        if matches!(was, Requests::Body { .. }) {
            if self.is_last_response() {
                return Err(Departure::Aborted);
            }
            let answer_has_begun = self.pending.len() == 1 && !self.is_between_responses();
            if answer_has_begun || self.pending.pop_back().is_none() {
                return Err(Departure::Refused {
                    fault,
                    answer: false,
                    rest: 0,
                });
            }
        }
        Ok(())
    }

    /// Ends the conversation if a refused request is the next to be answered, or if the client has
    /// sent more and no response can be told from the next.
    pub(super) fn refuse_in_turn(
        &mut self,
        rest: usize,
        cx: &mut Context,
    ) -> Result<(), Departure> {
        if matches!(self.responses, Responses::Lost) && self.withheld() > 0 {
            return Err(Departure::Aborted);
        }
        let Requests::Refused { fault, .. } = self.requests else {
            return Ok(());
        };
        if !self.pending.is_empty() {
            return Ok(());
        }
        let answer = self.is_between_responses();
        let refused = Pending {
            method: Method::Other,
            request: Request::default(),
            started: cx.now,
        };
        refused.report(answer.then(|| status(fault).0), None, cx);
        Err(Departure::Refused {
            fault,
            answer,
            rest,
        })
    }
}
