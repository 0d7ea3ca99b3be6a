//! The only HTTP/2 that the proxy writes itself.

use bytes::Bytes;
use h2::server::SendResponse;
use hyper::{HeaderMap, Response, StatusCode, header::HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::Chunk;
use crate::core::{
    model::LocalErrorCause,
    route::{
        LocalError,
        filter::{Fields, LocalResponse},
    },
};

pub const UNAVAILABLE: u8 = 14;
pub const DEADLINE_EXCEEDED: u8 = 4;
const PERMISSION_DENIED: u8 = 7;
const UNIMPLEMENTED: u8 = 12;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// What the form of an answer depends on.
#[derive(Clone, Copy)]
pub struct ReplyForm {
    pub is_grpc: bool,
    pub is_bodiless: bool,
}

/// Returns the status and the gRPC status. A client that has gone gets nothing.
pub fn deny(
    respond: &mut SendResponse<Chunk>,
    local_error: &LocalError,
    reply_form: ReplyForm,
) -> (u16, Option<u8>) {
    let grpc = reply_form.is_grpc.then_some(match local_error.cause {
        LocalErrorCause::NoRule => UNIMPLEMENTED,
        LocalErrorCause::AccessDenied => PERMISSION_DENIED,
        LocalErrorCause::Timeout => DEADLINE_EXCEEDED,
        _ => UNAVAILABLE,
    });
    let status = if reply_form.is_grpc { 200 } else { local_error.cause.in_http().0 };
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or_default();
    let fields = response.headers_mut();
    let content_type = if reply_form.is_grpc { "application/grpc" } else { "text/plain" };
    for (name, value) in [
        ("server", "portwise"),
        ("content-type", content_type),
        ("proxy-status", &local_error.cause.proxy_status()),
    ] {
        insert(fields, name, value);
    }
    fields.extend(grpc.map(|status| grpc_trailers(status, &local_error.why)).unwrap_or_default());
    let has_body = !reply_form.is_grpc && !reply_form.is_bodiless;
    if let Ok(mut body) = respond.send_response(response, !has_body)
        && has_body
    {
        let _ =
            body.send_data(Bytes::from(format!("portwise: {}\n", local_error.why)).into(), true);
    }
    (status, grpc)
}

/// Gives the answer of a filter.
pub fn respond(respond: &mut SendResponse<Chunk>, local: &LocalResponse) {
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(local.status).unwrap_or_default();
    for (name, value) in &local.fields {
        response.headers_mut().add(name, value);
    }
    let _ = respond.send_response(response, true);
}

pub fn grpc_trailers(status: u8, why: &str) -> HeaderMap {
    let mut fields = HeaderMap::new();
    insert(&mut fields, "grpc-status", &status.to_string());
    insert(
        &mut fields,
        "grpc-message",
        &format!("portwise: {}", utf8_percent_encode(why, ESCAPED)),
    );
    fields
}

fn insert(fields: &mut HeaderMap, name: &'static str, value: &str) {
    fields.extend(
        HeaderValue::from_str(value)
            .map(|value| (hyper::header::HeaderName::from_static(name), value)),
    );
}
