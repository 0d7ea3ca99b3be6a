//! Where the catalog comes from, and how traffic gets to see it.

#[cfg(feature = "full")]
mod files;
pub mod health;
mod outage;
#[cfg(feature = "full")]
mod survey;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use arc_swap::ArcSwapOption;
#[cfg(feature = "full")]
pub use files::{Files, list_files, read_input};
pub use health::Health;
pub use outage::Outage;

use crate::core::{
    catalog::{Catalog, Change},
    model::lock,
};

/// Holds the latest snapshot of the catalog. A connection's handling is decided from it only once,
/// at accept.
#[derive(Default)]
pub struct Discovery {
    latest: ArcSwapOption<Catalog>,
    /// The catalog that changes are applied to, from files and from the API server alike.
    draft: Mutex<Catalog>,
    has_current_policies: AtomicBool,
    pub health: Health,
}

impl Discovery {
    /// The latest snapshot. `None` until every source has answered.
    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.latest.load_full()
    }

    /// Applies a change. Traffic sees all of it at once, and none before [`Self::open`].
    pub fn apply(&self, change: &Change) {
        let mut draft = lock(&self.draft);
        draft.apply(change);
        if self.latest.load().is_some() {
            self.publish(&draft);
        }
    }

    /// Sets the namespace whose consumer routes count. This must come before [`Self::open`].
    pub fn set_client_namespace(&self, namespace: Option<Arc<str>>) {
        let mut draft = lock(&self.draft);
        *draft = draft.seen_from(namespace);
    }

    /// Lets traffic see the catalog, once every source has answered.
    pub fn open(&self) {
        self.publish(&lock(&self.draft));
    }

    /// Whether the catalog is open, and no change to the cluster's policies may have been missed.
    pub fn has_current_policies(&self) -> bool {
        self.has_current_policies.load(SeqCst) && self.latest.load().is_some()
    }

    /// Only one watch may set this. Its one reader is the controller, which watches all namespaces
    /// at once.
    pub fn set_current_policies(&self, is_current: bool) {
        self.has_current_policies.store(is_current, SeqCst);
    }

    fn publish(&self, draft: &Catalog) {
        self.latest.store(Some(Arc::new(draft.clone())));
    }
}
