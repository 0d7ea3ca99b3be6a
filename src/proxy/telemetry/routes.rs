//! Counts what routes do: requests by their results, retries, mirrors and the ways around them.

use std::sync::Arc;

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

/// How many route series a connection caches, which saves looking them up for each request.
const MAX_CACHED: usize = 8;

/// The route series of a connection whose requests have matched a rule.
#[derive(Default)]
pub(super) struct RouteCounts {
    /// The series used lately, oldest first.
    cached: Vec<RouteSeries>,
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
    pub fn retry(&self, action: &Action, outcome: RetryOutcome) {
        let [route, backend] = route_labels(action);
        self.telemetry
            .metrics
            .retries
            .get(&self.labels, [route, backend, Word(outcome.into_str())])
            .inc();
    }

    pub fn mirror(&self, backend: &Arc<str>) -> MirrorRecorder {
        MirrorRecorder {
            labels: self.labels.clone(),
            backend: backend.clone(),
        }
    }

    /// Notes that the connection goes on, but that no more of its requests will be seen. If a route
    /// has applied to it so far, that counts once as a bypass.
    pub fn requests_hidden(&mut self) {
        let Some(balanced) = &mut self.balanced else {
            return;
        };
        if balanced.routes.is_none() {
            return;
        }
        balanced.routes = None;
        let is_opaque = self.record.state().handling == Handling::Opaque;
        let cause = if is_opaque { "unobserved" } else { "tunnel" };
        self.telemetry
            .metrics
            .route_bypasses
            .get(&self.labels, [Word(cause)])
            .inc();
    }

    pub(super) fn count_by_route(&mut self, action: &Arc<Action>, exchange: &Exchange) {
        let routes = self
            .balanced
            .get_or_insert_default()
            .routes
            .get_or_insert_default();
        let &Exchange {
            status,
            grpc_status,
            ..
        } = exchange;
        let is_same = |series: &&RouteSeries| {
            Arc::ptr_eq(&series.action, action)
                && series.status == status
                && series.grpc_status == grpc_status
        };
        if let Some(series) = routes.cached.iter().find(is_same) {
            series.count.inc();
            return;
        }
        let has_failed = match status {
            Some(status) => is_server_failure(status, grpc_status),
            None => true,
        };
        let [route, backend] = route_labels(action);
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
        if routes.cached.len() == MAX_CACHED {
            routes.cached.remove(0);
        }
        routes.cached.push(RouteSeries {
            action: action.clone(),
            status,
            grpc_status,
            count,
        });
    }
}

impl MirrorRecorder {
    pub fn count(&self, telemetry: &Telemetry, outcome: MirrorOutcome) {
        let labels = [Text(self.backend.clone()), Word(outcome.into_str())];
        telemetry.metrics.mirrored.get(&self.labels, labels).inc();
    }
}

fn route_labels(action: &Action) -> [LabelValue; 2] {
    [
        Service(action.route.name.clone()),
        Text(action.backend_name.clone()),
    ]
}
