//! Keeps a catalog in step with a live API server.

use std::{
    cell::Cell,
    collections::BTreeSet,
    convert::Infallible,
    future::pending,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::select_all;
use tokio::{runtime, sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

use super::{
    Access, Api, ApiError, Collection, GRPC_ROUTES, PODS, POLICIES, ROUTES, Resource, SERVICES,
    SLICES,
    reflector::Reflector,
    watch::{ObjectEvent, Watch, WatchEvent},
};
use crate::{
    core::catalog::Change,
    io::{
        backoff::Backoff,
        discovery::{Discovery, health::Freshness},
    },
};

/// How often an optional resource that is missing or forbidden is asked for again.
const OPTIONAL_POLL: Duration = Duration::from_secs(10);
/// Once the rest has synced, the first sync goes ahead without an optional resource that has
/// brought nothing for this long.
const OPTIONAL_GRACE: Duration = Duration::from_secs(10);
/// How many such periods it waits for one that is slow, but does bring objects.
const MAX_OPTIONAL_GRACES: u32 = 6;
/// For how long the CRD must be gone before the policies are forgotten. One stray 404 opens no pod.
const REMOVAL_GRACE: Duration = Duration::from_secs(25);
/// How often access is tried again before the first sync. A new role takes a moment to count.
const DENIAL_POLL: Duration = Duration::from_secs(1);

/// What to follow.
pub struct WatchScope {
    /// All, if there are none.
    pub namespaces: BTreeSet<String>,
    /// Pods and their policies are needed for mutual TLS only.
    pub has_pods: bool,
    /// For how long access may be denied before the first sync, if not for ever.
    pub denial_timeout: Option<Duration>,
}

/// What the followers of all collections share.
struct Followers<'a> {
    api: &'a Api,
    scope: &'a WatchScope,
    discovery: &'a Discovery,
    changed: &'a dyn Fn(&Change),
    /// The collections that the first sync still waits for.
    unsynced: Cell<usize>,
    /// Those of them that are required.
    unsynced_required: Cell<usize>,
    /// Cancelled when the last required one has synced.
    required_synced: CancellationToken,
    /// Whether an optional one has listed an object lately.
    has_optional_progress: Cell<bool>,
}

/// Follows one collection.
struct Follower<'a> {
    all: &'a Followers<'a>,
    resource: Resource,
    watch: Watch,
    reflector: Reflector,
    freshness: Freshness,
    backoff: Backoff,
    state: FollowerState,
    is_synced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FollowerState {
    Starting,
    Watching {
        since: Instant,
    },
    Failing,
    /// Before the first sync.
    Denied {
        since: Instant,
    },
    /// The resource is optional, and the API server answers with this status.
    Unavailable {
        status: u16,
    },
    /// The policies' CRD is missing.
    Uninstalled {
        since: Instant,
    },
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
/// It ends only if access stays denied before the first sync. Any later failure leaves the last
/// state in force.
pub async fn follow(
    api: &Api,
    scope: &WatchScope,
    discovery: &Discovery,
    changed: &dyn Fn(&Change),
) -> ApiError {
    let collections = scope.collections();
    let required = collections
        .iter()
        .filter(|collection| !collection.resource.is_optional());
    let all = Followers {
        api,
        scope,
        discovery,
        changed,
        unsynced: Cell::new(collections.len()),
        unsynced_required: Cell::new(required.count()),
        required_synced: CancellationToken::new(),
        has_optional_progress: Cell::new(false),
    };
    let run = |collection| Box::pin(Follower::new(api, collection, &all).run());
    tokio::select! {
        (Err(error), ..) = select_all(collections.into_iter().map(run)) => error,
        never = all.limit_wait_for_optional() => never,
    }
}

impl Followers<'_> {
    /// Keeps an optional resource from holding up the first sync, however it fails.
    async fn limit_wait_for_optional(&self) -> ! {
        self.required_synced.cancelled().await;
        for _ in 0..MAX_OPTIONAL_GRACES {
            self.has_optional_progress.set(false);
            sleep(OPTIONAL_GRACE).await;
            if !self.has_optional_progress.get() {
                break;
            }
        }
        if !self.is_open() {
            warn!("going on without {}s until they can be read", ROUTES.kind);
            self.open();
        }
        pending().await
    }

    fn is_open(&self) -> bool {
        self.discovery.catalog().is_some()
    }

    /// Lets traffic see the catalog.
    fn open(&self) {
        self.discovery.open();
        (self.changed)(&Change::default());
        info!("synced with the API server");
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

impl<'a> Follower<'a> {
    fn new(api: &Api, collection: Collection, all: &'a Followers<'a>) -> Self {
        let resource = collection.resource;
        Self {
            all,
            resource,
            watch: Watch::new(api, collection),
            reflector: Reflector::new(resource.kind),
            freshness: all.discovery.health.add_stream(),
            backoff: Backoff::default(),
            state: FollowerState::Starting,
            is_synced: false,
        }
    }

    async fn run(mut self) -> Result<Infallible, ApiError> {
        loop {
            let is_rest_synced = self.all.required_synced.is_cancelled();
            match self.watch.next().await {
                Ok(WatchEvent::Object(event)) => self.reflect(event),
                Ok(WatchEvent::Alive) => self.note_alive(),
                Err(error) if self.resource.is_optional() && !is_rest_synced => {
                    self.await_rest(&error).await;
                }
                Err(error) => self.recover(error).await?,
            }
        }
    }

    fn reflect(&mut self, event: ObjectEvent) {
        match event {
            ObjectEvent::InitDone => {
                self.all.discovery.health.syncs.inc();
                self.freshness.heard();
            }
            ObjectEvent::InitApply(_) if self.resource.is_optional() => {
                self.all.has_optional_progress.set(true);
            }
            _ => {}
        }
        let change = self.reflector.apply(event);
        self.publish(&change);
    }

    fn publish(&self, change: &Change) {
        if !change.is_empty() {
            self.all.discovery.apply(change);
            self.all.discovery.health.updates.inc();
            (self.all.changed)(change);
        }
    }

    fn note_alive(&mut self) {
        self.freshness.heard();
        let plural = self.resource.plural;
        match self.state {
            FollowerState::Watching { .. } => return,
            FollowerState::Starting => {}
            FollowerState::Failing | FollowerState::Denied { .. } => {
                info!("watching {plural} again")
            }
            FollowerState::Unavailable { .. } | FollowerState::Uninstalled { .. } => {
                info!("watching {plural}, which can now be read")
            }
        }
        self.set_current(true);
        self.state = FollowerState::Watching {
            since: Instant::now(),
        };
        // Only an open watch shows that both permissions are there.
        self.mark_synced();
    }

    /// Says that the first sync need not wait for this collection.
    fn mark_synced(&mut self) {
        if self.is_synced {
            return;
        }
        self.is_synced = true;
        let Followers {
            unsynced,
            unsynced_required,
            required_synced,
            ..
        } = self.all;
        if !self.resource.is_optional() {
            unsynced_required.update(|count| count - 1);
        }
        if unsynced_required.get() == 0 {
            required_synced.cancel();
        }
        unsynced.update(|count| count - 1);
        if unsynced.get() == 0 && !self.all.is_open() {
            self.all.open();
        }
    }

    /// Puts off judging an optional resource. While the required ones fail too, the fault is the
    /// server's, and to go on without it would serve traffic that lacks its routes.
    async fn await_rest(&mut self, error: &ApiError) {
        debug!("{error}");
        self.all.required_synced.cancelled().await;
    }

    /// Reports a failure, and waits until the next attempt is due.
    async fn recover(&mut self, error: ApiError) -> Result<(), ApiError> {
        if let FollowerState::Watching { since } = self.state {
            self.backoff.reset_if_sound(since);
        }
        if self.resource == POLICIES && self.all.api.lacks_crd(&error).await {
            self.do_without_policies();
            sleep(OPTIONAL_POLL).await;
            return Ok(());
        }
        self.set_current(false);
        match error.status() {
            Some(status @ (403 | 404)) if self.resource.is_optional() => {
                self.do_without(&error, status);
                sleep(OPTIONAL_POLL).await;
            }
            Some(401 | 403) if !self.resource.is_optional() && !self.all.is_open() => {
                self.note_denial(error)?;
                sleep(DENIAL_POLL).await;
            }
            Some(410) => {
                info!("listing again: {error}");
                if matches!(self.state, FollowerState::Watching { .. }) {
                    self.state = FollowerState::Starting;
                }
                self.backoff.pause().await;
            }
            _ => {
                self.note_failure(&error);
                self.backoff.pause().await;
            }
        }
        Ok(())
    }

    /// Goes on without an optional resource. What was known stays, unless the resource is gone.
    fn do_without(&mut self, error: &ApiError, status: u16) {
        let state = FollowerState::Unavailable { status };
        if !error.is_denial() {
            let change = self.reflector.clear();
            self.publish(&change);
        } else if self.state != state {
            warn!(
                "{error}; {}s are not followed until that is allowed",
                self.resource.kind
            );
        }
        self.state = state;
        self.watch.list_again();
        self.freshness.heard();
        self.mark_synced();
    }

    fn do_without_policies(&mut self) {
        let since = match self.state {
            FollowerState::Uninstalled { since } => since,
            _ => Instant::now(),
        };
        self.state = FollowerState::Uninstalled { since };
        if since.elapsed() >= REMOVAL_GRACE {
            let change = self.reflector.clear();
            self.publish(&change);
        }
        self.set_current(self.reflector.is_empty());
        self.watch.list_again();
        self.freshness.heard();
        self.mark_synced();
    }

    fn set_current(&self, is_current: bool) {
        if self.resource == POLICIES {
            self.all.discovery.set_current_policies(is_current);
        }
    }

    /// Fails once access has been denied for too long.
    fn note_denial(&mut self, error: ApiError) -> Result<(), ApiError> {
        self.all.discovery.health.errors.inc();
        let FollowerState::Denied { since } = self.state else {
            error!("{error}; trying again");
            self.state = FollowerState::Denied {
                since: Instant::now(),
            };
            return Ok(());
        };
        match self.all.scope.denial_timeout {
            Some(timeout) if since.elapsed() >= timeout => Err(error),
            _ => Ok(()),
        }
    }

    fn note_failure(&mut self, error: &ApiError) {
        self.all.discovery.health.errors.inc();
        self.state = FollowerState::Failing;
        if error.is_denial() {
            error!("{error}");
        } else {
            warn!("{error}");
        }
    }
}
