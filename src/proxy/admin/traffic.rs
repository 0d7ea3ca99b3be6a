//! `/traffic`: what each destination has carried, beside what is declared for it now.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::{
    core::{
        admin::Traffic,
        decide::{Destination, decide, places},
    },
    proxy::outbound::Outbound,
};

/// One element for each destination that has carried anything, in either direction.
pub fn list(outbound: &Outbound) -> Vec<Traffic> {
    let Outbound {
        overrides,
        resolver,
        telemetry,
        ..
    } = outbound;
    let (records, forgotten) = telemetry.connections_and_forgotten();
    let describe = |destination: SocketAddr| {
        let catalog = resolver.cached(destination.ip());
        let to = Destination::Address(destination);
        let decision = decide(overrides, catalog.as_deref(), to);
        Traffic {
            destination,
            handling: decision.handling,
            reason: decision.reason,
            carried: BTreeMap::new(),
            other_before: forgotten.ports.contains(&destination.port()),
            places: match &catalog {
                Some(catalog) => places(catalog, to),
                None => Vec::new(),
            },
        }
    };
    let mut by_destination = BTreeMap::new();
    let mut add = |destination, protocol: &str, count| {
        let traffic = by_destination
            .entry(destination)
            .or_insert_with(|| describe(destination));
        *traffic.carried.entry(protocol.to_owned()).or_default() += count;
    };
    for record in &records {
        if let Some(content) = record.content() {
            add(record.info.destination, content.name(), 1);
        }
    }
    for (&(destination, protocol), &count) in &forgotten.counts {
        add(destination, protocol, count);
    }
    by_destination.into_values().collect()
}
