//! The descriptors that balanced clients share for their further upstreams, and idle tunnels too.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// How many tunnels may be idle at once, at both ends together.
const MAX_IDLE_TUNNELS: usize = 1024;

/// Every connection has two descriptors of its own: for its client, and for one upstream. Each
/// further upstream takes a permit from here, so that none can use up another client's.
pub struct UpstreamBudget {
    permits: Arc<Semaphore>,
    /// How many permits are kept for upstreams that a request cannot do without.
    reserve: usize,
    /// How many permits are never lent to connections.
    unlendable: usize,
    /// Whether any upstream has asked for a permit. From then on none is lent to connections.
    is_wanted: AtomicBool,
    idle_tunnels: Arc<Semaphore>,
}

/// The right to keep one tunnel that has no connection.
pub struct IdlePermit {
    _descriptor: OwnedSemaphorePermit,
    _place: OwnedSemaphorePermit,
}

impl UpstreamBudget {
    /// Up to `lendable` connections may use the `descriptors`, for as long as no upstream wants one.
    pub fn new(descriptors: usize, lendable: usize) -> Self {
        let descriptors = descriptors.min(Semaphore::MAX_PERMITS);
        Self {
            permits: Arc::new(Semaphore::new(descriptors)),
            reserve: descriptors / 2,
            unlendable: descriptors.saturating_sub(2 * lendable),
            is_wanted: AtomicBool::new(false),
            idle_tunnels: Arc::new(Semaphore::new(MAX_IDLE_TUNNELS.min(descriptors / 4))),
        }
    }

    /// A permit for an upstream that is needed.
    pub fn try_needed(&self) -> Option<SemaphorePermit<'_>> {
        self.try_above(0)
    }

    /// A permit for an upstream that would only spread the load, or save a connect.
    pub fn try_spare(&self) -> Option<SemaphorePermit<'_>> {
        self.try_above(self.reserve)
    }

    pub fn try_idle_tunnel(&self) -> Option<IdlePermit> {
        if self.permits.available_permits() <= self.reserve {
            return None;
        }
        Some(IdlePermit {
            _place: self.idle_tunnels.clone().try_acquire_owned().ok()?,
            _descriptor: self.permits.clone().try_acquire_owned().ok()?,
        })
    }

    /// A permit for a whole connection, so that a proxy that balances nothing wastes nothing.
    pub fn try_lend(&self) -> Option<OwnedSemaphorePermit> {
        let has_room = self.permits.available_permits() >= self.unlendable + 2;
        if !has_room || self.is_wanted.load(Relaxed) {
            return None;
        }
        self.permits.clone().try_acquire_many_owned(2).ok()
    }

    fn try_above(&self, floor: usize) -> Option<SemaphorePermit<'_>> {
        if !self.is_wanted.load(Relaxed) {
            self.is_wanted.store(true, Relaxed);
        }
        if self.permits.available_permits() <= floor {
            return None;
        }
        self.permits.try_acquire().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_borrow_until_an_upstream_wants_a_permit_and_spares_get_half() {
        let budget = UpstreamBudget::new(10, 3);
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| budget.try_idle_tunnel())).len(),
            2
        );
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| budget.try_lend())).len(),
            3
        );
        let spares = Vec::from_iter(std::iter::from_fn(|| budget.try_spare()));
        assert_eq!(spares.len(), 5);
        assert!(budget.try_lend().is_none() && budget.try_idle_tunnel().is_none());
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| budget.try_needed())).len(),
            5
        );
    }
}
