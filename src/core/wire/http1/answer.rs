//! The only HTTP/1 that the proxy writes itself: the answers to requests that it refuses, has
//! nowhere to send, or is asked by a route to answer.

use super::PendingRequest;
use crate::core::model::{Fault, LocalErrorCause};

/// A whole response that names the proxy and the cause, in `Proxy-Status` (RFC 9209) for programs
/// and in the body for people.
pub fn answer(fault: Fault) -> String {
    let (code, phrase) = status(fault);
    let body = format!("portwise refused this request ({fault}): {}\n", fault.explanation());
    format!(
        "HTTP/1.1 {code} {phrase}\r\n\
         Server: portwise\r\n\
         Proxy-Status: portwise; error=http_request_error; details=\"{fault}\"\r\n\
         Content-Type: text/plain\r\n\
         Content-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    )
}

/// The same for a balanced request. The connection goes on, unless the client has said otherwise.
pub fn local_reply(cause: LocalErrorCause, why: &str, request: PendingRequest) -> String {
    let ((code, phrase, _), body) = (cause.in_http(), format!("portwise: {why}\n"));
    format!(
        "HTTP/1.1 {code} {phrase}\r\n\
         Server: portwise\r\n\
         Proxy-Status: {}\r\n\
         Content-Type: text/plain\r\n\
         Content-Length: {}\r\n\
         Connection: {}\r\n\r\n{}",
        cause.proxy_status(),
        body.len(),
        if request.is_last { "close" } else { "keep-alive" },
        if request.is_bodiless { "" } else { &body },
    )
}

/// The answer that a filter gives, which has no body.
pub fn local_response(
    status: u16,
    fields: &[(String, Vec<u8>)],
    request: PendingRequest,
) -> Vec<u8> {
    let phrase = match status {
        204 => "No Content",
        301 => "Moved Permanently",
        303 => "See Other",
        307 => "Temporary Redirect",
        308 => "Permanent Redirect",
        _ => "Found",
    };
    let mut head = format!("HTTP/1.1 {status} {phrase}\r\n").into_bytes();
    for (name, value) in fields {
        head.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    let length = if status == 204 { "" } else { "Content-Length: 0\r\n" };
    let connection = if request.is_last { "close" } else { "keep-alive" };
    head.extend(format!("{length}Connection: {connection}\r\n\r\n").bytes());
    head
}

pub(super) fn status(fault: Fault) -> (u16, &'static str) {
    match fault {
        Fault::HeadSize | Fault::HeadFields | Fault::TrailerSize => {
            (431, "Request Header Fields Too Large")
        }
        Fault::HeadTimeout => (408, "Request Timeout"),
        _ => (400, "Bad Request"),
    }
}
