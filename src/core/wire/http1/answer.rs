//! The only HTTP/1 that the proxy writes itself: the answers to requests that it refuses, has
//! nowhere to send, or is asked by a route to answer.

use super::PendingRequest;
use crate::core::{model::Fault, route::LocalResponse};

/// The whole response to a refused request. The proxy and the cause are named in `Proxy-Status`
/// (RFC 9209) for programs, and in the body for people.
pub fn answer(fault: Fault) -> String {
    let (code, phrase) = status(fault);
    let body = format!(
        "portwise refused this request ({fault}): {}\n",
        fault.explanation()
    );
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

/// The proxy's own response to a held request. The connection goes on, unless the client has said
/// otherwise.
pub fn local_response(response: &LocalResponse, request: PendingRequest) -> Vec<u8> {
    let status = response.status;
    let mut bytes = format!("HTTP/1.1 {status} {}\r\n", response.phrase()).into_bytes();
    for (name, value) in &response.fields {
        bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    let body = response.body();
    if status != 204 {
        bytes.extend(format!("Content-Length: {}\r\n", body.len()).bytes());
    }
    let connection = if request.is_last {
        "close"
    } else {
        "keep-alive"
    };
    bytes.extend(format!("Connection: {connection}\r\n\r\n").bytes());
    if !request.is_bodiless {
        bytes.extend(body.bytes());
    }
    bytes
}

/// The status code and the reason phrase with which a request is refused.
pub(super) fn status(fault: Fault) -> (u16, &'static str) {
    match fault {
        Fault::HeadSize | Fault::HeadFields | Fault::TrailerSize => {
            (431, "Request Header Fields Too Large")
        }
        Fault::HeadTimeout => (408, "Request Timeout"),
        _ => (400, "Bad Request"),
    }
}
