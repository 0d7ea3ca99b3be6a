//! What is known of one connection, as `/connections` shows it.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use serde::{Serialize, Serializer};

use super::legs::{LegDetails, PortTls};
use crate::core::{
    access::RuleRef,
    catalog::Name,
    decide::{Decision, Declaration, advice::TUNNEL},
    model::{
        Admittance, Balancing, CloseCause, Closer, Direction, Fault, Handling, Plaintext,
        PortHandling, Protocol, Reason, Side, Sides, TlsStatus, lock,
    },
    wire::name::Detail,
};

/// What is fixed when a connection is accepted.
pub struct ConnInfo {
    pub direction: Direction,
    pub client: SocketAddr,
    pub listener: SocketAddr,
    pub destination: SocketAddr,
    pub decision: Decision,
}

pub struct Record {
    pub id: u64,
    pub info: ConnInfo,
    pub(super) opened: Instant,
    pub(super) bytes: Sides<AtomicU64>,
    pub(super) requests: AtomicU64,
    state: Mutex<RecordState>,
}

#[derive(Clone)]
pub(super) struct RecordState {
    pub handling: Handling,
    pub observed: Option<Protocol>,
    pub detail: Option<Box<Detail>>,
    pub mismatch: bool,
    /// Whether its HTTP/1 has ended in a CONNECT or an unknown upgrade.
    pub is_tunnel: bool,
    /// The HTTP version in use, where the port declares the other.
    pub other_version: Option<Handling>,
    pub fault: Option<Fault>,
    pub websocket_close_code: Option<u16>,
    pub tls_status: Option<TlsStatus>,
    pub admittance: Option<Admittance>,
    /// The rule that has admitted it.
    pub rule: Option<Arc<RuleRef>>,
    pub legs: Option<Box<LegDetails>>,
    pub close: Option<Close>,
}

#[derive(Clone)]
pub(super) struct Close {
    pub by: Closer,
    pub cause: CloseCause,
    pub detail: Option<Box<str>>,
    pub after: Duration,
}

/// What a connection has carried.
#[derive(Clone, Copy)]
pub enum Content {
    /// One protocol throughout.
    Named(Protocol),
    /// HTTP/1, and then something else by agreement.
    Tunnel,
    Unknown,
}

impl Content {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Named(protocol) if protocol.is_http())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Named(protocol) => protocol.as_str(),
            Self::Tunnel => TUNNEL,
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RecordJson<'a> {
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
    through_cluster_ip: bool,
    origin: Option<SocketAddr>,
    tls: PortTls,
    peer_identity: Option<&'a str>,
    plaintext_reason: Option<Plaintext>,
    access: Option<Admittance>,
    access_rule: Option<&'a RuleRef>,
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
    pub(super) fn new(id: u64, info: ConnInfo) -> Self {
        let state = Mutex::new(RecordState {
            handling: info.decision.handling.initial(),
            observed: None,
            detail: None,
            mismatch: false,
            is_tunnel: false,
            other_version: None,
            fault: None,
            websocket_close_code: None,
            tls_status: None,
            admittance: None,
            rule: None,
            legs: None,
            close: None,
        });
        let (bytes, requests) = Default::default();
        Self {
            id,
            info,
            opened: Instant::now(),
            bytes,
            requests,
            state,
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, RecordState> {
        lock(&self.state)
    }

    pub(super) fn bytes_from(&self, side: Side) -> u64 {
        self.bytes[side].load(Relaxed)
    }

    pub fn opened_at(&self) -> SystemTime {
        (SystemTime::now() - self.opened.elapsed()).max(SystemTime::UNIX_EPOCH)
    }

    pub fn closed_at(&self) -> Option<SystemTime> {
        self.state()
            .close
            .as_ref()
            .map(|close| self.opened_at() + close.after)
    }

    /// `None` while it has carried nothing that says anything.
    pub fn content(&self) -> Option<Content> {
        let state = self.state();
        let is_lost = state.handling == Handling::Opaque && state.fault.is_some();
        let is_quiet = self.bytes_from(Side::Client) == 0
            && (self.bytes_from(Side::Server) == 0 || state.handling != Handling::Opaque);
        match state.observed {
            _ if state.is_tunnel => Some(Content::Tunnel),
            Some(name) if !(name.is_http() && (state.mismatch || is_lost)) => {
                Some(Content::Named(name))
            }
            _ if is_quiet && !state.mismatch => None,
            // A request that has only begun is not yet something else.
            None if state.handling != Handling::Opaque
                && !state.mismatch
                && self.info.decision.handling.is_http() =>
            {
                None
            }
            _ => Some(Content::Unknown),
        }
    }

    /// What was declared, what was observed, and how to mend it.
    pub(super) fn mismatch_note(&self, observed: Option<Protocol>) -> String {
        self.info
            .decision
            .mismatch_note(self.info.destination.port(), observed)
    }

    fn notes(&self, state: &RecordState) -> Vec<String> {
        let decision = &self.info.decision;
        let mismatch = state.mismatch.then(|| self.mismatch_note(state.observed));
        let version = state.other_version.map(|used| {
            format!(
                "{}, but the client speaks {used}, which is kept",
                decision.grounds()
            )
        });
        let fault = state.fault.map(|fault| fault.explanation().to_owned());
        let detail = state
            .close
            .as_ref()
            .and_then(|close| close.detail.as_deref().map(String::from));
        let denial = state
            .legs
            .as_ref()
            .and_then(|legs| legs.denial.as_deref().map(String::from));
        decision
            .warnings()
            .into_iter()
            .chain(
                [mismatch, version, fault, denial, detail]
                    .into_iter()
                    .flatten(),
            )
            .collect()
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let state = self.state().clone();
        let ConnInfo {
            direction,
            client,
            listener,
            destination,
            ref decision,
        } = self.info;
        let age = self.opened.elapsed();
        let close = state.close.as_ref();
        let legs = state.legs.clone().unwrap_or_default();
        let tls_status = state.tls_status.as_ref();
        let view = RecordJson {
            id: self.id,
            direction,
            client,
            listener,
            destination,
            service: decision.service.as_ref(),
            handling: state.handling,
            reason: decision.reason,
            declared: Some(decision.handling).filter(|handling| *handling != PortHandling::Sniff),
            declarations: &decision.declarations,
            balancing: legs.balancing.unwrap_or(Balancing::Pinned),
            endpoint: legs.endpoint,
            through_cluster_ip: legs.through_cluster_ip,
            origin: legs.origin,
            tls: legs.tls.unwrap_or_default(),
            peer_identity: tls_status
                .and_then(TlsStatus::identity)
                .map(|identity| &**identity),
            plaintext_reason: tls_status.and_then(TlsStatus::plaintext),
            access: state.admittance,
            access_rule: state.rule.as_deref(),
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
