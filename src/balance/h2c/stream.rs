//! One request of a balanced h2c connection, from its head to the end of its response.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::Bytes;
use h2::{Reason, RecvStream, client::ResponseFuture, server::SendResponse};
use hyper::{Method, Request, Response, Version, http::request::Parts};

use super::{
    Client,
    answer::{self, Asked, UNAVAILABLE},
    body::{self, Body, Break},
    link::Lease,
};
use crate::{
    balance::{Choice, Endpoint, unreachable},
    model::{DenialCause, Handling, lock},
    route::{self, Call, Denial},
    wire::{self, Event, Exchange},
};

/// Reports the request when it is dropped, however it has ended.
struct Stream<'a, 'c, 'r> {
    client: &'a Client<'c, 'r>,
    respond: SendResponse<Bytes>,
    asked: Asked,
    began: Instant,
    exchange: Exchange,
    /// The Service port, and its endpoint.
    route: Option<(Arc<str>, Arc<Endpoint>, Lease)>,
}

/// The request's side of a stream. Once it has failed, the response's side tells the client.
struct Upload {
    body: Body,
    is_over: bool,
}

/// Why a stream ends before its response does.
enum Cut {
    /// By the client, with this code.
    Client(Reason),
    Server(h2::Error),
}

impl route::Request for Parts {
    fn method(&self) -> &[u8] {
        self.method.as_str().as_bytes()
    }

    fn target(&self) -> &[u8] {
        self.uri.path_and_query().map_or("", |it| it.as_str()).as_bytes()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let authority =
            self.uri.authority().filter(|_| name == "host" && !self.headers.contains_key(name));
        let fields = self.headers.get_all(name).into_iter().map(|it| it.as_bytes());
        fields.chain(authority.map(|it| it.as_str().as_bytes()))
    }
}

pub async fn relay(
    client: &Client<'_, '_>,
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
) {
    let (head, body) = request.into_parts();
    let content_type =
        head.headers.get(hyper::header::CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
    // gRPC-Web has its trailers in the body.
    let is_grpc =
        matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]));
    let asked = Asked { is_grpc, is_bodiless: head.method == Method::HEAD };
    let request = if client.saw_request(is_grpc) {
        wire::Request::new(route::Request::method(&head), route::Request::target(&head))
    } else {
        wire::Request::default()
    };
    let exchange = Exchange {
        version: Handling::H2c,
        request,
        status: None,
        grpc_status: None,
        duration: Default::default(),
    };
    let mut stream =
        Stream { client, respond, asked, began: Instant::now(), exchange, route: None };
    if let Err(denial) = stream.run(head, body).await {
        lock(&client.report).denied(denial.cause, &denial.why);
        let (status, grpc_status) = answer::deny(&mut stream.respond, &denial, asked);
        (stream.exchange.status, stream.exchange.grpc_status) = (Some(status), grpc_status);
    }
}

impl Stream<'_, '_, '_> {
    async fn run(&mut self, mut head: Parts, body: RecvStream) -> Result<(), Denial> {
        let (client, caller) = (self.client, self.client.caller);
        let pool = caller.balancer.live(caller.planner).route(&head, None)?;
        let leased = {
            let mut lease = pin!(caller.try_each(&pool, None, Choice::ByLoad, |it, patience| {
                client.lease(it, patience)
            }));
            poll_fn(|cx| match lease.as_mut().poll(cx) {
                Poll::Pending => self.respond.poll_reset(cx).map(|_| None),
                leased => leased.map(Some),
            })
            .await
        };
        let Some((endpoint, mut lease)) = leased.transpose().map_err(unreachable)? else {
            return Ok(());
        };
        // With no `:authority` the h2 crate has dropped the scheme, and puts it back only for HTTP/1.
        if head.uri.authority().is_none() {
            head.version = Version::HTTP_11;
        }
        let (is_finished, call, address) =
            (body.is_end_stream(), endpoint.load.call(), endpoint.address);
        let sent = lease.sender.send_request(Request::from_parts(head, ()), is_finished);
        self.route = Some((pool.name.clone(), endpoint, lease));
        let denial = |error| Denial {
            cause: DenialCause::Unreachable,
            why: format!("cannot send to {address}: {error}"),
        };
        let (response, to) = sent.map_err(denial)?;
        let mut upload = Upload { body: Body::new(body, to, is_finished), is_over: is_finished };
        let mut download = None;
        match self.exchange(response, &mut upload, &mut download, &call).await {
            Ok(()) => {}
            Err(Cut::Client(reason)) => upload.body.to.send_reset(reason),
            Err(Cut::Server(error)) => {
                call.answered(self.began.elapsed(), true);
                self.pass_on(
                    &error,
                    download,
                    &format!("lost the connection to {address}: {error}"),
                )
                .await;
            }
        }
        Ok(())
    }

    async fn exchange(
        &mut self,
        mut response: ResponseFuture,
        upload: &mut Upload,
        download: &mut Option<Body>,
        call: &Call,
    ) -> Result<(), Cut> {
        let (head, body) =
            poll_fn(|cx| self.poll_head(cx, &mut response, upload)).await?.into_parts();
        let (status, grpc_status) = (head.status.as_u16(), body::grpc_status(&head.headers));
        (self.exchange.status, self.exchange.grpc_status) = (Some(status), grpc_status);
        // The head is timed, since a stream may rightly last for days.
        call.answered(self.began.elapsed(), status >= 500 || grpc_status == Some(UNAVAILABLE));
        let is_finished = body.is_end_stream();
        let to = self.respond.send_response(Response::from_parts(head, ()), is_finished);
        let download = download.insert(Body::new(
            body,
            to.map_err(|_| Cut::Client(Reason::CANCEL))?,
            is_finished,
        ));
        poll_fn(|cx| {
            upload.poll(cx)?;
            ready!(download.poll(cx)).map_err(|broken| match broken {
                Break::Sender(error) => Cut::Server(error),
                Break::Receiver(reason) => Cut::Client(reason.unwrap_or(Reason::CANCEL)),
            })?;
            self.exchange.grpc_status = download.grpc_status.or(grpc_status);
            if upload.is_over { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    fn poll_head(
        &mut self,
        cx: &mut Context,
        response: &mut ResponseFuture,
        upload: &mut Upload,
    ) -> Poll<Result<Response<RecvStream>, Cut>> {
        upload.poll(cx)?;
        if let Poll::Ready(reset) = self.respond.poll_reset(cx) {
            return Poll::Ready(Err(Cut::Client(reset.unwrap_or(Reason::CANCEL))));
        }
        while let Some(Ok(interim)) = ready!(response.poll_informational(cx)) {
            let _ = self.respond.send_informational(interim);
        }
        Pin::new(response).poll(cx).map_err(Cut::Server)
    }

    /// The request is never sent again. REFUSED_STREAM tells the client that it may do so itself.
    async fn pass_on(&mut self, error: &h2::Error, download: Option<Body>, why: &str) {
        let is_unprocessed = error.is_go_away() && download.is_none();
        let code = match error.reason().filter(|_| error.is_remote()) {
            Some(_) if is_unprocessed => Some(Reason::REFUSED_STREAM),
            code => code.filter(|_| error.is_reset()),
        };
        match download {
            Some(mut download) if code.is_none() && self.asked.is_grpc => {
                self.exchange.grpc_status = Some(UNAVAILABLE);
                let _ = download.to.send_trailers(answer::grpc_trailers(UNAVAILABLE, why));
            }
            None if code.is_none() && self.asked.is_grpc => {
                let denial = Denial { cause: DenialCause::Unreachable, why: why.into() };
                self.exchange.grpc_status = answer::deny(&mut self.respond, &denial, self.asked).1;
            }
            _ => {
                // A reset discards what is queued, so that gets a turn to leave.
                tokio::task::yield_now().await;
                self.respond.send_reset(code.unwrap_or(Reason::INTERNAL_ERROR));
            }
        }
    }
}

impl Upload {
    fn poll(&mut self, cx: &mut Context) -> Result<(), Cut> {
        if !self.is_over
            && let Poll::Ready(outcome) = self.body.poll(cx)
        {
            self.is_over = true;
            if let Err(Break::Sender(error)) = outcome {
                return Err(Cut::Client(
                    error.reason().filter(|_| error.is_reset()).unwrap_or(Reason::CANCEL),
                ));
            }
        }
        Ok(())
    }
}

impl Drop for Stream<'_, '_, '_> {
    fn drop(&mut self) {
        let mut report = lock(&self.client.report);
        report.endpoint(self.route.as_ref().map(|(_, endpoint, _)| endpoint.address));
        if let Some((name, _, lease)) = &self.route {
            report.routed(name);
            report.protection(Option::as_ref(&lease.protection));
        }
        let request = std::mem::take(&mut self.exchange.request);
        report.event(Event::Exchange(Exchange {
            request,
            duration: self.began.elapsed(),
            ..self.exchange
        }));
    }
}
