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
    /// By session.
    holders: Mutex<HashMap<u64, Holder>>,
    last_session: AtomicU64,
    /// The bundles that sessions hold, so that each is in memory once.
    bundles: Mutex<Vec<Arc<str>>>,
}

/// The roots that one pod has.
struct Holder {
    pod: Name,
    mesh: Option<Arc<str>>,
    serving: Option<Arc<str>>,
}

/// One session's entry, which ends with it.
pub struct Receipt<'a> {
    trust: &'a Trust,
    session: u64,
    pod: Option<Name>,
}

impl Ca {
    /// Whether a pod relies on it.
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
    /// `None` until the CAs have been read.
    pub fn roots(&self) -> Option<Arc<Roots>> {
        self.roots.load_full()
    }

    pub(super) fn publish(&self, roots: Roots) {
        if self.roots().as_deref() != Some(&roots) {
            self.roots.store(Some(roots.into()));
        }
    }

    pub fn share(&self, bundle: &str) -> Arc<str> {
        let mut bundles = lock(&self.bundles);
        bundles.retain(|held| Arc::strong_count(held) > 1);
        bundles
            .iter()
            .find(|held| ***held == *bundle)
            .cloned()
            .unwrap_or_else(|| {
                let shared = Arc::<str>::from(bundle);
                bundles.push(shared.clone());
                shared
            })
    }

    pub fn receipt(&self, pod: Option<Name>) -> Receipt<'_> {
        Receipt {
            trust: self,
            session: self.last_session.fetch_add(1, Relaxed),
            pod,
        }
    }

    /// The connected pods that trust these roots of `ca`.
    pub(super) fn holders_of(&self, ca: Ca, roots: &str) -> Vec<Name> {
        let mut bundles = lock(&self.bundles).clone();
        bundles.retain(|bundle| includes(bundle, roots));
        let has_roots = |holder: &&Holder| {
            let held = if ca == Ca::Mesh {
                &holder.mesh
            } else {
                &holder.serving
            };
            held.as_ref()
                .is_some_and(|held| bundles.iter().any(|bundle| Arc::ptr_eq(bundle, held)))
        };
        lock(&self.holders)
            .values()
            .filter(has_roots)
            .map(|holder| holder.pod.clone())
            .collect()
    }
}

impl Receipt<'_> {
    /// Notes what the sidecar trusts. Each bundle must be from [`Trust::share`].
    pub fn note(&self, mesh: Option<Arc<str>>, serving: Option<Arc<str>>) {
        if let Some(pod) = self.pod.clone() {
            lock(&self.trust.holders).insert(self.session, Holder { pod, mesh, serving });
        }
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        lock(&self.trust.holders).remove(&self.session);
    }
}
