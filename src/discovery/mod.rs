//! Where the catalog comes from, and how traffic gets to see it.

pub mod cluster;
mod files;
mod health;
pub mod link;
mod mirror;
pub mod protocol;
mod subscriptions;

use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
pub use files::{Files, list_files, read_input, read_limited};
pub use health::Health;
pub use subscriptions::Subscriptions;

use crate::{
    catalog::{Catalog, Change},
    model::lock,
};

/// The latest snapshot. A connection looks at it only once, at accept.
#[derive(Default)]
pub struct Discovery {
    latest: ArcSwapOption<Catalog>,
    /// Files and the API server both write here.
    draft: Mutex<Catalog>,
    pub health: Health,
}

impl Discovery {
    /// `None` until every source has answered.
    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.latest.load_full()
    }

    /// Traffic sees all of a change at once, and none before [`Self::open`].
    pub fn apply(&self, change: &Change) {
        let mut draft = lock(&self.draft);
        draft.apply(change);
        if self.latest.load().is_some() {
            self.latest.store(Some(Arc::new(draft.clone())));
        }
    }

    /// Says that every source has answered.
    pub fn open(&self) {
        let draft = lock(&self.draft);
        self.latest.store(Some(Arc::new(draft.clone())));
    }
}
