//! One request of a balanced h2c connection, from its head to the end of its response.
//!
//! It is written as a state machine, since an `async fn` for it is several times the size, and one
//! is allocated and moved for each request.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use h2::{Reason, RecvStream, server::SendResponse};
use hyper::{Method, Request, header::CONTENT_TYPE};

use super::{
    Client,
    answer::{self, Asked, UNAVAILABLE},
    body::{self, Body, Break},
    request::{Sending, Sent},
};
use crate::{
    model::{DenialCause, Handling, lock},
    route::{self, Denial},
    wire::{self, Event, Exchange},
};

/// Reports the request when it is dropped, however it has ended.
pub struct Stream<'a, 'c, 'r> {
    client: &'a Client<'c, 'r>,
    /// `None` if the proxy has answered.
    sending: Option<Sending<'a>>,
    reply: Reply,
    described: wire::Request,
    /// A reset that waits for its turn.
    reset: Option<(BoxFuture<'static, ()>, Reason)>,
}

/// The client's side of the stream.
struct Reply {
    respond: SendResponse<Bytes>,
    download: Option<Body>,
    asked: Asked,
    began: Instant,
    status: Option<u16>,
    grpc_status: Option<u8>,
}

/// Why a stream ends before its response does.
enum Cut {
    /// By the client, with its code if it gave one.
    Client(Option<Reason>),
    Server(h2::Error),
}

impl<'a, 'c, 'r> Stream<'a, 'c, 'r> {
    pub fn new(
        client: &'a Client<'c, 'r>,
        request: Request<RecvStream>,
        respond: SendResponse<Bytes>,
    ) -> Self {
        let content_type = request.headers().get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        // gRPC-Web has its trailers in the body.
        let is_grpc =
            matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]));
        let asked = Asked { is_grpc, is_bodiless: request.method() == Method::HEAD };
        let describe = || {
            wire::Request::new(route::Request::method(&request), route::Request::target(&request))
        };
        let described = client.saw_request(is_grpc).then(describe).unwrap_or_default();
        let mut reply = Reply {
            respond,
            download: None,
            asked,
            began: Instant::now(),
            status: None,
            grpc_status: None,
        };
        let sending = client.send(request).map_err(|denial| reply.deny(client, &denial)).ok();
        Self { client, sending, reply, described, reset: None }
    }
}

impl Future for Stream<'_, '_, '_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let Self { client, sending, reply, reset, .. } = self.get_mut();
        if let Some(Sending::Waiting(waiting)) = sending {
            let Poll::Ready(sent) = waiting.as_mut().poll(cx) else {
                return reply.respond.poll_reset(cx).map(drop);
            };
            *sending = sent.map(Sending::Sent).map_err(|denial| reply.deny(client, &denial)).ok();
        }
        let Some(Sending::Sent(sent)) = sending else { return Poll::Ready(()) };
        if reset.is_none() {
            match ready!(reply.relay(cx, sent)) {
                Ok(()) => {}
                Err(Cut::Client(reason)) => {
                    sent.upload.to.send_reset(reason.unwrap_or(Reason::CANCEL))
                }
                // A reset discards what is queued, so that gets a turn to leave.
                Err(Cut::Server(error)) => {
                    *reset = reply
                        .pass_on(&error, sent)
                        .map(|code| (Box::pin(tokio::task::yield_now()) as _, code))
                }
            }
        }
        let Some((turn, code)) = reset else { return Poll::Ready(()) };
        turn.as_mut().poll(cx).map(|()| reply.respond.send_reset(*code))
    }
}

impl Reply {
    fn relay(&mut self, cx: &mut Context, sent: &mut Sent) -> Poll<Result<(), Cut>> {
        // If the server has broken it off, the response says so.
        let upload = sent.upload.poll(cx);
        if let Poll::Ready(Err(Break::Sender(error))) = upload {
            return Poll::Ready(Err(Cut::Client(error.reason().filter(|_| error.is_reset()))));
        }
        if self.head(cx, sent)?.is_pending() {
            return self.respond.poll_reset(cx).map(|reset| Err(Cut::Client(reset.ok())));
        }
        if let Some(download) = &mut self.download {
            ready!(download.poll(cx)).map_err(|broken| match broken {
                Break::Sender(error) => Cut::Server(error),
                Break::Receiver(reason) => Cut::Client(reason),
            })?;
            self.grpc_status = download.grpc_status.or(self.grpc_status);
        }
        upload.map(|_| Ok(()))
    }

    fn head(&mut self, cx: &mut Context, sent: &mut Sent) -> Poll<Result<(), Cut>> {
        let Some(response) = &mut sent.response else { return Poll::Ready(Ok(())) };
        while let Some(Ok(interim)) = ready!(response.poll_informational(cx)) {
            let _ = self.respond.send_informational(interim);
        }
        let (response, mut body) =
            (ready!(Pin::new(response).poll(cx)).map_err(Cut::Server)?, None);
        sent.response = None;
        let head = response.map(|it| body = Some(it).filter(|it| !it.is_end_stream()));
        let status = head.status().as_u16();
        // Only a response without a body has its gRPC status in the head.
        (self.status, self.grpc_status) =
            (Some(status), body.is_none().then(|| body::grpc_status(head.headers())).flatten());
        // The head is timed, since a stream may rightly last for days.
        sent.call
            .answered(self.waited(sent), status >= 500 || self.grpc_status == Some(UNAVAILABLE));
        let Ok(to) = self.respond.send_response(head, body.is_none()) else {
            let reset = self.respond.poll_reset(cx);
            return Poll::Ready(Err(Cut::Client(if let Poll::Ready(Ok(reason)) = reset {
                Some(reason)
            } else {
                None
            })));
        };
        self.download = Some(Body::new(body, to));
        Poll::Ready(Ok(()))
    }

    /// Gives the code to reset the client with, unless gRPC has a better way. The request is never
    /// sent again: REFUSED_STREAM tells the client that it may do so itself.
    fn pass_on(&mut self, error: &h2::Error, sent: &Sent) -> Option<Reason> {
        if self.status.is_none() {
            sent.call.answered(self.waited(sent), true);
        }
        match error.reason().filter(|_| error.is_remote()) {
            Some(code) if error.is_reset() => return Some(code),
            Some(_) if self.status.is_none() => return Some(Reason::REFUSED_STREAM),
            _ if !self.asked.is_grpc => return Some(Reason::INTERNAL_ERROR),
            _ => self.grpc_status = Some(UNAVAILABLE),
        }
        let why = format!("lost the connection to {}: {error}", sent.endpoint.address);
        match &mut self.download {
            Some(download) => {
                _ = download.to.send_trailers(answer::grpc_trailers(UNAVAILABLE, &why))
            }
            None => {
                _ = answer::deny(
                    &mut self.respond,
                    &Denial { cause: DenialCause::Unreachable, why },
                    self.asked,
                )
            }
        }
        None
    }

    fn waited(&self, sent: &Sent) -> Duration {
        sent.late.unwrap_or(self.began).elapsed()
    }

    fn deny(&mut self, client: &Client, denial: &Denial) {
        lock(&client.report).denied(denial.cause, &denial.why);
        let (status, grpc_status) = answer::deny(&mut self.respond, denial, self.asked);
        (self.status, self.grpc_status) = (Some(status), grpc_status);
    }
}

impl Drop for Stream<'_, '_, '_> {
    fn drop(&mut self) {
        let mut report = lock(&self.client.report);
        if let Some(Sending::Sent(sent)) = &self.sending {
            if sent.response.is_some() {
                sent.call.waited(self.reply.waited(sent));
            }
            report.endpoint(Some(sent.endpoint.address));
            report.routed(&sent.pool.name);
            report.protection(Option::as_ref(&sent.protection));
        } else {
            report.endpoint(None);
        }
        let Reply { status, grpc_status, began, .. } = self.reply;
        let (request, duration) = (std::mem::take(&mut self.described), began.elapsed());
        report.event(Event::Exchange(Exchange {
            version: Handling::H2c,
            request,
            status,
            grpc_status,
            duration,
        }));
    }
}
