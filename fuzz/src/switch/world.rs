//! The switch with its peers, the steps that a script can take, and what must hold of them all.

use std::time::Instant;

use portwise::{
    model::{Limits, Side},
    switch::{Disconnect, MAX_BACKLOG, PeerId, Switch, Usage},
    wire::http2::{
        DEFAULT_WINDOW, ErrorCode,
        frame::{END_STREAM, PING, SettingId},
    },
};

use super::{
    gate::{Attempts, Gate},
    peer::{Ledger, Peer, SCRIPTED_CODE},
    script::Script,
};

const MAX_SERVERS: usize = 3;
/// The most credit that a sender can have: the switch's cap, and a widening of its initial window.
const MAX_CREDIT: usize = 2 * 256 * 1024;
/// More than the heads and trailers of one stream take.
const MAX_FIELDS: usize = 256 * 1024;

pub struct World<'a> {
    pub script: Script<'a>,
    switch: Switch<Attempts>,
    gate: Gate,
    /// The client, and then the servers.
    links: Vec<Link>,
    ledger: Ledger,
    last_response: usize,
    has_changed_windows: bool,
    now: Instant,
}

struct Link {
    id: PeerId,
    peer: Peer,
}

impl<'a> World<'a> {
    pub fn new(script: Script<'a>) -> Self {
        let client = Link {
            id: PeerId::Client,
            peer: Peer::new(Side::Client),
        };
        let mut world = Self {
            script,
            switch: Switch::new(&Limits::default()),
            gate: Gate::default(),
            links: vec![client],
            ledger: Ledger::new(),
            last_response: 0,
            has_changed_windows: false,
            now: Instant::now(),
        };
        world.add_server();
        world
    }

    pub fn step(&mut self) {
        let link = self.script.below(self.links.len());
        match self.script.below(32) {
            0..3 => self.request(),
            3..12 => self.continue_stream(link),
            12..15 => {
                let size = self.script.size();
                self.deliver(link, size);
            }
            15..18 => {
                let size = self.script.size();
                self.collect(link, size);
            }
            18..22 => self.exchange_all(),
            22..26 => self.grant(link),
            26 => self.change_settings(link),
            27 => self.reset(link),
            28 | 29 => {
                let open = Vec::from_iter(self.gate.open.iter().copied());
                if let Some(id) = self.script.pick(&open) {
                    self.gate.decide(&mut self.switch, id, &mut self.script);
                }
            }
            30 => self.change_servers(link),
            _ => self.links[link].peer.frame(PING, 0, 0, b"keepaliv"),
        }
        self.gate.handle_events(&mut self.switch, &mut self.script);
    }

    fn request(&mut self) {
        let client = &mut self.links[0].peer;
        let id = (client.last_stream + 1) | 1;
        client.open(id).sent_message = Some(id as usize);
        let content_type = if self.script.one_in(2) {
            "application/grpc"
        } else {
            "text/plain"
        };
        let head = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", "/"),
            ("content-type", content_type),
            ("message", &id.to_string()),
        ];
        self.send_head(0, id, &head);
    }

    fn send_head(&mut self, link: usize, id: u32, head: &[(&str, &str)]) {
        let peer = &mut self.links[link].peer;
        let flags = if self.script.one_in(4) { END_STREAM } else { 0 };
        peer.send_fields(id, head, flags, &mut self.script);
        if flags == END_STREAM {
            peer.note_end(id, &mut self.ledger);
        }
    }

    fn respond(&mut self, link: usize, id: u32) {
        self.last_response += 2;
        let stream = self.links[link].peer.streams.get_mut(&id).unwrap();
        stream.sent_message = Some(self.last_response);
        let message = self.last_response.to_string();
        self.send_head(link, id, &[(":status", "200"), ("message", &message)]);
    }

    /// Has a peer send the next part of one of its messages.
    fn continue_stream(&mut self, link: usize) {
        let Some(id) = self.script.pick(&self.unended_streams(link)) else {
            return;
        };
        let peer = &mut self.links[link].peer;
        let has_head = peer.streams[&id].sent_message.is_some();
        match self.script.below(6) {
            5 if !has_head => peer.send_fields(id, &[(":status", "100")], 0, &mut self.script),
            _ if !has_head => self.respond(link, id),
            0 | 1 => peer.send_end(id, &mut self.script, &mut self.ledger),
            choice => {
                let padding = if choice == 2 {
                    self.script.below(256)
                } else {
                    0
                };
                peer.send_data(id, self.script.size(), padding as u8);
            }
        }
    }

    fn unended_streams(&self, link: usize) -> Vec<u32> {
        let streams = self.links[link].peer.streams.iter();
        let unended = streams.filter(|(_, stream)| !stream.has_ended);
        unended.map(|(id, _)| *id).collect()
    }

    fn any_stream(&mut self, link: usize) -> Option<u32> {
        let ids = Vec::from_iter(self.links[link].peer.streams.keys().copied());
        self.script.pick(&ids)
    }

    fn grant(&mut self, link: usize) {
        let stream = if self.script.one_in(2) {
            self.any_stream(link)
        } else {
            None
        };
        let peer = &mut self.links[link].peer;
        peer.send_window_update(stream.unwrap_or(0), 2 * self.script.size());
    }

    fn change_settings(&mut self, link: usize) {
        let size = self.script.size() as u32 - 1;
        let setting = match self.script.below(3) {
            0 => SettingId::HeaderTableSize.set_to(size),
            1 => SettingId::MaxConcurrentStreams.set_to(size % 4),
            _ => {
                self.has_changed_windows = true;
                SettingId::InitialWindowSize.set_to(2 * size)
            }
        };
        self.links[link].peer.send_settings(&[setting]);
    }

    fn reset(&mut self, link: usize) {
        let Some(id) = self.any_stream(link) else {
            return;
        };
        let peer = &mut self.links[link].peer;
        let code = match self.script.below(3) {
            0 if link > 0 && peer.streams[&id].has_ended => ErrorCode::NO_ERROR,
            1 => ErrorCode::REFUSED_STREAM,
            _ => SCRIPTED_CODE,
        };
        peer.send_reset(id, code);
    }

    /// Adds a server, or has one go away or vanish.
    fn change_servers(&mut self, link: usize) {
        let PeerId::Upstream(upstream) = self.links[link].id else {
            if self.links.len() <= MAX_SERVERS {
                self.add_server();
            }
            return;
        };
        match self.script.below(4) {
            0 => {
                self.links.remove(link);
                self.switch.remove_upstream(upstream, Disconnect::Closed);
            }
            1 => self.switch.withdraw_unopened(upstream),
            choice => {
                let code = if choice == 2 {
                    ErrorCode::NO_ERROR
                } else {
                    SCRIPTED_CODE
                };
                let last_stream = self.any_stream(link).unwrap_or(0);
                self.links[link].peer.send_go_away(last_stream, code);
            }
        }
    }

    fn add_server(&mut self) {
        let upstream = self.switch.add_upstream();
        self.gate.upstreams.push(upstream);
        self.links.push(Link {
            id: PeerId::Upstream(upstream),
            peer: Peer::new(Side::Server),
        });
    }

    /// Gives the switch up to `size` bytes that a peer has sent. Returns whether anything was read.
    fn deliver(&mut self, link: usize, size: usize) -> bool {
        let Link { id, peer } = &mut self.links[link];
        if !self.switch.may_read(*id) {
            return false;
        }
        let has_unread = self.switch.has_unread_frames(*id);
        let sent = peer.outgoing.make_contiguous();
        let count = if has_unread { 0 } else { size.min(sent.len()) };
        let on_events = &mut |switch: &mut _| self.gate.handle_events(switch, &mut self.script);
        let received = self
            .switch
            .receive(*id, &sent[..count], self.now, on_events);
        assert_eq!(received, Ok(()));
        peer.outgoing.drain(..count);
        has_unread || count > 0
    }

    /// Gives a peer up to `size` bytes of the switch's. Returns whether there were any.
    fn collect(&mut self, link: usize, size: usize) -> bool {
        let Link { id, peer } = &mut self.links[link];
        if *id == PeerId::Client {
            self.switch.greet_client();
        }
        if !self.switch.wants_write(*id) {
            assert!(self.switch.output(*id).is_empty());
            return false;
        }
        let output = self.switch.output(*id);
        let count = size.min(output.len());
        peer.receive(&output[..count], &self.ledger);
        self.switch.wrote(*id, count);
        self.gate.handle_events(&mut self.switch, &mut self.script);
        true
    }

    /// Moves bytes until none is on its way.
    pub fn exchange_all(&mut self) {
        for _ in 0..10_000 {
            let mut has_moved = false;
            for link in 0..self.links.len() {
                has_moved |= self.deliver(link, usize::MAX);
                has_moved |= self.collect(link, usize::MAX);
            }
            if !has_moved {
                return;
            }
        }
        panic!("the switch never comes to rest");
    }

    pub fn check_bounds(&self) {
        let usage = self.switch.usage();
        let streams = self.switch.streams().len();
        assert_eq!(streams, self.gate.open.len());
        assert!(usage.downloads <= streams * (MAX_CREDIT + MAX_FIELDS));
        assert!(usage.uploads + usage.kept <= streams * ((1 << 20) + MAX_CREDIT + MAX_FIELDS));
        for link in &self.links {
            assert!(link.peer.send_window <= MAX_BACKLOG as i64);
            let mut streams = link.peer.streams.values();
            assert!(streams.all(|stream| stream.send_credit <= MAX_CREDIT as i64));
        }
    }

    /// With no byte on its way, each connection has had its window back for all that is not held.
    /// Where all windows began alike, no sender has more credit than its receiver has given.
    pub fn check_credit(&mut self) {
        let usage = self.switch.usage();
        for link in &self.links {
            let held = if link.id == PeerId::Client {
                usage.uploads
            } else {
                usage.downloads
            };
            assert!(2 * link.peer.send_window + held as i64 > MAX_BACKLOG as i64 - 1);
        }
        if self.has_changed_windows {
            return;
        }
        let (client, servers) = self.links.split_first().unwrap();
        for at_server in servers.iter().flat_map(|link| link.peer.streams.values()) {
            let id = at_server.received_message.unwrap() as u32;
            // The client may be done with a stream whose upload is still held.
            let Some(at_client) = client.peer.streams.get(&id) else {
                continue;
            };
            let is_first_attempt = self.switch.stream_mut(id).unwrap().context.count == 1;
            for (sender, receiver) in [(at_client, at_server), (at_server, at_client)] {
                if is_first_attempt && !sender.has_ended {
                    assert!(
                        sender.send_credit <= receiver.receive_credit,
                        "credit from nowhere"
                    );
                    assert!(sender.send_credit >= 0);
                }
            }
        }
    }

    /// Has every peer finish its streams. A window is widened only once it is used up, and each body
    /// needs one more byte to end, so a stream that the switch has forgotten shows.
    pub fn wind_down(&mut self) {
        self.add_server();
        for link in &mut self.links {
            link.peer
                .send_settings(&[SettingId::MaxConcurrentStreams.set_to(2)]);
        }
        for _ in 0..10_000 {
            self.exchange_all();
            if self.links.iter().all(|link| link.peer.streams.is_empty()) {
                return;
            }
            for id in self.gate.open.clone() {
                self.gate.decide(&mut self.switch, id, &mut self.script);
            }
            self.gate.handle_events(&mut self.switch, &mut self.script);
            for link in 0..self.links.len() {
                self.cooperate(link);
            }
        }
        panic!("a stream is stuck");
    }

    fn cooperate(&mut self, link: usize) {
        for id in self.unended_streams(link) {
            let peer = &mut self.links[link].peer;
            if peer.streams[&id].sent_message.is_none() {
                self.respond(link, id);
            } else if peer.send_data(id, 1, 0) == 1 {
                peer.send_end(id, &mut self.script, &mut self.ledger);
            }
        }
        let peer = &mut self.links[link].peer;
        let streams = peer.streams.iter();
        let used_up = streams.filter(|(_, stream)| stream.receive_credit <= 0);
        let mut ids: Vec<_> = used_up.map(|(id, _)| *id).collect();
        if peer.receive_window == 0 {
            ids.push(0);
        }
        for id in ids {
            peer.send_window_update(id, DEFAULT_WINDOW as usize);
        }
    }

    /// Returns how many responses of servers have reached the client whole.
    pub fn check_nothing_is_left(&mut self) -> usize {
        assert!(self.gate.open.is_empty() && self.switch.streams().len() == 0);
        assert_eq!(self.switch.usage(), Usage::default());
        self.check_credit();
        self.switch.begin_shutdown();
        self.exchange_all();
        assert!(self.switch.is_shut_down());
        self.links[0].peer.whole_messages
    }
}
