//! Takes in the changes to a catalog that the proxy keeps itself, from manifests or the API server.
//!
//! Each of those is followed on a thread of its own, so that a long parse or a relist delays
//! neither traffic nor probes.

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use tracing::warn;

use crate::{
    core::{
        catalog::{Catalog, Change},
        decide::{Overrides, review},
        model::lock,
        route::Routing,
    },
    io::discovery::Discovery,
    proxy::{
        lb::Key,
        outbound::{ForwardTarget, Forwarder, Outbound},
    },
};

/// The writing end of the proxy's own catalog.
pub struct LocalSource {
    pub discovery: Arc<Discovery>,
    pub(super) outbound: Arc<Outbound>,
    /// Whether any traffic is redirected, which can go to any port.
    pub(super) intercepts: bool,
    /// The warnings about the forwards that have been logged, and still hold.
    pub(super) warnings: Mutex<BTreeSet<String>>,
}

impl LocalSource {
    /// Puts what the manifests say in force.
    pub fn load_manifests(&self, change: &Change) {
        self.discovery.apply(change);
        self.changed(change);
        self.outbound.telemetry.metrics.manifest_loads.inc();
    }

    /// Follows up a change that is in the catalog already.
    pub fn changed(&self, change: &Change) {
        self.outbound.connector.authorizer.catalog_changed(change);
        self.refresh_balancers(change);
        self.log_new_warnings();
    }

    /// Brings the balancers that `change` has touched up to date, so that no worker has to.
    fn refresh_balancers(&self, change: &Change) {
        let Some(catalog) = self.discovery.catalog() else {
            return;
        };
        let outbound = &*self.outbound;
        // A forward may leave out its Service's namespace.
        let names = LazyCell::new(|| {
            let services = catalog.services_touched_by(change).into_iter();
            services
                .map(|service| &*service.name)
                .collect::<BTreeSet<_>>()
        });
        let addresses = LazyCell::new(|| catalog.touched_by(change));
        outbound.balancers.refresh(outbound, |key| match key {
            Key::Forward(index) => match outbound.forwarders[index].service() {
                Some(service) => names.contains(&*service.name),
                None => false,
            },
            Key::ClusterIp(address) => addresses.contains(&address.ip()),
        });
        // A forward is resolved before its first connection.
        for (index, forwarder) in outbound.forwarders.iter().enumerate() {
            if forwarder.service().is_some() {
                outbound
                    .balancers
                    .get(Key::Forward(index))
                    .snapshot(outbound);
            }
        }
    }

    /// Says what the catalog means for the forwards, unless that has been said.
    fn log_new_warnings(&self) {
        let mut logged = lock(&self.warnings);
        let Some(catalog) = self.discovery.catalog() else {
            return;
        };
        let Outbound {
            forwarders,
            overrides,
            ..
        } = &*self.outbound;
        let mut warnings = BTreeSet::new();
        let mut unused = if self.intercepts {
            Overrides::new()
        } else {
            overrides.clone()
        };
        for forwarder in forwarders {
            for warning in review_forward(forwarder, overrides, &catalog, &mut unused) {
                warnings.insert(format!("{}: {warning}", forwarder.target));
            }
        }
        warnings.extend(unused.keys().map(|port| format!(
            "the override for port {port} matches no forward; it takes the destination's port, not the listener's"
        )));
        for warning in warnings.difference(&logged) {
            warn!("{warning}");
        }
        *logged = warnings;
    }
}

/// Returns the warnings about one forward, and takes the overrides that it uses out of `unused`.
fn review_forward(
    forwarder: &Forwarder,
    overrides: &Overrides,
    catalog: &Catalog,
    unused: &mut Overrides,
) -> Vec<String> {
    let decider = forwarder.port.decider(overrides);
    let mut warnings = Vec::new();
    match forwarder.target(overrides, Some(catalog)) {
        ForwardTarget::Service { port, .. } => {
            let review = review(overrides, catalog, port);
            unused.remove(&port.number);
            for (address, ..) in &review.endpoints {
                unused.remove(&address.port());
            }
            warnings.extend(review.warnings);
            warnings.extend(Routing::behind(decider, catalog, port).warnings());
            warnings.extend(decider.why_unfit(&review.decision));
        }
        ForwardTarget::Address {
            address,
            decision,
            no_endpoint,
        } => {
            unused.remove(&address.port());
            warnings.extend(decision.warnings());
            warnings.extend(no_endpoint);
            warnings.extend(decider.why_unfit(&decision));
        }
    }
    warnings
}
