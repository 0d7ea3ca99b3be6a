//! Shows one connection's bytes to the proxy's own inspector.

use std::{net::SocketAddr, time::Duration};

use serde::Serialize;

use super::meshes::{Connection, FirstBytes, MeshOutcome, OtherMesh};
use crate::core::{
    catalog::{Catalog, Name},
    decide::{
        Decision, Destination, Overrides,
        advice::{TUNNEL, is_http},
        decide,
    },
    model::{
        Fault, Handling, Limits, OnMismatch, PortHandling, Protocol, Reason, Side, Sides,
        named_enum,
    },
    wire::{Context, Event, Inspector, name::Detail},
};

/// What the proxy would have been run with.
pub struct Setting {
    pub catalog: Catalog,
    pub overrides: Overrides,
    pub on_mismatch: OnMismatch,
    pub limits: Limits,
    /// The one that it is compared with.
    pub mesh: Option<OtherMesh>,
}

named_enum! {
    Action {
        Relay = "relay",
        Refuse = "refuse",
    }
}

/// Its fields have the names and meanings of those of `/connections`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub id: u64,
    pub client: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    pub service: Option<Name>,
    pub handling: Handling,
    pub reason: Reason,
    pub declared: Option<PortHandling>,
    pub observed: Option<Protocol>,
    pub detail: Option<Box<Detail>>,
    pub mismatch: bool,
    pub fault: Option<Fault>,
    pub action: Action,
    pub requests: u64,
    pub bytes_from: Sides<u64>,
    /// Whether every byte that could matter was there.
    pub complete: bool,
    #[serde(skip)]
    is_tunnel: bool,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mesh: Option<MeshOutcome>,
}

pub struct Replay {
    /// `None` once nothing more can be learnt.
    inspector: Option<Inspector>,
    decision: Decision,
    port: u16,
    /// Whether the client's first segment was a length, and just that many bytes.
    opens_with_frame: Option<bool>,
    /// They are kept only for another mesh.
    first_bytes: Option<FirstBytes>,
    pub outcome: Outcome,
}

impl Setting {
    pub fn decide(&self, to: Destination) -> Decision {
        decide(&self.overrides, Some(&self.catalog), to)
    }
}

impl Outcome {
    /// The name of what it has carried, if it has carried anything that tells.
    pub fn content(&self) -> Option<&'static str> {
        let is_lost = self.mismatch || self.handling == Handling::Opaque && self.fault.is_some();
        match self.observed {
            _ if self.is_tunnel => Some(TUNNEL),
            Some(protocol) if !(protocol.is_http() && is_lost) => Some(protocol.as_str()),
            _ => (self.complete
                && (is_lost || self.handling == Handling::Opaque)
                && self.bytes_from.client + self.bytes_from.server > 0)
                .then_some("unknown"),
        }
    }
}

impl Replay {
    pub fn new(setting: &Setting, decision: Decision, port: u16) -> Self {
        let outcome = Outcome {
            id: 1,
            client: None,
            destination: None,
            service: decision.service.clone(),
            handling: decision.handling.initial(),
            reason: decision.reason,
            declared: Some(decision.handling).filter(|it| *it != PortHandling::Sniff),
            observed: None,
            detail: None,
            mismatch: false,
            fault: None,
            action: Action::Relay,
            requests: 0,
            bytes_from: Sides::default(),
            complete: true,
            is_tunnel: false,
            notes: Vec::new(),
            mesh: None,
        };
        let inspector = Some(Inspector::new(
            decision.handling,
            setting.on_mismatch,
            &setting.limits,
        ));
        Self {
            inspector,
            decision,
            port,
            opens_with_frame: None,
            first_bytes: None,
            outcome,
        }
    }

    pub fn is_listening(&self) -> bool {
        self.inspector.is_some()
    }

    /// Whether the port is declared as HTTP, and the proxy would still be waiting for a request line.
    pub fn is_in_first_head(&self) -> bool {
        self.inspector.as_ref().and_then(Inspector::unfinished_head) == Some(0)
    }

    pub fn feed(&mut self, setting: &Setting, from: Side, bytes: &[u8]) {
        if setting.mesh.is_some() && !bytes.is_empty() {
            self.first_bytes
                .get_or_insert_with(|| FirstBytes::new(from, bytes));
        }
        if from == Side::Client {
            let is_frame =
                |(length, rest): (&_, &[u8])| u32::from_be_bytes(*length) as usize == rest.len();
            self.opens_with_frame
                .get_or_insert(bytes.split_first_chunk().is_some_and(is_frame));
        }
        // The proxy would stop reading here, and the capture cannot be made to.
        let is_full = |it: &Inspector| it.refusal().is_none() && !it.accepts(from, &setting.limits);
        if self.inspector.as_ref().is_some_and(is_full) {
            return self.give_up("too many requests are unanswered, so the rest was not followed");
        }
        self.tell(setting, |inspector, cx| inspector.feed(from, bytes, cx));
    }

    pub fn closed(&mut self, setting: &Setting, from: Side) {
        self.tell(setting, |inspector, cx| inspector.closed(from, cx));
    }

    pub fn give_up(&mut self, why: &str) {
        if self.inspector.take().is_some() {
            self.doubt(why);
        }
    }

    pub fn doubt(&mut self, why: &str) {
        self.outcome.complete = false;
        self.outcome.notes.push(why.to_owned());
    }

    /// Takes back what holds only of a connection's start, since these bytes were from its middle.
    pub fn retract(&mut self) {
        self.first_bytes = None;
        let it = &mut self.outcome;
        if it.observed.is_some_and(Protocol::is_http) && !it.mismatch {
            return;
        }
        // An HTTP/2 frame can pass for the header of a far longer Kafka request.
        if it.observed == Some(Protocol::Kafka) && self.opens_with_frame != Some(true) {
            (it.observed, it.detail) = (None, None);
        }
        if it.observed.is_none() || it.mismatch {
            it.handling = self.decision.handling.initial();
        }
        (it.mismatch, it.fault, it.action, self.inspector) = (false, None, Action::Relay, None);
    }

    pub fn finish(mut self, setting: &Setting) -> Outcome {
        self.tell(setting, Inspector::abandon);
        let Self {
            decision,
            port,
            mut outcome,
            first_bytes,
            ..
        } = self;
        let connection = Connection {
            service: outcome.service.as_ref(),
            port,
            destination: outcome.destination,
            first: first_bytes.as_ref(),
            is_http: outcome.is_tunnel || outcome.content().is_some_and(is_http),
        };
        let is_cluster_ip = outcome
            .destination
            .is_some_and(|to| setting.catalog.service_at(to.ip()).is_some());
        outcome.mesh = setting
            .mesh
            .as_ref()
            .map(|mesh| mesh.judge(&connection, is_cluster_ip));
        outcome.notes.extend(decision.warnings());
        outcome.notes.extend(
            outcome
                .mismatch
                .then(|| decision.mismatch_note(port, outcome.observed)),
        );
        outcome
            .notes
            .extend(outcome.fault.map(|fault| fault.explanation().to_owned()));
        outcome
    }

    fn tell(&mut self, setting: &Setting, step: impl FnOnce(&mut Inspector, &mut Context)) {
        let (Some(inspector), outcome) = (&mut self.inspector, &mut self.outcome) else {
            return;
        };
        let emit = &mut |event| match event {
            Event::Handling(handling) => outcome.handling = handling,
            Event::Observed(protocol) => outcome.observed = Some(protocol),
            Event::Detail(detail) => outcome.detail = Some(detail),
            Event::Mismatch => outcome.mismatch = true,
            Event::Refused(fault) | Event::Unobserved(fault) => outcome.fault = Some(fault),
            Event::Exchange(_) => outcome.requests += 1,
            Event::StaysHttp1 | Event::Message(..) | Event::CloseCode(_) => {}
        };
        let limits = &setting.limits;
        let now = Duration::ZERO;
        step(
            inspector,
            &mut Context {
                limits,
                now,
                describe_requests: false,
                emit,
            },
        );
        self.outcome.is_tunnel |= inspector.is_tunnel();
        if inspector.refusal().is_some() {
            self.outcome.action = Action::Refuse;
        }
        self.inspector.take_if(|it| it.is_blind());
    }
}
