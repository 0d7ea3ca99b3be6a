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
}

impl KeptBytes {
    /// For a body, after a head of `head_length` bytes.
    pub fn new(head_length: usize) -> Self {
        Self {
            bytes: Vec::new(),
            limit: head_length + MAX_BODY,
        }
    }

    /// Keeps `more` too, and returns whether there was room.
    pub fn add(&mut self, more: &[u8]) -> bool {
        let charge = |total| Some(total + more.len()).filter(|total| *total <= MAX_IN_ALL);
        let fits = self.bytes.len() + more.len() <= self.limit
            && IN_ALL.fetch_update(Relaxed, Relaxed, charge).is_ok();
        if fits {
            self.bytes.extend_from_slice(more);
        }
        fits
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(mut self) -> Bytes {
        IN_ALL.fetch_sub(self.bytes.len(), Relaxed);
        mem::take(&mut self.bytes).into()
    }
}

impl Drop for KeptBytes {
    fn drop(&mut self) {
        IN_ALL.fetch_sub(self.bytes.len(), Relaxed);
    }
}
