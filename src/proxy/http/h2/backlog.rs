//! A queue of a body's bytes, whose memory goes back to the system after a burst.
//!
//! The allocator keeps what it has once had, so a sidecar would stay as large as its worst moment.
//! While a client has little held, the heap is used, which is quicker. Beyond that, each queue gets
//! a mapping of its own.

use std::{mem, ops::Range};

use bytes::{Bytes, BytesMut};
use memmap2::MmapMut;

/// How much a client may have held for one purpose before further bytes are mapped.
const HEAP_ALLOWANCE: usize = 512 * 1024;
/// A shorter queue would waste most of its page.
const MIN_MAPPED: usize = 2048;
/// The least size of a mapping. Only the pages that are written take memory.
const MIN_MAPPING: usize = 256 * 1024;

pub enum Backlog {
    Heap(BytesMut),
    Mapped { map: MmapMut, filled: Range<usize> },
}

impl Default for Backlog {
    fn default() -> Self {
        Self::Heap(BytesMut::new())
    }
}

impl Backlog {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped { map, filled } => &map[filled.clone()],
        }
    }

    pub fn len(&self) -> usize {
        self.bytes().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Appends `more`. `held` is how much the client has in all queues like this one.
    pub fn push(&mut self, more: &[u8], held: usize) {
        let length = self.len() + more.len();
        match self {
            Self::Mapped { map, filled } if filled.end + more.len() <= map.len() => {
                map[filled.end..][..more.len()].copy_from_slice(more);
                filled.end += more.len();
            }
            Self::Heap(bytes) if held <= HEAP_ALLOWANCE || length < MIN_MAPPED => {
                bytes.extend_from_slice(more);
            }
            _ => *self = Self::mapped(self.bytes(), more),
        }
    }

    /// Takes `length` bytes off the front, and frees the memory if no more are left.
    pub fn take(&mut self, length: usize) -> Bytes {
        let taken = match self {
            Self::Heap(bytes) if length == bytes.len() => mem::take(bytes).freeze(),
            Self::Heap(bytes) => bytes.split_to(length).freeze(),
            Self::Mapped { map, filled } => {
                filled.start += length;
                Bytes::copy_from_slice(&map[filled.start - length..filled.start])
            }
        };
        if self.is_empty() {
            *self = Self::default();
        }
        taken
    }

    /// Joins two slices in a new mapping, or on the heap if the process may have no more mappings.
    fn mapped(front: &[u8], back: &[u8]) -> Self {
        let length = front.len() + back.len();
        let Ok(mut map) = MmapMut::map_anon(MIN_MAPPING.max(2 * length)) else {
            return Self::Heap([front, back].concat().as_slice().into());
        };
        map[..front.len()].copy_from_slice(front);
        map[front.len()..length].copy_from_slice(back);
        Self::Mapped {
            map,
            filled: 0..length,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_is_a_queue_wherever_its_bytes_are_and_holds_nothing_when_empty() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut backlog = Backlog::default();
        let mut expected = VecDeque::new();
        let mut was_mapped = false;
        for _ in 0..400 {
            let mut more = vec![0; rng.usize(..20_000)];
            rng.fill(&mut more);
            backlog.push(&more, rng.usize(..2 * HEAP_ALLOWANCE));
            expected.extend(more);
            was_mapped |= matches!(backlog, Backlog::Mapped { .. });
            let length = if rng.u8(..60) == 0 {
                expected.len()
            } else {
                rng.usize(..=expected.len().min(9000))
            };
            assert!(
                backlog
                    .take(length)
                    .into_iter()
                    .eq(expected.drain(..length))
            );
        }
        assert!(backlog.take(backlog.len()).into_iter().eq(expected));
        assert!(was_mapped && matches!(backlog, Backlog::Heap(bytes) if bytes.capacity() == 0));
    }
}
