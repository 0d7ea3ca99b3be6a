//! The part of a rule's filters that waits for the response.

use std::sync::Arc;

use super::{action::Action, cors, fields::Fields};
use crate::core::catalog::route_filter::Filter;

/// What is to be done to the response of one request.
pub struct ResponseFilter {
    action: Arc<Action>,
    /// The request's `Origin`, for CORS.
    pub(super) origin: Option<Box<[u8]>>,
}

impl ResponseFilter {
    /// The filter for a request with no `Origin`. `None` if `action` leaves responses alone.
    pub fn of(action: &Arc<Action>) -> Option<Self> {
        if !action.edits_response {
            return None;
        }
        Some(Self {
            action: action.clone(),
            origin: None,
        })
    }

    /// Applies all the filters that edit a response.
    pub fn apply(&self, response: &mut impl Fields) {
        self.edit(response);
        self.vary(response);
    }

    /// Applies CORS alone, which is all that an error of the proxy's own gets.
    pub(super) fn apply_cors(&self, response: &mut impl Fields) {
        if let Some(origin) = &self.origin {
            for cors in self.action.filters().filter_map(Filter::cors) {
                cors::mark(cors, origin, response);
            }
        }
        self.vary(response);
    }

    /// Applies the header modifiers and CORS, in the rule's order.
    pub(super) fn edit(&self, response: &mut impl Fields) {
        for filter in self.action.filters() {
            match (filter, &self.origin) {
                (Filter::ResponseHeaders(modifier), _) => response.modify(modifier),
                (Filter::Cors(cors), Some(origin)) => cors::mark(cors, origin, response),
                _ => {}
            }
        }
    }

    /// Adds `Vary: Origin`, after all filters so that none takes it away. A request with no
    /// `Origin` needs it too, or a cache would give its response to a request that has one.
    fn vary(&self, response: &mut impl Fields) {
        if self.action.has_cors() {
            response.add("Vary", b"Origin");
        }
    }
}
