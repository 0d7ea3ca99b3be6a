//! Runs a switch before one fixed upstream, such as a pod's own application.
//!
//! There is nothing to choose, so a gate only judges each request. The client's connection follows
//! the server's: it is greeted once the server has spoken, and told to go away when the server does.

use super::{
    Switch,
    event::{Event, Failure},
    peer::{PeerId, UpstreamId},
    stream::{Outcome, Stream, StreamContext, StreamId},
    usage::MAX_WAITING,
};
use crate::core::{
    model::{Fault, LocalErrorCause},
    route::{LocalError, LocalResponse},
    wire::http2::{ErrorCode, FieldList},
};

/// Judges the requests of one client, before any byte of them has left.
pub trait FixedGate {
    type Context: StreamContext;

    /// Decides on a request, whose head it may change.
    fn judge(&mut self, head: &mut FieldList, context: &mut Self::Context) -> GateDecision;
    fn finished(&mut self, context: Self::Context, outcome: Outcome);
    fn refused(&mut self, fault: Fault);
}

pub enum GateDecision {
    Forward,
    Reply(LocalResponse),
}

impl<C: StreamContext> Switch<C> {
    /// Takes all events of a switch whose only upstream is `upstream`. The client is told the
    /// server's limit on streams, and a request that crosses that waits for a place.
    pub fn serve_fixed(&mut self, upstream: UpstreamId, gate: &mut impl FixedGate<Context = C>) {
        while let Some(event) = self.next_event() {
            match event {
                Event::Request(id) => self.judge(id, upstream, gate),
                Event::Response(id) => self.release(id),
                Event::Failed(id, failure) => self.pass_on(id, failure, &lost_server(failure)),
                Event::Finished(stream) => {
                    let Stream {
                        context, outcome, ..
                    } = *stream;
                    gate.finished(context, outcome);
                }
                Event::Refused(fault) => gate.refused(fault),
                Event::Settings(_) => {
                    let settings = self
                        .settings_of(PeerId::Upstream(upstream))
                        .unwrap_or_default();
                    self.announce_stream_limit(settings.max_streams);
                    self.greet_client();
                }
                Event::GoingAway(_) => {
                    self.greet_client();
                    self.begin_shutdown();
                }
            }
        }
    }

    fn judge(
        &mut self,
        id: StreamId,
        upstream: UpstreamId,
        gate: &mut impl FixedGate<Context = C>,
    ) {
        let may_wait = self.usage.waiting <= MAX_WAITING;
        let Some((head, context)) = self.stream_mut(id).and_then(Stream::held_request) else {
            return;
        };
        match gate.judge(head, context) {
            GateDecision::Forward if may_wait => self.forward(id, upstream),
            GateDecision::Forward => self.reset(id, ErrorCode::REFUSED_STREAM),
            GateDecision::Reply(response) => self.reply(id, &response),
        }
    }
}

fn lost_server(failure: Failure) -> LocalResponse {
    let error = LocalError {
        cause: LocalErrorCause::Unreachable,
        why: format!("lost the stream to the server: {failure}"),
    };
    LocalResponse::error(error, None)
}
