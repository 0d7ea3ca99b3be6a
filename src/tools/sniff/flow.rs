//! Puts one connection's segments back into the order in which a proxy would have read them.
//!
//! Sequence numbers order each direction. Acknowledgements order the two against each other, which
//! matters since a server that speaks first rules out HTTP/1.

use std::{collections::BTreeMap, net::SocketAddr};

use super::{
    capture::Segment,
    replay::{Outcome, Replay, Setting},
};
use crate::core::{
    decide::Destination,
    model::{Reason, Side},
    wire::name::Namer,
};

/// More than any receive window in common use.
const MAX_HELD: usize = 16 << 20;
/// What holding a segment costs besides its bytes.
const OVERHEAD: usize = 96;
const GAP: &str = "bytes are missing from the capture, so what follows them was not judged";
const NO_START: &str =
    "its start is not in the capture, so it was judged from the first bytes that are";

pub struct Flow {
    ends: [End; 2],
    /// Which end dialled, once that is known.
    client: Option<usize>,
    replay: Option<Box<Replay>>,
    lacks_start: bool,
    is_reset: bool,
    /// The memory that waiting segments take.
    pub held: usize,
}

/// Positions count from the first sequence number that was seen, and do not wrap.
struct End {
    address: SocketAddr,
    /// The latest sequence number, and its position.
    latest: Option<(u32, i64)>,
    /// Where its bytes begin, and the first that has not been passed on.
    start: Option<i64>,
    next: i64,
    furthest: i64,
    has_fin: bool,
    waiting: BTreeMap<i64, Piece>,
}

struct Piece {
    bytes: Vec<u8>,
    /// How far the other end had been heard when this was sent.
    after: Option<i64>,
    fin: bool,
    is_cut: bool,
}

impl Flow {
    pub fn new(first: &Segment) -> Self {
        let ends = [first.from, first.to].map(|address| End {
            address,
            latest: None,
            start: None,
            next: 0,
            furthest: i64::MIN,
            has_fin: false,
            waiting: BTreeMap::new(),
        });
        Self {
            ends,
            client: None,
            replay: None,
            lacks_start: false,
            is_reset: false,
            held: 0,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.is_reset || self.ends.iter().all(|end| end.has_fin)
    }

    /// Whether this is the SYN of a later connection between the same ports.
    pub fn is_succeeded_by(&self, segment: &Segment) -> bool {
        let end = &self.ends[self.sender(segment)];
        let first = end.position(segment.sequence) + 1;
        let is_own = match end.start {
            Some(start) => first == start,
            None => {
                end.latest.is_none()
                    || (-(MAX_HELD as i64)..=0).contains(&(first - end.furthest.max(0)))
            }
        };
        segment.syn && segment.acknowledged.is_none() && !is_own
    }

    pub fn add(&mut self, setting: &Setting, segment: &Segment) {
        let from = self.sender(segment);
        if segment.rst {
            self.is_reset = true;
            return;
        }
        let at = self.ends[from].advance(segment.sequence) + i64::from(segment.syn);
        let after = segment
            .acknowledged
            .map(|it| self.ends[1 - from].advance(it));
        if segment.syn {
            self.ends[from].begin(at);
            self.client
                .get_or_insert(if after.is_some() { 1 - from } else { from });
            // With TCP Fast Open this also covers the SYN's bytes, but then the SYN has come.
            after
                .into_iter()
                .for_each(|at| self.ends[1 - from].begin(at));
        }
        let end = &mut self.ends[from];
        let length = segment.payload.len();
        end.has_fin |= segment.fin;
        if length > 0 {
            end.furthest = end.furthest.max(at + length as i64);
        }
        let is_wanted = self.replay.as_ref().is_none_or(|it| it.is_listening());
        let is_news = |old: &Piece| (old.bytes.len(), old.fin) < (length, segment.fin);
        if is_wanted
            && (length > 0 || segment.fin || segment.is_cut)
            && end.waiting.get(&at).is_none_or(is_news)
        {
            let Segment { fin, is_cut, .. } = *segment;
            let old = end.waiting.insert(
                at,
                Piece {
                    bytes: segment.payload.to_vec(),
                    after,
                    fin,
                    is_cut,
                },
            );
            self.held =
                self.held + length + OVERHEAD - old.map_or(0, |it| it.bytes.len() + OVERHEAD);
        }
        while self.pass_one(setting, false) {}
        if self.held > MAX_HELD {
            self.stop_waiting(setting);
        }
    }

    /// Makes do with the segments that have come.
    pub fn stop_waiting(&mut self, setting: &Setting) {
        let client = *self
            .client
            .get_or_insert_with(|| guess_client(setting, &self.ends));
        self.lacks_start |= self.ends[client].start.is_none();
        // What the server said before the first bytes of the client answers something unseen,
        // unless it is a greeting.
        let heard = self.ends[client]
            .waiting
            .values()
            .next()
            .and_then(|it| it.after)
            .filter(|_| self.lacks_start && !self.ends[1 - client].opens_as(Side::Server));
        for (index, end) in self.ends.iter_mut().enumerate() {
            let first = end
                .waiting
                .keys()
                .next()
                .copied()
                .or(end.latest.map(|it| it.1));
            first
                .into_iter()
                .for_each(|at| end.begin(heard.filter(|_| index != client).unwrap_or(at)));
        }
        let mut lacks_replies = false;
        loop {
            while self.pass_one(setting, false) {}
            if !self.pass_one(setting, true) {
                break;
            }
            lacks_replies = true;
        }
        let replay = self
            .replay
            .as_mut()
            .filter(|it| it.is_listening() && it.outcome.complete);
        if let Some(replay) = replay.filter(|_| lacks_replies) {
            replay.doubt("bytes from the server are missing from the capture");
        }
        if self.held > 0 {
            self.replay(setting, client).give_up(GAP);
            self.drop_waiting();
        }
    }

    pub fn finish(mut self, setting: &Setting, id: u64) -> Outcome {
        self.stop_waiting(setting);
        let client = self.client.unwrap_or(0);
        let own = &self.ends[client];
        let other = &self.ends[1 - client];
        let [sent, received] = [own, other].map(|end| {
            end.start
                .map_or(0, |start| end.furthest.saturating_sub(start).max(0) as u64)
        });
        let addresses = (Some(own.address), Some(other.address));
        let mut replay = self
            .replay
            .take()
            .unwrap_or_else(|| self.new_replay(setting, client));
        if self.lacks_start {
            replay.doubt(NO_START);
            replay.retract();
        } else if other.latest.is_none() {
            let what = if self.is_reset {
                "the connection was refused"
            } else {
                "the SYN got no answer"
            };
            replay.outcome.notes.push(what.to_owned());
        }
        let outcome = &mut replay.outcome;
        (outcome.id, (outcome.client, outcome.destination)) = (id, addresses);
        (outcome.bytes_from.client, outcome.bytes_from.server) = (sent, received);
        replay.finish(setting)
    }

    /// Passes on one segment that is next in its direction, and comes after all that it
    /// acknowledges. `is_forced` waives the latter for the client, whose bytes alone can give a
    /// verdict. A reply without its request would pass for a greeting.
    fn pass_one(&mut self, setting: &Setting, is_forced: bool) -> bool {
        let Some(client) = self.client else {
            return false;
        };
        let is_ready = |&from: &usize| {
            let end = &self.ends[from];
            let other = &self.ends[1 - from];
            let is_due = |after: i64| {
                (is_forced && from == client) || (other.start.is_some() && after <= other.next)
            };
            let first = end
                .waiting
                .first_key_value()
                .filter(|_| end.start.is_some());
            first.is_some_and(|(at, piece)| *at <= end.next && piece.after.is_none_or(is_due))
        };
        let Some(from) = [client, 1 - client].into_iter().find(is_ready) else {
            return false;
        };
        let end = &mut self.ends[from];
        let Some((at, piece)) = end.waiting.pop_first() else {
            return false;
        };
        self.held -= piece.bytes.len() + OVERHEAD;
        let Some(new) = usize::try_from(end.next - at)
            .ok()
            .and_then(|old| piece.bytes.get(old..))
        else {
            return true;
        };
        end.next += new.len() as i64 + i64::from(piece.fin);
        let side = if from == client {
            Side::Client
        } else {
            Side::Server
        };
        let replay = self.replay(setting, client);
        if !new.is_empty() {
            replay.feed(setting, side, new);
        }
        if piece.is_cut {
            replay.give_up(GAP);
        } else if piece.fin {
            replay.closed(setting, side);
        }
        if !replay.is_listening() {
            self.drop_waiting();
        }
        true
    }

    fn replay(&mut self, setting: &Setting, client: usize) -> &mut Replay {
        let replay = self
            .replay
            .take()
            .unwrap_or_else(|| self.new_replay(setting, client));
        self.replay.insert(replay)
    }

    fn new_replay(&self, setting: &Setting, client: usize) -> Box<Replay> {
        let server = self.ends[1 - client].address;
        Box::new(Replay::new(
            setting,
            setting.decide(Destination::Address(server)),
            server.port(),
        ))
    }

    fn drop_waiting(&mut self) {
        self.ends
            .iter_mut()
            .for_each(|end| end.waiting = BTreeMap::new());
        self.held = 0;
    }

    fn sender(&self, segment: &Segment) -> usize {
        usize::from(segment.from != self.ends[0].address)
    }
}

/// With no handshake, the server is the end that is declared, or else the one that speaks as a
/// server does, or else the one with the lower port.
fn guess_client(setting: &Setting, ends: &[End; 2]) -> usize {
    let rank = |end: &End| {
        let decision = setting.decide(Destination::Address(end.address));
        let is_unknown = decision.reason == Reason::Sniffed && decision.service.is_none();
        (
            is_unknown,
            end.opens_as(Side::Client),
            !end.opens_as(Side::Server),
            end.address.port(),
        )
    };
    usize::from(rank(&ends[1]) > rank(&ends[0]))
}

impl End {
    /// Whether its first segment has a name, if taken for that side's.
    fn opens_as(&self, side: Side) -> bool {
        let mut is_named = false;
        if let Some(piece) = self.waiting.values().next() {
            Namer::default().feed(side, &piece.bytes, &mut |_| is_named = true);
        }
        is_named
    }

    /// The position of this number that is nearest to the latest.
    fn position(&self, sequence: u32) -> i64 {
        self.latest.map_or(0, |(latest, at)| {
            at + i64::from(sequence.wrapping_sub(latest) as i32)
        })
    }

    fn advance(&mut self, sequence: u32) -> i64 {
        self.latest.insert((sequence, self.position(sequence))).1
    }

    fn begin(&mut self, at: i64) {
        if self.start.is_none() {
            (self.start, self.next) = (Some(at), at);
        }
    }
}
