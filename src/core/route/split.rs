//! Splits one rule's requests among its backends, by their weights.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{action::Action, backend::BackendError};
use crate::core::catalog::http_route::{BackendRef, HttpRoute};

/// 2^64 over the golden ratio. Steps of this size round a circle fill every arc evenly from the
/// start, so that a split holds over a hundred requests, where chance would need thousands.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// One rule's backends.
pub struct Split {
    shares: Vec<Share>,
    /// The action for a rule in which no backend has a weight.
    fallback: Arc<Action>,
    total_weight: u64,
    /// A point on a circle of 2^64, on which each backend has an arc in proportion to its weight.
    position: AtomicU64,
}

struct Share {
    weight: u32,
    action: Arc<Action>,
}

impl Split {
    pub(super) fn new(
        route: &Arc<HttpRoute>,
        rule_index: usize,
        resolve: &mut impl FnMut(&BackendRef) -> Result<usize, BackendError>,
    ) -> Self {
        let mut shares = Vec::new();
        for (index, backend) in route.rules[rule_index].backends.iter().enumerate() {
            shares.push(Share {
                weight: backend.weight,
                action: Arc::new(Action::new(route, rule_index, Some(index), resolve)),
            });
        }
        Self {
            total_weight: shares.iter().map(|share| u64::from(share.weight)).sum(),
            shares,
            fallback: Arc::new(Action::new(route, rule_index, None, resolve)),
            position: AtomicU64::new(0),
        }
    }

    /// The action of the backend whose turn it is.
    pub fn next_action(&self) -> &Arc<Action> {
        let position = self.position.fetch_add(GOLDEN_STEP, Relaxed);
        // Scales the position down to the range `0..total_weight`.
        let mut point = ((u128::from(position) * u128::from(self.total_weight)) >> 64) as u64;
        for share in &self.shares {
            let weight = u64::from(share.weight);
            if point < weight {
                return &share.action;
            }
            point -= weight;
        }
        &self.fallback
    }

    /// One action for each backend, whatever its weight.
    pub fn actions(&self) -> impl Iterator<Item = &Arc<Action>> {
        self.shares.iter().map(|share| &share.action)
    }

    /// The actions that a request can get.
    pub fn possible_actions(&self) -> impl Iterator<Item = &Arc<Action>> {
        let weighted = self.shares.iter().filter(|share| share.weight > 0);
        let fallback = if self.total_weight == 0 {
            Some(&self.fallback)
        } else {
            None
        };
        weighted.map(|share| &share.action).chain(fallback)
    }

    /// The route that the rule belongs to.
    pub(super) fn route(&self) -> &HttpRoute {
        &self.fallback.route
    }

    /// Whether the rule answers every request with an error.
    pub(super) fn blocks(&self) -> bool {
        self.total_weight == 0 && !self.fallback.rule().redirects()
    }

    pub(super) fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    pub(super) fn set_position(&self, position: u64) {
        self.position.store(position, Relaxed);
    }
}
