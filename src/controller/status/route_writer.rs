//! Writes the status of the routes of one kind.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    condition::{self, Finding},
    pacing::{PAUSE, skip_object},
    route::{findings, name_of, next_parents},
};
use crate::{
    core::{
        catalog::{
            Catalog, Change, Name, Object,
            http_route::{HttpRoute, RouteKind},
        },
        model::lock,
    },
    io::discovery::Discovery,
    kube::{Api, ApiError, Collection, GRPC_ROUTES, ROUTES},
};

/// How often one status is tried again at once, when someone else has written first.
const MAX_CONFLICTS: usize = 5;

pub struct RouteWriter<'a> {
    api: &'a Api,
    discovery: &'a Discovery,
    kind: RouteKind,
    /// The routes that a change may concern, each as it is now. A route that has left the catalog
    /// is `None`, and is here only if its status has been written.
    due: Mutex<BTreeMap<Name, Option<Arc<HttpRoute>>>>,
    /// What each status was last made from, so that most changes of endpoints cost no request.
    written: Mutex<HashMap<Name, Option<Basis>>>,
}

/// All that a route's status is made from.
#[derive(PartialEq)]
struct Basis {
    route: Arc<HttpRoute>,
    findings: Vec<Finding>,
}

impl<'a> RouteWriter<'a> {
    pub fn new(api: &'a Api, discovery: &'a Discovery, kind: RouteKind) -> Self {
        Self {
            api,
            discovery,
            kind,
            due: Mutex::default(),
            written: Mutex::default(),
        }
    }

    pub fn has_routes(&self, catalog: &Catalog) -> bool {
        catalog.has_routes_of(self.kind)
    }

    /// Follows up a change that is in `catalog` already.
    pub fn changed(&self, catalog: &Catalog, change: &Change) {
        let mut due = lock(&self.due);
        for object in &change.removed {
            match object {
                Object::Route(route) if route.kind != self.kind => {}
                Object::Route(route) if lock(&self.written).contains_key(&route.name) => {
                    due.insert(route.name.clone(), None);
                }
                Object::Route(route) => _ = due.remove(&route.name),
                _ => {}
            }
        }
        for object in change.removed.iter().chain(&change.added) {
            let services = match object {
                Object::Route(route) => {
                    route.parents.iter().map(|parent| &parent.service).collect()
                }
                Object::Service(service) => vec![&service.name],
                Object::Slice(slice) => Vec::from_iter(&slice.service),
                Object::Workload(_) | Object::Policy(_) => continue,
            };
            let routes = services
                .into_iter()
                .flat_map(|service| catalog.routes_naming(service));
            let routes = routes.filter(|route| route.kind == self.kind);
            due.extend(routes.map(|route| (route.name.clone(), Some(route.clone()))));
        }
    }

    /// Brings every route up to date, and then those that changes concern.
    pub async fn write_until(&self, end: Instant) -> Result<(), ApiError> {
        let catalog = self.discovery.catalog().unwrap_or_default();
        let mut all = HashMap::new();
        let mut stale = Vec::new();
        let note = |object: Value| {
            let name = name_of(&object);
            if next_parents(&object, self.kind, &catalog, "").is_some() {
                stale.push(name.clone());
            }
            all.insert(name, None);
        };
        self.api.list(&self.collection(None), note).await?;
        drop(catalog);
        *lock(&self.written) = all;
        for name in stale {
            self.write(&name).await.or_else(skip_object)?;
        }
        while Instant::now() < end {
            let due = mem::take(&mut *lock(&self.due));
            for (name, route) in due {
                self.follow(name, route).await?;
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }

    /// Writes a route's status, unless it would be made from the same basis as the last time.
    async fn follow(&self, name: Name, route: Option<Arc<HttpRoute>>) -> Result<(), ApiError> {
        // This thread also follows the cluster.
        tokio::task::coop::consume_budget().await;
        let catalog = self.discovery.catalog().unwrap_or_default();
        let basis = route.map(|route| {
            let findings = route
                .parents
                .iter()
                .flat_map(|parent| findings(&route, parent, &catalog));
            Basis {
                findings: findings.collect(),
                route,
            }
        });
        let earlier = lock(&self.written).remove(&name).flatten();
        let is_same = basis.is_some() && basis == earlier;
        if basis.is_some() {
            lock(&self.written).insert(name.clone(), basis);
        }
        if is_same {
            Ok(())
        } else {
            self.write(&name).await.or_else(skip_object)
        }
    }

    /// Writes `status.parents`. Other controllers write to the same list, so it is replaced only
    /// if it is still as it was read.
    async fn write(&self, name: &Name) -> Result<(), ApiError> {
        let collection = self.collection(Some(&name.namespace));
        let mut conflicts = 0;
        loop {
            let object: Value = self.api.get(&collection, &name.name).await?;
            let catalog = self.discovery.catalog().unwrap_or_default();
            let Some(parents) = next_parents(&object, self.kind, &catalog, &condition::now())
            else {
                return Ok(());
            };
            let version = &object["metadata"]["resourceVersion"];
            let change =
                json!({"metadata": {"resourceVersion": version}, "status": {"parents": parents}});
            match self
                .api
                .patch_status(&collection, &name.name, &change)
                .await
            {
                Err(error) if error.status() == Some(409) && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                outcome => return outcome,
            }
        }
    }

    fn collection(&self, namespace: Option<&str>) -> Collection {
        match self.kind {
            RouteKind::Http => ROUTES.of(namespace),
            RouteKind::Grpc => GRPC_ROUTES.of(namespace),
        }
    }
}
