//! Counts what routes do: requests by their results, retries, mirrors and the ways around them.

use std::{collections::VecDeque, sync::Arc};

use prometheus_client::metrics::counter::Counter;

use super::{
    ConnRecorder, Telemetry,
    series::{
        CommonLabels, LabelValue,
        LabelValue::{Service, Text, Word},
    },
};
use crate::core::{
    model::{Handling, MirrorOutcome, RetryOutcome},
    route::{Action, is_server_failure},
    wire::Exchange,
};

/// How many series a connection keeps at hand.
const MAX_AT_HAND: usize = 8;

/// What only a connection has whose requests have met a rule.
#[derive(Default)]
pub(super) struct RouteCounts {
    /// Those of the requests that have not been reported yet, oldest first.
    pending: VecDeque<Arc<Action>>,
    at_hand: Vec<RouteSeries>,
}

struct RouteSeries {
    action: Arc<Action>,
    status: Option<u16>,
    grpc_status: Option<u8>,
    count: Counter,
}

/// Counts one copy of a request, which may outlive its connection.
pub struct MirrorRecorder {
    labels: CommonLabels,
    backend: Arc<str>,
}

impl ConnRecorder<'_> {
    /// Says which action a request has got. Requests must be reported in the order of these calls.
    pub fn action(&mut self, action: Option<Arc<Action>>) {
        if let Some(action) = action {
            let routes = self
                .balanced
                .get_or_insert_default()
                .routes
                .get_or_insert_default();
            routes.pending.push_back(action);
        }
    }

    pub fn retry(&self, action: &Action, outcome: RetryOutcome) {
        let [route, backend] = route_labels(action);
        self.telemetry
            .metrics
            .retries
            .get(&self.labels, [route, backend, Word(outcome.as_str())])
            .inc();
    }

    pub fn mirror(&self, backend: &Arc<str>) -> MirrorRecorder {
        MirrorRecorder {
            labels: self.labels.clone(),
            backend: backend.clone(),
        }
    }

    /// The connection goes on, but no more of its requests will be seen.
    pub fn requests_hidden(&mut self) {
        if self
            .balanced
            .as_mut()
            .and_then(|balanced| balanced.routes.take())
            .is_some()
        {
            let is_opaque = self.record.state().handling == Handling::Opaque;
            let cause = if is_opaque { "unobserved" } else { "tunnel" };
            self.telemetry
                .metrics
                .route_bypasses
                .get(&self.labels, [Word(cause)])
                .inc();
        }
    }

    pub(super) fn count_by_route(&mut self, exchange: &Exchange) {
        let Some(routes) = self
            .balanced
            .as_mut()
            .and_then(|balanced| balanced.routes.as_mut())
        else {
            return;
        };
        let Some(action) = routes.pending.pop_front() else {
            return;
        };
        let &Exchange {
            status,
            grpc_status,
            ..
        } = exchange;
        let is_same = |series: &&RouteSeries| {
            Arc::ptr_eq(&series.action, &action)
                && series.status == status
                && series.grpc_status == grpc_status
        };
        if let Some(series) = routes.at_hand.iter().find(is_same) {
            series.count.inc();
            return;
        }
        let has_failed = status.is_none_or(|status| is_server_failure(status, grpc_status));
        let [route, backend] = route_labels(&action);
        let labels = [
            route,
            backend,
            LabelValue::status(status),
            LabelValue::grpc_status(grpc_status),
            Word(if has_failed { "failure" } else { "success" }),
        ];
        let count = self
            .telemetry
            .metrics
            .route_requests
            .get(&self.labels, labels);
        count.inc();
        if routes.at_hand.len() == MAX_AT_HAND {
            routes.at_hand.remove(0);
        }
        routes.at_hand.push(RouteSeries {
            action,
            status,
            grpc_status,
            count,
        });
    }
}

impl MirrorRecorder {
    pub fn count(&self, telemetry: &Telemetry, outcome: MirrorOutcome) {
        let labels = [Text(self.backend.clone()), Word(outcome.as_str())];
        telemetry.metrics.mirrored.get(&self.labels, labels).inc();
    }
}

fn route_labels(action: &Action) -> [LabelValue; 2] {
    [
        Service(action.route.name.clone()),
        Text(action.backend_name.clone()),
    ]
}
