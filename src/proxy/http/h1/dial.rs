//! The steps of an HTTP/1 request that wait: for a new upstream, and for the time of a retry.
//!
//! Each fails if the client breaks meanwhile. Its request is then not sent.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::time::{Instant, sleep_until};

use super::{H1Conn, H1Plan, H1Session, Slow, use_current};
use crate::{
    core::{model::Side, route::LocalError},
    proxy::{
        http::unreachable,
        lb::{Choice, Connecting, Endpoint, EndpointSet},
        relay::{Continuity, Interruption, LegFailure},
        route::{Answer, Attempts},
        telemetry::ConnRecorder,
        transport::Timer,
    },
};

/// Whether there is a current upstream now, or else the answer to the request.
type Opened = Result<(), LocalError>;

impl H1Session<'_, '_, '_> {
    pub(super) async fn finish(&mut self, step: Slow) -> Result<(), LegFailure> {
        match step {
            Slow::Dial(planned, first) => self.dial_and_send(*planned, first).await,
            Slow::Recover => self.recover().await,
        }
    }

    /// Waits for `poll`, and looks after the spare upstreams meanwhile.
    pub(super) async fn wait<T>(
        &mut self,
        mut poll: impl FnMut(&mut Context, &mut ConnRecorder) -> Poll<T>,
    ) -> Result<T, LegFailure> {
        let mut broken = pin!(self.client.socket.failure());
        let (_, spares) = self.pool.parts();
        poll_fn(|cx| {
            spares.close_idle(cx);
            if let Poll::Ready(outcome) = poll(cx, self.relay.recorder()) {
                return Poll::Ready(Ok(outcome));
            }
            broken.as_mut().poll(cx).map(|error| Err(LegFailure { side: Side::Client, error }))
        })
        .await
    }

    async fn dial_and_send(
        &mut self,
        mut planned: H1Plan,
        first: Option<Arc<Endpoint>>,
    ) -> Result<(), LegFailure> {
        let Ok(set) = &planned.plan.target else { return Ok(()) };
        let mut attempts = planned.plan.managed.as_mut().map(|managed| &mut managed.attempts);
        let mut opened = self.dial(set, first, attempts.as_deref_mut()).await?;
        if let (Err(error), Some(attempts)) = (&opened, attempts)
            && let Some(at) = attempts.after_error(error, self.relay.recorder())
        {
            opened = self.retry(at, set, attempts).await?;
        }
        match opened {
            Ok(()) => self.release(planned, Continuity::Moved),
            Err(error) => self.respond(planned.request, &planned.plan, &Answer::Error(error)),
        }
        Ok(())
    }

    /// Leaves the upstream on which an attempt has failed, and sends the request again or answers it.
    async fn recover(&mut self) -> Result<(), LegFailure> {
        let Some(mut exchange) = self.relay.take_interrupted() else { return Ok(()) };
        let attempts = &mut exchange.managed.attempts;
        attempts.tried.extend(self.pool.current().map(|conn| conn.endpoint().address));
        self.pool.close_current();
        let opened = match exchange.interruption.take() {
            Some(Interruption::RetryAt(at)) => {
                self.retry(at, &exchange.managed.set, attempts).await?
            }
            Some(Interruption::Answer(error)) => Err(error),
            None => return Ok(()),
        };
        if let Err(error) = opened {
            let reply = self.reply(exchange.request, &Answer::Error(error));
            self.relay.answer(exchange.request, &reply);
        } else if let Some(conn) = use_current(&mut self.pool, &mut self.relay) {
            self.relay.resend(conn.leg(), exchange, conn.endpoint().load.call());
        }
        Ok(())
    }

    /// Gets an upstream for an attempt that begins `at` some time, or for those after it.
    async fn retry(
        &mut self,
        mut at: Instant,
        set: &Arc<EndpointSet>,
        attempts: &mut Attempts,
    ) -> Result<Opened, LegFailure> {
        loop {
            let mut backoff = pin!(sleep_until(at));
            self.wait(|cx, _| backoff.as_mut().poll(cx)).await?;
            let set = self.planner.service.latest(set);
            let endpoint = attempts.next_endpoint(&set, self.planner.service.ip);
            if endpoint.as_ref().is_some_and(|endpoint| self.pool.take_spare(&set, endpoint)) {
                self.relay.recorder().tls_status(self.pool.current().and_then(H1Conn::tls_status));
                return Ok(Ok(()));
            }
            let Err(error) = self.dial(&set, endpoint, Some(attempts)).await? else {
                return Ok(Ok(()));
            };
            match attempts.after_error(&error, self.relay.recorder()) {
                Some(next) => at = next,
                None => return Ok(Err(error)),
            }
        }
    }

    /// Makes a new upstream the current one, within the time that the attempt has.
    async fn dial(
        &mut self,
        set: &Arc<EndpointSet>,
        first: Option<Arc<Endpoint>>,
        attempts: Option<&mut Attempts>,
    ) -> Result<Opened, LegFailure> {
        let address = first.as_ref().map(|endpoint| endpoint.address);
        let mut connecting =
            Connecting::new(self.planner.service, set.clone(), first, Choice::P2c, self.alpn());
        let mut timer = Timer::default();
        let connected = self.wait(|cx, recorder| {
            if let Poll::Ready(connected) = connecting.poll(cx, recorder) {
                return Poll::Ready(connected.map_err(unreachable));
            }
            attempts
                .as_deref()
                .map_or(Poll::Pending, |attempts| attempts.poll_timeout(cx, &mut timer).map(Err))
        });
        let connected = connected.await?;
        if let (Err(_), Some(attempts)) = (&connected, attempts) {
            attempts.tried.extend(address);
        }
        Ok(connected.map(|conn| self.pool.set_current(H1Conn::new(conn, set))))
    }
}
