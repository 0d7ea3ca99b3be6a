//! One request of a balanced h2c connection, from its head to the end of its response.
//!
//! It is written as a state machine, since an `async fn` for it is several times the size, and one
//! is allocated and moved for each request.

use std::{
    mem,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use futures_util::future::LocalBoxFuture;
use h2::{Reason, RecvStream, server::SendResponse};
use hyper::Method;
use tokio::sync::oneshot;

use super::{
    H2Session,
    body::{BodyPipe, Chunk},
    budget::{Charge, MAX_REPLAYABLE, MAX_WAITING},
    conn::StreamPermit,
    copy::RequestCopy,
    exchange::{Attempt, EarlyEnd},
    head::RequestHead,
    pool::{Admission, Checkout},
    reply::{ClientReply, remote_reason},
};
use crate::{
    core::{
        model::{Fault, Handling, LocalErrorCause},
        route,
        route::{
            Action, LocalError, LocalResponse,
            attempts::{AttemptEnd, ClientState},
            filter,
        },
        wire,
        wire::{Event, Exchange},
    },
    proxy::{
        http::unreachable,
        lb::EndpointSet,
        route::{Plan, PlanTarget, error_response},
        telemetry::RequestRecord,
        transport::Timer,
    },
};

/// How often a request is sent again after a graceful GOAWAY. Under load, a server that ends each
/// connection after some hundred requests can disown the same one many times.
const MAX_DISOWNED: u8 = 32;
/// How often a request is sent again after REFUSED_STREAM, or a GOAWAY with an error.
const MAX_REFUSED: u8 = 3;

/// One request and its response. Dropping the stream reports the request, however it has ended.
pub struct H2Stream<'s, 'c, 'r> {
    session: &'s H2Session<'c, 'r>,
    /// Kept for as long as the request may have to be sent, or sent again.
    head: Option<RequestHead>,
    /// The backend that it is routed to.
    set: Option<Arc<EndpointSet>>,
    action: Option<Arc<Action>>,
    /// Times the rule's timeouts and its backoff.
    timer: Timer,
    is_connect: bool,
    expects_continue: bool,
    upload: BodyPipe<'s>,
    state: StreamState<'s>,
    reply: ClientReply<'s>,
    disowned: u8,
    refused: u8,
    began: Instant,
    described: wire::Request,
}

enum StreamState<'s> {
    /// The request waits for a place on an upstream.
    Waiting {
        admission: oneshot::Receiver<Admission>,
        _head: Charge<'s>,
    },
    Sent(Attempt<'s>),
    /// The request waits until this time to be sent again.
    Backoff(tokio::time::Instant),
    /// No upstream has the request: the proxy has answered, or the client has cancelled.
    Unsent,
    /// A reset discards what is queued for the client, so that first gets a turn to leave.
    Resetting {
        attempt: Attempt<'s>,
        turn: LocalBoxFuture<'static, ()>,
        code: Reason,
    },
}

impl<'s, 'c, 'r> H2Stream<'s, 'c, 'r> {
    pub fn new(
        session: &'s H2Session<'c, 'r>,
        mut head: RequestHead,
        upload: RecvStream,
        respond: SendResponse<Chunk>,
    ) -> Self {
        let reply_form = head.reply_form();
        let is_described = session.saw_request(reply_form);
        let described = if is_described {
            wire::Request::new(route::Request::method(&head), route::Request::target(&head))
        } else {
            wire::Request::default()
        };
        let snapshot = session.service.snapshot();
        let routed = snapshot.route(&head, None);
        let filter = |action: &_, arrival| filter::apply(action, arrival, &mut head);
        let Plan {
            action,
            target,
            mut followed,
        } = session
            .planner
            .plan(&snapshot, routed, &session.recorder(), filter);
        let is_connect = head.request.method() == Method::CONNECT;
        let expects_continue = followed.is_some() && head.expects_continue();
        let mut upload = BodyPipe::new(upload, &session.budget.uploads);
        if let Some(followed) = &mut followed {
            let mirrors = mem::take(&mut followed.mirrors);
            if !is_connect && let Some(copy) = RequestCopy::new(mirrors, &head) {
                upload.mirror(copy);
            }
        }
        let credit = session.client.credits().open(respond.stream_id().as_u32());
        let mut stream = Self {
            session,
            head: Some(head),
            set: None,
            action,
            timer: Timer::default(),
            is_connect,
            expects_continue,
            upload,
            state: StreamState::Unsent,
            reply: ClientReply::new(respond, credit, reply_form),
            disowned: 0,
            refused: 0,
            began: Instant::now(),
            described,
        };
        stream.reply.followed = followed;
        match target {
            PlanTarget::Forward(set) => {
                stream.set = Some(set);
                stream.dispatch(None);
            }
            PlanTarget::Reply(response) => stream.respond(&response),
        }
        stream
    }

    fn dispatch(&mut self, avoid: Option<SocketAddr>) {
        if let Err(local_error) = self.checkout(avoid) {
            self.deny(local_error);
        }
    }

    /// Sends the request, or has it wait for a place.
    fn checkout(&mut self, avoid: Option<SocketAddr>) -> Result<(), LocalError> {
        self.state = StreamState::Unsent;
        let (Some(set), Some(head)) = (&self.set, &self.head) else {
            return Ok(());
        };
        if self
            .reply
            .poll_reset(&mut Context::from_waker(Waker::noop()))
            .is_ready()
        {
            return Ok(());
        }
        let checkout = self.session.pool.borrow_mut().checkout(set, avoid);
        let admission = match checkout {
            Checkout::Ready(permit) => return self.send(permit),
            Checkout::Waiting(admission) => admission,
        };
        let charge = self
            .session
            .budget
            .waiting
            .try_charge(head.size(), MAX_WAITING);
        let charge = charge.ok_or_else(|| LocalError {
            cause: LocalErrorCause::Unreachable,
            why: format!(
                "{} MiB of this client's requests wait for {}",
                MAX_WAITING >> 20,
                set.name
            ),
        })?;
        self.state = StreamState::Waiting {
            admission,
            _head: charge,
        };
        Ok(())
    }

    fn send(&mut self, permit: StreamPermit) -> Result<(), LocalError> {
        let Some(head) = self.head.take() else {
            return Ok(());
        };
        let address = permit.conn.endpoint.address;
        if permit.conn.is_closing() && self.disowned < MAX_DISOWNED {
            self.disowned += 1;
            self.head = Some(head);
            return self.checkout(Some(address));
        }
        if let Some(charge) = self
            .session
            .budget
            .replayable
            .try_charge(head.size(), MAX_REPLAYABLE)
        {
            self.head = Some(head.clone());
            self.upload.keep_for_replay(charge);
        }
        let cannot_send = |why| LocalError {
            cause: LocalErrorCause::Unreachable,
            why: format!("cannot send to {address}: {why}"),
        };
        let sent = permit.send(head, self.upload.is_absent());
        let sent = sent.ok_or_else(|| cannot_send("it has closed the connection".to_owned()))?;
        let (response, upstream) = sent.map_err(|error| cannot_send(error.to_string()))?;
        self.state = StreamState::Sent(Attempt::new(permit, response, upstream));
        Ok(())
    }

    fn deny(&mut self, error: LocalError) {
        self.respond(&error_response(error, self.reply.followed.as_deref()));
    }

    fn respond(&mut self, response: &LocalResponse) {
        self.state = StreamState::Unsent;
        if let Some(error) = &response.error {
            self.session.recorder().denied(error.cause, &error.why);
        }
        self.reply.respond(response);
    }

    fn client_state(&mut self, cx: &mut Context) -> ClientState {
        let awaits_continue = self.expects_continue
            && matches!(&self.reply.followed, Some(followed) if !followed.attempts.has_continued());
        let is_sending = !awaits_continue
            && matches!(&self.state, StreamState::Sent(attempt) if attempt.awaits_client(&self.upload));
        match self.reply.client_state(cx) {
            ClientState::Waiting if is_sending => ClientState::Sending,
            state => state,
        }
    }

    /// Leaves the attempt that has failed with `error`, if the rule has another follow it.
    fn retry(&mut self, cx: &mut Context, error: &LocalError) -> bool {
        let client = self.client_state(cx);
        self.retry_for(client, error)
    }

    fn retry_for(&mut self, client: ClientState, error: &LocalError) -> bool {
        let Some(followed) = &mut self.reply.followed else {
            return false;
        };
        let is_sent = matches!(self.state, StreamState::Sent(_));
        if self.head.is_none() || is_sent && !self.upload.can_rewind() {
            followed.attempts.forbid_retries();
        }
        let end = AttemptEnd::NoResponse(error.cause);
        let Some(at) = followed.decide_retry(end, || client, &self.session.recorder()) else {
            return false;
        };
        self.back_off(at);
        true
    }

    fn back_off(&mut self, until: tokio::time::Instant) {
        if let StreamState::Sent(mut attempt) =
            mem::replace(&mut self.state, StreamState::Backoff(until))
            && let Some(followed) = &mut self.reply.followed
        {
            attempt.cancel(None);
            followed.tried.push(attempt.endpoint());
            self.upload.rewind();
        }
    }

    fn resend(&mut self) {
        let Some(followed) = &self.reply.followed else {
            return;
        };
        self.set = Some(self.session.service.latest(&followed.set));
        self.dispatch(followed.tried.last().copied());
    }

    /// Ends the attempt once its time is up, and returns whether the stream goes on.
    fn poll_timeout(&mut self, cx: &mut Context) -> Poll<bool> {
        let has_switched = self.is_connect && self.reply.status.is_some();
        let Some(followed) = &self.reply.followed else {
            return Poll::Pending;
        };
        if has_switched || self.reply.is_complete() {
            return Poll::Pending;
        }
        let error = ready!(followed.poll_timeout(cx, &mut self.timer));
        let client = self.client_state(cx);
        if let StreamState::Sent(attempt) = &mut self.state {
            if client.blames_server(error.cause) {
                attempt.fail();
            }
            attempt.cancel(None);
        }
        if self.reply.status.is_some() {
            self.reply.time_out(&error.why);
            return Poll::Ready(false);
        }
        if !self.retry_for(client, &error) {
            self.deny(error);
        }
        Poll::Ready(true)
    }

    /// Whether `error` proves that the server has not processed the request (RFC 9113, section
    /// 8.7), and it can be sent once more.
    fn may_send_again(&mut self, error: &h2::Error) -> bool {
        let (count, limit) = match remote_reason(error) {
            // The h2 crate gives a stream this error only if it is above the GOAWAY's last.
            Some(Reason::NO_ERROR) if error.is_go_away() => (&mut self.disowned, MAX_DISOWNED),
            Some(_) if error.is_go_away() => (&mut self.refused, MAX_REFUSED),
            Some(Reason::REFUSED_STREAM) => (&mut self.refused, MAX_REFUSED),
            _ => return false,
        };
        *count += 1;
        *count <= limit && self.head.is_some() && self.upload.rewind()
    }

    /// Goes on after the upstream has broken off `attempt`. Returns whether there is more to do.
    fn recover(&mut self, cx: &mut Context, mut attempt: Attempt<'s>, error: &h2::Error) -> bool {
        attempt.broke(error);
        if self.may_send_again(error) {
            let address = attempt.endpoint();
            drop(attempt);
            self.dispatch(Some(address));
            return true;
        }
        if self.reply.followed.is_some() && self.reply.status.is_none() {
            let why = format!("lost the stream to {}: {error}", attempt.endpoint());
            self.state = StreamState::Sent(attempt);
            if self.retry(
                cx,
                &LocalError {
                    cause: LocalErrorCause::Unreachable,
                    why,
                },
            ) {
                return true;
            }
            let StreamState::Sent(same) = mem::replace(&mut self.state, StreamState::Unsent) else {
                return false;
            };
            attempt = same;
        }
        if error.is_library() {
            self.session
                .recorder()
                .event(Event::Refused(Fault::Http2Response));
        }
        self.state = match self.reply.pass_on(error, attempt.endpoint()) {
            Some(code) => StreamState::Resetting {
                attempt,
                turn: Box::pin(tokio::task::yield_now()),
                code,
            },
            None => StreamState::Sent(attempt),
        };
        matches!(self.state, StreamState::Resetting { .. })
    }
}

impl Future for H2Stream<'_, '_, '_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let this = self.get_mut();
        while this.advance(cx).is_pending() {
            if !matches!(
                this.state,
                StreamState::Waiting { .. } | StreamState::Sent(_)
            ) {
                return Poll::Pending;
            }
            if !ready!(this.poll_timeout(cx)) {
                break;
            }
        }
        Poll::Ready(())
    }
}

impl H2Stream<'_, '_, '_> {
    /// Ready once the stream is over.
    fn advance(&mut self, cx: &mut Context) -> Poll<()> {
        loop {
            match &mut self.state {
                StreamState::Unsent => return Poll::Ready(()),
                StreamState::Waiting { admission, .. } => {
                    if self.reply.poll_reset(cx).is_ready() {
                        return Poll::Ready(());
                    }
                    self.upload.fill(cx, &self.session.client);
                    let Ok(admission) = ready!(Pin::new(admission).poll(cx)) else {
                        return Poll::Ready(());
                    };
                    let sent = match admission {
                        Ok(permit) => self.send(permit),
                        Err(failure) => Err(unreachable(failure)),
                    };
                    if let Err(local_error) = sent {
                        let is_retried = self.retry(cx, &local_error);
                        if !is_retried {
                            self.deny(local_error);
                        }
                    }
                }
                StreamState::Backoff(until) => {
                    if self.reply.poll_reset(cx).is_ready() {
                        return Poll::Ready(());
                    }
                    self.upload.fill(cx, &self.session.client);
                    ready!(self.timer.poll_until(cx, *until));
                    self.resend();
                }
                StreamState::Sent(attempt) => {
                    let relayed = attempt.poll(cx, &mut self.upload, &mut self.reply, self.session);
                    let is_retriable = matches!(&self.reply.followed, Some(followed) if followed.attempts.is_retriable());
                    if attempt.is_processed && !is_retriable {
                        self.head = None;
                        self.upload.forget_replay();
                    }
                    match ready!(relayed) {
                        Ok(()) => return Poll::Ready(()),
                        Err(EarlyEnd::Client(code)) => {
                            attempt.cancel(code);
                            return Poll::Ready(());
                        }
                        Err(EarlyEnd::Retry(at)) => self.back_off(at),
                        Err(EarlyEnd::Server(error)) => {
                            if let StreamState::Sent(attempt) =
                                mem::replace(&mut self.state, StreamState::Unsent)
                                && !self.recover(cx, attempt, &error)
                            {
                                return Poll::Ready(());
                            }
                        }
                    }
                }
                StreamState::Resetting { turn, code, .. } => {
                    return turn.as_mut().poll(cx).map(|()| self.reply.reset(*code));
                }
            }
        }
    }
}

impl Drop for H2Stream<'_, '_, '_> {
    fn drop(&mut self) {
        let mut recorder = self.session.recorder();
        let mut endpoint = None;
        if let StreamState::Sent(attempt) | StreamState::Resetting { attempt, .. } = &self.state
            && let Some(set) = &self.set
        {
            endpoint = Some(attempt.endpoint());
            recorder.choose_endpoint(attempt.endpoint());
            recorder.routed(&set.name);
            recorder.tls_status(attempt.tls_status());
        }
        let exchange = Exchange {
            version: Handling::H2c,
            request: mem::take(&mut self.described),
            status: self.reply.status,
            grpc_status: self.reply.grpc_status,
            duration: self.began.elapsed(),
        };
        recorder.request(&RequestRecord {
            exchange,
            endpoint,
            action: self.action.take(),
        });
    }
}
