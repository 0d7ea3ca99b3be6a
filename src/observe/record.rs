//! What is known of one connection, as `/connections` shows it.

use std::{
    net::SocketAddr,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use serde::{Serialize, Serializer};

use super::{
    hop::{Hops, Tls},
    lock,
};
use crate::{
    catalog::Name,
    decide::{Decision, Declaration},
    model::{
        Balancing, CloseCause, Closer, Direction, Fault, Handling, Plaintext, PortHandling,
        Protection, Protocol, Reason, Side, Sides,
    },
    wire::name::Detail,
};

/// What is fixed when a connection is accepted.
pub struct Route {
    pub direction: Direction,
    pub client: SocketAddr,
    pub listener: SocketAddr,
    pub destination: SocketAddr,
    pub decision: Decision,
}

pub struct Record {
    pub id: u64,
    pub route: Route,
    pub(super) opened: Instant,
    pub(super) bytes: Sides<AtomicU64>,
    pub(super) requests: AtomicU64,
    state: Mutex<State>,
}

#[derive(Clone)]
pub(super) struct State {
    pub handling: Handling,
    pub observed: Option<Protocol>,
    pub detail: Option<Box<Detail>>,
    pub mismatch: bool,
    /// The HTTP version in use, where the port declares the other.
    pub other_version: Option<Handling>,
    pub fault: Option<Fault>,
    pub websocket_close_code: Option<u16>,
    pub protection: Option<Protection>,
    pub hops: Option<Box<Hops>>,
    pub close: Option<Close>,
}

#[derive(Clone)]
pub(super) struct Close {
    pub by: Closer,
    pub cause: CloseCause,
    pub detail: Option<Box<str>>,
    pub after: Duration,
}

/// What a connection has carried: a protocol throughout, or something with no name.
#[derive(Clone, Copy)]
pub struct Content(Option<Protocol>);

impl Content {
    pub fn is_http(self) -> bool {
        self.0.is_some_and(Protocol::is_http)
    }

    pub fn name(self) -> &'static str {
        self.0.map_or("unknown", Protocol::as_str)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct View<'a> {
    id: u64,
    direction: Direction,
    client: SocketAddr,
    listener: SocketAddr,
    destination: SocketAddr,
    service: Option<&'a Name>,
    handling: Handling,
    reason: Reason,
    declared: Option<PortHandling>,
    declarations: &'a [Declaration],
    balancing: Balancing,
    endpoint: Option<SocketAddr>,
    origin: Option<SocketAddr>,
    tls: Tls,
    peer_identity: Option<&'a str>,
    plaintext_reason: Option<Plaintext>,
    observed: Option<Protocol>,
    detail: Option<&'a Detail>,
    mismatch: bool,
    fault: Option<Fault>,
    notes: Vec<String>,
    requests: u64,
    bytes_from: Sides<u64>,
    websocket_close_code: Option<u16>,
    opened_at: String,
    duration_seconds: f64,
    open: bool,
    closed_by: Option<Closer>,
    close_cause: Option<CloseCause>,
}

impl Record {
    pub(super) fn new(id: u64, route: Route) -> Self {
        let state = Mutex::new(State {
            handling: route.decision.handling.initial(),
            observed: None,
            detail: None,
            mismatch: false,
            other_version: None,
            fault: None,
            websocket_close_code: None,
            protection: None,
            hops: None,
            close: None,
        });
        let (bytes, requests) = Default::default();
        Self { id, route, opened: Instant::now(), bytes, requests, state }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn bytes_from(&self, side: Side) -> u64 {
        self.bytes[side].load(Relaxed)
    }

    pub fn opened_at(&self) -> SystemTime {
        (SystemTime::now() - self.opened.elapsed()).max(SystemTime::UNIX_EPOCH)
    }

    pub fn closed_at(&self) -> Option<SystemTime> {
        self.state().close.as_ref().map(|close| self.opened_at() + close.after)
    }

    /// `None` while it has carried nothing that says anything.
    pub fn content(&self) -> Option<Content> {
        let state = self.state();
        let is_lost = state.handling == Handling::Opaque && state.fault.is_some();
        let is_quiet = self.bytes_from(Side::Client) == 0
            && (self.bytes_from(Side::Server) == 0 || state.handling != Handling::Opaque);
        match state.observed {
            Some(name) if !(name.is_http() && (state.mismatch || is_lost)) => {
                Some(Content(Some(name)))
            }
            _ if is_quiet && !state.mismatch => None,
            // A request that has only begun is not yet something else.
            None if state.handling != Handling::Opaque
                && !state.mismatch
                && self.route.decision.handling.is_http() =>
            {
                None
            }
            _ => Some(Content(None)),
        }
    }

    /// What was declared, what was observed, and how to mend it.
    pub(super) fn mismatch_note(&self, observed: Option<Protocol>) -> String {
        self.route.decision.mismatch_note(self.route.destination.port(), observed)
    }

    fn notes(&self, state: &State) -> Vec<String> {
        let decision = &self.route.decision;
        let mismatch = state.mismatch.then(|| self.mismatch_note(state.observed));
        let version = state.other_version.map(|used| {
            format!("{}, but the client speaks {used}, which is kept", decision.grounds())
        });
        let fault = state.fault.map(|fault| fault.explanation().to_owned());
        let detail =
            state.close.as_ref().and_then(|close| close.detail.as_deref().map(String::from));
        let denial = state.hops.as_ref().and_then(|it| it.denial.as_deref().map(String::from));
        decision
            .warnings()
            .into_iter()
            .chain([mismatch, version, fault, denial, detail].into_iter().flatten())
            .collect()
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let state = self.state().clone();
        let Route { direction, client, listener, destination, ref decision } = self.route;
        let (age, close) = (self.opened.elapsed(), state.close.as_ref());
        let (hops, protection) =
            (state.hops.clone().unwrap_or_default(), state.protection.as_ref());
        let view = View {
            id: self.id,
            direction,
            client,
            listener,
            destination,
            service: decision.service.as_ref(),
            handling: state.handling,
            reason: decision.reason,
            declared: Some(decision.handling).filter(|it| *it != PortHandling::Sniff),
            declarations: &decision.declarations,
            balancing: hops.balancing.unwrap_or(Balancing::Pinned),
            endpoint: hops.endpoint,
            origin: hops.origin,
            tls: hops.tls.unwrap_or_default(),
            peer_identity: protection.and_then(Protection::identity).map(|it| &**it),
            plaintext_reason: protection.and_then(Protection::plaintext),
            observed: state.observed,
            detail: state.detail.as_deref(),
            mismatch: state.mismatch,
            fault: state.fault,
            notes: self.notes(&state),
            requests: self.requests.load(Relaxed),
            bytes_from: Sides::from_fn(|side| self.bytes_from(side)),
            websocket_close_code: state.websocket_close_code,
            opened_at: humantime::format_rfc3339_millis(self.opened_at()).to_string(),
            duration_seconds: close.map_or(age, |close| close.after).as_secs_f64(),
            open: close.is_none(),
            closed_by: close.map(|close| close.by),
            close_cause: close.map(|close| close.cause),
        };
        view.serialize(serializer)
    }
}
