//! The admin server. It runs outside the workers, so that a scrape cannot delay traffic.

mod ports;

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;

use crate::{net::Listener, proxy::Shared};

/// Further callers wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 64;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const ROUTES: &str = "/ready /live /metrics /ports /connections\n";

pub async fn serve(mut listener: Listener, shared: Arc<Shared>) {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, _) = listener.accept().await;
        let shared = shared.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(route(&request, &shared)))
            });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).half_close(true);
            // A caller that hangs up or talks nonsense harms only itself.
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
            drop(permit);
        });
    }
}

fn route<B>(request: &Request<B>, shared: &Shared) -> Response<Full<Bytes>> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n");
        response.headers_mut().insert(header::ALLOW, header::HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match request.uri().path() {
        "/" => reply(StatusCode::OK, TEXT, ROUTES),
        "/live" => reply(StatusCode::OK, TEXT, "live\n"),
        "/ready" if shared.relay.pulse.is_draining() => {
            reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n")
        }
        "/ready" => reply(StatusCode::OK, TEXT, "ready\n"),
        "/metrics" => reply(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            shared.observatory.metrics.render(),
        ),
        "/ports" => json(&ports::list(shared)),
        "/connections" => json(&shared.observatory.connections()),
        _ => reply(StatusCode::NOT_FOUND, TEXT, format!("the routes are {ROUTES}")),
    }
}

/// An array with one element a line, which reads and greps well without jq.
fn json<T: serde::Serialize>(items: &[T]) -> Response<Full<Bytes>> {
    let mut body = b"[".to_vec();
    for (index, item) in items.iter().enumerate() {
        body.extend_from_slice(if index == 0 { b"\n" } else { b",\n" });
        if let Err(error) = serde_json::to_writer(&mut body, item) {
            return reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}\n"));
        }
    }
    body.extend_from_slice(b"\n]\n");
    reply(StatusCode::OK, "application/json", body)
}

fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}
