//! `/traffic`: what each destination has carried, beside what is declared for it now.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::{
    decide::{Destination, advice::Traffic, decide, places},
    proxy::Shared,
};

pub fn list(shared: &Shared) -> Vec<Traffic> {
    let (records, forgotten) = shared.observatory.connections_and_forgotten();
    let (whole, answers) =
        (shared.discovery.catalog(), shared.subscriptions.as_ref().map(|it| it.answers()));
    let describe = |destination: SocketAddr| {
        let own = answers.iter().flatten().find(|(ip, _)| *ip == destination.ip());
        let catalog = own.map(|(_, catalog)| &**catalog).or(whole.as_deref());
        let to = Destination::Address(destination);
        let decision = decide(&shared.overrides, catalog, to);
        Traffic {
            destination,
            handling: decision.handling,
            reason: decision.reason,
            carried: BTreeMap::new(),
            other_before: forgotten.contains(&destination.port()),
            places: catalog.map(|catalog| places(catalog, to)).unwrap_or_default(),
        }
    };
    let mut all = BTreeMap::new();
    for record in records {
        let (destination, Some(content)) = (record.route.destination, record.content()) else {
            continue;
        };
        let traffic = all.entry(destination).or_insert_with(|| describe(destination));
        *traffic.carried.entry(content.name().to_owned()).or_default() += 1;
    }
    all.into_values().collect()
}
