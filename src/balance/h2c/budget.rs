//! Bounds, in bytes, what the proxy holds for one h2c client.

use std::cell::Cell;

use super::io::BufferedIo;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The most that is held of bodies, in each direction, for readers that have stalled.
pub const MAX_BACKLOG: usize = 32 * MIB;
/// The most that is held of requests that wait for an upstream. Further ones are refused.
pub const MAX_WAITING: usize = 16 * MIB;
/// The most that is kept of sent requests in case they must be sent again. Further ones are not.
pub const MAX_REPLAYABLE: usize = 16 * MIB;

/// A stream's window, and so the most that is held of it.
pub const STREAM_WINDOW: u32 = 256 * KIB as u32;
/// From each of these backlogs on, streams get the narrower window beside it. Thousands of stalled
/// streams then fit in the budget, and leave room for those that move.
const NARROW_WINDOWS: [(usize, u32); 2] = [(16 * MIB, KIB as u32), (4 * MIB, 16 * KIB as u32)];

#[derive(Default)]
pub struct Budget {
    pub uploads: Meter,
    pub downloads: Meter,
    pub waiting: Meter,
    pub replayable: Meter,
}

/// A count of the bytes that are held for one purpose.
#[derive(Default)]
pub struct Meter(Cell<usize>);

/// One holder's part of a meter's count, until it is dropped.
pub struct Charge<'a> {
    meter: &'a Meter,
    bytes: usize,
}

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    pub fn charge(&self, bytes: usize) -> Charge<'_> {
        let mut charge = Charge { meter: self, bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Charges `bytes`, unless that would take the count past `limit`.
    pub fn try_charge(&self, bytes: usize, limit: usize) -> Option<Charge<'_>> {
        (self.bytes() + bytes <= limit).then(|| self.charge(bytes))
    }

    /// The window that streams should have at this backlog. It widens again only at half the
    /// backlog that narrowed it.
    fn stream_window(&self, present: u32) -> u32 {
        let applies = |&(backlog, window): &(usize, u32)| {
            self.bytes() >= if present <= window { backlog / 2 } else { backlog }
        };
        NARROW_WINDOWS.into_iter().find(applies).map_or(STREAM_WINDOW, |(_, window)| window)
    }
}

impl Charge<'_> {
    pub fn set(&mut self, bytes: usize) {
        self.meter.0.set(self.meter.bytes() - self.bytes + bytes);
        self.bytes = bytes;
    }

    /// Raises the charge by `bytes`, and returns whether the meter is still within `limit`.
    pub fn grow(&mut self, bytes: usize, limit: usize) -> bool {
        self.set(self.bytes + bytes);
        self.meter.bytes() <= limit
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The window that one connection gives its streams.
pub struct Window {
    size: u32,
    /// How many SETTINGS the peer had acknowledged at the last look.
    acks: u64,
}

impl Default for Window {
    /// The first acknowledgement is of the SETTINGS that open a connection.
    fn default() -> Self {
        Self { size: STREAM_WINDOW, acks: 1 }
    }
}

impl Window {
    /// Has `announce` send the window that suits `backlog`, if that is another. It fails while an
    /// earlier change is not acknowledged.
    pub fn adjust(&mut self, backlog: &Meter, announce: impl FnOnce(u32) -> Result<(), h2::Error>) {
        let wanted = backlog.stream_window(self.size);
        if wanted != self.size && announce(wanted).is_ok() {
            self.size = wanted;
        }
    }

    /// Whether a change has taken effect since the last look.
    pub fn has_changed(&mut self, io: &BufferedIo) -> bool {
        let has_changed = io.settings_acks() > self.acks;
        self.acks = self.acks.max(io.settings_acks());
        has_changed
    }
}
