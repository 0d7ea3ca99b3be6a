//! Writes the status of AccessPolicies and routes, from one elected replica, and only where it
//! changes.

mod condition;
mod election;
mod pacing;
mod policy;
mod policy_writer;
mod route;
mod route_writer;

use std::time::Duration;

use election::Election;
use pacing::PAUSE;
use policy_writer::PolicyWriter;
use route_writer::RouteWriter;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::{
    core::catalog::{Catalog, Change, Name, http_route::RouteKind},
    io::{backoff::Backoff, discovery::Discovery},
    kube::{Api, ApiError},
};

/// How often all is read afresh, to restore what others have overwritten.
const RESYNC: Duration = Duration::from_secs(10 * 60);

pub struct StatusWriter<'a> {
    api: &'a Api,
    discovery: &'a Discovery,
    lease: Name,
    policies: PolicyWriter<'a>,
    routes: [RouteWriter<'a>; 2],
}

impl<'a> StatusWriter<'a> {
    pub fn new(api: &'a Api, discovery: &'a Discovery, lease: Name) -> Self {
        let policies = PolicyWriter::new(api, discovery);
        let routes =
            [RouteKind::Http, RouteKind::Grpc].map(|kind| RouteWriter::new(api, discovery, kind));
        Self {
            api,
            discovery,
            lease,
            policies,
            routes,
        }
    }

    /// Follows up a change that is in `catalog` already.
    pub fn changed(&self, catalog: &Catalog, change: &Change) {
        self.policies.changed(catalog, change);
        for writer in &self.routes {
            writer.changed(catalog, change);
        }
    }

    pub async fn run(&self) -> ! {
        // A cluster with no policy and no route needs no Lease, and no right to one.
        self.await_catalog(|catalog| has_policies(catalog) || catalog.has_routes())
            .await;
        let mut election = Election::new(self.api, &self.lease);
        let [http, grpc] = &self.routes;
        loop {
            election.win().await;
            tokio::select! {
                () = election.hold() => {}
                never = self.lead(has_policies, async |end| self.policies.write_until(end).await) => never,
                never = self.lead_routes(http) => never,
                never = self.lead_routes(grpc) => never,
            }
        }
    }

    async fn lead_routes(&self, writer: &RouteWriter<'_>) -> ! {
        self.lead(
            |catalog| writer.has_routes(catalog),
            async |end| writer.write_until(end).await,
        )
        .await
    }

    /// Keeps the objects of one kind up to date. It waits until there are any, since their CRD may
    /// be missing.
    async fn lead(
        &self,
        has_objects: impl Fn(&Catalog) -> bool,
        write_until: impl AsyncFn(Instant) -> Result<(), ApiError>,
    ) -> ! {
        let mut backoff = Backoff::default();
        loop {
            self.await_catalog(&has_objects).await;
            match write_until(Instant::now() + RESYNC).await {
                Ok(()) => backoff.reset(),
                Err(error) => warn!("{error}"),
            }
            backoff.pause().await;
        }
    }

    async fn await_catalog(&self, is_wanted: impl Fn(&Catalog) -> bool) {
        while !matches!(self.discovery.catalog(), Some(catalog) if is_wanted(&catalog)) {
            sleep(PAUSE).await;
        }
    }
}

fn has_policies(catalog: &Catalog) -> bool {
    catalog.policies().next().is_some()
}
