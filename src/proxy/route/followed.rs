//! A request that its rule follows to the end, in either HTTP version. This joins its attempts,
//! which are pure, to the clock, the retry budget and the recorder.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    task::{Context, Poll},
};

use tokio::time::Instant;

use super::mirror::Mirror;
use crate::{
    core::{
        model::RetryOutcome,
        route::{
            Action, LocalError, LocalResponse,
            attempts::{AttemptEnd, Attempts, ClientState, NextAttempt},
            filter::ResponseFilter,
        },
    },
    proxy::{
        lb::{Balancer, Choice, Endpoint, EndpointSet},
        telemetry::ConnRecorder,
        transport::Timer,
    },
};

/// A request whose rule has timeouts, retries, mirrors or a response filter.
pub struct FollowedRequest {
    pub attempts: Attempts,
    /// The backend to which retries go.
    pub set: Arc<EndpointSet>,
    /// The endpoints that earlier attempts have gone to. A retry chooses them last.
    pub tried: Vec<SocketAddr>,
    pub response_filter: Option<ResponseFilter>,
    pub mirrors: Vec<Mirror>,
    /// The Service port's balancer, which has the retry budget.
    balancer: Arc<Balancer>,
}

impl FollowedRequest {
    pub(super) fn new(
        action: &Arc<Action>,
        balancer: &Arc<Balancer>,
        set: &Arc<EndpointSet>,
        response_filter: Option<ResponseFilter>,
        mirrors: Vec<Mirror>,
    ) -> Self {
        let attempts = Attempts::new(action.clone(), Instant::now().into_std());
        if attempts.wants_retries() {
            balancer.retry_budget.deposit();
        }
        Self {
            attempts,
            set: set.clone(),
            tried: Vec::new(),
            response_filter,
            mirrors,
            balancer: balancer.clone(),
        }
    }

    /// Ready with the answer, once the time of the present attempt is up.
    pub fn poll_timeout(&self, cx: &mut Context, timer: &mut Timer) -> Poll<LocalError> {
        let Some(deadline) = self.attempts.deadline() else {
            return Poll::Pending;
        };
        timer
            .poll_until(cx, deadline.into())
            .map(|()| self.attempts.timeout_error())
    }

    /// Decides whether to try again after an attempt's `end`, and returns when. A retry is charged
    /// to the budget, and the outcome is counted.
    pub fn decide_retry(
        &mut self,
        end: AttemptEnd,
        client: impl FnOnce() -> ClientState,
        recorder: &ConnRecorder,
    ) -> Option<Instant> {
        let withdraw = || self.balancer.retry_budget.try_withdraw();
        let now = Instant::now().into_std();
        match self.attempts.next(end, now, client, withdraw) {
            NextAttempt::NotWanted => None,
            NextAttempt::RuledOut(outcome) => {
                recorder.retry(self.attempts.action(), outcome);
                None
            }
            NextAttempt::At(at) => {
                recorder.retry(self.attempts.action(), RetryOutcome::Retried);
                Some(at.into())
            }
        }
    }

    /// Chooses among the endpoints that have not been tried, while there are any. A client that is
    /// bound to one keeps it.
    pub fn next_endpoint(&self, set: &EndpointSet, client: IpAddr) -> Option<Arc<Endpoint>> {
        let tried = if set.has_affinity() {
            &[]
        } else {
            &self.tried[..]
        };
        let latest = &tried[tried.len().saturating_sub(1)..];
        let pick_except = |excluded| set.pick(client, Choice::ByLoad, excluded);
        pick_except(tried)
            .or_else(|| pick_except(latest))
            .or_else(|| pick_except(&[]))
    }
}

/// The response for `error`, to a request that a rule may be following.
pub fn error_response(error: LocalError, followed: Option<&FollowedRequest>) -> LocalResponse {
    LocalResponse::error(
        error,
        followed.and_then(|followed| followed.response_filter.as_ref()),
    )
}
