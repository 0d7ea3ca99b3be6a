//! What one sidecar has counted since its start, edge by edge.
//!
//! An edge from a meshed client is counted by that client. An edge from a plaintext client is
//! counted by the server, which knows only its connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{
    core::{
        admin::{CallerRow, Callers, Traffic},
        route::is_server_failure,
    },
    tools::fleet::samples::{Sample, Samples},
};

pub const MUTUAL_TLS: &str = "mtls";

/// Adds one outbound series of a metric to its edge's tally.
type AddSample = fn(&mut Tally, &Sample);

const OUTBOUND_METRICS: [(&str, AddSample); 6] = [
    ("connections_total", Tally::add_connections),
    ("mesh_connections_total", Tally::add_security),
    ("mismatches_total", Tally::add_mismatches),
    ("connections_closed_total", Tally::add_closes),
    ("http_requests_total", Tally::add_requests),
    ("http_request_duration_seconds_bucket", Tally::add_bucket),
];

pub type Tallies = BTreeMap<TallyKey, Tally>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct TallyKey {
    pub peer: Peer,
    /// The server's port.
    pub port: u16,
}

/// The other end of an edge, as one sidecar sees it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// `NAMESPACE/NAME`, or empty for an address that no Service has.
    Service(String),
    PlaintextClient(IpAddr),
}

#[derive(Default)]
pub struct Tally {
    pub traits: Traits,
    pub counts: Counts,
}

/// Every value that an edge's connections have had.
#[derive(Default)]
pub struct Traits {
    pub handling: BTreeSet<String>,
    pub reason: BTreeSet<String>,
    pub observed: BTreeSet<String>,
    /// [`MUTUAL_TLS`], or the reason for plaintext.
    pub security: BTreeSet<String>,
    pub is_refused: bool,
}

#[derive(Clone, Default)]
pub struct Counts {
    pub connections: f64,
    pub requests: f64,
    failures: f64,
    /// How many requests took no longer than each bound, in microseconds. `u64::MAX` is `+Inf`.
    buckets: BTreeMap<u64, f64>,
}

pub fn tally(samples: &Samples, traffic: &[Traffic], callers: &Callers) -> Tallies {
    let mut tallies = Tallies::new();
    for (metric, add) in OUTBOUND_METRICS {
        for sample in samples.named(metric) {
            if sample.label("direction") == "outbound"
                && sample.value > 0.
                && let Ok(port) = sample.label("port").parse()
            {
                let peer = Peer::Service(sample.label("service").to_owned());
                add(tallies.entry(TallyKey { peer, port }).or_default(), sample);
            }
        }
    }
    for traffic in traffic {
        add_observed(&mut tallies, traffic);
    }
    for caller in &callers.callers {
        if let Some(address) = caller.address {
            let key = TallyKey {
                peer: Peer::PlaintextClient(address),
                port: caller.port,
            };
            tallies
                .entry(key)
                .or_default()
                .add_plaintext_caller(caller, samples);
        }
    }
    tallies
}

/// Adds the protocols that a destination has carried to the edges of its Services.
fn add_observed(tallies: &mut Tallies, traffic: &Traffic) {
    let mut services: Vec<_> = traffic
        .places
        .iter()
        .map(|place| format!("{}/{}", place.namespace, place.name))
        .collect();
    if services.is_empty() {
        services.push(String::new());
    }
    for service in services {
        let key = TallyKey {
            peer: Peer::Service(service),
            port: traffic.destination.port(),
        };
        if let Some(tally) = tallies.get_mut(&key) {
            tally
                .traits
                .observed
                .extend(traffic.carried.keys().cloned());
        }
    }
}

impl Tally {
    fn add_connections(&mut self, sample: &Sample) {
        self.traits.add_decision(sample);
        self.counts.connections += sample.value;
    }

    fn add_security(&mut self, sample: &Sample) {
        let security = match sample.label("plaintext_reason") {
            "" => MUTUAL_TLS,
            reason => reason,
        };
        self.traits.security.insert(security.to_owned());
    }

    fn add_mismatches(&mut self, sample: &Sample) {
        self.traits
            .observed
            .insert(sample.label("observed").to_owned());
        self.traits.is_refused |= sample.label("action") == "refused";
    }

    fn add_closes(&mut self, sample: &Sample) {
        self.traits.is_refused |= sample.label("cause") == "access-denied";
    }

    fn add_requests(&mut self, sample: &Sample) {
        let has_failed = match sample.label("status").parse() {
            Ok(status) => is_server_failure(status, sample.label("grpc_status").parse().ok()),
            // The request got no response.
            Err(_) => true,
        };
        self.counts.requests += sample.value;
        if has_failed {
            self.counts.failures += sample.value;
        }
    }

    fn add_bucket(&mut self, sample: &Sample) {
        let seconds = sample.label("le").parse().unwrap_or(f64::INFINITY);
        let bound = (seconds * 1e6).round() as u64;
        *self.counts.buckets.entry(bound).or_default() += sample.value;
    }

    fn add_plaintext_caller(&mut self, caller: &CallerRow, samples: &Samples) {
        let port = caller.port.to_string();
        for sample in samples.named("connections_total") {
            if sample.label("direction") == "inbound" && sample.label("port") == port {
                self.traits.add_decision(sample);
            }
        }
        self.traits.security.insert("plaintext-client".to_owned());
        self.traits.is_refused |= caller.denied > 0;
        self.counts.connections += caller.connections.saturating_add(caller.denied) as f64;
    }
}

impl Traits {
    pub fn add(&mut self, other: &Self) {
        self.handling.extend(other.handling.iter().cloned());
        self.reason.extend(other.reason.iter().cloned());
        self.observed.extend(other.observed.iter().cloned());
        self.security.extend(other.security.iter().cloned());
        self.is_refused |= other.is_refused;
    }

    fn add_decision(&mut self, sample: &Sample) {
        if sample.label("handling") != "undecided" {
            self.handling.insert(sample.label("handling").to_owned());
        }
        self.reason.insert(sample.label("reason").to_owned());
    }
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.connections += other.connections;
        self.requests += other.requests;
        self.failures += other.failures;
        for (bound, count) in &other.buckets {
            *self.buckets.entry(*bound).or_default() += count;
        }
    }

    /// What has been counted since `earlier`. A sidecar that has restarted counts from zero.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut growth = self.clone();
        let has_restarted =
            self.requests < earlier.requests || self.connections < earlier.connections;
        if has_restarted {
            return growth;
        }
        growth.connections -= earlier.connections;
        growth.requests -= earlier.requests;
        growth.failures -= earlier.failures;
        for (bound, count) in &mut growth.buckets {
            *count -= earlier.buckets.get(bound).unwrap_or(&0.);
        }
        growth
    }

    pub fn success_rate(&self) -> Option<f64> {
        if self.requests <= 0. {
            return None;
        }
        Some(1. - self.failures / self.requests)
    }

    /// The lowest bound, in seconds, within which this share of the requests has ended.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let total = self.buckets.values().copied().fold(0., f64::max);
        if total <= 0. {
            return None;
        }
        let (bound, _) = self
            .buckets
            .iter()
            .find(|(_, count)| **count >= total * share)?;
        // The last bucket has no bound, so the one before it stands in.
        let longest = self
            .buckets
            .keys()
            .rfind(|bound| **bound < u64::MAX)
            .unwrap_or(bound);
        Some(*bound.min(longest) as f64 / 1e6)
    }
}
