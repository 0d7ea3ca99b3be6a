//! Compares endpoints by [snapshots](LoadSnapshot) of their load.
//!
//! Endpoints take turns, as in round robin. One loses its turn only to another that is less busy,
//! clearly quicker or clearly healthier, and one that keeps losing gets a probe now and then.

use super::load::LoadSnapshot;

/// An endpoint counts as slow only if its latency is this many times the best one's.
const CLEARLY_SLOWER: f64 = 3.;
/// An endpoint counts as flaky only if its failure rate is this much above the best one's.
const CLEARLY_FLAKIER: f64 = 0.2;
/// A flaky endpoint's cost is multiplied by this, and by its excess failure rate.
const FLAKY_COST: f64 = 30.;
/// Quick failures make an endpoint look less busy than it is, which this makes up for.
const FAILURE_LOAD: f64 = 4.;
/// A request of a wholly cold endpoint counts as this many more of a warm one.
const COLD_LOAD: f64 = 3.;
/// An open upstream is left for another endpoint only if it costs this many times as much.
const WORTH_A_CONNECT: f64 = 4.;

/// How many turns a failing endpoint misses before its first probe.
const FAILING_PATIENCE: u32 = 4;
/// Any other endpoint misses twice the ratio of its cost to the best one's, within these bounds.
const LEAST_PATIENCE: f64 = 8.;
const MOST_PATIENCE: f64 = 32.;
/// Probes that keep failing settle at one in this many requests.
pub const RAREST_PROBE: u32 = 200;

/// The best that any of some endpoints does, against which each is measured.
pub struct Baseline {
    latency: f64,
    failure_rate: f64,
    /// Whether any endpoint is not failing.
    has_healthy: bool,
    /// The cost of the best endpoint that is warm, if any is.
    warm_cost: Option<f64>,
}

impl Baseline {
    /// Finds the best latency and failure rate. Failing endpoints count only if all are failing.
    pub fn of(snapshots: &[LoadSnapshot]) -> Self {
        let has_healthy = snapshots.iter().any(|snapshot| !snapshot.is_failing);
        let rivals = || {
            snapshots
                .iter()
                .filter(|snapshot| !has_healthy || !snapshot.is_failing)
        };
        let mut baseline = Self {
            latency: rivals()
                .filter_map(|rival| rival.latency)
                .fold(f64::INFINITY, f64::min),
            failure_rate: rivals().map(|rival| rival.failure_rate).fold(1., f64::min),
            has_healthy,
            warm_cost: None,
        };
        let warm = rivals().filter(|rival| rival.coldness == 0.);
        baseline.warm_cost = warm.map(|rival| baseline.cost(rival)).reduce(f64::min);
        baseline
    }

    /// The index of the cheapest of `snapshots`. Of equals, the first wins.
    pub fn best(&self, snapshots: &[LoadSnapshot]) -> Option<usize> {
        let costs = snapshots
            .iter()
            .map(|snapshot| self.cost(snapshot))
            .enumerate();
        let (index, _) = costs.min_by(|(_, one), (_, other)| one.total_cmp(other))?;
        Some(index)
    }

    /// How many turns `loser` misses to endpoints like `winner` before its first probe.
    pub fn patience(&self, loser: &LoadSnapshot, winner: &LoadSnapshot) -> u32 {
        if loser.is_failing {
            return FAILING_PATIENCE;
        }
        let ratio = self.cost(loser) / self.cost(winner);
        (2. * ratio).clamp(LEAST_PATIENCE, MOST_PATIENCE) as u32
    }

    /// About how long one more request would take at an endpoint, as a multiple of the best case.
    fn cost(&self, snapshot: &LoadSnapshot) -> f64 {
        if snapshot.is_failing && self.has_healthy {
            return f64::INFINITY;
        }
        let excess_failures = snapshot.failure_rate - self.failure_rate;
        let mut load = snapshot.unanswered as f64 * (1. + FAILURE_LOAD * excess_failures);
        if self.warm_cost.is_some() && snapshot.keeps_waiting {
            load *= 1. + COLD_LOAD * snapshot.coldness;
        }
        let mut cost = 1. + load;
        if let Some(latency) = snapshot.latency
            && latency >= CLEARLY_SLOWER * self.latency
        {
            cost *= latency / self.latency;
        }
        if excess_failures > CLEARLY_FLAKIER {
            cost *= FLAKY_COST * excess_failures;
        }
        // A cold endpoint can at best draw with a warm one, so it gets no more than its turns.
        match self.warm_cost {
            Some(warm_cost) if snapshot.coldness > 0. => cost.max(warm_cost),
            _ => cost,
        }
    }
}

/// Whether a client gains enough by connecting to `other` to leave its `open` upstream.
pub fn is_worth_leaving(open: LoadSnapshot, other: LoadSnapshot) -> bool {
    let baseline = Baseline::of(&[open, other]);
    baseline.cost(&open) > WORTH_A_CONNECT * baseline.cost(&other)
}
