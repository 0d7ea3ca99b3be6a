//! Gives the endpoints of a set their turns, and passes over those whose load is worse.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use smallvec::SmallVec;

use super::{Endpoint, load::now};
use crate::core::route::choice::{self, Baseline, RAREST_PROBE};

/// How many endpoints that are not failing are compared for one request.
const COMPARED: usize = 4;
/// One request in this many skips a turn. A client's pattern of requests could otherwise keep step
/// with the turns, and put every stream on one pod.
const SKIP_ONE_IN: u32 = 8;

/// Whose turn it is. Sidecars that start together must not all begin with the same pod.
pub struct Turns {
    connections: AtomicUsize,
    requests: AtomicUsize,
}

impl Default for Turns {
    fn default() -> Self {
        let random = || fastrand::usize(..1 << 20).into();
        Self {
            connections: random(),
            requests: random(),
        }
    }
}

impl Turns {
    /// Chooses for a whole connection, whose load is not known.
    pub fn round_robin<'a>(
        &self,
        endpoints: &'a [Arc<Endpoint>],
        will_do: impl Fn(&Endpoint) -> bool,
    ) -> Option<&'a Arc<Endpoint>> {
        let fit = || endpoints.iter().filter(|endpoint| will_do(endpoint));
        let turn = self.connections.fetch_add(1, Relaxed);
        fit().nth(turn.checked_rem(fit().count())?)
    }

    /// Chooses for one request: the best of the next few, or one that is due a probe.
    pub fn by_load<'a>(
        &self,
        endpoints: &'a [Arc<Endpoint>],
        will_do: impl Fn(&Endpoint) -> bool,
    ) -> Option<&'a Arc<Endpoint>> {
        if let [only] = endpoints {
            return Some(only).filter(|only| will_do(only));
        }
        let now = now();
        let first = self.requests.load(Relaxed) + usize::from(fastrand::u32(..SKIP_ONE_IN) == 0);
        let in_turn = (0..endpoints.len()).map(|step| (first + step) % endpoints.len());
        let mut indexes = SmallVec::<[_; COMPARED]>::new();
        let mut snapshots = SmallVec::<[_; COMPARED]>::new();
        let mut sound = 0;
        for index in in_turn.filter(|index| will_do(&endpoints[*index])) {
            let snapshot = endpoints[index].load.snapshot(now);
            sound += usize::from(!snapshot.is_failing);
            indexes.push(index);
            snapshots.push(snapshot);
            if sound == COMPARED {
                break;
            }
        }

        let baseline = Baseline::of(&snapshots);
        let best = baseline.best(&snapshots)?;
        // All that lose this turn together get no more probes than one would alone.
        let most_patience = RAREST_PROBE.saturating_mul(best.try_into().unwrap_or(u32::MAX));
        let mut chosen = best;
        for loser in 0..best {
            let patience = baseline.patience(&snapshots[loser], &snapshots[best]);
            if endpoints[indexes[loser]]
                .load
                .miss_turn(patience, most_patience)
            {
                chosen = loser;
                break;
            }
        }
        self.requests.store(indexes[chosen] + 1, Relaxed);
        Some(&endpoints[indexes[chosen]])
    }
}

/// The index of the best of `endpoints`. Of equals, the first wins.
pub fn least_loaded<'a>(endpoints: impl Iterator<Item = &'a Arc<Endpoint>>) -> Option<usize> {
    let now = now();
    let snapshots: Vec<_> = endpoints
        .map(|endpoint| endpoint.load.snapshot(now))
        .collect();
    Baseline::of(&snapshots).best(&snapshots)
}

/// Whether a client had better connect to `picked` than use its upstream to `open`.
pub fn is_worth_a_connect(picked: &Endpoint, open: &Endpoint) -> bool {
    let now = now();
    picked.load.is_probe_due()
        || choice::is_worth_leaving(open.load.snapshot(now), picked.load.snapshot(now))
}
