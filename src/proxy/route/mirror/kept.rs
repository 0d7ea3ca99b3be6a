//! The bytes of a request that are kept while it is sent, for a retry or a mirror.

use std::{
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

/// The most that is kept of one request's body.
const MAX_BODY: usize = 1 << 20;
/// The most that is kept of all requests.
const MAX_IN_ALL: usize = 64 << 20;

static IN_ALL: AtomicUsize = AtomicUsize::new(0);

pub struct KeptBytes {
    bytes: Vec<u8>,
    limit: usize,
    /// This request's part of the process's total.
    charged: usize,
}

impl KeptBytes {
    /// Makes room for a body, after a head of `head_length` bytes.
    pub fn new(head_length: usize) -> Self {
        Self {
            bytes: Vec::new(),
            limit: head_length + MAX_BODY,
            charged: 0,
        }
    }

    /// Keeps `more` too, and returns whether there was room.
    pub fn add(&mut self, more: &[u8]) -> bool {
        let has_room = self.bytes.len() + more.len() <= self.limit && self.charge(more.len());
        if has_room {
            self.bytes.extend_from_slice(more);
        }
        has_room
    }

    /// Counts `size` bytes that are kept beside these, and returns whether there was room.
    pub fn charge(&mut self, size: usize) -> bool {
        let charged = IN_ALL.fetch_update(Relaxed, Relaxed, |total| {
            let total = total + size;
            if total <= MAX_IN_ALL {
                Some(total)
            } else {
                None
            }
        });
        if charged.is_ok() {
            self.charged += size;
        }
        charged.is_ok()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(mut self) -> Bytes {
        mem::take(&mut self.bytes).into()
    }
}

impl Drop for KeptBytes {
    fn drop(&mut self) {
        IN_ALL.fetch_sub(self.charged, Relaxed);
    }
}
