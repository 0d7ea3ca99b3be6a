//! What a report says of a connection's legs: how they are protected, and where they lead.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use tracing::warn;

use super::{
    Report,
    series::Value::{self, Text, Word},
    tap::Happening,
};
use crate::model::{Balancing, DenialCause, Protection, Side, Unserved};

/// What only some connections have.
#[derive(Clone, Default)]
pub struct Hops {
    pub balancing: Option<Balancing>,
    /// The latest that the proxy chose.
    pub endpoint: Option<SocketAddr>,
    pub tls: Option<Tls>,
    /// The client, as a PROXY header named it.
    pub origin: Option<SocketAddr>,
    /// The latest of the proxy's own answers.
    pub denial: Option<Box<str>>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tls {
    pub terminated: bool,
    pub originated: bool,
}

#[derive(Default)]
pub(super) struct Balanced {
    /// That of the request in hand.
    pub endpoint: Option<SocketAddr>,
    /// The counters of the Service ports that the connection has used.
    backends: BTreeMap<Arc<str>, Counter>,
}

impl Report<'_> {
    pub fn balancing(&mut self, balancing: Balancing) {
        self.note(|hops| hops.balancing = Some(balancing));
        self.observatory.metrics.balancing.get(&self.subject, [Word(balancing.as_str())]).inc();
    }

    /// A leg to or from another pod has been made.
    pub fn hop(&mut self, protection: &Protection) {
        let labels = match protection {
            Protection::Mutual(identity) => [Text(identity.clone()), Value::EMPTY],
            Protection::Plain(why) => [Value::EMPTY, Word(why.as_str())],
        };
        self.observatory.metrics.hops.get(&self.subject, labels).inc();
        self.protection(Some(protection));
    }

    /// The next bytes take a leg that is protected so.
    pub fn protection(&mut self, protection: Option<&Protection>) {
        let Some(protection) = protection else { return };
        let was = self.record.state().protection.replace(protection.clone());
        if was.as_ref() != Some(protection) {
            self.tap(|| Happening::Peer(protection.clone()));
        }
    }

    pub fn tls(&mut self, with: Side) {
        self.note(|hops| {
            let tls = hops.tls.get_or_insert_default();
            *(if with == Side::Client { &mut tls.terminated } else { &mut tls.originated }) = true;
        });
    }

    pub fn origin(&mut self, origin: SocketAddr) {
        self.note(|hops| hops.origin = Some(origin));
    }

    /// Where the next bytes go, or the request that is reported next has gone.
    pub fn endpoint(&mut self, endpoint: Option<SocketAddr>) {
        if std::mem::replace(&mut self.balanced.get_or_insert_default().endpoint, endpoint)
            != endpoint
            && endpoint.is_some()
        {
            self.note(|hops| hops.endpoint = endpoint);
        }
    }

    /// Counts a request that is sent to this Service port.
    pub fn routed(&mut self, backend: &Arc<str>) {
        let backends = &mut self.balanced.get_or_insert_default().backends;
        if let Some(counter) = backends.get(backend) {
            counter.inc();
            return;
        }
        let counter = self.observatory.metrics.routed.get(&self.subject, [Text(backend.clone())]);
        counter.inc();
        backends.insert(backend.clone(), counter);
    }

    /// Counts a request that the proxy answers itself.
    pub fn denied(&mut self, cause: DenialCause, why: &str) {
        self.endpoint(None);
        self.note(|hops| hops.denial = Some(why.into()));
        self.observatory.metrics.denied.get(&self.subject, [Word(cause.as_str())]).inc();
        if self.observatory.may_warn() {
            warn!(id = self.record.id, destination = %self.route().destination, %cause, "{why}");
        }
    }

    pub fn ejected(&mut self, failure: &Unserved) {
        let Unserved { cause, why, .. } = failure;
        self.observatory.metrics.set_aside.get(&self.subject, [Word(cause.as_str())]).inc();
        if self.observatory.may_warn() {
            warn!(id = self.record.id, %cause, "{why}; that endpoint is set aside");
        }
    }

    fn note(&self, change: impl FnOnce(&mut Hops)) {
        change(self.record.state().hops.get_or_insert_default());
    }
}
