//! Bounds, in bytes, what the proxy holds for one h2c client.

use std::{cell::Cell, ops::RangeInclusive};

use crate::core::wire::http2::DEFAULT_WINDOW;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The most that is held of bodies in each direction. They pile up only behind a receiver whose
/// whole connection takes nothing, or while requests wait for an upstream.
pub const MAX_BACKLOG: usize = 32 * MIB;
/// The most that is held of requests that wait for an upstream. Further ones are refused.
pub const MAX_WAITING: usize = 16 * MIB;
/// The most that is kept of sent requests in case they must be sent again. Further ones are not.
pub const MAX_REPLAYABLE: usize = 16 * MIB;

/// The windows that the proxy gives a sender's streams. Within these, each is the receiver's own.
/// A client may send the default before it has heard of a smaller one.
pub const UPLOAD_WINDOWS: RangeInclusive<u32> = DEFAULT_WINDOW..=256 * KIB as u32;
pub const DOWNLOAD_WINDOWS: RangeInclusive<u32> = 16 * KIB as u32..=256 * KIB as u32;

#[derive(Default)]
pub struct Budget {
    pub uploads: BodyBudget,
    pub downloads: BodyBudget,
    pub waiting: Meter,
    pub replayable: Meter,
}

/// The bodies that go one way.
#[derive(Default)]
pub struct BodyBudget {
    /// The window that their senders' streams have. It never shrinks: some peers send a frame for
    /// the old window after they have acknowledged the new one, and the h2 crate resets the stream.
    pub window: Cell<u32>,
    /// What their receivers have not been given.
    pub backlog: Meter,
    /// What they have been given, and made no new room for.
    pub uncredited: Meter,
}

/// A count of the bytes that are held for one purpose.
#[derive(Default)]
pub struct Meter {
    bytes: Cell<usize>,
}

/// One holder's part of a meter's count, until it is dropped.
pub struct Charge<'a> {
    meter: &'a Meter,
    bytes: usize,
}

impl BodyBudget {
    /// Widens the window towards a receiver's, and returns whether it has changed.
    pub fn follow(&self, receivers: u32, bounds: RangeInclusive<u32>) -> bool {
        let window = receivers
            .clamp(*bounds.start(), *bounds.end())
            .max(self.window.get());
        let has_changed = self.window.get() != window;
        self.window.set(window);
        has_changed
    }
}

impl Meter {
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub fn charge(&self, bytes: usize) -> Charge<'_> {
        let mut charge = Charge {
            meter: self,
            bytes: 0,
        };
        charge.set(bytes);
        charge
    }

    /// Charges `bytes`, unless that would take the count past `limit`.
    pub fn try_charge(&self, bytes: usize, limit: usize) -> Option<Charge<'_>> {
        if self.bytes() + bytes > limit {
            return None;
        }
        Some(self.charge(bytes))
    }
}

impl Charge<'_> {
    pub fn set(&mut self, bytes: usize) {
        self.meter
            .bytes
            .set(self.meter.bytes() - self.bytes + bytes);
        self.bytes = bytes;
    }

    /// Raises the charge by `bytes`, and returns the meter's count.
    pub fn grow(&mut self, bytes: usize) -> usize {
        self.set(self.bytes + bytes);
        self.meter.bytes()
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}
