//! What one rule does with the requests that it gives to one of its backends.

use std::sync::Arc;

use super::LocalError;
use crate::core::{
    catalog::{
        http_route::{BackendRef, HttpRoute, Rule},
        route_filter::Filter,
    },
    model::LocalErrorCause,
};

pub struct Action {
    pub route: Arc<HttpRoute>,
    pub rule_index: usize,
    /// Its place in the rule. `None` for a rule that has no backend with a weight.
    backend_index: Option<usize>,
    /// The backend's index in the resolution, or why there is none.
    pub backend: Result<usize, String>,
    /// `NAMESPACE/NAME:PORT`, or empty.
    pub backend_name: Arc<str>,
    /// Those whose backends are valid.
    pub mirrors: Vec<MirrorTarget>,
    pub edits_request: bool,
    pub edits_response: bool,
    /// Whether the proxy must follow each exchange to its end.
    pub is_followed: bool,
}

pub struct MirrorTarget {
    /// Its index in the resolution.
    pub backend: usize,
    pub numerator: u32,
    pub denominator: u32,
}

impl Action {
    pub(super) fn new(
        route: &Arc<HttpRoute>,
        rule_index: usize,
        backend_index: Option<usize>,
        resolve: &mut impl FnMut(&BackendRef) -> Result<usize, String>,
    ) -> Self {
        let rule = &route.rules[rule_index];
        let reference = backend_index.map(|index| &rule.backends[index]);
        let filters = || rule.filters_for(reference);
        let mirrors = filters().filter_map(Filter::mirror).filter_map(|mirror| {
            let backend = resolve(&mirror.backend).ok()?;
            Some(MirrorTarget {
                backend,
                numerator: mirror.numerator,
                denominator: mirror.denominator,
            })
        });
        let mirrors: Vec<_> = mirrors.collect();
        let edits_response =
            filters().any(|filter| matches!(filter, Filter::ResponseHeaders(_) | Filter::Cors(_)));
        Self {
            route: route.clone(),
            rule_index,
            backend_index,
            backend: match (reference, &rule.flaw) {
                (Some(reference), _) => resolve(reference),
                (None, Some(flaw)) => Err(format!("rules[{rule_index}] cannot be applied: {flaw}")),
                (None, None) => Err("the rule has no backend with a weight".to_owned()),
            },
            backend_name: reference
                .map(ToString::to_string)
                .unwrap_or_default()
                .into(),
            edits_request: filters()
                .any(|filter| !matches!(filter, Filter::ResponseHeaders(_) | Filter::Mirror(_))),
            edits_response,
            is_followed: edits_response
                || !mirrors.is_empty()
                || !rule.timeouts.is_none()
                || rule.retry.is_some(),
            mirrors,
        }
    }

    pub fn rule(&self) -> &Rule {
        &self.route.rules[self.rule_index]
    }

    pub fn reference(&self) -> Option<&BackendRef> {
        self.backend_index.map(|index| &self.rule().backends[index])
    }

    /// The rule's, and then the backend's.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.rule().filters_for(self.reference())
    }

    /// The backend's index in the resolution, or the answer for a request that would go there.
    pub fn backend(&self) -> Result<usize, LocalError> {
        self.backend.as_ref().copied().map_err(|why| {
            let is_flawed = self.rule().flaw.is_some();
            LocalError {
                cause: if is_flawed {
                    LocalErrorCause::InvalidRule
                } else {
                    LocalErrorCause::InvalidBackend
                },
                why: format!("{}: {why}", self.route),
            }
        })
    }

    pub fn has_cors(&self) -> bool {
        self.filters()
            .any(|filter| matches!(filter, Filter::Cors(_)))
    }
}
