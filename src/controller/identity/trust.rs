//! The roots that this replica hands out, and which of its sidecars have them.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwapOption;

use super::rotation::includes;
use crate::core::{
    api::Roots,
    catalog::{Name, Workload},
    model::lock,
};

/// One of the two CAs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ca {
    Mesh,
    Serving,
}

#[derive(Default)]
pub struct Trust {
    roots: ArcSwapOption<Roots>,
    /// The key is the session's number.
    holders: Mutex<HashMap<u64, Holder>>,
    last_session: AtomicU64,
    /// The bundles that sessions hold, so that each is in memory once.
    bundles: Mutex<Vec<Arc<str>>>,
}

/// The roots that one pod has.
struct Holder {
    pod: Name,
    mesh: Option<Arc<str>>,
    serving: Arc<str>,
}

/// One session's entry among the holders of roots. The entry is removed when this is dropped.
pub struct Registration<'a> {
    trust: &'a Trust,
    session: u64,
    pod: Option<Name>,
}

impl Ca {
    /// Whether a pod relies on this CA.
    pub fn is_used_by(self, pod: &Workload) -> bool {
        match self {
            Self::Mesh => pod.mesh.is_some(),
            Self::Serving => pod.capabilities.is_some(),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mesh => "mesh",
            Self::Serving => "serving",
        }
    }
}

impl Trust {
    /// The roots to hand out. `None` until the CAs have been read.
    pub fn roots(&self) -> Option<Arc<Roots>> {
        self.roots.load_full()
    }

    pub(super) fn publish(&self, roots: Roots) {
        if self.roots().as_deref() != Some(&roots) {
            self.roots.store(Some(roots.into()));
        }
    }

    /// Returns the one copy of a bundle that all sessions share.
    fn share(&self, bundle: &str) -> Arc<str> {
        let mut bundles = lock(&self.bundles);
        bundles.retain(|held| Arc::strong_count(held) > 1);
        if let Some(held) = bundles.iter().find(|held| held.as_ref() == bundle) {
            return held.clone();
        }
        let shared = Arc::<str>::from(bundle);
        bundles.push(shared.clone());
        shared
    }

    pub fn register(&self, pod: Option<Name>) -> Registration<'_> {
        Registration {
            trust: self,
            session: self.last_session.fetch_add(1, Relaxed),
            pod,
        }
    }

    /// The connected pods that trust these roots of `ca`.
    pub(super) fn holders_of(&self, ca: Ca, roots: &str) -> Vec<Name> {
        let mut bundles = lock(&self.bundles).clone();
        bundles.retain(|bundle| includes(bundle, roots));
        let is_current = |held: &Arc<str>| bundles.iter().any(|bundle| Arc::ptr_eq(bundle, held));
        let has_roots = |holder: &&Holder| match ca {
            Ca::Mesh => holder.mesh.iter().any(is_current),
            Ca::Serving => is_current(&holder.serving),
        };
        lock(&self.holders)
            .values()
            .filter(has_roots)
            .map(|holder| holder.pod.clone())
            .collect()
    }
}

impl Registration<'_> {
    /// Notes the roots that the sidecar has acknowledged.
    pub fn set_roots(&self, roots: &Roots) {
        let Some(pod) = self.pod.clone() else {
            return;
        };
        let holder = Holder {
            pod,
            mesh: roots.mesh.as_deref().map(|mesh| self.trust.share(mesh)),
            serving: self.trust.share(&roots.controller),
        };
        lock(&self.trust.holders).insert(self.session, holder);
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.trust.holders).remove(&self.session);
    }
}
