//! The deadlines of one request, and whether it is tried again, in either HTTP version.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    task::{Context, Poll},
};

use humantime::format_duration;
use tokio::time::Instant;

use crate::{
    core::{
        model::{LocalErrorCause, RetryOutcome},
        route::{Action, LocalError},
    },
    proxy::{
        lb::{Balancer, Choice, Endpoint, EndpointSet},
        telemetry::ConnRecorder,
        transport::Timer,
    },
};

/// The backoff doubles with each retry, up to this many times the rule's.
const MAX_BACKOFF_FACTOR: u32 = 10;

pub struct Attempts {
    action: Arc<Action>,
    /// For its budget. `None` if the request is not to be retried.
    balancer: Option<Arc<Balancer>>,
    request_deadline: Option<Instant>,
    attempt_deadline: Option<Instant>,
    retries: u8,
    /// The endpoints that it has gone to, which come last for it.
    pub tried: Vec<SocketAddr>,
}

impl Attempts {
    pub fn new(action: &Arc<Action>, balancer: &Arc<Balancer>) -> Self {
        let balancer = action.rule().retry.as_ref().map(|_| balancer.clone());
        if let Some(balancer) = &balancer {
            balancer.retry_budget.deposit();
        }
        let mut attempts = Self {
            action: action.clone(),
            balancer,
            request_deadline: None,
            attempt_deadline: None,
            retries: 0,
            tried: Vec::new(),
        };
        attempts.start();
        attempts
    }

    /// Counts its time from now.
    pub fn start(&mut self) {
        let timeouts = self.action.rule().timeouts;
        let from_now = |length| Instant::now().checked_add(length);
        self.request_deadline = timeouts.request.and_then(from_now);
        self.attempt_deadline = timeouts.backend_request.and_then(from_now);
    }

    pub fn action(&self) -> &Arc<Action> {
        &self.action
    }

    /// Ready with the answer, once the time of the present attempt is up.
    pub fn poll_timeout(&self, cx: &mut Context, timer: &mut Timer) -> Poll<LocalError> {
        let Some(deadline) = self.deadline() else { return Poll::Pending };
        timer.poll_until(cx, deadline).map(|()| self.timed_out())
    }

    /// Chooses among the endpoints that have not been tried, while there are any. A client that is
    /// bound to one keeps it.
    pub fn next_endpoint(&self, set: &EndpointSet, client: IpAddr) -> Option<Arc<Endpoint>> {
        let tried = if set.has_affinity() { &[] } else { &self.tried[..] };
        let latest = &tried[tried.len().saturating_sub(1)..];
        [tried, latest, &[]]
            .into_iter()
            .find_map(|excluded| set.pick(client, Choice::P2c, excluded))
    }

    /// Whether its rule asks for retries, and it can be sent again.
    pub fn is_retriable(&self) -> bool {
        self.balancer.is_some()
    }

    pub fn has_retried(&self) -> bool {
        self.retries > 0
    }

    pub fn forbid_retries(&mut self) {
        self.balancer = None;
    }

    /// Returns when to try again after a response with `status`, if at all.
    pub fn after_status(&mut self, status: u16, recorder: &ConnRecorder) -> Option<Instant> {
        self.action.retries_on(status).then(|| self.retry(recorder))?
    }

    /// The same after an attempt that has brought no response.
    pub fn after_error(&mut self, error: &LocalError, recorder: &ConnRecorder) -> Option<Instant> {
        (error.cause != LocalErrorCause::AccessDenied).then(|| self.retry(recorder))?
    }

    fn deadline(&self) -> Option<Instant> {
        self.request_deadline.into_iter().chain(self.attempt_deadline).min()
    }

    fn timed_out(&self) -> LocalError {
        let timeouts = self.action.rule().timeouts;
        let (field, length) = match self.deadline() == self.request_deadline {
            true => ("request", timeouts.request),
            false => ("backendRequest", timeouts.backend_request),
        };
        let Action { route, backend_name, .. } = &*self.action;
        let length = format_duration(length.unwrap_or_default());
        let why = format!(
            "{backend_name} has not answered within {length}, the {field} timeout of {route}"
        );
        LocalError { cause: LocalErrorCause::Timeout, why }
    }

    fn retry(&mut self, recorder: &ConnRecorder) -> Option<Instant> {
        let rule = self.action.rule();
        let retry = rule.retry.as_ref()?;
        let factor = 2_u32.saturating_pow(self.retries.into()).min(MAX_BACKOFF_FACTOR);
        // The rule's backoff is a minimum, so jitter only adds to it.
        let backoff = retry.backoff.checked_mul(factor)?;
        let jitter = (backoff / 200).checked_mul(fastrand::u32(..100))?;
        let at = Instant::now().checked_add(backoff)?.checked_add(jitter)?;
        let outcome = match &self.balancer {
            None => RetryOutcome::NotKept,
            Some(_) if self.retries >= retry.attempts => RetryOutcome::NoAttemptLeft,
            Some(_) if self.request_deadline.is_some_and(|end| at >= end) => {
                RetryOutcome::NoTimeLeft
            }
            Some(balancer) if !balancer.retry_budget.try_withdraw() => RetryOutcome::OverBudget,
            Some(_) => RetryOutcome::Retried,
        };
        recorder.retry(&self.action, outcome);
        if outcome != RetryOutcome::Retried {
            return None;
        }
        self.retries += 1;
        self.attempt_deadline =
            rule.timeouts.backend_request.and_then(|length| at.checked_add(length));
        Some(at)
    }
}
