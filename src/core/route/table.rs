//! The rules of a port's routes, in the order of their precedence.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    Action, LocalError,
    cors::Announced,
    path::Normalized,
    request::{Request, fits},
};
use crate::core::{
    catalog::http_route::{BackendRef, HttpRoute, LazyRegex, Match, Pattern},
    model::LocalErrorCause,
};

/// 2^64 over the golden ratio. Steps of this size round a circle fill every arc evenly from the
/// start, so that a split holds over a hundred requests, where chance would need thousands.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Default)]
pub struct Table {
    /// Each with the index of its split.
    matches: Vec<(Match, usize)>,
    splits: Vec<Split>,
    /// Whether any match looks at the path.
    reads_paths: bool,
    has_cors: bool,
    /// Whether a request that no rule has seen could do what the rules would not let it.
    is_guarding: bool,
    /// The Service's.
    port: u16,
}

/// One rule's backends.
pub struct Split {
    /// By their weights.
    shares: Vec<(u32, Arc<Action>)>,
    /// For a rule in which none has a weight.
    fallback: Arc<Action>,
    total: u64,
    position: AtomicU64,
}

/// The rule that has won a request.
pub struct Selected<'a> {
    pub wanted: &'a Match,
    pub split: &'a Split,
    /// The action that answers the request, if that is a CORS preflight for this rule.
    pub preflight: Option<&'a Arc<Action>>,
}

impl Table {
    pub(super) fn new(
        port: u16,
        mut routes: Vec<Arc<HttpRoute>>,
        mut resolve: impl FnMut(&BackendRef) -> Result<usize, String>,
    ) -> Self {
        routes.sort_by_cached_key(|it| {
            (
                it.created.is_none(),
                it.created.clone(),
                it.name.to_string(),
            )
        });
        let mut table = Self {
            port,
            ..Self::default()
        };
        for route in &routes {
            for (rule_index, rule) in route.rules.iter().enumerate() {
                table.matches.extend(
                    rule.matches
                        .iter()
                        .map(|it| (it.clone(), table.splits.len())),
                );
                let mut action =
                    |backend| Arc::new(Action::new(route, rule_index, backend, &mut resolve));
                let backends = rule.backends.iter().enumerate();
                table.splits.push(Split {
                    shares: backends
                        .map(|(index, backend)| (backend.weight, action(Some(index))))
                        .collect(),
                    fallback: action(None),
                    total: rule.backends.iter().map(|it| u64::from(it.weight)).sum(),
                    position: AtomicU64::new(0),
                });
            }
        }
        // The sort is stable, so ties stay in the order of age, name and place in the route.
        table.matches.sort_by_key(|(it, _)| Reverse(precedence(it)));
        let is_any_path = |wanted: &Match| wanted.path == Match::default().path;
        table.reads_paths = !table.matches.iter().all(|(wanted, _)| is_any_path(wanted));
        let actions = || table.splits.iter().flat_map(Split::possible_actions);
        table.has_cors = actions().any(|action| action.has_cors());
        table.is_guarding = table
            .matches
            .iter()
            .any(|(wanted, _)| *wanted != Match::default())
            || actions().any(|action| action.edits_request || action.backend.is_err());
        table
    }

    /// Whether its rules tell requests apart, change them or answer them. Weights, timeouts,
    /// retries and mirrors alone guard nothing.
    pub fn is_guarding(&self) -> bool {
        self.is_guarding
    }

    pub fn is_empty(&self) -> bool {
        self.splits.is_empty()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Begins each split at `chance`, or else goes on where `earlier` was. Sidecars that all began
    /// at one place would send their first requests to one backend.
    pub fn resume(&self, earlier: &Self, chance: u64) {
        for (index, split) in self.splits.iter().enumerate() {
            let position = earlier
                .splits
                .get(index)
                .map_or(chance, |it| it.position.load(Relaxed));
            split.position.store(position, Relaxed);
        }
    }

    /// Compiles the regular expressions that `earlier` has not, so that no request waits for that.
    pub fn compile(&self, earlier: &Self) {
        let known: HashMap<_, _> = earlier.regexes().collect();
        for (text, regex) in self.regexes() {
            if let Some(same) = known.get(text) {
                regex.inherit(same);
            }
            regex.compile();
        }
    }

    fn regexes(&self) -> impl Iterator<Item = (&str, &LazyRegex)> {
        self.matches.iter().flat_map(|(wanted, _)| wanted.regexes())
    }

    /// `None` if the port has no route, so that its own endpoints serve.
    pub fn rule(&self, request: &(impl Request + ?Sized)) -> Result<Option<&Split>, LocalError> {
        Ok(self.select(request)?.map(|selected| selected.split))
    }

    /// The same, with the match that has won.
    pub fn select(
        &self,
        request: &(impl Request + ?Sized),
    ) -> Result<Option<Selected<'_>>, LocalError> {
        let Some(first) = self.splits.first() else {
            return Ok(None);
        };
        let mut found = self.find(request);
        if self.has_cors
            && let Some(selected) = self.select_for_preflight(request, found)
        {
            return Ok(Some(selected));
        }
        if let Some(as_sent) = found.filter(|_| self.reads_paths)
            && let Some(normalized) = Normalized::new(request)
        {
            // Only to be blocked is a path read as its server might. All else goes by its bytes.
            let other = self.find(&normalized);
            let is_blocked = other.is_none_or(|place| self.splits[self.matches[place].1].blocks());
            if is_blocked && (normalized.has_climbed || other.is_some_and(|place| place < as_sent))
            {
                found = other;
            }
        }
        let (wanted, index) = found.map(|place| &self.matches[place]).ok_or_else(|| {
            let route = &first.fallback.route;
            let others = self
                .splits
                .iter()
                .any(|split| split.fallback.route.name != route.name);
            let others = if others {
                " or of the port's other routes"
            } else {
                ""
            };
            LocalError {
                cause: LocalErrorCause::NoRule,
                why: format!("no rule of {route}{others} matches"),
            }
        })?;
        Ok(Some(Selected {
            wanted,
            split: &self.splits[*index],
            preflight: None,
        }))
    }

    /// Finds the CORS rule that the request which a preflight announces would get. A rule that
    /// matches the preflight `as_sent` and names its method comes first.
    fn select_for_preflight(
        &self,
        request: &(impl Request + ?Sized),
        as_sent: Option<usize>,
    ) -> Option<Selected<'_>> {
        let announced = Announced::by(request)?;
        if as_sent.is_some_and(|place| self.matches[place].0.method.is_some()) {
            return None;
        }
        for (wanted, index) in self
            .matches
            .iter()
            .filter(|(wanted, _)| announced.may_fit(wanted))
        {
            let split = &self.splits[*index];
            let preflight = split.possible_actions().find(|action| action.has_cors());
            if preflight.is_some() {
                return Some(Selected {
                    wanted,
                    split,
                    preflight,
                });
            }
            if fits(&announced, wanted) {
                return None;
            }
        }
        None
    }

    fn find(&self, request: &(impl Request + ?Sized)) -> Option<usize> {
        self.matches
            .iter()
            .position(|(wanted, _)| fits(request, wanted))
    }
}

impl Split {
    /// The index of the backend whose turn it is.
    pub fn next(&self) -> Result<usize, LocalError> {
        self.next_action().backend()
    }

    /// What to do with the next request.
    pub fn next_action(&self) -> &Arc<Action> {
        let position = self.position.fetch_add(GOLDEN_STEP, Relaxed);
        let mut point = ((u128::from(position) * u128::from(self.total)) >> 64) as u64;
        for (weight, action) in &self.shares {
            match point.checked_sub((*weight).into()) {
                Some(rest) => point = rest,
                None => return action,
            }
        }
        &self.fallback
    }

    fn blocks(&self) -> bool {
        self.total == 0 && !self.fallback.rule().redirects()
    }

    /// One for each backend, whatever its weight.
    pub fn actions(&self) -> impl Iterator<Item = &Arc<Action>> {
        self.shares.iter().map(|(_, action)| action)
    }

    /// Those that a request can get.
    pub fn possible_actions(&self) -> impl Iterator<Item = &Arc<Action>> {
        let weighted = self
            .shares
            .iter()
            .filter(|(weight, _)| *weight > 0)
            .map(|(_, action)| action);
        weighted.chain((self.total == 0).then_some(&self.fallback))
    }

    /// The index of each valid backend, whatever its weight.
    pub fn backends(&self) -> impl Iterator<Item = usize> {
        self.actions()
            .filter_map(|action| action.backend.as_ref().ok().copied())
    }
}

/// The specification leaves regular expressions open. After prefixes, they would lose to `/`.
fn precedence(wanted: &Match) -> impl Ord + use<> {
    let path = match (&wanted.path, wanted.grpc_rank) {
        (_, Some(rank)) => (rank.service, rank.method),
        (Pattern::Exact(_), None) => (2, 0),
        (Pattern::Regex(..), None) => (1, 0),
        (Pattern::Prefix(prefix), None) => (0, prefix.len()),
    };
    (
        path,
        wanted.method.is_some(),
        wanted.headers.len(),
        wanted.query.len(),
    )
}
