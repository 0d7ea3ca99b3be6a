//! Turns two readings of every sidecar into edges with rates.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    read::{Clients, Reading},
    tally::{Counts, MUTUAL_TLS, Peer, TallyKey, Traits},
};
use crate::{
    core::catalog::Name,
    tools::{cluster::Cluster, fleet::ask::Answers},
};

/// An edge with a smaller share of successes is marked as failing.
const LOWEST_SUCCESS_RATE: f64 = 0.99;

/// The calls from one workload to one port of a Service or of another workload.
///
/// The success rate and the latencies are those of the interval if it had requests, and otherwise
/// those since the sidecars started.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub port: u16,
    pub handling: BTreeSet<String>,
    pub reason: BTreeSet<String>,
    pub observed: BTreeSet<String>,
    pub security: BTreeSet<String>,
    pub connections_per_second: f64,
    /// `None` if the edge has never had a request.
    pub requests_per_second: Option<f64>,
    pub success_rate: Option<f64>,
    pub p50_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub problems: Vec<&'static str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EdgeKey {
    from: String,
    to: String,
    port: u16,
}

/// One edge, summed over all the pods of its workload.
#[derive(Default)]
struct Sum {
    traits: Traits,
    since_start: Counts,
    in_interval: Counts,
    connection_rate: f64,
    request_rate: f64,
}

pub fn edges(
    cluster: &Cluster,
    clients: &Clients,
    earlier: &Answers<Reading>,
    later: &Answers<Reading>,
) -> Vec<Edge> {
    let mut sums = BTreeMap::<EdgeKey, Sum>::new();
    for pod in cluster.serving_pods() {
        let Some(Ok(reading)) = later.get(&pod.name) else {
            continue;
        };
        let workload = pod.workload();
        for (key, tally) in &reading.tallies {
            let Some(edge) = EdgeKey::new(&workload, key, clients, later) else {
                continue;
            };
            let sum = sums.entry(edge).or_default();
            sum.traits.add(&tally.traits);
            sum.since_start.add(&tally.counts);
            if let Some(Ok(before)) = earlier.get(&pod.name) {
                let growth = match before.tallies.get(key) {
                    Some(before) => tally.counts.since(&before.counts),
                    None => tally.counts.clone(),
                };
                let seconds = (reading.at - before.at).as_secs_f64().max(f64::EPSILON);
                sum.connection_rate += growth.connections / seconds;
                sum.request_rate += growth.requests / seconds;
                sum.in_interval.add(&growth);
            }
        }
    }
    sums.into_iter()
        .map(|(key, sum)| Edge::new(key, sum))
        .collect()
}

impl EdgeKey {
    /// The edge to which a tally of `workload` belongs. `None` for a plaintext client whose own
    /// sidecar has reported the same calls.
    fn new(
        workload: &Name,
        key: &TallyKey,
        clients: &Clients,
        readings: &Answers<Reading>,
    ) -> Option<Self> {
        let own = workload.to_string();
        let port = key.port;
        Some(match &key.peer {
            Peer::Service(name) if name.is_empty() => Self {
                from: own,
                to: "(no Service)".to_owned(),
                port,
            },
            Peer::Service(name) => Self {
                from: own,
                to: name.clone(),
                port,
            },
            Peer::PlaintextClient(ip) => {
                let from = match clients.get(ip) {
                    Some(client) if matches!(readings.get(&client.name), Some(Ok(_))) => {
                        return None;
                    }
                    Some(client) => client.workload.to_string(),
                    None => ip.to_string(),
                };
                Self {
                    from,
                    to: own,
                    port,
                }
            }
        })
    }
}

impl Edge {
    fn new(key: EdgeKey, sum: Sum) -> Self {
        let traits = sum.traits;
        let counts = if sum.in_interval.requests > 0. {
            sum.in_interval
        } else {
            sum.since_start
        };
        let success_rate = counts.success_rate();
        let mut problems = Vec::new();
        if traits.is_refused {
            problems.push("refused");
        }
        if matches!(success_rate, Some(rate) if rate < LOWEST_SUCCESS_RATE) {
            problems.push("failing");
        }
        // An unknown peer lies outside the cluster, and so cannot have mTLS.
        if traits
            .security
            .iter()
            .any(|security| security != MUTUAL_TLS && security != "peer-unknown")
        {
            problems.push("plaintext");
        }
        Self {
            from: key.from,
            to: key.to,
            port: key.port,
            handling: traits.handling,
            reason: traits.reason,
            observed: traits.observed,
            security: traits.security,
            connections_per_second: sum.connection_rate,
            requests_per_second: if counts.requests > 0. {
                Some(sum.request_rate)
            } else {
                None
            },
            success_rate,
            p50_seconds: counts.quantile(0.5),
            p99_seconds: counts.quantile(0.99),
            problems,
        }
    }
}
