//! A gate that decides as the script says, at once or later.

use std::collections::BTreeSet;

use portwise::{
    model::LocalErrorCause,
    route::{LocalError, LocalResponse},
    switch::{Event, Failure, Stream, StreamContext, StreamId, Switch, UpstreamId},
};

use super::script::Script;

#[derive(Default)]
pub struct Attempts {
    pub count: usize,
}

impl StreamContext for Attempts {}

#[derive(Default)]
pub struct Gate {
    /// The upstreams that take streams.
    pub upstreams: Vec<UpstreamId>,
    /// The streams that have been announced, and have not finished.
    pub open: BTreeSet<StreamId>,
}

impl Gate {
    pub fn handle_events(&mut self, switch: &mut Switch<Attempts>, script: &mut Script) {
        while let Some(event) = switch.next_event() {
            match event {
                Event::Request(id) => {
                    assert!(self.open.insert(id));
                    self.decide(switch, id, script);
                }
                Event::Response(id) => self.decide(switch, id, script),
                Event::Failed(id, failure) => self.recover(switch, id, failure, script),
                Event::Finished(stream) => assert!(self.open.remove(&stream.id())),
                Event::Refused(fault) => panic!("{fault}, though both peers keep to the protocol"),
                Event::Settings(_) => {}
                Event::GoingAway(id) => self.upstreams.retain(|upstream| *upstream != id),
            }
        }
    }

    /// Makes one decision on a stream, which need not be held.
    pub fn decide(&mut self, switch: &mut Switch<Attempts>, id: StreamId, script: &mut Script) {
        let Some(stream) = switch.stream_mut(id) else {
            return;
        };
        match script.below(16) {
            13 => {}
            14 if stream.can_be_sent() => switch.recall(id),
            15 => switch.reply(id, &local_error()),
            _ if stream.held_request().is_some() => self.forward(switch, id, script),
            _ => switch.release(id),
        }
    }

    fn forward(&self, switch: &mut Switch<Attempts>, id: StreamId, script: &mut Script) {
        if let Some(upstream) = script.pick(&self.upstreams)
            && let Some(stream) = switch.stream_mut(id)
        {
            stream.context.count += 1;
            switch.forward(id, upstream);
        }
    }

    fn recover(
        &self,
        switch: &mut Switch<Attempts>,
        id: StreamId,
        failure: Failure,
        script: &mut Script,
    ) {
        let is_held = switch
            .stream_mut(id)
            .and_then(Stream::held_request)
            .is_some();
        if is_held && !script.one_in(3) {
            self.forward(switch, id, script);
        } else {
            switch.pass_on(id, failure, &local_error());
        }
    }
}

pub fn local_error() -> LocalResponse {
    let error = LocalError {
        cause: LocalErrorCause::Unreachable,
        why: "the script says so".to_owned(),
    };
    LocalResponse::error(error, None)
}
