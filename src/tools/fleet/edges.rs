//! `portwise edges`: who calls whom, and how it goes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io::{self, IsTerminal, Write},
    net::IpAddr,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::{
    ask, drawing,
    pods::{self, Pod},
    samples::Samples,
    tally::{self, Counts, MUTUAL_TLS, Peer, Tallies, Traits},
};
use crate::{
    core::{catalog::Name, model::named_enum},
    kube::Api,
    tools::{
        Scope,
        output::{self, PLAIN, RED, or_dash, tell},
        tap::AdminSession,
    },
};

/// An edge with a smaller share of successes is marked.
const LOWEST_SUCCESS: f64 = 0.99;

named_enum! {
    EdgesFormat {
        Table = "table",
        Json = "json",
        Dot = "dot",
        Mermaid = "mermaid",
    }
}

pub struct Settings {
    pub format: EdgesFormat,
    /// The time between the two readings that rates come from.
    pub interval: Duration,
    pub is_live: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub port: u16,
    pub handling: BTreeSet<String>,
    reason: BTreeSet<String>,
    observed: BTreeSet<String>,
    security: BTreeSet<String>,
    connections_per_second: f64,
    /// This and the rest are of the interval if that has had requests, and otherwise of all time.
    requests_per_second: Option<f64>,
    success_rate: Option<f64>,
    p50_seconds: Option<f64>,
    p99_seconds: Option<f64>,
    pub problems: Vec<&'static str>,
}

/// Each sidecar's tallies at one time.
type Readings = HashMap<Name, Reading>;

struct Reading {
    workload: Name,
    at: Instant,
    tallies: Tallies,
}

/// One edge, over all the pods of its workload.
#[derive(Default)]
struct Sum {
    traits: Traits,
    ever: Counts,
    lately: Counts,
    connection_rate: f64,
    request_rate: f64,
}

pub async fn run(api: &Api, scope: &Scope, settings: &Settings) -> Result<()> {
    let mut pods = pods::list(api, scope.in_cluster(api)).await?;
    ensure!(
        settings.is_live || pods.iter().any(|pod| pod.sidecar.is_some()),
        "no pod with a sidecar runs here; try -n or -A"
    );
    let mut began = Instant::now();
    let mut earlier = read(api, &pods).await.0;
    loop {
        sleep_until(began + settings.interval).await;
        began = Instant::now();
        let (later, unanswered) = read(api, &pods).await;
        let edges = compare(
            &earlier,
            &later,
            &name_clients(api, scope, &pods, &later).await,
        );
        print(&edges, settings)?;
        for message in &unanswered {
            tell(message);
        }
        if !settings.is_live {
            ensure!(!later.is_empty(), "no sidecar has answered");
            return Ok(());
        }
        earlier = later;
        pods = pods::list(api, scope.in_cluster(api)).await?;
    }
}

/// Also returns a line for each pod that does not answer.
async fn read(api: &Api, pods: &[Pod]) -> (Readings, Vec<String>) {
    let ask = async |session: &mut AdminSession| {
        let samples = Samples::read(&session.text("/metrics").await?);
        let at = Instant::now();
        let traffic: Vec<_> = session.json("/traffic").await?;
        // A sidecar of the first release has no such route.
        let callers = session.json("/callers").await.ok();
        Ok((at, tally::tally(&samples, &traffic, callers.as_ref())))
    };
    let mut readings = Readings::new();
    let mut unanswered = Vec::new();
    let take = |pod: &Pod, answer: Result<_>| match answer {
        Ok((at, tallies)) => {
            _ = readings.insert(
                pod.name.clone(),
                Reading {
                    workload: pod.workload.clone(),
                    at,
                    tallies,
                },
            )
        }
        Err(error) => unanswered.push(format!("pod {} is left out: {error:#}", pod.name)),
    };
    ask::each(api, pods, ask, take).await;
    (readings, unanswered)
}

/// The workloads behind the addresses of plaintext clients, from all namespaces if that is needed
/// and allowed.
async fn name_clients(
    api: &Api,
    scope: &Scope,
    pods: &[Pod],
    readings: &Readings,
) -> HashMap<IpAddr, Client> {
    let index = |pods: &[Pod]| -> HashMap<_, _> {
        let client = |pod: &Pod| Client {
            workload: pod.workload.clone(),
            has_answered: readings.contains_key(&pod.name),
        };
        pods.iter()
            .flat_map(|pod| pod.ips.iter().map(move |ip| (*ip, client(pod))))
            .collect()
    };
    let known = index(pods);
    let mut peers = readings.values().flat_map(|reading| reading.tallies.keys());
    let has_stranger =
        peers.any(|(peer, _)| matches!(peer, Peer::PlaintextClient(ip) if !known.contains_key(ip)));
    if scope.all || !has_stranger {
        return known;
    }
    pods::list(api, None).await.map_or(known, |all| index(&all))
}

struct Client {
    workload: Name,
    /// Whether its own sidecar has told of its calls.
    has_answered: bool,
}

fn compare(earlier: &Readings, later: &Readings, clients: &HashMap<IpAddr, Client>) -> Vec<Edge> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for (pod, reading) in later {
        let own = reading.workload.to_string();
        for (key @ (peer, port), tally) in &reading.tallies {
            let ends = match peer {
                Peer::Service(name) if name.is_empty() => (own.clone(), "(no Service)".to_owned()),
                Peer::Service(name) => (own.clone(), name.clone()),
                Peer::PlaintextClient(ip) => match clients.get(ip) {
                    Some(client) if client.has_answered => continue,
                    Some(client) => (client.workload.to_string(), own.clone()),
                    None => (ip.to_string(), own.clone()),
                },
            };
            let sum = sums.entry((ends, *port)).or_default();
            sum.traits.add(&tally.traits);
            sum.ever.add_since(&tally.counts, None);
            let Some(before) = earlier.get(pod) else {
                continue;
            };
            let mut lately = Counts::default();
            lately.add_since(
                &tally.counts,
                before.tallies.get(key).map(|tally| &tally.counts),
            );
            let seconds = (reading.at - before.at).as_secs_f64().max(f64::EPSILON);
            sum.connection_rate += lately.connections / seconds;
            sum.request_rate += lately.requests / seconds;
            sum.lately.add_since(&lately, None);
        }
    }
    sums.into_iter()
        .map(|(((from, to), port), sum)| Edge::new(from, to, port, sum))
        .collect()
}

impl Edge {
    fn new(from: String, to: String, port: u16, sum: Sum) -> Self {
        let Traits {
            handling,
            reason,
            observed,
            security,
            is_refused,
        } = sum.traits;
        let counts = if sum.lately.requests > 0. {
            sum.lately
        } else {
            sum.ever
        };
        let success_rate = (counts.requests > 0.).then(|| 1. - counts.failures / counts.requests);
        // What lies outside the cluster cannot have mutual TLS.
        let is_plaintext = security
            .iter()
            .any(|way| ![MUTUAL_TLS, "peer-unknown"].contains(&way.as_str()));
        let marks = [
            (is_refused, "refused"),
            (
                success_rate.is_some_and(|rate| rate < LOWEST_SUCCESS),
                "failing",
            ),
            (is_plaintext, "plaintext"),
        ];
        Self {
            from,
            to,
            port,
            handling,
            reason,
            observed,
            security,
            connections_per_second: sum.connection_rate,
            requests_per_second: success_rate.map(|_| sum.request_rate),
            success_rate,
            p50_seconds: counts.quantile(0.5),
            p99_seconds: counts.quantile(0.99),
            problems: marks
                .into_iter()
                .filter_map(|(holds, mark)| holds.then_some(mark))
                .collect(),
        }
    }

    fn cells(&self) -> [String; 12] {
        let milliseconds =
            |seconds: Option<f64>| or_dash(seconds.map(|seconds| format!("{}ms", seconds * 1e3)));
        [
            self.from.clone(),
            self.to.clone(),
            self.port.to_string(),
            output::list(&self.handling),
            output::list(&self.reason),
            output::list(&self.observed),
            output::list(&self.security),
            match self.requests_per_second {
                Some(rate) => format!("{rate:.1} req/s"),
                None => format!("{:.1} conn/s", self.connections_per_second),
            },
            or_dash(self.success_rate.map(|rate| format!("{:.1}%", rate * 100.))),
            milliseconds(self.p50_seconds),
            milliseconds(self.p99_seconds),
            output::list(&self.problems),
        ]
    }
}

fn print(edges: &[Edge], settings: &Settings) -> io::Result<()> {
    const HEADER: [&str; 12] = [
        "FROM", "TO", "PORT", "HANDLING", "REASON", "OBSERVED", "SECURITY", "RATE", "SUCCESS",
        "P50", "P99", "PROBLEMS",
    ];
    if settings.is_live && settings.format == EdgesFormat::Table {
        // A terminal is cleared, and elsewhere the tables follow each other.
        write!(
            io::stdout(),
            "{}",
            if io::stdout().is_terminal() {
                "\x1b[H\x1b[2J"
            } else {
                "\n"
            }
        )?;
        io::stdout().flush()?;
    }
    let out = &mut output::stdout();
    match settings.format {
        EdgesFormat::Json => writeln!(out, "{}", output::json(&edges, !settings.is_live)?)?,
        EdgesFormat::Dot => drawing::dot(out, edges)?,
        EdgesFormat::Mermaid => drawing::mermaid(out, edges)?,
        EdgesFormat::Table => {
            let rows = edges.iter().map(|edge| {
                (
                    if edge.problems.is_empty() { PLAIN } else { RED },
                    edge.cells(),
                )
            });
            output::table(out, HEADER, &rows.collect::<Vec<_>>())?;
        }
    }
    out.flush()
}
