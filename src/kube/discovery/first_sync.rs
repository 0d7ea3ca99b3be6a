//! Keeps the catalog from traffic until every collection has been read once.

use std::{cell::Cell, future::pending, time::Duration};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    core::catalog::Change,
    io::discovery::Discovery,
    kube::{Collection, ROUTES, Resource},
};

/// Once the rest has synced, the first sync goes ahead without an optional resource that has
/// brought nothing for this long.
const OPTIONAL_GRACE: Duration = Duration::from_secs(10);
/// How many such periods the first sync waits for a resource that is slow, but does bring objects.
const MAX_OPTIONAL_GRACES: u32 = 6;

/// Counts the collections that have not synced, and opens the catalog when none is left.
pub struct FirstSync<'a> {
    discovery: &'a Discovery,
    changed: &'a dyn Fn(&Change),
    unsynced: Cell<usize>,
    /// How many of the unsynced collections are required.
    unsynced_required: Cell<usize>,
    /// Cancelled when the last required collection has synced.
    required_synced: CancellationToken,
    /// Whether an optional collection has listed an object lately.
    has_optional_progress: Cell<bool>,
}

impl<'a> FirstSync<'a> {
    pub fn new(
        collections: &[Collection],
        discovery: &'a Discovery,
        changed: &'a dyn Fn(&Change),
    ) -> Self {
        let required = collections
            .iter()
            .filter(|collection| !collection.resource.is_optional());
        Self {
            discovery,
            changed,
            unsynced: Cell::new(collections.len()),
            unsynced_required: Cell::new(required.count()),
            required_synced: CancellationToken::new(),
            has_optional_progress: Cell::new(false),
        }
    }

    /// Whether traffic can see the catalog.
    pub fn is_done(&self) -> bool {
        self.discovery.catalog().is_some()
    }

    /// Stops waiting for one collection of `resource`. Each collection calls this once.
    pub fn mark_synced(&self, resource: Resource) {
        if !resource.is_optional() {
            self.unsynced_required.update(|count| count - 1);
        }
        if self.unsynced_required.get() == 0 {
            self.required_synced.cancel();
        }
        self.unsynced.update(|count| count - 1);
        if self.unsynced.get() == 0 && !self.is_done() {
            self.open_catalog();
        }
    }

    /// Notes that the list of an optional collection has brought one more object.
    pub fn note_optional_progress(&self) {
        self.has_optional_progress.set(true);
    }

    /// Whether every required collection has synced.
    pub fn has_required(&self) -> bool {
        self.required_synced.is_cancelled()
    }

    /// Waits until every required collection has synced.
    pub async fn wait_for_required(&self) {
        self.required_synced.cancelled().await;
    }

    /// Keeps an optional resource from holding up the first sync, however it fails.
    pub async fn limit_wait_for_optional(&self) -> ! {
        self.wait_for_required().await;
        for _ in 0..MAX_OPTIONAL_GRACES {
            self.has_optional_progress.set(false);
            sleep(OPTIONAL_GRACE).await;
            if !self.has_optional_progress.get() {
                break;
            }
        }
        if !self.is_done() {
            warn!("going on without {}s until they can be read", ROUTES.kind);
            self.open_catalog();
        }
        pending().await
    }

    fn open_catalog(&self) {
        self.discovery.open();
        (self.changed)(&Change::default());
        info!("synced with the API server");
    }
}
