//! `/tap`: what happens to connections, one JSON object a line, until the caller hangs up.

use std::{
    convert::Infallible,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{StatusCode, body::Frame};
use serde_json::{Value, json};

use super::offload;
use crate::{
    io::http::{Endless, HttpResponse, reply, text},
    proxy::telemetry::{
        Telemetry,
        tap::{MAX_TAPS, Tap, TapDetail, TapEvent, TapEventKind},
    },
};

/// An empty line comes this often, since only a write shows that the caller has gone.
const HEARTBEAT: Duration = Duration::from_millis(500);
const BATCH: usize = 256;

pub fn stream(telemetry: &Telemetry, query: &str) -> HttpResponse {
    let asks = |word| query.split('&').any(|part| part == word);
    let detail = if asks("firstBytes") {
        TapDetail::FirstBytes
    } else {
        TapDetail::Events
    };
    let Some(tap) = telemetry.taps.open(detail) else {
        return text(
            StatusCode::TOO_MANY_REQUESTS,
            format_args!("{MAX_TAPS} taps are open already"),
        );
    };
    let with_history = asks("history");
    let earlier = telemetry
        .connections()
        .into_iter()
        .filter_map(move |record| {
            let (time, what) = match record.closed_at() {
                Some(time) => with_history.then_some((time, TapEventKind::Close))?,
                None => (record.opened_at(), TapEventKind::Open),
            };
            Some(TapEvent { time, record, what })
        });
    let live = stream::once(async { format!("{}\n", json!({"event": "live"})) });
    let earlier = stream::iter(earlier).chunks(BATCH).filter_map(lines);
    let lines = earlier.chain(live).chain(stream::unfold(tap, next));
    let body = StreamBody::new(lines.map(|text| Ok::<_, Infallible>(Frame::data(text.into()))));
    let mut response = reply(StatusCode::OK, "application/x-ndjson", "");
    response.extensions_mut().insert(Endless);
    response.map(|_| body.boxed_unsync())
}

async fn next(mut tap: Tap) -> Option<(String, Tap)> {
    let mut events = Vec::new();
    let _ = tokio::time::timeout(HEARTBEAT, tap.events.recv_many(&mut events, BATCH)).await;
    let mut text = lines(events).await?;
    match tap.take_dropped() {
        0 if text.is_empty() => text.push('\n'),
        0 => {}
        count => text += &format!("{}\n", json!({"event": "dropped", "count": count})),
    }
    Some((text, tap))
}

async fn lines(events: Vec<TapEvent>) -> Option<String> {
    if events.is_empty() {
        return Some(String::new());
    }
    offload(move || events.iter().map(line).collect()).await
}

fn line(TapEvent { time, record, what }: &TapEvent) -> String {
    let (event, own) = match what {
        TapEventKind::Open => ("open", None),
        TapEventKind::Seen => ("seen", None),
        TapEventKind::Audit => ("audit", None),
        TapEventKind::Close => ("close", None),
        TapEventKind::Peer(it) => (
            "peer",
            Some(json!({"identity": it.identity(), "plaintextReason": it.plaintext()})),
        ),
        TapEventKind::Request(it, endpoint) => {
            let request = json!({
                "version": it.version,
                "method": it.request.method,
                "path": it.request.path,
                "status": it.status,
                "grpcStatus": it.grpc_status,
                "seconds": it.duration.as_secs_f64(),
                "endpoint": endpoint,
            });
            ("request", Some(request))
        }
        TapEventKind::Bytes(from, bytes) => (
            "bytes",
            Some(json!({"from": from, "hex": hex::encode(bytes)})),
        ),
    };
    let time = humantime::format_rfc3339_millis(*time.max(&SystemTime::UNIX_EPOCH)).to_string();
    let mut line: Value = json!({"event": event, "time": time, "connection": record});
    if let Some(own) = own {
        line[event] = own;
    }
    format!("{line}\n")
}
