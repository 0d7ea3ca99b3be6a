//! `/ports`: how a new connection to each known port would be handled, and why.

use std::{collections::BTreeSet, net::SocketAddr, num::NonZeroU16};

use crate::{
    core::{
        admin::{EndpointRow, PortRow},
        catalog::{Catalog, Name, ServicePort},
        decide::{Decider, Decision, Destination, ListenerTls, Overrides, decide, review},
        route::Routing,
    },
    proxy::outbound::{ForwardTarget, Outbound},
};

/// A forward that leads to a Service port.
struct ServiceForward<'a> {
    port: ServicePort<'a>,
    listen: SocketAddr,
    decider: Decider<'a>,
}

/// One row for each forward to an address or to an unknown Service, then one for each Service port.
/// A sidecar has one for each port of the addresses that it follows.
pub fn list<'a>(
    outbound: &'a Outbound,
    catalog: Option<&'a Catalog>,
) -> impl Iterator<Item = PortRow> {
    let overrides = &outbound.overrides;
    let mut rows = Vec::new();
    let mut forwards = Vec::new();
    for forwarder in &outbound.forwarders {
        let listen = forwarder.listen;
        match forwarder.target(overrides, catalog) {
            ForwardTarget::Service { port, .. } => {
                let decider = forwarder.port.decider(overrides);
                forwards.push(ServiceForward {
                    port,
                    listen,
                    decider,
                });
            }
            ForwardTarget::Address {
                address,
                decision,
                no_endpoint,
            } => {
                let port = NonZeroU16::new(address.port()).map(NonZeroU16::get);
                let mut row = bare_row(&forwarder.target, port, decision);
                row.warnings.extend(no_endpoint);
                row.listeners.push(listen);
                rows.push(row);
            }
        }
    }
    for (ip, catalog) in outbound.resolver.followed() {
        let numbers: BTreeSet<_> = catalog
            .ports_at(ip)
            .iter()
            .map(|port| port.number)
            .collect();
        for number in numbers {
            rows.push(address_row(
                overrides,
                &catalog,
                SocketAddr::new(ip, number),
            ));
        }
    }
    // A large catalog's rows are made as they are written.
    let ports = catalog
        .into_iter()
        .flat_map(|catalog| catalog.service_ports().map(move |port| (catalog, port)));
    let service_rows =
        ports.map(move |(catalog, port)| service_row(overrides, catalog, port, &forwards));
    rows.into_iter().chain(service_rows)
}

fn address_row(overrides: &Overrides, catalog: &Catalog, address: SocketAddr) -> PortRow {
    let decision = decide(overrides, Some(catalog), Destination::Address(address));
    let routing = catalog
        .port_at(address)
        .map(|port| Routing::of(overrides, catalog, port));
    PortRow {
        routing: routing.unwrap_or_default(),
        ..bare_row(&address, Some(address.port()), decision)
    }
}

fn service_row(
    overrides: &Overrides,
    catalog: &Catalog,
    port: ServicePort,
    forwards: &[ServiceForward],
) -> PortRow {
    let forwards = forwards.iter().filter(|forward| {
        forward.port.service == port.service && forward.port.number == port.number
    });
    // Where listeners differ, a route is in force on the one that terminates TLS.
    let mut deciders = forwards.clone().map(|forward| forward.decider);
    let decider = deciders.find(|decider| decider.tls != ListenerTls::Passthrough);
    let review = review(overrides, catalog, port);
    let endpoints = review
        .endpoints
        .into_iter()
        .map(|(address, ready, decision)| EndpointRow {
            address,
            ready,
            handling: decision.handling,
            reason: decision.reason,
        });
    let Name { name, namespace } = port.service;
    let target = format!("{name}.{namespace}:{}", port.number);
    PortRow {
        name: if port.name.is_empty() {
            None
        } else {
            Some(port.name.to_owned())
        },
        warnings: review.warnings.into_iter().collect(),
        listeners: forwards.map(|forward| forward.listen).collect(),
        cluster_ips: port.cluster_ips().into_iter().collect(),
        endpoints: endpoints.collect(),
        routing: Routing::behind(decider.unwrap_or(Decider::plain(overrides)), catalog, port),
        ..bare_row(&target, Some(port.number), review.decision)
    }
}

/// A row that has only what `decision` says.
fn bare_row(target: &impl ToString, port: Option<u16>, decision: Decision) -> PortRow {
    PortRow {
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
        routing: Routing::default(),
    }
}
