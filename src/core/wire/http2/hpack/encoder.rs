//! Writes header blocks for one peer.

use super::{
    DEFAULT_TABLE_SIZE,
    field::{Field, Indexing},
    primitives::Prefix,
    static_table::FIRST_DYNAMIC_INDEX,
    table::DynamicTable,
};

/// Encodes the blocks for one peer, which must get all of them, in order.
///
/// A field joins the table only once its sender has referred to it, so request ids never do. An
/// entry is found by where it came from and not by its text. That is quick, and one server's fields
/// are never compressed against another's.
#[derive(Default)]
pub struct Encoder {
    table: DynamicTable,
    /// The least size that the table has had since the last block, if it has changed.
    least_unannounced: Option<usize>,
}

impl Encoder {
    /// Follows the peer's `SETTINGS_HEADER_TABLE_SIZE`.
    pub fn limit_table(&mut self, allowed: u32) {
        let size = DEFAULT_TABLE_SIZE.min(allowed as usize);
        if size != self.table.max_size() {
            self.least_unannounced = Some(size.min(self.least_unannounced.unwrap_or(size)));
            self.table.resize(size);
        }
    }

    pub fn encode(&mut self, fields: &[Field], block: &mut Vec<u8>) {
        self.announce_size(block);
        for field in fields {
            let prefix = match field.indexing {
                Indexing::Static => {
                    Prefix::INDEXED.write(field.static_index(), block);
                    continue;
                }
                Indexing::Repeated if field.size() <= self.table.max_size() => {
                    if let Some(position) = self.table.position(field) {
                        Prefix::INDEXED.write(FIRST_DYNAMIC_INDEX + position, block);
                        continue;
                    }
                    self.table.insert(field.clone());
                    Prefix::INSERTED
                }
                Indexing::Repeated | Indexing::Once => Prefix::NOT_INDEXED,
                Indexing::Never => Prefix::NEVER_INDEXED,
            };
            prefix.write(field.static_index(), block);
            block.extend_from_slice(field.literals());
        }
    }

    /// Tells the peer of the least size, and then of the present one (RFC 7541, section 4.2).
    fn announce_size(&mut self, block: &mut Vec<u8>) {
        let Some(least) = self.least_unannounced.take() else {
            return;
        };
        Prefix::TABLE_SIZE.write(least, block);
        if least != self.table.max_size() {
            Prefix::TABLE_SIZE.write(self.table.max_size(), block);
        }
    }
}
