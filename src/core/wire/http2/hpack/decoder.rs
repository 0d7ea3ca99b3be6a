//! Reads the header blocks that one peer sends.

use super::{
    DEFAULT_TABLE_SIZE,
    field::{Field, Indexing, Name, static_fields},
    primitives::{HpackError, Prefix},
    static_table::FIRST_DYNAMIC_INDEX,
    table::DynamicTable,
};
use crate::core::wire::http2::field_list::FieldList;

/// A literal can take a long name from the table for two bytes. A block whose literals have this
/// many times its own length and the limit on its size is not worth decoding to its end.
const MAX_EXPANSION: usize = 8;

/// Decodes one peer's blocks. It must see all of them, in order, even those of closed streams.
#[derive(Default)]
pub struct Decoder {
    table: DynamicTable,
}

/// A block whose fields are larger than the limit. The table has followed it all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

impl Decoder {
    /// Decodes a whole block, whose fields may have `max_size` together.
    pub fn decode(
        &mut self,
        mut block: &[u8],
        max_size: usize,
    ) -> Result<Result<FieldList, TooLarge>, HpackError> {
        let static_fields = static_fields();
        let mut fields = FieldList::default();
        let mut size = 0_usize;
        let mut work_left = MAX_EXPANSION * (block.len() + max_size + DEFAULT_TABLE_SIZE);
        while let Some(&first) = block.first() {
            let prefix = Prefix::of(first);
            let number = prefix.read(&mut block)?;
            if prefix == Prefix::TABLE_SIZE {
                // An update may only begin a block (RFC 7541, section 4.2).
                if size > 0 || number > DEFAULT_TABLE_SIZE {
                    return Err(HpackError);
                }
                self.table.resize(number);
                continue;
            }
            let field = if prefix == Prefix::INDEXED {
                self.look_up(&static_fields, number)?.clone()
            } else {
                let name = match number {
                    0 => Name::Literal,
                    index => Name::Of(self.look_up(&static_fields, index)?),
                };
                let field = Field::read(name, &mut block)?;
                work_left = work_left
                    .checked_sub(field.stored_length())
                    .ok_or(HpackError)?;
                self.index(field, prefix)
            };
            size = size.saturating_add(field.size());
            if size <= max_size {
                fields.push(field);
            }
        }
        if size > max_size {
            return Ok(Err(TooLarge));
        }
        Ok(Ok(fields))
    }

    /// Does with a literal field what its `prefix` asks for.
    fn index(&mut self, mut field: Field, prefix: Prefix) -> Field {
        if prefix == Prefix::NEVER_INDEXED {
            field.indexing = Indexing::Never;
        } else if prefix == Prefix::INSERTED {
            let mut entry = field.clone();
            entry.indexing = Indexing::Repeated;
            self.table.insert(entry);
        }
        field
    }

    fn look_up<'a>(
        &'a self,
        static_fields: &'a [Field],
        index: usize,
    ) -> Result<&'a Field, HpackError> {
        let entry = match index {
            0 => None,
            1..FIRST_DYNAMIC_INDEX => static_fields.get(index - 1),
            _ => self.table.get(index - FIRST_DYNAMIC_INDEX),
        };
        entry.ok_or(HpackError)
    }
}
