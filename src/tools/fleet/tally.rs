//! What one sidecar has counted since its start, edge by edge.
//!
//! An edge from a meshed client is counted by that client. One from a plaintext client is counted by
//! the server, which knows only its connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::samples::{Sample, Samples};
use crate::core::{api::Callers, decide::advice::Traffic, route::is_server_failure};

/// The other end, as one sidecar sees it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// `NAMESPACE/NAME`, or empty for an address that no Service has.
    Service(String),
    PlaintextClient(IpAddr),
}

pub type Tallies = BTreeMap<(Peer, u16), Tally>;

#[derive(Clone, Default)]
pub struct Tally {
    pub traits: Traits,
    pub counts: Counts,
}

#[derive(Clone, Default)]
pub struct Traits {
    pub handling: BTreeSet<String>,
    pub reason: BTreeSet<String>,
    pub observed: BTreeSet<String>,
    /// `mtls`, or why not.
    pub security: BTreeSet<String>,
    pub is_refused: bool,
}

#[derive(Clone, Default)]
pub struct Counts {
    pub connections: f64,
    pub requests: f64,
    pub failures: f64,
    /// How many requests took no longer than each bound, in microseconds.
    pub buckets: BTreeMap<u64, f64>,
}

pub const MUTUAL_TLS: &str = "mtls";

pub fn tally(samples: &Samples, traffic: &[Traffic], callers: Option<&Callers>) -> Tallies {
    let mut tallies = Tallies::new();
    let mut each = |name, add: &dyn Fn(&mut Tally, &Sample)| {
        let outbound = samples
            .named(name)
            .iter()
            .filter(|sample| sample.label("direction") == "outbound");
        for sample in outbound.filter(|sample| sample.value > 0.) {
            if let Ok(port) = sample.label("port").parse() {
                add(
                    tallies
                        .entry((Peer::Service(sample.label("service").to_owned()), port))
                        .or_default(),
                    sample,
                );
            }
        }
    };
    each("connections_total", &|tally, sample| {
        tally.traits.add_decision(sample);
        tally.counts.connections += sample.value;
    });
    each("mesh_connections_total", &|tally, sample| {
        let why_not = Some(sample.label("plaintext_reason")).filter(|reason| !reason.is_empty());
        tally
            .traits
            .security
            .insert(why_not.unwrap_or(MUTUAL_TLS).to_owned());
    });
    each("mismatches_total", &|tally, sample| {
        tally
            .traits
            .observed
            .insert(sample.label("observed").to_owned());
        tally.traits.is_refused |= sample.label("action") == "refused";
    });
    each("connections_closed_total", &|tally, sample| {
        tally.traits.is_refused |= sample.label("cause") == "access-denied"
    });
    each("http_requests_total", &|tally, sample| {
        let grpc_status = sample.label("grpc_status").parse().ok();
        let has_failed = sample
            .label("status")
            .parse()
            .map_or(true, |status| is_server_failure(status, grpc_status));
        tally.counts.requests += sample.value;
        tally.counts.failures += if has_failed { sample.value } else { 0. };
    });
    each("http_request_duration_seconds_bucket", &|tally, sample| {
        let bound = sample.label("le").parse::<f64>().unwrap_or(f64::INFINITY);
        *tally
            .counts
            .buckets
            .entry((bound * 1e6).round() as u64)
            .or_default() += sample.value;
    });
    for Traffic {
        destination,
        carried,
        places,
        ..
    } in traffic
    {
        let names = places
            .iter()
            .map(|place| format!("{}/{}", place.namespace, place.name));
        for name in names.chain(places.is_empty().then(String::new)) {
            if let Some(tally) = tallies.get_mut(&(Peer::Service(name), destination.port())) {
                tally.traits.observed.extend(carried.keys().cloned());
            }
        }
    }
    for caller in callers.into_iter().flat_map(|callers| &callers.callers) {
        let Some(address) = caller.address else {
            continue;
        };
        let tally = tallies
            .entry((Peer::PlaintextClient(address), caller.port))
            .or_default();
        let port = caller.port.to_string();
        let is_its = |sample: &&Sample| {
            sample.label("direction") == "inbound" && sample.label("port") == port
        };
        for sample in samples.named("connections_total").iter().filter(is_its) {
            tally.traits.add_decision(sample);
        }
        tally.traits.security.insert("plaintext-client".to_owned());
        tally.traits.is_refused |= caller.denied > 0;
        tally.counts.connections += (caller.connections + caller.denied) as f64;
    }
    tallies
}

impl Traits {
    fn add_decision(&mut self, sample: &Sample) {
        if sample.label("handling") != "undecided" {
            self.handling.insert(sample.label("handling").to_owned());
        }
        self.reason.insert(sample.label("reason").to_owned());
    }

    pub fn add(&mut self, other: &Self) {
        self.handling.extend(other.handling.iter().cloned());
        self.reason.extend(other.reason.iter().cloned());
        self.observed.extend(other.observed.iter().cloned());
        self.security.extend(other.security.iter().cloned());
        self.is_refused |= other.is_refused;
    }
}

impl Counts {
    /// Adds what has come to `later` since `earlier`. A sidecar that has restarted counts from zero.
    pub fn add_since(&mut self, later: &Self, earlier: Option<&Self>) {
        let none = Self::default();
        let earlier = earlier
            .filter(|earlier| {
                earlier.requests <= later.requests && earlier.connections <= later.connections
            })
            .unwrap_or(&none);
        self.connections += later.connections - earlier.connections;
        self.requests += later.requests - earlier.requests;
        self.failures += later.failures - earlier.failures;
        for (bound, count) in &later.buckets {
            *self.buckets.entry(*bound).or_default() +=
                count - earlier.buckets.get(bound).unwrap_or(&0.);
        }
    }

    /// The lowest bound, in seconds, within which this share of the requests have ended.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let total = self
            .buckets
            .values()
            .copied()
            .reduce(f64::max)
            .filter(|total| *total > 0.)?;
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
