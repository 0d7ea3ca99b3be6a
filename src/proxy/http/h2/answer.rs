//! The only HTTP/2 that the proxy writes itself.

use bytes::Bytes;
use h2::server::SendResponse;
use hyper::{HeaderMap, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::Chunk;
use crate::core::{
    model::LocalErrorCause,
    route::{LocalResponse, attempts::GRPC_UNAVAILABLE, filter::Fields},
};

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

/// Sends the proxy's own response, and returns its status and its gRPC status. A client that has
/// gone gets nothing.
pub fn respond(
    respond: &mut SendResponse<Chunk>,
    local: &LocalResponse,
    reply_form: ReplyForm,
) -> (u16, Option<u8>) {
    let mut response = Response::new(());
    for (name, value) in &local.fields {
        response.headers_mut().add(name, value);
    }
    if reply_form.is_grpc
        && let Some(error) = &local.error
    {
        let grpc_status = match error.cause {
            LocalErrorCause::NoRule => UNIMPLEMENTED,
            LocalErrorCause::AccessDenied => PERMISSION_DENIED,
            LocalErrorCause::Timeout => DEADLINE_EXCEEDED,
            _ => GRPC_UNAVAILABLE,
        };
        response
            .headers_mut()
            .set("content-type", b"application/grpc");
        response
            .headers_mut()
            .extend(grpc_trailers(grpc_status, &error.why));
        let _ = respond.send_response(response, true);
        return (200, Some(grpc_status));
    }
    *response.status_mut() = StatusCode::from_u16(local.status).unwrap_or_default();
    let body = local.body();
    let has_body = !body.is_empty() && !reply_form.is_bodiless;
    if let Ok(mut stream) = respond.send_response(response, !has_body)
        && has_body
    {
        let _ = stream.send_data(Bytes::from(body).into(), true);
    }
    (local.status, None)
}

pub fn grpc_trailers(status: u8, why: &str) -> HeaderMap {
    let mut fields = HeaderMap::new();
    let message = format!("portwise: {}", utf8_percent_encode(why, ESCAPED));
    fields.set("grpc-status", status.to_string().as_bytes());
    fields.set("grpc-message", message.as_bytes());
    fields
}
