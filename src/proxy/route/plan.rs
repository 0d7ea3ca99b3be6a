//! All that is to be done with one request, in either HTTP version.

use std::sync::Arc;

use super::{
    Attempts,
    mirror::{Mirror, Mirrors},
};
use crate::{
    core::{
        catalog::route_filter::Scheme,
        route::{
            Action, LocalError,
            filter::{Arrival, Filtered, LocalResponse, ResponseFilter},
        },
    },
    proxy::{
        lb::{EndpointSet, Routed, ServiceClient, Snapshot},
        telemetry::ConnRecorder,
    },
};

pub struct Plan {
    /// `None` on a port with no route, and where no rule matches.
    pub action: Option<Arc<Action>>,
    pub target: Result<Arc<EndpointSet>, Box<Answer>>,
    pub managed: Option<Box<Managed>>,
}

/// What the proxy answers itself.
pub enum Answer {
    Error(LocalError),
    Filter(LocalResponse),
}

/// What a rule asks for once its request has been sent.
pub struct Managed {
    /// Where its retries go.
    pub set: Arc<EndpointSet>,
    pub attempts: Attempts,
    pub response_filter: Option<ResponseFilter>,
    pub mirrors: Vec<Mirror>,
}

/// Plans the requests of one client.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub service: &'a ServiceClient<'a>,
    pub mirrors: &'a Arc<Mirrors>,
}

impl Planner<'_> {
    /// `filter` is to run the request through the action's filters. It is called only if they
    /// need to see it.
    pub fn plan(
        self,
        snapshot: &Snapshot,
        routed: Routed,
        recorder: &ConnRecorder,
        filter: impl FnOnce(&Arc<Action>, Arrival) -> Filtered,
    ) -> Plan {
        let Self { service, mirrors } = self;
        let Routed { action, prefix_length, set } = routed;
        let target = set.map_err(|error| Box::new(Answer::Error(error)));
        let mut plan = Plan { action: action.cloned(), target, managed: None };
        let Some(action) = action else { return plan };
        let filtered = if action.edits_request {
            let scheme = if service.is_decrypted { Scheme::Https } else { Scheme::Http };
            filter(action, Arrival { scheme, port: snapshot.port(), prefix_length })
        } else {
            Filtered::Forward(ResponseFilter::of(action))
        };
        match (filtered, &plan.target) {
            (Filtered::Respond(response), _) => {
                plan.target = Err(Box::new(Answer::Filter(response)))
            }
            (Filtered::Forward(response_filter), Ok(set)) if action.is_managed => {
                let mirrors = snapshot
                    .mirrors(action)
                    .map(|set| Mirror::new(mirrors, service, set, recorder));
                plan.managed = Some(Box::new(Managed {
                    set: set.clone(),
                    attempts: Attempts::new(action, &service.balancer),
                    response_filter,
                    mirrors: mirrors.collect(),
                }));
            }
            (Filtered::Forward(_), _) => {}
        }
        plan
    }
}
