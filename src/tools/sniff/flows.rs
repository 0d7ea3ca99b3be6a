//! All the connections of a capture, in bounded memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
};

use super::{
    capture::Segment,
    flow::Flow,
    replay::{Outcome, Setting},
};

/// Past this many, the oldest that has ended is reported and forgotten, or else the oldest.
const MAX_FLOWS: usize = 50_000;
/// Past this, all connections stop waiting for their missing segments.
const MAX_HELD: usize = 128 << 20;

type Key = (SocketAddr, SocketAddr);

#[derive(Default)]
pub struct Flows {
    /// In the order in which they began.
    all: BTreeMap<u64, (Key, Flow)>,
    current: HashMap<Key, u64>,
    ended: BTreeSet<u64>,
    last_id: u64,
    held: usize,
}

impl Flows {
    /// Returns the connection that had to make room, if one did.
    pub fn add(&mut self, setting: &Setting, segment: &Segment) -> Option<Outcome> {
        let key = (segment.from.min(segment.to), segment.from.max(segment.to));
        let known = self.current.get(&key).copied();
        let id = match known {
            Some(id) if !self.all[&id].1.is_succeeded_by(segment) => id,
            // A last acknowledgement or a stray reset is no connection.
            None if !segment.syn && segment.payload.is_empty() => return None,
            _ => {
                self.ended.extend(known);
                self.last_id += 1;
                self.current.insert(key, self.last_id);
                self.last_id
            }
        };
        let (_, flow) = self
            .all
            .entry(id)
            .or_insert_with(|| (key, Flow::new(segment)));
        self.held -= flow.held;
        flow.add(setting, segment);
        self.held += flow.held;
        if flow.has_ended() {
            self.ended.insert(id);
        }
        if self.held > MAX_HELD {
            self.all
                .values_mut()
                .filter(|it| it.1.held > 0)
                .for_each(|it| it.1.stop_waiting(setting));
            self.held = 0;
        }
        if self.all.len() <= MAX_FLOWS {
            return None;
        }
        let id = self
            .ended
            .pop_first()
            .or_else(|| self.all.keys().next().copied())?;
        let (key, flow) = self.all.remove(&id)?;
        if self.current.get(&key) == Some(&id) {
            self.current.remove(&key);
        }
        self.held -= flow.held;
        Some(flow.finish(setting, id))
    }

    pub fn finish(self, setting: &Setting) -> impl Iterator<Item = Outcome> {
        self.all
            .into_iter()
            .map(|(id, (_, flow))| flow.finish(setting, id))
    }
}
