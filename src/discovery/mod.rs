//! Where the catalog comes from, and how traffic gets to see it.

mod files;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
pub use files::{Files, read_limited};

use crate::catalog::Catalog;

/// The latest snapshot. It is replaced whole, and a connection looks at it only once, at accept.
#[derive(Default)]
pub struct Discovery(ArcSwapOption<Catalog>);

impl Discovery {
    /// `None` until a source has answered.
    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.0.load_full()
    }

    pub fn publish(&self, catalog: Catalog) {
        self.0.store(Some(Arc::new(catalog)));
    }
}
