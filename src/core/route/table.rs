//! The rules of a port's routes, in the order of their precedence.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use super::{
    action::Action,
    backend::BackendError,
    cors::Announced,
    error::LocalError,
    path::Normalized,
    request::{Request, fits},
    split::Split,
};
use crate::core::{
    catalog::http_route::{BackendRef, HttpRoute, LazyRegex, Match, Pattern},
    model::LocalErrorCause,
};

/// The route table of one Service port. The first match that fits a request selects its rule.
#[derive(Default)]
pub struct Table {
    /// The matches of all rules, highest precedence first.
    matches: Vec<RuleMatch>,
    /// One split for each rule.
    splits: Vec<Split>,
    /// Whether any match looks at the path.
    reads_paths: bool,
    has_cors: bool,
    /// Whether a request that no rule has seen could do what the rules would not let it.
    is_guarding: bool,
    /// The Service's port.
    port: u16,
}

struct RuleMatch {
    wanted: Match,
    /// The index of the rule's split.
    split: usize,
}

/// The rule that has won a request.
pub struct Selected<'a> {
    /// The match by which the rule has won.
    pub wanted: &'a Match,
    pub split: &'a Split,
    /// The action that answers the request, if that is a CORS preflight for this rule.
    pub preflight: Option<&'a Arc<Action>>,
}

impl Table {
    /// `resolve` gives the index in the resolution of the backend that a reference names.
    pub(super) fn new(
        port: u16,
        mut routes: Vec<Arc<HttpRoute>>,
        mut resolve: impl FnMut(&BackendRef) -> Result<usize, BackendError>,
    ) -> Self {
        routes.sort_by_cached_key(|route| seniority(route));
        let mut matches = Vec::new();
        let mut splits = Vec::new();
        for route in &routes {
            for (rule_index, rule) in route.rules.iter().enumerate() {
                for wanted in &rule.matches {
                    matches.push(RuleMatch {
                        wanted: wanted.clone(),
                        split: splits.len(),
                    });
                }
                splits.push(Split::new(route, rule_index, &mut resolve));
            }
        }
        // The sort is stable, so equal matches stay in the order of age, name and place in the
        // route.
        matches.sort_by_key(|entry| Reverse(precedence(&entry.wanted)));

        let match_all = Match::default();
        let reads_paths = matches
            .iter()
            .any(|entry| entry.wanted.path != match_all.path);
        let has_conditions = matches.iter().any(|entry| entry.wanted != match_all);
        let actions = || splits.iter().flat_map(Split::possible_actions);
        let has_cors = actions().any(|action| action.has_cors());
        let edits_or_answers =
            actions().any(|action| action.edits_request || action.backend.is_err());
        Self {
            matches,
            splits,
            reads_paths,
            has_cors,
            is_guarding: has_conditions || edits_or_answers,
            port,
        }
    }

    /// Selects the rule for `request`, or gives the 404 if none matches. Returns `None` if the port
    /// has no route, so that its own endpoints serve.
    pub fn select(
        &self,
        request: &(impl Request + ?Sized),
    ) -> Result<Option<Selected<'_>>, LocalError> {
        let Some(first_rule) = self.splits.first() else {
            return Ok(None);
        };
        let mut found = self.find(request);
        if self.has_cors
            && let Some(selected) = self.select_for_preflight(request, found)
        {
            return Ok(Some(selected));
        }
        if self.reads_paths
            && let Some(as_sent) = found
        {
            found = self.recheck_normalized(request, as_sent);
        }
        let Some(place) = found else {
            return Err(self.no_rule_error(first_rule.route()));
        };
        let entry = &self.matches[place];
        Ok(Some(Selected {
            wanted: &entry.wanted,
            split: &self.splits[entry.split],
            preflight: None,
        }))
    }

    /// Whether the rules tell requests apart, change them or answer them. Weights, timeouts,
    /// retries and mirrors alone guard nothing.
    pub fn is_guarding(&self) -> bool {
        self.is_guarding
    }

    /// Whether the port has no route.
    pub fn is_empty(&self) -> bool {
        self.splits.is_empty()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Goes on with each split where the `earlier` table was. A new split begins at `random`, since
    /// sidecars that all began at one place would send their first requests to one backend.
    pub fn resume(&self, earlier: &Self, random: u64) {
        for (index, split) in self.splits.iter().enumerate() {
            match earlier.splits.get(index) {
                Some(same) => split.set_position(same.position()),
                None => split.set_position(random),
            }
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
        self.matches.iter().flat_map(|entry| entry.wanted.regexes())
    }

    /// The place in `matches` of the first one that fits `request`.
    fn find(&self, request: &(impl Request + ?Sized)) -> Option<usize> {
        self.matches
            .iter()
            .position(|entry| fits(request, &entry.wanted))
    }

    /// Matches the path again as a lenient server would read it, and returns the place of the match
    /// that counts. That reading counts only where it blocks the request. Otherwise the match for
    /// the path `as_sent` stands.
    fn recheck_normalized(
        &self,
        request: &(impl Request + ?Sized),
        as_sent: usize,
    ) -> Option<usize> {
        let Some(normalized) = Normalized::new(request) else {
            return Some(as_sent);
        };
        let found = self.find(&normalized);
        let is_blocked = match found {
            Some(place) => {
                let split = &self.splits[self.matches[place].split];
                split.blocks() && (normalized.has_climbed || place < as_sent)
            }
            None => normalized.has_climbed,
        };
        if is_blocked { found } else { Some(as_sent) }
    }

    /// If `request` is a CORS preflight, finds the CORS rule that the announced request would get.
    /// A rule that matches the preflight `as_sent` and names its method comes first.
    fn select_for_preflight(
        &self,
        request: &(impl Request + ?Sized),
        as_sent: Option<usize>,
    ) -> Option<Selected<'_>> {
        let announced = Announced::by(request)?;
        if let Some(place) = as_sent
            && self.matches[place].wanted.method.is_some()
        {
            return None;
        }
        for entry in &self.matches {
            let wanted = &entry.wanted;
            if !announced.may_fit(wanted) {
                continue;
            }
            let split = &self.splits[entry.split];
            let preflight = split.possible_actions().find(|action| action.has_cors());
            if preflight.is_some() {
                return Some(Selected {
                    wanted,
                    split,
                    preflight,
                });
            }
            // The announced request is sure to get this rule, which has no CORS filter.
            if fits(&announced, wanted) {
                return None;
            }
        }
        None
    }

    fn no_rule_error(&self, route: &HttpRoute) -> LocalError {
        let has_others = self
            .splits
            .iter()
            .any(|split| split.route().name != route.name);
        let why = if has_others {
            format!("no rule of {route} or of the port's other routes matches")
        } else {
            format!("no rule of {route} matches")
        };
        LocalError {
            cause: LocalErrorCause::NoRule,
            why,
        }
    }
}

/// Sorts older routes first, then those of unknown age, and routes of one age by name.
fn seniority(route: &HttpRoute) -> impl Ord + use<> {
    (
        route.created.is_none(),
        route.created.clone(),
        route.name.to_string(),
    )
}

/// Gateway API's precedence of a match, in which the greater wins.
///
/// The specification leaves regular expressions open. They come before prefixes, or they would
/// always lose to `/`.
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
