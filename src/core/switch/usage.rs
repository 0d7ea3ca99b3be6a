//! Bounds, in bytes, what the switch holds for one client.

const MIB: usize = 1024 * 1024;

/// The most that is held of bodies in each direction. They pile up only behind a receiver whose
/// whole connection takes nothing, or while requests wait for an upstream.
pub const MAX_BACKLOG: usize = 32 * MIB;
/// The most that is held of the heads and trailers of requests that cannot be sent yet.
pub const MAX_WAITING: usize = 16 * MIB;
/// The most that is kept of sent requests in case they must be sent again. Further ones are not.
pub const MAX_KEPT: usize = 16 * MIB;
/// The most that is kept of one request's body.
pub const MAX_KEPT_BODY: usize = MIB;

/// What one stream holds, or all streams together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The bytes of request bodies that no upstream has been sent.
    pub uploads: usize,
    /// The part of `uploads` whose requests are open on no upstream.
    pub unplaced: usize,
    /// What the client has not been sent of responses.
    pub downloads: usize,
    /// The heads and trailers of requests that no upstream has been sent.
    pub waiting: usize,
    /// What has been sent of requests, and is kept.
    pub kept: usize,
}

impl Usage {
    /// Makes `part` of this total into `new`.
    pub(super) fn replace(&mut self, part: &mut Self, new: Self) {
        self.uploads = self.uploads - part.uploads + new.uploads;
        self.unplaced = self.unplaced - part.unplaced + new.unplaced;
        self.downloads = self.downloads - part.downloads + new.downloads;
        self.waiting = self.waiting - part.waiting + new.waiting;
        self.kept = self.kept - part.kept + new.kept;
        *part = new;
    }
}
