//! Writes the status of AccessPolicies and routes, from one elected replica, and only where it
//! changes.

mod condition;
mod election;
mod policy;
mod policy_writer;
mod route;
mod route_writer;

use std::time::Duration;

use election::Election;
use policy_writer::PolicyWriter;
use route_writer::RouteWriter;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::{
    core::catalog::{Catalog, Change, Name, http_route::RouteKind},
    io::{backoff::Backoff, discovery::Discovery},
    kube::{Api, ApiError},
};

/// Changes that come within this long of each other are written as one.
const PAUSE: Duration = Duration::from_millis(500);
/// How often all is read afresh, to mend what others have overwritten.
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
                never = self.lead(|it| http.has_routes(it), async |end| http.write_until(end).await) => never,
                never = self.lead(|it| grpc.has_routes(it), async |end| grpc.write_until(end).await) => never,
            }
        }
    }

    /// Keeps the objects of one kind up to date, while there are any. Its CRD may be missing.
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
        while self
            .discovery
            .catalog()
            .is_none_or(|catalog| !is_wanted(&catalog))
        {
            sleep(PAUSE).await;
        }
    }
}

fn has_policies(catalog: &Catalog) -> bool {
    catalog.policies().next().is_some()
}

/// Passes on only an error that concerns more than one object, so that one which the API server
/// will not take does not hold up the others.
fn skip_object(error: ApiError) -> Result<(), ApiError> {
    match error.status() {
        Some(404) => {}
        Some(400 | 413 | 422) => warn!("{error}"),
        _ => return Err(error),
    }
    Ok(())
}
