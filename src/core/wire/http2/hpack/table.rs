//! A dynamic table (RFC 7541, sections 2.3.2 and 4).

use std::collections::VecDeque;

use super::{DEFAULT_TABLE_SIZE, field::Field};

/// The table of one direction of one connection.
pub struct DynamicTable {
    /// The entries, newest first.
    entries: VecDeque<Field>,
    /// The sum of the entries' sizes.
    used: usize,
    max_size: usize,
}

impl Default for DynamicTable {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            used: 0,
            max_size: DEFAULT_TABLE_SIZE,
        }
    }
}

impl DynamicTable {
    pub fn max_size(&self) -> usize {
        self.max_size
    }

    /// The entry that `position` newer ones have followed.
    pub fn get(&self, position: usize) -> Option<&Field> {
        self.entries.get(position)
    }

    pub fn position(&self, field: &Field) -> Option<usize> {
        let mut entries = self.entries.iter();
        entries.position(|entry| entry.is_same_entry(field))
    }

    /// Adds an entry. One that is larger than the table only empties it.
    pub fn insert(&mut self, field: Field) {
        self.make_room(field.size());
        if field.size() <= self.max_size {
            self.used += field.size();
            self.entries.push_front(field);
        }
    }

    pub fn resize(&mut self, max_size: usize) {
        self.max_size = max_size;
        self.make_room(0);
    }

    fn make_room(&mut self, size: usize) {
        while self.used + size > self.max_size {
            let Some(oldest) = self.entries.pop_back() else {
                return;
            };
            self.used -= oldest.size();
        }
    }
}
