//! Relays a request that has been sent and its response, and tells the endpoint's load of them.

use std::{
    mem,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use h2::{Reason, SendStream, client::ResponseFuture};
use hyper::{Response, StatusCode};
use tokio::time::{Instant, Sleep, sleep};

use super::{
    H2Session,
    body::{BodyPipe, BodySink, Break, Chunk},
    conn::StreamPermit,
    credit::Credit,
    reply::{ClientReply, Download},
};
use crate::{
    core::{
        model::TlsStatus,
        route::{attempts::AttemptEnd, is_server_failure},
    },
    io::http::grpc_status,
};

/// How long the head of a gRPC response waits for the first message or the trailers, under a rule
/// that would retry `UNAVAILABLE`. Some clients send nothing until they have the head.
const GRPC_HEAD_HOLD: Duration = Duration::from_millis(250);

/// One sending of a request, to one upstream.
pub struct Attempt<'s> {
    permit: StreamPermit,
    head: ResponseHead<'s>,
    upstream: SendStream<Chunk>,
    credit: Credit,
    /// Whether the server has shown that it has the request, so that it is not to be sent again.
    pub is_processed: bool,
    /// The round in which the upload last waited for its socket. See
    /// [`H2Conn::park_upload`](super::conn::H2Conn::park_upload).
    parked: Option<u64>,
}

enum ResponseHead<'s> {
    Awaited(ResponseFuture),
    Held {
        response: Box<Response<BodyPipe<'s>>>,
        until: Pin<Box<Sleep>>,
    },
    Passed,
}

/// Why a stream ends before its response does.
pub enum EarlyEnd {
    /// The client has ended it, with its code if it gave one.
    Client(Option<Reason>),
    Server(h2::Error),
    /// The rule has the request sent again at this time.
    Retry(Instant),
}

impl<'s> Attempt<'s> {
    pub fn new(
        permit: StreamPermit,
        response: ResponseFuture,
        upstream: SendStream<Chunk>,
    ) -> Self {
        Self {
            credit: permit.io.credits().open(upstream.stream_id().as_u32()),
            permit,
            head: ResponseHead::Awaited(response),
            upstream,
            is_processed: false,
            parked: None,
        }
    }

    pub fn endpoint(&self) -> SocketAddr {
        self.permit.conn.endpoint.address
    }

    pub fn tls_status(&self) -> Option<&TlsStatus> {
        self.permit.conn.tls_status()
    }

    /// Whether only the client holds up the request.
    pub fn awaits_client(&self, upload: &BodyPipe) -> bool {
        upload.awaits_sender(&self.credit)
    }

    pub fn poll(
        &mut self,
        cx: &mut Context,
        upload: &mut BodyPipe,
        reply: &mut ClientReply<'s>,
        session: &'s H2Session,
    ) -> Poll<Result<(), EarlyEnd>> {
        let is_blocked = self.permit.io.is_blocked();
        let sink = BodySink {
            stream: &mut self.upstream,
            credit: &self.credit,
            is_blocked,
            slot: Some(&self.permit.slot),
        };
        // If the server has broken it off, the response says so.
        let uploaded = upload.poll(cx, &session.client, sink);
        match uploaded {
            Poll::Ready(Err(Break::Sender(error))) => {
                let code = if error.is_reset() {
                    error.reason()
                } else {
                    None
                };
                return Poll::Ready(Err(EarlyEnd::Client(code)));
            }
            Poll::Pending if is_blocked => self.permit.conn.park_upload(cx, &mut self.parked),
            _ => {}
        }
        if !upload.can_rewind()
            && let Some(followed) = &mut reply.followed
        {
            followed.attempts.forbid_retries();
        }
        let is_done = self.poll_response(cx, reply, session)?.is_ready() && uploaded.is_ready();
        if is_done {
            Poll::Ready(Ok(()))
        } else {
            reply.poll_reset(cx).map(EarlyEnd::Client).map(Err)
        }
    }

    /// Passes on the client's reset.
    pub fn cancel(&mut self, code: Option<Reason>) {
        self.upstream.send_reset(code.unwrap_or(Reason::CANCEL));
    }

    /// Counts a stream that the upstream has broken off against its endpoint. A graceful GOAWAY
    /// is no failure.
    pub fn broke(&mut self, error: &h2::Error) {
        if error.is_go_away() && error.reason() == Some(Reason::NO_ERROR) {
            self.permit.in_flight.withdraw();
        } else {
            self.fail();
        }
    }

    fn poll_response(
        &mut self,
        cx: &mut Context,
        reply: &mut ClientReply<'s>,
        session: &'s H2Session,
    ) -> Poll<Result<(), EarlyEnd>> {
        ready!(self.poll_head(cx, reply, session))?;
        let Some(Download { body, to }) = &mut reply.download else {
            return Poll::Ready(Ok(()));
        };
        // While the client's socket is blocked, no upstream is read.
        let sink = BodySink {
            stream: to,
            credit: &reply.credit,
            is_blocked: false,
            slot: None,
        };
        ready!(body.poll(cx, &self.permit.io, sink)).map_err(|broken| match broken {
            Break::Sender(error) => EarlyEnd::Server(error),
            Break::Receiver(code) => EarlyEnd::Client(code),
        })?;
        reply.grpc_status = body.grpc_status.or(reply.grpc_status);
        if is_server_failure(200, reply.grpc_status) {
            self.fail();
        }
        Poll::Ready(Ok(()))
    }

    /// Ready once the final head has been passed on.
    fn poll_head(
        &mut self,
        cx: &mut Context,
        reply: &mut ClientReply<'s>,
        session: &'s H2Session,
    ) -> Poll<Result<(), EarlyEnd>> {
        if let ResponseHead::Awaited(response) = &mut self.head {
            while let Some(Ok(mut interim)) = ready!(response.poll_informational(cx)) {
                self.is_processed = true;
                if interim.status() == StatusCode::CONTINUE
                    && let Some(followed) = &mut reply.followed
                    && !followed.attempts.passes_continue()
                {
                    continue;
                }
                self.permit.io.mark_sensitive(interim.headers_mut());
                let _ = reply.respond.send_informational(interim);
            }
            let response = ready!(Pin::new(response).poll(cx)).map_err(EarlyEnd::Server)?;
            self.is_processed = true;
            let response = response.map(|body| BodyPipe::new(body, &session.budget.downloads));
            let may_turn_unavailable = reply.reply_form.is_grpc
                && response.status() == StatusCode::OK
                && !response.body().is_absent()
                && matches!(&reply.followed, Some(followed) if followed.attempts.may_retry_unavailable());
            if !may_turn_unavailable {
                self.head = ResponseHead::Passed;
                return Poll::Ready(self.pass_head(cx, response, reply, session));
            }
            let until = Box::pin(sleep(GRPC_HEAD_HOLD));
            self.head = ResponseHead::Held {
                response: Box::new(response),
                until,
            };
        }
        if let ResponseHead::Held { response, until } = &mut self.head {
            response.body_mut().fill(cx, &self.permit.io);
            if response.body().is_silent() {
                ready!(until.as_mut().poll(cx));
            }
        }
        match mem::replace(&mut self.head, ResponseHead::Passed) {
            ResponseHead::Held { response, .. } => {
                Poll::Ready(self.pass_head(cx, *response, reply, session))
            }
            ResponseHead::Awaited(_) | ResponseHead::Passed => Poll::Ready(Ok(())),
        }
    }

    /// Gives the client a final head, unless the rule has the request sent again.
    fn pass_head(
        &mut self,
        cx: &mut Context,
        response: Response<BodyPipe<'s>>,
        reply: &mut ClientReply<'s>,
        session: &H2Session,
    ) -> Result<(), EarlyEnd> {
        let (mut head, body) = response.into_parts();
        self.permit.io.mark_sensitive(&mut head.headers);
        let status = head.status.as_u16();
        // Only a response with no message has a gRPC status this early.
        let grpc_status = if body.is_empty() {
            body.grpc_status.or(grpc_status(&head.headers))
        } else {
            None
        };
        if is_server_failure(status, grpc_status) {
            self.fail();
        }
        if let Some(mut followed) = reply.followed.take() {
            let end = AttemptEnd::Response {
                status,
                grpc_status,
            };
            let retry = followed.decide_retry(end, || reply.client_state(cx), &session.recorder());
            let followed = reply.followed.insert(followed);
            if let Some(at) = retry {
                self.fail();
                return Err(EarlyEnd::Retry(at));
            }
            followed.attempts.forbid_retries();
            if let Some(filter) = &followed.response_filter {
                filter.apply(&mut head.headers);
            }
        }
        self.permit.in_flight.answer();
        reply.status = Some(status);
        reply.grpc_status = grpc_status;
        let Ok(to) = reply
            .respond
            .send_response(Response::from_parts(head, ()), body.is_absent())
        else {
            let code = if let Poll::Ready(code) = reply.poll_reset(cx) {
                code
            } else {
                None
            };
            return Err(EarlyEnd::Client(code));
        };
        reply.download = Some(Download { body, to });
        Ok(())
    }

    /// Counts the attempt as a failure of its endpoint.
    pub fn fail(&mut self) {
        self.permit.in_flight.fail();
    }
}
