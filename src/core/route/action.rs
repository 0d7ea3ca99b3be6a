//! What one rule does with the requests that it gives to one of its backends.

use std::sync::Arc;

use super::{backend::BackendError, error::LocalError};
use crate::core::{
    catalog::{
        http_route::{BackendRef, HttpRoute, Rule},
        route_filter::Filter,
    },
    model::LocalErrorCause,
};

/// One rule with one of its backends: where a request goes, and what is done to it on the way.
pub struct Action {
    pub route: Arc<HttpRoute>,
    pub rule_index: usize,
    /// The backend's place in the rule. `None` for a rule that has no backend with a weight.
    backend_index: Option<usize>,
    /// The backend's index in the resolution, or why there is none.
    pub backend: Result<usize, NoBackend>,
    /// `NAMESPACE/NAME:PORT`, or empty if the rule has no backend.
    pub backend_name: Arc<str>,
    /// The mirrors whose backends are valid.
    pub mirrors: Vec<MirrorTarget>,
    /// Whether a filter reads or changes the request's head.
    pub edits_request: bool,
    /// Whether a filter changes the response's head.
    pub edits_response: bool,
    /// Whether the proxy must follow each exchange to its end.
    pub is_followed: bool,
}

/// A backend that gets a copy of `numerator` in every `denominator` requests.
pub struct MirrorTarget {
    /// The backend's index in the resolution.
    pub backend: usize,
    pub numerator: u32,
    pub denominator: u32,
}

/// Why an action has no backend for its requests.
#[derive(Debug, thiserror::Error)]
pub enum NoBackend {
    #[error(transparent)]
    Invalid(#[from] BackendError),
    #[error("rules[{index}] cannot be applied: {flaw}")]
    FlawedRule { index: usize, flaw: Box<str> },
    #[error("the rule has no backend with a weight")]
    NoWeight,
}

impl Action {
    /// `resolve` gives the index in the resolution of the backend that a reference names.
    pub(super) fn new(
        route: &Arc<HttpRoute>,
        rule_index: usize,
        backend_index: Option<usize>,
        resolve: &mut impl FnMut(&BackendRef) -> Result<usize, BackendError>,
    ) -> Self {
        let rule = &route.rules[rule_index];
        let reference = backend_index.map(|index| &rule.backends[index]);
        let mut mirrors = Vec::new();
        let mut edits_request = false;
        let mut edits_response = false;
        for filter in rule.filters_for(reference) {
            match filter {
                Filter::RequestHeaders(_) | Filter::Rewrite(_) | Filter::Redirect(_) => {
                    edits_request = true
                }
                Filter::ResponseHeaders(_) => edits_response = true,
                Filter::Cors(_) => {
                    edits_request = true;
                    edits_response = true;
                }
                Filter::Mirror(mirror) => {
                    if let Ok(backend) = resolve(&mirror.backend) {
                        mirrors.push(MirrorTarget {
                            backend,
                            numerator: mirror.numerator,
                            denominator: mirror.denominator,
                        });
                    }
                }
            }
        }
        let backend = match (reference, &rule.flaw) {
            (Some(reference), _) => resolve(reference).map_err(NoBackend::Invalid),
            (None, Some(flaw)) => Err(NoBackend::FlawedRule {
                index: rule_index,
                flaw: flaw.clone(),
            }),
            (None, None) => Err(NoBackend::NoWeight),
        };
        let backend_name = match reference {
            Some(reference) => reference.to_string().into(),
            None => Arc::default(),
        };
        let is_followed = edits_response
            || !mirrors.is_empty()
            || !rule.timeouts.is_none()
            || rule.retry.is_some();
        Self {
            route: route.clone(),
            rule_index,
            backend_index,
            backend,
            backend_name,
            mirrors,
            edits_request,
            edits_response,
            is_followed,
        }
    }

    pub fn rule(&self) -> &Rule {
        &self.route.rules[self.rule_index]
    }

    /// The rule's entry for this action's backend.
    pub fn reference(&self) -> Option<&BackendRef> {
        self.backend_index.map(|index| &self.rule().backends[index])
    }

    /// The rule's filters, and then the backend's.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.rule().filters_for(self.reference())
    }

    /// The backend's index in the resolution, or the answer for a request that would go there.
    pub fn backend(&self) -> Result<usize, LocalError> {
        let why = match &self.backend {
            Ok(index) => return Ok(*index),
            Err(error) => format!("{}: {error}", self.route),
        };
        let cause = match self.rule().flaw {
            Some(_) => LocalErrorCause::InvalidRule,
            None => LocalErrorCause::InvalidBackend,
        };
        Err(LocalError { cause, why })
    }

    pub fn has_cors(&self) -> bool {
        self.filters()
            .any(|filter| matches!(filter, Filter::Cors(_)))
    }
}
