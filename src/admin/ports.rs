//! `/ports`: how a new connection to each known port would be handled, and why.

use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use crate::{
    catalog::{Catalog, Name, ServicePort},
    decide::{Decision, Declaration, Destination, Review, decide, review},
    model::{PortHandling, PortRef, Reason, Target},
    proxy::Shared,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// In the form that `--forward` takes.
    target: String,
    service: Option<Name>,
    port: Option<u16>,
    name: Option<String>,
    handling: PortHandling,
    reason: Reason,
    declarations: Box<[Declaration]>,
    warnings: Vec<String>,
    listeners: Vec<SocketAddr>,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<IpAddr>,
    endpoints: Vec<EndpointRow>,
}

#[derive(Serialize)]
struct EndpointRow {
    address: SocketAddr,
    ready: bool,
    handling: PortHandling,
    reason: Reason,
}

/// One row for each forward to an address or to an unknown Service, then one for each Service port.
pub fn list(shared: &Shared) -> Vec<Row> {
    let snapshot = shared.discovery.catalog();
    let catalog = snapshot.as_deref();
    let for_address = |address| decide(&shared.overrides, catalog, Destination::Address(address));
    let (mut rows, mut forwarded) = (Vec::new(), Vec::new());
    for forwarder in &shared.forwarders {
        let mut row = match &forwarder.target {
            Target::Address(address) => {
                Row::new(&forwarder.target, Some(address.port()), for_address(*address))
            }
            Target::Service(target) => match catalog.map(|it| it.service_port(target)) {
                Some(Ok(port)) => {
                    forwarded.push((port, forwarder.listen));
                    continue;
                }
                unknown => {
                    let port =
                        if let PortRef::Number(number) = target.port { Some(number) } else { None };
                    let nowhere = SocketAddr::from(([0; 4], port.unwrap_or(0)));
                    let decision = decide(&shared.overrides, None, Destination::Address(nowhere));
                    let mut row = Row::new(&forwarder.target, port, decision);
                    row.warnings.extend(unknown.and_then(Result::err).map(|it| it.to_string()));
                    row
                }
            },
        };
        row.listeners.push(forwarder.listen);
        rows.push(row);
    }
    let Some(catalog) = catalog else { return rows };
    for port in catalog.service_ports() {
        let mut row = service_row(shared, catalog, port);
        let own = forwarded
            .iter()
            .filter(|(it, _)| (it.service, it.number) == (port.service, port.number));
        row.listeners.extend(own.map(|(_, listen)| *listen));
        rows.push(row);
    }
    rows
}

fn service_row(shared: &Shared, catalog: &Catalog, port: ServicePort) -> Row {
    let Review { decision, endpoints, warnings } = review(&shared.overrides, catalog, port);
    let Name { name, namespace } = port.service;
    let endpoint = |(address, ready, Decision { handling, reason, .. })| EndpointRow {
        address,
        ready,
        handling,
        reason,
    };
    Row {
        name: Some(port.name.to_owned()).filter(|name| !name.is_empty()),
        warnings: warnings.into_iter().collect(),
        cluster_ips: port.cluster_ips().into_iter().collect(),
        endpoints: endpoints.into_iter().map(endpoint).collect(),
        ..Row::new(&format_args!("{name}.{namespace}:{}", port.number), Some(port.number), decision)
    }
}

impl Row {
    fn new(target: &impl ToString, port: Option<u16>, decision: Decision) -> Self {
        Self {
            target: target.to_string(),
            warnings: decision.warnings(),
            service: decision.service,
            port,
            name: None,
            handling: decision.handling,
            reason: decision.reason,
            declarations: decision.declarations,
            listeners: Vec::new(),
            cluster_ips: Vec::new(),
            endpoints: Vec::new(),
        }
    }
}
