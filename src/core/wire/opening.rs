//! A connection's first bytes, until they show which reader they are for.

use super::sniff::{Sniffer, Verdict};
use crate::core::model::{Limits, Side, Sides};

/// Runs the sniffer, and keeps a copy of what it has seen so that the reader that is chosen can
/// start from byte zero. An opening that arrives in one piece is never copied.
pub struct Opening {
    sniffer: Sniffer,
    /// On a declared port the client alone shows the HTTP version, whatever the server says.
    declared: bool,
    pub seen: Sides<Vec<u8>>,
}

impl Opening {
    pub fn new(declared: bool, limits: &Limits) -> Self {
        Self {
            sniffer: Sniffer::new(limits.head_size),
            declared,
            seen: Sides::default(),
        }
    }

    /// `bytes` are added to `seen` only if the verdict is `Undecided`.
    pub fn feed(&mut self, from: Side, bytes: &[u8]) -> Verdict {
        let verdict = match from {
            Side::Server if self.declared => Verdict::Undecided,
            _ => self.sniffer.feed(from, bytes),
        };
        if verdict == Verdict::Undecided {
            self.seen[from].extend_from_slice(bytes);
        }
        verdict
    }

    pub fn overflowed(&self) -> bool {
        self.sniffer.overflowed()
    }
}
