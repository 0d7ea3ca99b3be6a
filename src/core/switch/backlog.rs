//! A queue of a body's bytes, whose memory goes back to the system after a burst.
//!
//! The allocator keeps what it has once had, so a sidecar would stay as large as its worst moment.
//! While a client has little held, the heap is used, which is quicker. Beyond that, each queue gets
//! a mapping of its own.

use memmap2::MmapMut;

/// How much a client may have held before further bytes are mapped.
const HEAP_ALLOWANCE: usize = 512 * 1024;
/// A shorter queue would waste most of its page.
const MIN_MAPPED: usize = 2048;
/// The least size of a mapping. Only the pages that are written take memory.
const MIN_MAPPING: usize = 256 * 1024;

/// A queue takes at most about twice the memory of the bytes that it has.
#[derive(Default)]
pub struct Backlog {
    storage: Storage,
    /// How many of the stored bytes have been consumed.
    start: usize,
}

enum Storage {
    Heap(Vec<u8>),
    Mapped(Box<Mapping>),
}

struct Mapping {
    map: MmapMut,
    filled: usize,
}

impl Default for Storage {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Backlog {
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(bytes) => &bytes[self.start..],
            Storage::Mapped(mapping) => &mapping.map[self.start..mapping.filled],
        }
    }

    pub fn len(&self) -> usize {
        let filled = match &self.storage {
            Storage::Heap(bytes) => bytes.len(),
            Storage::Mapped(mapping) => mapping.filled,
        };
        filled - self.start
    }

    /// Appends `more`. `held` is how much the client has in all queues.
    pub fn push(&mut self, more: &[u8], held: usize) {
        let length = self.len() + more.len();
        match &mut self.storage {
            Storage::Mapped(mapping) if mapping.filled + more.len() <= mapping.map.len() => {
                mapping.map[mapping.filled..][..more.len()].copy_from_slice(more);
                mapping.filled += more.len();
            }
            Storage::Heap(bytes) if held <= HEAP_ALLOWANCE || length < MIN_MAPPED => {
                bytes.extend_from_slice(more);
            }
            _ => self.store(Storage::mapped(self.bytes(), more)),
        }
    }

    /// Drops `count` bytes from the front.
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        let length = self.len();
        if length == 0 {
            self.store(Storage::default());
        } else if self.start > length.max(MIN_MAPPED) {
            let storage = match self.storage {
                Storage::Mapped(_) if length >= MIN_MAPPED => Storage::mapped(self.bytes(), &[]),
                _ => Storage::Heap(self.bytes().to_vec()),
            };
            self.store(storage);
        }
    }

    fn store(&mut self, storage: Storage) {
        self.storage = storage;
        self.start = 0;
    }
}

impl Storage {
    /// Joins two slices in a new mapping, or on the heap if the process may have no more mappings.
    fn mapped(front: &[u8], back: &[u8]) -> Self {
        let filled = front.len() + back.len();
        let Ok(mut map) = MmapMut::map_anon(MIN_MAPPING.max(2 * filled)) else {
            return Self::Heap([front, back].concat());
        };
        map[..front.len()].copy_from_slice(front);
        map[front.len()..filled].copy_from_slice(back);
        Self::Mapped(Box::new(Mapping { map, filled }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_queue_wherever_its_bytes_are_and_holds_nothing_when_empty() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut backlog = Backlog::default();
        let mut expected = Vec::new();
        let mut was_mapped = false;
        for _ in 0..400 {
            let mut more = vec![0; rng.usize(..20_000)];
            rng.fill(&mut more);
            backlog.push(&more, rng.usize(..2 * HEAP_ALLOWANCE));
            expected.extend(more);
            was_mapped |= matches!(backlog.storage, Storage::Mapped(_));
            let count = if rng.u8(..60) == 0 {
                expected.len()
            } else {
                rng.usize(..=expected.len().min(18_000))
            };
            backlog.consume(count);
            expected.drain(..count);
            assert!(backlog.bytes() == expected);
            assert!(backlog.start <= backlog.len().max(MIN_MAPPED));
        }
        backlog.consume(backlog.len());
        assert!(was_mapped);
        assert!(matches!(backlog.storage, Storage::Heap(bytes) if bytes.capacity() == 0));
    }
}
