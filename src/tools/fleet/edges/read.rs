//! Reads each sidecar's counters, and finds the pods behind the addresses of plaintext clients.

use std::{collections::HashMap, net::IpAddr, time::Instant};

use super::tally::{self, Peer, Tallies};
use crate::{
    core::{admin::Traffic, catalog::Name},
    kube::{Api, PODS},
    tools::{
        admin_client::AdminSession,
        cluster::{Cluster, Scope, api},
        fleet::{
            ask::{Answers, ask_sidecars},
            samples::Samples,
        },
    },
};

/// One sidecar's tallies at one time.
pub struct Reading {
    pub at: Instant,
    pub tallies: Tallies,
}

/// The pod that has an address.
pub struct ClientPod {
    pub name: Name,
    pub workload: Name,
}

pub type Clients = HashMap<IpAddr, ClientPod>;

pub async fn readings(api: &Api, cluster: &Cluster) -> Answers<Reading> {
    let ask = async |session: &mut AdminSession| {
        let samples = Samples::read(&session.text("/metrics").await?);
        let at = Instant::now();
        let traffic: Vec<Traffic> = session.json("/traffic").await?;
        let callers = session.json("/callers").await?;
        Ok(Reading {
            at,
            tallies: tally::tally(&samples, &traffic, &callers),
        })
    };
    ask_sidecars(api, cluster, ask).await
}

/// The pods of `cluster` by address. If a plaintext client is none of them, lists the pods of all
/// namespaces, where the user may do that.
pub async fn clients(
    api: &Api,
    scope: &Scope,
    cluster: &Cluster,
    readings: &Answers<Reading>,
) -> Clients {
    let known = by_address(cluster);
    let has_unknown_client = readings
        .values()
        .flatten()
        .flat_map(|reading| reading.tallies.keys())
        .any(|key| matches!(&key.peer, Peer::PlaintextClient(ip) if !known.contains_key(ip)));
    if has_unknown_client
        && !scope.all
        && let Ok(whole) = api::read(api, &[PODS], None).await
    {
        return by_address(&whole);
    }
    known
}

fn by_address(cluster: &Cluster) -> Clients {
    let mut clients = Clients::new();
    for pod in cluster.serving_pods() {
        for ip in &pod.ips {
            clients.insert(
                *ip,
                ClientPod {
                    name: pod.name.clone(),
                    workload: pod.workload(),
                },
            );
        }
    }
    clients
}
