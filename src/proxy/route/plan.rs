//! All that is to be done with one request, in either HTTP version.

use std::sync::Arc;

use super::{
    FollowedRequest,
    mirror::{Mirror, Mirrors},
};
use crate::{
    core::{
        catalog::route_filter::Scheme,
        route::{
            Action, LocalResponse,
            filter::{Arrival, Filtered, ResponseFilter},
        },
    },
    proxy::{
        lb::{EndpointSet, Routed, ServiceClient, Snapshot},
        telemetry::ConnRecorder,
    },
};

/// What is to be done with one request.
pub struct Plan {
    /// What the matching rule does. `None` on a port with no route, and where no rule matches.
    pub action: Option<Arc<Action>>,
    pub target: PlanTarget,
    /// Set if the rule has timeouts, retries, mirrors or a response filter.
    pub followed: Option<Box<FollowedRequest>>,
}

/// Who answers a request.
pub enum PlanTarget {
    /// An endpoint of this backend, to which the request is forwarded.
    Forward(Arc<EndpointSet>),
    /// The proxy itself.
    Reply(Box<LocalResponse>),
}

/// Plans the requests of one client.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub service: &'a ServiceClient<'a>,
    pub mirrors: &'a Arc<Mirrors>,
}

impl Planner<'_> {
    /// Plans a request that has been `routed`. `filter` runs the request through the action's
    /// filters, and is called only if they need to see it.
    pub fn plan(
        self,
        snapshot: &Snapshot,
        routed: Routed,
        recorder: &ConnRecorder,
        filter: impl FnOnce(&Arc<Action>, Arrival) -> Filtered,
    ) -> Plan {
        let Self { service, mirrors } = self;
        let Routed {
            action,
            prefix_length,
            set,
        } = routed;
        let filtered = match action {
            None => Filtered::Forward(None),
            Some(action) if action.edits_request => {
                let scheme = if service.is_decrypted {
                    Scheme::Https
                } else {
                    Scheme::Http
                };
                filter(
                    action,
                    Arrival {
                        scheme,
                        port: snapshot.port(),
                        prefix_length,
                    },
                )
            }
            Some(action) => Filtered::Forward(ResponseFilter::of(action)),
        };
        let reply = |response| Plan {
            action: action.cloned(),
            target: PlanTarget::Reply(Box::new(response)),
            followed: None,
        };
        let (set, response_filter) = match (filtered, set) {
            (Filtered::Respond(response), _) => return reply(response),
            (Filtered::Forward(response_filter), Err(error)) => {
                return reply(LocalResponse::error(error, response_filter.as_ref()));
            }
            (Filtered::Forward(response_filter), Ok(set)) => (set, response_filter),
        };
        let mut followed = None;
        if let Some(action) = action
            && action.is_followed
        {
            let copies = snapshot
                .mirrors(action)
                .map(|set| Mirror::new(mirrors, service, set, recorder))
                .collect();
            followed = Some(Box::new(FollowedRequest::new(
                action,
                &service.balancer,
                &set,
                response_filter,
                copies,
            )));
        }
        Plan {
            action: action.cloned(),
            target: PlanTarget::Forward(set),
            followed,
        }
    }
}
