//! Relays a request that has been sent and its response, and tells the endpoint's load of them.

use std::{
    mem,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Instant,
};

use h2::{Reason, SendStream, client::ResponseFuture, server::SendResponse};
use hyper::{Response, StatusCode};

use super::{
    H2Session, answer,
    answer::{DEADLINE_EXCEEDED, ReplyForm, UNAVAILABLE},
    body::{BodyPipe, BodySink, Break, Chunk},
    conn::StreamPermit,
    credit::Credit,
};
use crate::{
    core::{
        model::{LocalErrorCause, TlsStatus},
        route::{InFlight, LocalError, filter::LocalResponse, is_server_failure},
    },
    io::http::grpc_status,
    proxy::route::Managed,
};

/// One sending of a request, to one upstream.
pub struct Attempt {
    permit: StreamPermit,
    /// `None` once the response's head has come.
    response: Option<ResponseFuture>,
    upstream: SendStream<Chunk>,
    credit: Credit,
    in_flight: InFlight,
    sent: Instant,
    progress: Progress,
    /// For [`H2Conn::park_upload`](super::conn::H2Conn::park_upload).
    parked: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unanswered,
    /// An interim response has come.
    Begun,
    /// A head has come that blames no one.
    Answered,
    /// The endpoint's load has been told the outcome.
    Judged,
}

/// The client's side of a stream.
pub struct ClientReply<'s> {
    respond: SendResponse<Chunk>,
    credit: Credit,
    download: Option<Download<'s>>,
    reply_form: ReplyForm,
    /// Whether the client has had a 100. Many cannot take one from each attempt.
    has_continued: bool,
    /// What the request's rule asks for, beyond a backend.
    pub managed: Option<Box<Managed>>,
    pub status: Option<u16>,
    pub grpc_status: Option<u8>,
}

struct Download<'s> {
    body: BodyPipe<'s>,
    to: SendStream<Chunk>,
}

/// Why a stream ends before its response does.
pub enum Cut {
    /// By the client, with its code if it gave one.
    Client(Option<Reason>),
    Server(h2::Error),
    /// By the rule, which has the request sent again at this time.
    Retry(tokio::time::Instant),
}

impl Attempt {
    pub fn new(
        permit: StreamPermit,
        response: ResponseFuture,
        upstream: SendStream<Chunk>,
    ) -> Self {
        Self {
            credit: permit.io.credits().open(upstream.stream_id().as_u32()),
            in_flight: permit.conn.endpoint.load.call(),
            permit,
            response: Some(response),
            upstream,
            sent: Instant::now(),
            progress: Progress::Unanswered,
            parked: None,
        }
    }

    pub fn endpoint(&self) -> SocketAddr {
        self.permit.conn.endpoint.address
    }

    pub fn tls_status(&self) -> Option<&TlsStatus> {
        self.permit.conn.tls_status()
    }

    /// Whether the server has shown that it has the request, so that it is not to be sent again.
    pub fn is_processed(&self) -> bool {
        self.progress != Progress::Unanswered
    }

    pub fn poll<'s>(
        &mut self,
        cx: &mut Context,
        upload: &mut BodyPipe,
        reply: &mut ClientReply<'s>,
        session: &'s H2Session,
    ) -> Poll<Result<(), Cut>> {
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
                return Poll::Ready(Err(Cut::Client(error.reason().filter(|_| error.is_reset()))));
            }
            Poll::Pending if is_blocked => self.permit.conn.park_upload(cx, &mut self.parked),
            _ => {}
        }
        if let Some(managed) = reply.managed.as_mut().filter(|_| !upload.can_rewind()) {
            managed.attempts.forbid_retries();
        }
        let is_done = self.poll_response(cx, reply, session)?.is_ready() && uploaded.is_ready();
        if is_done { Poll::Ready(Ok(())) } else { reply.poll_reset(cx).map(Cut::Client).map(Err) }
    }

    /// Passes on the client's reset.
    pub fn cancel(&mut self, code: Option<Reason>) {
        self.upstream.send_reset(code.unwrap_or(Reason::CANCEL));
    }

    /// Counts a stream that the upstream has broken off against its endpoint. A graceful GOAWAY
    /// is no failure.
    pub fn broke(&mut self, error: &h2::Error) {
        if error.is_go_away() && error.reason() == Some(Reason::NO_ERROR) {
            self.progress = Progress::Judged;
        } else {
            self.fail();
        }
    }

    fn poll_response<'s>(
        &mut self,
        cx: &mut Context,
        reply: &mut ClientReply<'s>,
        session: &'s H2Session,
    ) -> Poll<Result<(), Cut>> {
        ready!(self.poll_head(cx, reply, session))?;
        let Some(Download { body, to }) = &mut reply.download else { return Poll::Ready(Ok(())) };
        // While the client's socket is blocked, no upstream is read.
        let sink = BodySink { stream: to, credit: &reply.credit, is_blocked: false, slot: None };
        ready!(body.poll(cx, &self.permit.io, sink)).map_err(|broken| match broken {
            Break::Sender(error) => Cut::Server(error),
            Break::Receiver(code) => Cut::Client(code),
        })?;
        reply.grpc_status = body.grpc_status.or(reply.grpc_status);
        if is_server_failure(200, reply.grpc_status) {
            self.fail();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_head<'s>(
        &mut self,
        cx: &mut Context,
        reply: &mut ClientReply<'s>,
        session: &'s H2Session,
    ) -> Poll<Result<(), Cut>> {
        let Some(response) = &mut self.response else { return Poll::Ready(Ok(())) };
        while let Some(Ok(mut interim)) = ready!(response.poll_informational(cx)) {
            self.progress = Progress::Begun;
            let is_repeat = interim.status() == StatusCode::CONTINUE
                && mem::replace(&mut reply.has_continued, true);
            if is_repeat
                && reply.managed.as_ref().is_some_and(|managed| managed.attempts.has_retried())
            {
                continue;
            }
            self.permit.io.mark_sensitive(interim.headers_mut());
            let _ = reply.respond.send_informational(interim);
        }
        let (mut head, body) =
            ready!(Pin::new(response).poll(cx)).map_err(Cut::Server)?.into_parts();
        self.response = None;
        self.permit.io.mark_sensitive(&mut head.headers);
        let body = BodyPipe::new(body, &session.budget.downloads);
        let status = head.status.as_u16();
        if let Some(managed) = &mut reply.managed {
            if let Some(at) = managed.attempts.after_status(status, &session.recorder()) {
                self.fail();
                return Poll::Ready(Err(Cut::Retry(at)));
            }
            managed.attempts.forbid_retries();
            if let Some(filter) = &managed.response_filter {
                filter.apply(&mut head.headers);
            }
        }
        reply.status = Some(status);
        // Only a response without a body has its gRPC status in the head.
        reply.grpc_status = body.is_absent().then(|| grpc_status(&head.headers)).flatten();
        if is_server_failure(status, reply.grpc_status) {
            self.fail();
        } else {
            // The head is timed, since a stream may rightly last for days.
            self.in_flight.timed(self.sent.elapsed());
            self.progress = Progress::Answered;
        }
        let Ok(to) = reply.respond.send_response(Response::from_parts(head, ()), body.is_absent())
        else {
            let code = if let Poll::Ready(code) = reply.poll_reset(cx) { code } else { None };
            return Poll::Ready(Err(Cut::Client(code)));
        };
        reply.download = Some(Download { body, to });
        Poll::Ready(Ok(()))
    }

    /// Counts it against its endpoint.
    pub fn fail(&mut self) {
        match self.progress {
            Progress::Unanswered | Progress::Begun => {
                self.in_flight.answered(self.sent.elapsed(), true)
            }
            Progress::Answered => self.in_flight.failed(),
            Progress::Judged => {}
        }
        self.progress = Progress::Judged;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        match self.progress {
            Progress::Unanswered | Progress::Begun => self.in_flight.waited(self.sent.elapsed()),
            Progress::Answered => self.in_flight.succeeded(),
            Progress::Judged => {}
        }
    }
}

impl ClientReply<'_> {
    pub fn new(respond: SendResponse<Chunk>, credit: Credit, reply_form: ReplyForm) -> Self {
        Self {
            respond,
            credit,
            download: None,
            reply_form,
            has_continued: false,
            managed: None,
            status: None,
            grpc_status: None,
        }
    }

    /// Ready once the client has reset the stream or gone, with its code if it gave one.
    pub fn poll_reset(&mut self, cx: &mut Context) -> Poll<Option<Reason>> {
        let reset = match &mut self.download {
            Some(download) => download.to.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        };
        reset.map(Result::ok)
    }

    pub fn reset(&mut self, code: Reason) {
        self.respond.send_reset(code);
    }

    pub fn deny(&mut self, local_error: &LocalError) {
        let (status, grpc_status) = answer::deny(&mut self.respond, local_error, self.reply_form);
        self.status = Some(status);
        self.grpc_status = grpc_status;
    }

    pub fn respond(&mut self, response: &LocalResponse) {
        answer::respond(&mut self.respond, response);
        self.status = Some(response.status);
    }

    /// Whether the whole response has been passed on.
    pub fn is_complete(&self) -> bool {
        self.download.as_ref().is_some_and(|download| download.body.is_over())
    }

    /// Ends a response that has begun, and whose time is up.
    pub fn time_out(&mut self, why: &str) {
        match &mut self.download {
            Some(download) if self.reply_form.is_grpc => {
                self.grpc_status = Some(DEADLINE_EXCEEDED);
                let _ = download.to.send_trailers(answer::grpc_trailers(DEADLINE_EXCEEDED, why));
            }
            _ => self.reset(Reason::CANCEL),
        }
    }

    /// Tells the client that the upstream has broken off. It returns the code to reset the stream
    /// with, unless gRPC has a better way. REFUSED_STREAM lets the client send it again itself.
    pub fn pass_on(&mut self, error: &h2::Error, endpoint: SocketAddr) -> Option<Reason> {
        match error.reason().filter(|_| error.is_remote()) {
            Some(code) if error.is_reset() => return Some(code),
            Some(_) if self.status.is_none() => return Some(Reason::REFUSED_STREAM),
            _ if !self.reply_form.is_grpc => return Some(Reason::INTERNAL_ERROR),
            _ => self.grpc_status = Some(UNAVAILABLE),
        }
        let why = format!("lost the connection to {endpoint}: {error}");
        match &mut self.download {
            Some(download) => {
                _ = download.to.send_trailers(answer::grpc_trailers(UNAVAILABLE, &why))
            }
            None => {
                let local_error = LocalError { cause: LocalErrorCause::Unreachable, why };
                answer::deny(&mut self.respond, &local_error, self.reply_form);
            }
        }
        None
    }
}
