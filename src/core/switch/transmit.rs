//! Fills each peer's output with what has waited for it, and hands that to the driver.

use super::{
    Switch,
    event::Event,
    peer::{Attachment, Peer, PeerId, Upstream, UpstreamId},
    stream::{Place, Stream, StreamContext},
    usage::MAX_BACKLOG,
};
use crate::core::wire::http2::{
    ErrorCode, MAX_STREAM_ID,
    frame::{END_STREAM, MAX_FRAME_SIZE},
};

impl<C: StreamContext> Switch<C> {
    /// Whether [`output`](Self::output) has anything to do for this peer.
    pub fn wants_write(&self, to: PeerId) -> bool {
        let peer = match to {
            PeerId::Client if !self.peers.has_greeted_client => return false,
            PeerId::Client if self.are_open_uploads_starved() => return true,
            PeerId::Client => &self.peers.client,
            PeerId::Upstream(id) => match self.peers.upstream(id) {
                Some(upstream) if can_open_stream(upstream) => return true,
                Some(upstream) => &upstream.peer,
                None => return false,
            },
        };
        !peer.writer.unsent().is_empty()
            || !peer.awaiting_room.is_empty()
            || (!peer.senders.is_empty() && peer.takes_data())
            || self.window_refill(to, peer).is_some()
    }

    /// The bytes to write to a peer. Call this only when its socket may take some, since a request
    /// that is among them can no longer be left out.
    pub fn output(&mut self, to: PeerId) -> &[u8] {
        match to {
            PeerId::Client if !self.peers.has_greeted_client => return &[],
            PeerId::Client => self.make_room_for_open_uploads(),
            PeerId::Upstream(upstream) => self.open_streams(upstream),
        }
        self.serve_waiting_streams(to);
        let refill = self
            .peers
            .get(to)
            .and_then(|peer| self.window_refill(to, peer));
        let Some(peer) = self.peers.get_mut(to) else {
            return &[];
        };
        if let Some(increment) = refill {
            peer.receive_window += i64::from(increment);
            peer.writer.window_update(0, increment);
        }
        peer.writer.unsent()
    }

    /// Notes that the socket has taken the first `count` bytes of the [`output`](Self::output).
    pub fn wrote(&mut self, to: PeerId, count: usize) {
        if let Some(peer) = self.peers.get_mut(to) {
            peer.writer.consume(count);
        }
    }

    /// What to add to the window of a sender's connection, once it has used half. The window and
    /// the backlog together stay within their bound.
    fn window_refill(&self, id: PeerId, sender: &Peer) -> Option<u32> {
        let backlog = match id {
            PeerId::Client => self.usage.uploads,
            PeerId::Upstream(_) => self.usage.downloads,
        };
        let more = MAX_BACKLOG as i64 - backlog as i64 - sender.receive_window;
        if more <= 0 || more < sender.receive_window {
            return None;
        }
        Some(more as u32)
    }

    /// Whether the bodies of requests that wait for a place have used up the client's window, while
    /// a request that has a place needs some of it to end. No place would then ever come free.
    fn are_open_uploads_starved(&self) -> bool {
        self.usage.unplaced > MAX_BACKLOG / 2
            && self.peers.client.receive_window < MAX_FRAME_SIZE as i64
            && self.streams().any(Stream::awaits_client)
    }

    /// Resets the newest of the waiting requests, if they starve the open ones.
    fn make_room_for_open_uploads(&mut self) {
        if !self.are_open_uploads_starved() {
            return;
        }
        let mut resets = Vec::new();
        for stream in self.streams() {
            if stream.is_unplaced() && stream.upload.unsent_length() > 0 {
                // REFUSED_STREAM promises that no server has seen the request.
                let code = if stream.was_sent {
                    ErrorCode::ENHANCE_YOUR_CALM
                } else {
                    ErrorCode::REFUSED_STREAM
                };
                resets.push((stream.id(), code));
            }
        }
        while self.usage.unplaced > MAX_BACKLOG / 2
            && let Some((id, code)) = resets.pop()
        {
            self.reset(id, code);
        }
    }

    /// Writes the heads that wait for an upstream, as far as its limit and its output allow.
    fn open_streams(&mut self, upstream_id: UpstreamId) {
        while let Some(upstream) = self.peers.upstream_mut(upstream_id)
            && can_open_stream(upstream)
            && let Some(id) = upstream.unopened.pop_front()
        {
            let wire_id = upstream.next_stream;
            upstream.next_stream += 2;
            let has_last_id = upstream.next_stream > MAX_STREAM_ID;
            self.update(id, |stream, peers| {
                let (Some(upstream), Some(head)) = (peers.upstream_mut(upstream_id), &stream.head)
                else {
                    return;
                };
                let flags = if stream.is_bodiless { END_STREAM } else { 0 };
                upstream.peer.writer.headers(wire_id, head, flags);
                upstream.open.push(wire_id, id);
                stream.place = Place::Open(upstream_id, Attachment::new(id, wire_id));
                stream.was_sent = true;
                stream.upload.is_done = stream.is_bodiless;
                stream.upload.credit = upstream.peer.initial_window().into();
                stream.download.granted = upstream.peer.own_initial_window.into();
            });
            if has_last_id {
                self.retire(upstream_id);
            }
        }
    }

    /// Has an upstream take no more streams, and gives back those that it has not been sent.
    pub fn retire(&mut self, id: UpstreamId) {
        if let Some(upstream) = self.peers.upstream_mut(id)
            && !upstream.is_going_away
        {
            upstream.is_going_away = true;
            self.events.push_back(Event::GoingAway(id));
            self.withdraw_unopened(id);
        }
    }

    /// Lets the streams that wait for a peer go on. Those with DATA take turns, a frame at a time.
    pub(super) fn serve_waiting_streams(&mut self, to: PeerId) {
        while let Some(peer) = self.peers.get_mut(to)
            && peer.has_room()
            && let Some(id) = peer.awaiting_room.pop_front()
        {
            self.update(id, |stream, _| {
                if let Some((_, attachment)) = stream.flow_to(to) {
                    attachment.awaits_room = false;
                }
            });
        }
        while let Some(peer) = self.peers.get_mut(to)
            && peer.takes_data()
            && let Some(id) = peer.senders.pop_front()
        {
            self.update(id, |stream, peers| {
                if let Some((flow, attachment)) = stream.flow_to(to)
                    && let Some(peer) = peers.get_mut(to)
                {
                    attachment.awaits_turn = false;
                    flow.send_frame(peer, attachment.wire_id);
                }
            });
        }
    }
}

/// Whether an upstream has a head to write, and may be sent it. No head is sent before the server's
/// SETTINGS, so that no request is lost on one that does not speak HTTP/2.
fn can_open_stream(upstream: &Upstream) -> bool {
    let Some(settings) = &upstream.peer.settings else {
        return false;
    };
    !upstream.unopened.is_empty()
        && upstream.open.len() < settings.max_streams as usize
        && upstream.peer.has_room()
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::core::{model::Limits, switch::Failure, wire::http2::PREFACE};

    #[derive(Default)]
    struct NoContext;

    impl StreamContext for NoContext {}

    #[test]
    fn an_upstream_whose_ids_run_out_is_retired_and_gives_back_the_next_request() {
        const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
        let get = |id: u8| [&b"\0\0\x03\x01\x05\0\0\0"[..], &[id], b"\x82\x86\x84"].concat();
        let mut switch = Switch::<NoContext>::new(&Limits::default());
        let upstream = switch.add_upstream();
        let server = PeerId::Upstream(upstream);
        switch.peers.upstream_mut(upstream).unwrap().next_stream = MAX_STREAM_ID;
        let requests = [PREFACE, SETTINGS, &get(1), &get(3)].concat();
        for (from, input) in [(server, SETTINGS), (PeerId::Client, &requests)] {
            let forward = &mut |switch: &mut Switch<_>| {
                while let Some(event) = switch.next_event() {
                    if let Event::Request(id) = event {
                        switch.forward(id, upstream);
                    }
                }
            };
            switch
                .receive(from, input, Instant::now(), forward)
                .unwrap();
        }
        let last_request = b"\0\0\x03\x01\x05\x7f\xff\xff\xff\x82\x86\x84";
        assert!(memchr::memmem::find(switch.output(server), last_request).is_some());
        assert!(matches!(switch.next_event(), Some(Event::GoingAway(_))));
        let next = switch.next_event();
        assert!(matches!(next, Some(Event::Failed(3, Failure::Disowned))));
    }
}
