//! Keeps the catalog in step with the manifests.

use std::{io, sync::Weak, thread};

use tracing::{error, info, warn};

use super::{Forwarder, Shared};
use crate::{
    catalog::Catalog,
    decide::{Destination, Review, decide, review},
    discovery::Files,
    model::Target,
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
    for Forwarder { target, .. } in &shared.forwarders {
        let warnings = match target {
            &Target::Address(address) => {
                unused.remove(&address.port());
                decide(&shared.overrides, Some(&catalog), Destination::Address(address)).warnings()
            }
            Target::Service(service) => match catalog.service_port(service) {
                Ok(port) => {
                    let Review { endpoints, warnings, .. } =
                        review(&shared.overrides, &catalog, port);
                    unused.retain(|number, _| {
                        *number != port.number && endpoints.iter().all(|it| it.0.port() != *number)
                    });
                    warnings.into_iter().collect()
                }
                Err(cause) => vec![cause.to_string()],
            },
        };
        warnings.iter().for_each(|warning| warn!("{target}: {warning}"));
    }
    for port in unused.keys() {
        warn!(
            "the override for port {port} matches no forward; it takes the destination's port, not the listener's"
        );
    }
    shared.discovery.publish(catalog);
    shared.observatory.metrics.manifest_loads.inc();
}
