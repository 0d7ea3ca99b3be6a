//! Writes one collection into the catalog, and decides what each of its failures means.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tracing::{debug, error, info, warn};

use super::{first_sync::FirstSync, objects::CatalogObjects};
use crate::{
    core::catalog::{Change, Name, Object},
    io::discovery::{Discovery, health::Freshness},
    kube::{
        Api, ApiError, POLICIES, Resource,
        raw_object::RawObject,
        reflector::{Retry, Writer},
    },
};

/// How often an optional resource that is missing or forbidden is asked for again.
const OPTIONAL_POLL: Duration = Duration::from_secs(10);
/// For how long the CRD must be gone before the policies are forgotten. A single 404 opens no pod.
const REMOVAL_GRACE: Duration = Duration::from_secs(25);
/// How often access is tried again before the first sync. A new role takes a moment to count.
const DENIAL_POLL: Duration = Duration::from_secs(1);

/// Turns what the reflector brings into changes to the catalog.
pub struct CatalogWriter<'a> {
    api: &'a Api,
    resource: Resource,
    discovery: &'a Discovery,
    /// Called once traffic can see a change.
    changed: &'a dyn Fn(&Change),
    first_sync: &'a FirstSync<'a>,
    /// For how long access may be denied before the first sync. `None` sets no limit.
    denial_timeout: Option<Duration>,
    objects: CatalogObjects,
    freshness: Freshness,
    status: WatchStatus,
    /// Whether the first sync has stopped waiting for this collection.
    is_synced: bool,
    /// Whether the required collections had all synced when the present wait began.
    began_after_required: bool,
}

/// How the latest attempt to list or watch has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WatchStatus {
    /// A list is under way that no fault has caused.
    Listing,
    Watching,
    Failing,
    /// Access is denied, and the first sync waits for it.
    Denied {
        since: Instant,
    },
    /// The resource is optional, and the API server answers with this status code.
    Unavailable {
        code: u16,
    },
    /// The policies' CRD is missing.
    Uninstalled {
        since: Instant,
    },
}

impl<'a> CatalogWriter<'a> {
    pub fn new(
        api: &'a Api,
        resource: Resource,
        discovery: &'a Discovery,
        changed: &'a dyn Fn(&Change),
        first_sync: &'a FirstSync<'a>,
        denial_timeout: Option<Duration>,
    ) -> Self {
        Self {
            api,
            resource,
            discovery,
            changed,
            first_sync,
            denial_timeout,
            objects: CatalogObjects::new(resource.kind),
            freshness: discovery.health.add_stream(),
            status: WatchStatus::Listing,
            is_synced: false,
            began_after_required: false,
        }
    }

    fn publish(&self, change: &Change) {
        if !change.is_empty() {
            self.discovery.apply(change);
            self.discovery.health.updates.inc();
            (self.changed)(change);
        }
    }

    fn forget_all(&mut self) {
        let change = self.objects.replace_all(HashMap::new());
        self.publish(&change);
    }

    /// Notes that what is kept is as current as it can be, so that the first sync need not wait.
    fn mark_synced(&mut self) {
        self.freshness.heard();
        if !self.is_synced {
            self.is_synced = true;
            self.first_sync.mark_synced(self.resource);
        }
    }

    fn set_current(&self, is_current: bool) {
        if self.resource == POLICIES {
            self.discovery.set_current_policies(is_current);
        }
    }

    /// Goes on without an optional resource. What was known stays, unless the resource is gone.
    fn do_without(&mut self, error: &ApiError, code: u16) {
        let status = WatchStatus::Unavailable { code };
        if !error.is_denial() {
            self.forget_all();
        } else if self.status != status {
            let kind = self.resource.kind;
            warn!("{error}; {kind}s are not followed until that is allowed");
        }
        self.status = status;
        self.mark_synced();
    }

    /// Goes on without the policies' CRD. The known policies stay until it has been gone a while.
    fn do_without_policies(&mut self) {
        let since = match self.status {
            WatchStatus::Uninstalled { since } => since,
            _ => Instant::now(),
        };
        self.status = WatchStatus::Uninstalled { since };
        if since.elapsed() >= REMOVAL_GRACE {
            self.forget_all();
        }
        self.set_current(self.objects.is_empty());
        self.mark_synced();
    }

    /// Reports a denial before the first sync, and fails once access has been denied for too long.
    fn note_denial(&mut self, error: ApiError) -> Result<(), ApiError> {
        self.discovery.health.errors.inc();
        let WatchStatus::Denied { since } = self.status else {
            error!("{error}; trying again");
            self.status = WatchStatus::Denied {
                since: Instant::now(),
            };
            return Ok(());
        };
        match self.denial_timeout {
            Some(timeout) if since.elapsed() >= timeout => Err(error),
            _ => Ok(()),
        }
    }

    fn note_failure(&mut self, error: &ApiError) {
        self.discovery.health.errors.inc();
        self.status = WatchStatus::Failing;
        if error.is_denial() {
            error!("{error}");
        } else {
            warn!("{error}");
        }
    }
}

impl Writer for CatalogWriter<'_> {
    type Kept = Object;
    type Fatal = ApiError;

    fn read(&self, raw: &RawObject) -> Option<Object> {
        self.objects.read(raw)
    }

    fn waiting(&mut self) {
        self.began_after_required = self.first_sync.has_required();
    }

    fn list_progressed(&mut self) {
        if self.resource.is_optional() {
            self.first_sync.note_optional_progress();
        }
    }

    fn replace_all(&mut self, objects: HashMap<Name, Object>) {
        self.discovery.health.syncs.inc();
        self.freshness.heard();
        let change = self.objects.replace_all(objects);
        self.publish(&change);
    }

    fn replace(&mut self, name: Name, object: Option<Object>) {
        let change = self.objects.replace(name, object);
        self.publish(&change);
    }

    fn watch_is_alive(&mut self) {
        let plural = self.resource.plural;
        match self.status {
            WatchStatus::Watching => return self.freshness.heard(),
            WatchStatus::Listing => {}
            WatchStatus::Failing | WatchStatus::Denied { .. } => info!("watching {plural} again"),
            WatchStatus::Unavailable { .. } | WatchStatus::Uninstalled { .. } => {
                info!("watching {plural}, which can now be read");
            }
        }
        self.status = WatchStatus::Watching;
        self.set_current(true);
        // Only an open watch shows that the rights both to list and to watch are there.
        self.mark_synced();
    }

    async fn failed(&mut self, error: ApiError) -> Result<Retry, ApiError> {
        let is_optional = self.resource.is_optional();
        if is_optional && !self.began_after_required {
            // While the required resources fail too, the fault is the server's. To go on without
            // this one would serve traffic that lacks its routes.
            debug!("{error}");
            self.first_sync.wait_for_required().await;
            return Ok(Retry::Now);
        }
        if self.resource == POLICIES && self.api.lacks_crd(&error).await {
            self.do_without_policies();
            return Ok(Retry::ListAgainAfter(OPTIONAL_POLL));
        }
        self.set_current(false);
        match error.status() {
            Some(code @ (403 | 404)) if is_optional => {
                self.do_without(&error, code);
                Ok(Retry::ListAgainAfter(OPTIONAL_POLL))
            }
            Some(401 | 403) if !is_optional && !self.first_sync.is_done() => {
                self.note_denial(error)?;
                Ok(Retry::After(DENIAL_POLL))
            }
            Some(410) => {
                info!("listing again: {error}");
                if self.status == WatchStatus::Watching {
                    self.status = WatchStatus::Listing;
                }
                Ok(Retry::WithBackoff)
            }
            _ => {
                self.note_failure(&error);
                Ok(Retry::WithBackoff)
            }
        }
    }
}
