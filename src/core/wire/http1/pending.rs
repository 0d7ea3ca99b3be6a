//! Requests that wait: for their responses or, behind a gate, for its decision.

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

/// What a gate needs to know of a held request, besides its head.
#[derive(Clone, Copy, Debug)]
pub struct PendingRequest {
    pub head_length: usize,
    /// Whether it is a HEAD, whose answer has no body.
    pub is_bodiless: bool,
    /// Whether an answer of the proxy's own ends the connection. It must after `Expect`, since the
    /// client may then send its body or the next request (RFC 9110, section 10.1.1).
    pub is_last: bool,
    /// Whether its client may hold the body back until it gets a 100.
    pub expects_continue: bool,
    /// Whether it is an upgrade or a CONNECT.
    pub offers_switch: bool,
    /// What holds it to the present upstream.
    pub ties: ConnectionAffinity,
    /// Whether the present upstream has answered everything.
    pub is_settled: bool,
}

/// How a held request goes on.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub continuity: Continuity,
    /// Whether it is still an upgrade or a CONNECT, as it is sent.
    pub offers_switch: bool,
    /// Holds until the next release.
    pub mode: InspectMode,
}

/// Whether a request's upstream is the one that the request before it had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    Same,
    Moved,
}

/// What becomes of a client's bytes once they can no longer be told apart as requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InspectMode {
    /// They are relayed as they are.
    Observe,
    /// They reach no server, unless that has accepted an upgrade or a CONNECT.
    Enforce,
}

impl Waiting {
    pub fn describe(&self, ties: ConnectionAffinity, is_settled: bool) -> PendingRequest {
        PendingRequest {
            head_length: self.length,
            is_bodiless: self.head.method == Method::Head,
            is_last: self.head.ties.closes || self.head.expects_continue,
            expects_continue: self.head.expects_continue,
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
