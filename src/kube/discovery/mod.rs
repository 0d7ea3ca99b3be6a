//! Keeps a catalog in step with a live API server.

mod first_sync;
mod objects;
mod writer;

use std::{collections::BTreeSet, thread, time::Duration};

use first_sync::FirstSync;
use futures_util::future::select_all;
use tokio::{runtime, sync::oneshot};
use writer::CatalogWriter;

use super::{
    Access, Api, ApiError, Collection, GRPC_ROUTES, PODS, POLICIES, ROUTES, SERVICES, SLICES,
    reflector::reflect,
};
use crate::{core::catalog::Change, io::discovery::Discovery};

/// What to follow.
pub struct WatchScope {
    /// The namespaces to watch. An empty set means the whole cluster.
    pub namespaces: BTreeSet<String>,
    /// Whether to watch pods and their policies, which only mutual TLS needs.
    pub has_pods: bool,
    /// For how long access may be denied before the first sync. `None` sets no limit.
    pub denial_timeout: Option<Duration>,
}

/// Runs `work` with a connection and a thread of its own, so that a relist delays nothing else.
pub async fn on_own_thread(
    access: Access,
    work: impl AsyncFnOnce(Api) -> ApiError + Send + 'static,
) -> anyhow::Result<()> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (sender, outcome) = oneshot::channel();
    thread::Builder::new()
        .name("kubernetes".into())
        .spawn(move || {
            let ended = runtime.block_on(async {
                let api = Api::connect(&access).await?;
                Err(work(api).await.into())
            });
            let _ = sender.send(ended);
        })?;
    outcome.await?
}

/// Keeps `discovery` in step with `scope`, and calls `changed` once traffic can see a change.
///
/// Returns only if access stays denied before the first sync. Any later failure leaves the last
/// state in force.
pub async fn follow(
    api: &Api,
    scope: &WatchScope,
    discovery: &Discovery,
    changed: &dyn Fn(&Change),
) -> ApiError {
    let collections = scope.collections();
    let first_sync = FirstSync::new(&collections, discovery, changed);
    let reflectors = collections.into_iter().map(|collection| {
        let writer = CatalogWriter::new(
            api,
            collection.resource,
            discovery,
            changed,
            &first_sync,
            scope.denial_timeout,
        );
        Box::pin(reflect(api, collection, writer))
    });
    tokio::select! {
        (denial, ..) = select_all(reflectors) => denial,
        never = first_sync.limit_wait_for_optional() => never,
    }
}

impl WatchScope {
    fn collections(&self) -> Vec<Collection> {
        let mut resources = vec![SERVICES, SLICES, ROUTES, GRPC_ROUTES];
        if self.has_pods {
            resources.extend([PODS, POLICIES]);
        }
        let mut namespaces: Vec<_> = self.namespaces.iter().map(|name| Some(&**name)).collect();
        if namespaces.is_empty() {
            namespaces.push(None);
        }
        let each_in = |namespace| resources.iter().map(move |resource| resource.of(namespace));
        namespaces.into_iter().flat_map(each_in).collect()
    }
}
