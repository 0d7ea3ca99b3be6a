//! Makes long responses off the admin thread, so that they cannot delay probes.

use hyper::StatusCode;
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::io::http::{self, HttpResponse, reply, text};

pub async fn render(response: impl FnOnce() -> HttpResponse + Send + 'static) -> HttpResponse {
    match offload(response).await {
        Some(response) => response,
        None => text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the response could not be made",
        ),
    }
}

/// Runs `work` on another thread, and returns `None` if it panics. Only one piece of work runs at a
/// time, so that all callers together take no more than one core.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await.ok()?;
    let in_turn = move || {
        let _turn = turn;
        work()
    };
    tokio::task::spawn_blocking(in_turn).await.ok()
}

/// A JSON array with one element a line, which reads and greps well without jq.
pub fn json_array(items: impl IntoIterator<Item: Serialize>) -> HttpResponse {
    let mut body = b"[".to_vec();
    for (index, item) in items.into_iter().enumerate() {
        body.extend_from_slice(if index == 0 { b"\n" } else { b",\n" });
        if let Err(error) = serde_json::to_writer(&mut body, &item) {
            return text(StatusCode::INTERNAL_SERVER_ERROR, error);
        }
    }
    body.extend_from_slice(b"\n]\n");
    reply(StatusCode::OK, http::JSON, body)
}
