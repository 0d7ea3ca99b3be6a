//! What the readers report, and what they need in order to report it.

use std::{sync::Arc, time::Duration};

use super::name::Detail;
use crate::core::model::{Fault, Handling, Limits, Protocol, Side};

/// The longest method or path that is kept for the access log.
const MAX_TEXT: usize = 512;

/// What a reader needs for one call: the limits, the time, and where to send its events.
pub struct Context<'a> {
    pub limits: &'a Limits,
    /// The time since any fixed moment.
    pub now: Duration,
    /// Whether anyone reads methods and paths. Copying them costs an allocation a request.
    pub describe_requests: bool,
    pub emit: &'a mut dyn FnMut(Event),
}

/// Something that a reader has learnt about its connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The connection has this handling from now on.
    Handling(Handling),
    /// The connection carries this protocol.
    Observed(Protocol),
    /// More on the protocol that was last observed.
    Detail(Box<Detail>),
    /// A port declared as HTTP carries something else.
    Mismatch,
    /// A request was refused.
    Refused(Fault),
    /// Bytes are being relayed that the proxy cannot follow.
    Unobserved(Fault),
    /// The first final HTTP/1 response led to no other handling.
    StaysHttp1,
    /// A request is over.
    Exchange(Exchange),
    /// One side has sent a whole WebSocket message or control frame.
    Message(Side, MessageKind),
    /// A WebSocket Close frame has carried this status code.
    CloseCode(u16),
}

/// The kind of a WebSocket message or control frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum MessageKind {
    Text,
    Binary,
    Ping,
    Pong,
    Close,
}

/// A request that has been answered in full, or never will be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exchange {
    /// `Http1` or `H2c`.
    pub version: Handling,
    pub request: Request,
    pub status: Option<u16>,
    pub grpc_status: Option<u8>,
    pub duration: Duration,
}

/// What the access log and taps say of a request. Empty unless [`Context::describe_requests`] is
/// set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub method: Option<Arc<str>>,
    pub path: Option<Arc<str>>,
}

impl Request {
    pub fn new(method: &[u8], target: &[u8]) -> Self {
        Self {
            method: Some(loggable(method)),
            path: Some(loggable(target)),
        }
    }
}

/// Makes a method or a target into printable text. The query and a URL's user name and password
/// are left out, since they hold secrets.
pub(super) fn loggable(bytes: &[u8]) -> Arc<str> {
    let path = &bytes[..memchr::memchr2(b'?', b'#', bytes).unwrap_or(bytes.len())];
    let scheme_length = match memchr::memmem::find(path, b"://") {
        Some(at) if !path.starts_with(b"/") => at + "://".len(),
        _ => 0,
    };
    let (scheme, mut rest) = path.split_at(scheme_length);
    let authority = &rest[..memchr::memchr(b'/', rest).unwrap_or(rest.len())];
    if let Some(at) = memchr::memrchr(b'@', authority) {
        rest = &rest[at + 1..];
    }
    let escaped = scheme.escape_ascii().chain(rest.escape_ascii());
    let text: String = escaped.take(MAX_TEXT).map(char::from).collect();
    text.into()
}

#[cfg(test)]
mod tests {
    use super::loggable;

    #[test]
    fn drops_secrets_and_escapes_controls() {
        assert_eq!(&*loggable(b"/a@b://c?token=1"), "/a@b://c");
        assert_eq!(&*loggable(b"http://me:pw@host/x@y#z"), "http://host/x@y");
        assert_eq!(&*loggable(b"/\x1b[2J\xff"), r"/\x1b[2J\xff");
        assert_eq!(loggable(&[b'a'; 9000]).len(), 512);
    }
}
