//! Requests that wait: for their responses or, on a balanced connection, for the choice of an upstream.

use std::time::Duration;

use super::head::{ConnectionAffinity, Method, RequestHead};
use crate::core::{
    model::Handling,
    wire::{Context, Event, Exchange, Request},
};

/// A request whose response has not ended.
pub(super) struct Pending {
    pub method: Method,
    pub request: Request,
    pub started: Duration,
}

/// What follows the head is not read yet, and not kept either: the relay has it.
pub(super) struct Waiting {
    pub head: RequestHead,
    pub length: usize,
    /// The head and what follows it.
    pub withheld: usize,
    pub since: Duration,
}

/// What the relay needs to know of a waiting request.
#[derive(Clone, Copy, Debug)]
pub struct PendingRequest {
    pub head_length: usize,
    /// Whether it is a HEAD, whose answer has no body.
    pub is_bodiless: bool,
    /// Whether an answer of the proxy's own ends the connection. It must after `Expect`, since the
    /// client may then send its body or the next request (RFC 9110, section 10.1.1).
    pub is_last: bool,
    /// Whether it is an upgrade or a CONNECT.
    pub offers_switch: bool,
    /// What holds it to the present upstream.
    pub ties: ConnectionAffinity,
    /// Whether the present upstream has answered everything.
    pub is_settled: bool,
}

impl Waiting {
    pub fn gate(&self, ties: ConnectionAffinity, is_settled: bool) -> PendingRequest {
        PendingRequest {
            head_length: self.length,
            is_bodiless: self.head.method == Method::Head,
            is_last: self.head.ties.closes || self.head.expects_continue,
            offers_switch: self.head.offers_switch,
            ties,
            is_settled,
        }
    }
}

impl Pending {
    pub fn report(self, status: Option<u16>, grpc_status: Option<u8>, cx: &mut Context) {
        (cx.emit)(Event::Exchange(Exchange {
            version: Handling::Http1,
            request: self.request,
            status,
            grpc_status,
            duration: cx.now.saturating_sub(self.started),
        }));
    }
}
