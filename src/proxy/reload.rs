//! Keeps the catalog in step with the manifests.

use std::{collections::BTreeSet, io, sync::Weak, thread};

use tracing::{error, info, warn};

use super::Shared;
use crate::{
    catalog::Catalog,
    decide::{Destination, decide},
    discovery::Files,
    model::{Reason, Target},
};

/// As much as the main thread has, which is enough for the deepest YAML that can be allowed.
const STACK_SIZE: usize = 8 << 20;

/// Watches on a thread of its own, so that a long parse delays neither traffic nor probes.
pub fn spawn(mut files: Files, shared: Weak<Shared>) -> io::Result<()> {
    let watch = move || {
        loop {
            thread::sleep(Files::POLL);
            let Some(shared) = shared.upgrade() else { return };
            let metrics = &shared.observatory.metrics;
            match files.reload() {
                None => {}
                Some(Ok(catalog)) => {
                    publish(&shared, catalog);
                    metrics.manifests_stale.set(0);
                    info!("manifests reloaded");
                }
                Some(Err(cause)) => {
                    error!("keeping the last good manifests: {cause:#}");
                    metrics.manifests_stale.set(1);
                    metrics.manifest_errors.inc();
                }
            }
        }
    };
    thread::Builder::new().name("manifests".into()).stack_size(STACK_SIZE).spawn(watch).map(drop)
}

/// Puts a catalog in force, and warns of what it means for the forwards.
pub fn publish(shared: &Shared, catalog: Catalog) {
    let mut unused = shared.overrides.clone();
    let mut warnings = BTreeSet::new();
    for forwarder in &shared.forwarders {
        let addresses = match &forwarder.target {
            Target::Address(address) => vec![*address],
            Target::Service(target) => match catalog.service_port(target) {
                Ok(port) => {
                    unused.remove(&port.number);
                    port.endpoints().into_keys().collect()
                }
                Err(cause) => {
                    warnings.insert(format!("{} has nowhere to go: {cause}", forwarder.listen));
                    Vec::new()
                }
            },
        };
        for address in addresses {
            unused.remove(&address.port());
            let decision = decide(&shared.overrides, Some(&catalog), Destination::Address(address));
            if decision.reason == Reason::Conflict {
                let about = decision.warnings().into_iter();
                warnings.extend(about.map(|warning| format!("{}: {warning}", forwarder.target)));
            }
        }
    }
    warnings.iter().for_each(|warning| warn!("{warning}"));
    for port in unused.keys() {
        warn!(
            "the override for port {port} matches no forward; it takes the destination's port, not the listener's"
        );
    }
    shared.discovery.publish(catalog);
    shared.observatory.metrics.manifest_loads.inc();
}
