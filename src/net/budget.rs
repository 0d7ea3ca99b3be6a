//! The descriptors that balanced clients share for their further upstreams.

use tokio::sync::{Semaphore, SemaphorePermit};

/// Every connection has two descriptors of its own: for its client, and for one upstream. Each
/// further upstream takes a permit from here, so that none can use up another client's.
pub struct UpstreamBudget {
    permits: Semaphore,
    /// How many are kept for upstreams that a request cannot do without.
    reserve: usize,
}

impl UpstreamBudget {
    pub fn new(descriptors: usize) -> Self {
        let descriptors = descriptors.min(Semaphore::MAX_PERMITS);
        Self { permits: Semaphore::new(descriptors), reserve: descriptors / 2 }
    }

    /// A permit for an upstream that is needed.
    pub fn try_needed(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.try_acquire().ok()
    }

    /// A permit for an upstream that would only spread the load, or save a connect.
    pub fn try_spare(&self) -> Option<SemaphorePermit<'_>> {
        (self.permits.available_permits() > self.reserve).then(|| self.try_needed())?
    }
}
