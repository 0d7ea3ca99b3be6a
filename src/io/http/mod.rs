//! What portwise's own HTTP servers and clients have in common.

use std::{convert::Infallible, error::Error, io, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    StatusCode,
    body::{Body, Incoming},
    header,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

mod grpc;
mod slots;
pub use grpc::grpc_status;
use slots::Activity;
pub use slots::{Slot, accept};

pub type HttpRequest = hyper::Request<Incoming>;
pub type HttpResponse = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

pub const JSON: &str = "application/json";
pub const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// How long a request's head may take, and how long a connection may idle between requests.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// The extension of a response whose body has no end, so that its caller is never idle.
#[derive(Clone, Copy)]
pub struct Endless;

/// Answers the requests of one HTTP/1 connection.
pub async fn answer<F: Future<Output = HttpResponse>>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    slot: Slot,
    route: impl Fn(HttpRequest) -> F,
) {
    let service = service_fn(|request| {
        let slot = slot.clone();
        slot.set(Activity::Busy);
        let response = route(request);
        async move {
            let response = response.await;
            if response.extensions().get::<Endless>().is_none() {
                slot.set(Activity::Answered);
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .half_close(true);
    // A caller that hangs up or talks nonsense harms only itself.
    let _ = server
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
}

/// A response whose body is known in full.
pub fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> HttpResponse {
    let mut response = HttpResponse::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    let content_type = header::HeaderValue::from_static(content_type);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}

/// Reads a streaming body line by line.
pub struct Lines<B> {
    body: B,
    unread: Bytes,
    longest: usize,
}

impl<B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin> Lines<B> {
    pub fn new(body: B, longest: usize) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            longest,
        }
    }

    /// Returns the next line with its line feed. A last line that has none is left out.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            if self.unread.is_empty() {
                let Some(frame) = self.body.frame().await else {
                    return Ok(None);
                };
                self.unread = frame
                    .map_err(io::Error::other)?
                    .into_data()
                    .unwrap_or_default();
            }
            let end = match memchr::memchr(b'\n', &self.unread) {
                Some(at) => at + 1,
                None => self.unread.len(),
            };
            line.extend_from_slice(&self.unread.split_to(end));
            if line.len() > self.longest {
                return Err(io::Error::other(format!(
                    "a line is over {} bytes",
                    self.longest
                )));
            }
        }
        Ok(Some(line))
    }
}

/// A response with one line of plain text.
pub fn text(status: StatusCode, line: impl std::fmt::Display) -> HttpResponse {
    reply(status, "text/plain; charset=utf-8", format!("{line}\n"))
}
