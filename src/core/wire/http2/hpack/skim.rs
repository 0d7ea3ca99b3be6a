//! Skims HPACK (RFC 7541) for five fields, and steps over all the others.
//!
//! A general decoder spends most of its time on Huffman strings that nobody here reads. They can
//! be skipped because an index counts from the newest entry: a table that holds *more* old entries
//! than the encoder's still resolves every index rightly. So an entry is charged the least that its
//! strings could decode to, and only the fields of interest are ever decoded. For the same reason
//! the peers' SETTINGS need no tracking; an encoder announces the size that it really uses.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
};

use super::{
    DEFAULT_TABLE_SIZE, ENTRY_OVERHEAD, huffman,
    primitives::{HpackError, Literal, Prefix},
    static_table::FIRST_DYNAMIC_INDEX,
};
use crate::core::{
    model::Fault,
    wire::{Context, Request, decimal, event::loggable},
};

/// The longest Huffman code, in bits.
const LONGEST_CODE: usize = 30;
/// How much of a method or path is kept. The access log cuts it shorter still.
const MAX_KEPT: usize = 2048;

/// The fields of interest in one header block.
#[derive(Debug, Default)]
pub struct BlockSummary {
    pub request: Request,
    pub is_grpc: bool,
    pub status: Option<u16>,
    pub grpc_status: Option<u8>,
}

/// Reads the header blocks that one side sends.
pub struct Skimmer {
    /// The dynamic table, newest first.
    table: VecDeque<TableEntry>,
    /// The sum of the entries' sizes.
    used: usize,
    /// The size that the encoder last announced.
    announced: usize,
}

struct TableEntry {
    field: Skimmed,
    /// The least size that the encoder can have counted for the entry.
    size: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldName {
    Method,
    Path,
    ContentType,
    Status,
    GrpcStatus,
    Other,
}

/// As much of a field as the observer needs.
#[derive(Clone)]
enum Skimmed {
    Method(LazyText),
    Path(LazyText),
    ContentType { is_grpc: bool },
    Status(Option<u16>),
    GrpcStatus(Option<u8>),
    Other,
}

/// A string that is decoded only if somebody asks for it.
#[derive(Clone)]
enum LazyText {
    Static(&'static str),
    Wire { bytes: Arc<[u8]>, huffman: bool },
}

impl From<HpackError> for Fault {
    fn from(_: HpackError) -> Self {
        Self::Hpack
    }
}

impl Default for Skimmer {
    fn default() -> Self {
        Self {
            table: VecDeque::new(),
            used: 0,
            announced: DEFAULT_TABLE_SIZE,
        }
    }
}

impl Skimmer {
    pub fn read(&mut self, mut block: &[u8], cx: &Context) -> Result<BlockSummary, Fault> {
        let input = &mut block;
        let table_limit = cx.limits.hpack_table_size;
        let mut summary = BlockSummary::default();
        // Kept back so that a block of repeated indexes costs one decoding, not one each.
        let mut method = None;
        let mut path = None;
        while let Some(first) = input.first() {
            let prefix = Prefix::of(*first);
            let field = match prefix {
                Prefix::INDEXED => self.look_up(prefix.read(input)?, table_limit)?,
                Prefix::TABLE_SIZE => {
                    self.announced = prefix.read(input)?;
                    self.evict(table_limit);
                    continue;
                }
                _ => self.read_literal_field(prefix, input, cx)?,
            };
            match field {
                Skimmed::Method(kept) => method = Some(kept),
                Skimmed::Path(kept) => path = Some(kept),
                Skimmed::ContentType { is_grpc } => summary.is_grpc = is_grpc,
                Skimmed::Status(status) => summary.status = status,
                Skimmed::GrpcStatus(status) => summary.grpc_status = status,
                Skimmed::Other => {}
            }
        }
        if cx.describe_requests {
            summary.request = Request {
                method: method.map(LazyText::text),
                path: path.map(LazyText::text),
            };
        }
        Ok(summary)
    }

    /// Reads a literal field, whose `prefix` says whether it joins the table (RFC 7541, section
    /// 6.2).
    fn read_literal_field(
        &mut self,
        prefix: Prefix,
        input: &mut &[u8],
        cx: &Context,
    ) -> Result<Skimmed, Fault> {
        let table_limit = cx.limits.hpack_table_size;
        let indexed = prefix == Prefix::INSERTED;
        let (name, name_size) = match prefix.read(input)? {
            0 => {
                let name = Literal::read(input)?;
                (name.as_name(), name.least_size())
            }
            index => (self.look_up(index, table_limit)?.name(), 0),
        };
        let value = Literal::read(input)?;
        let field = match name {
            FieldName::Method | FieldName::Path if !indexed && !cx.describe_requests => {
                Skimmed::Other
            }
            FieldName::Method => Skimmed::Method(value.keep()),
            FieldName::Path => Skimmed::Path(value.keep()),
            FieldName::ContentType => Skimmed::ContentType {
                is_grpc: value.is_grpc(),
            },
            FieldName::Status => match value.decoded(decimal) {
                Some(status @ 100..1000) => Skimmed::Status(Some(status)),
                _ => Skimmed::Status(None),
            },
            FieldName::GrpcStatus => Skimmed::GrpcStatus(value.decoded(decimal)),
            FieldName::Other => Skimmed::Other,
        };
        if indexed {
            // A block is at most `head_size` long, which is far below 2^32.
            let size = ENTRY_OVERHEAD + name_size + value.least_size();
            self.table.push_front(TableEntry {
                field: field.clone(),
                size: size as u32,
            });
            self.used += size;
            self.evict(table_limit);
        }
        Ok(field)
    }

    fn evict(&mut self, table_limit: usize) {
        while self.used > self.announced.min(table_limit) {
            let Some(oldest) = self.table.pop_back() else {
                return;
            };
            self.used -= oldest.size as usize;
        }
    }

    /// Finds an index in the static table (RFC 7541, appendix A), or else in the dynamic one.
    fn look_up(&self, index: usize, table_limit: usize) -> Result<Skimmed, Fault> {
        Ok(match index {
            0 => return Err(Fault::Hpack),
            2 => Skimmed::Method(LazyText::Static("GET")),
            3 => Skimmed::Method(LazyText::Static("POST")),
            4 => Skimmed::Path(LazyText::Static("/")),
            5 => Skimmed::Path(LazyText::Static("/index.html")),
            8..=14 => Skimmed::Status(Some([200, 204, 206, 304, 400, 404, 500][index - 8])),
            31 => Skimmed::ContentType { is_grpc: false },
            FIRST_DYNAMIC_INDEX.. => match self.table.get(index - FIRST_DYNAMIC_INDEX) {
                Some(entry) => entry.field.clone(),
                None if self.announced > table_limit => return Err(Fault::HpackTable),
                None => return Err(Fault::Hpack),
            },
            _ => Skimmed::Other,
        })
    }
}

impl Skimmed {
    fn name(&self) -> FieldName {
        match self {
            Self::Method(_) => FieldName::Method,
            Self::Path(_) => FieldName::Path,
            Self::ContentType { .. } => FieldName::ContentType,
            Self::Status(_) => FieldName::Status,
            Self::GrpcStatus(_) => FieldName::GrpcStatus,
            Self::Other => FieldName::Other,
        }
    }
}

impl LazyText {
    fn text(self) -> Arc<str> {
        match self {
            Self::Static(text) => text.into(),
            Self::Wire { bytes, huffman } => Literal {
                bytes: &bytes,
                huffman,
            }
            .decoded(loggable),
        }
    }
}

impl Literal<'_> {
    /// The fewest bytes that the string can decode to.
    fn least_size(self) -> usize {
        if self.huffman {
            self.bytes.len().saturating_sub(1) * 8 / LONGEST_CODE
        } else {
            self.bytes.len()
        }
    }

    fn keep(self) -> LazyText {
        let bytes = self.bytes[..self.bytes.len().min(MAX_KEPT)].into();
        LazyText::Wire {
            bytes,
            huffman: self.huffman,
        }
    }

    /// Calls `read` with the string, or with as much of it as can be decoded.
    fn decoded<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        if !self.huffman {
            return read(self.bytes);
        }
        let bytes = &self.bytes[..self.bytes.len().min(MAX_KEPT)];
        let mut text = Vec::new();
        // Judging a malformed string is the peer's business.
        let _ = huffman::decode(bytes, &mut text);
        read(&text)
    }

    /// A string has one Huffman form, so names are compared without being decoded.
    fn as_name(self) -> FieldName {
        static NAMES: LazyLock<[(KnownString, FieldName); 5]> = LazyLock::new(|| {
            [
                (":method", FieldName::Method),
                (":path", FieldName::Path),
                ("content-type", FieldName::ContentType),
                (":status", FieldName::Status),
                ("grpc-status", FieldName::GrpcStatus),
            ]
            .map(|(text, name)| (KnownString::new(text), name))
        });
        for (known, name) in &*NAMES {
            if known.form(self.huffman) == self.bytes {
                return *name;
            }
        }
        FieldName::Other
    }

    fn is_grpc(self) -> bool {
        static GRPC: LazyLock<KnownString> = LazyLock::new(|| KnownString::new("application/grpc"));
        // This string's code happens to fill whole bytes, so it is a prefix in either form.
        self.bytes.starts_with(GRPC.form(self.huffman))
    }
}

/// A string in both of the forms that it can have on the wire.
struct KnownString {
    plain: &'static [u8],
    coded: Vec<u8>,
}

impl KnownString {
    fn new(text: &'static str) -> Self {
        let mut coded = Vec::new();
        httlib_huffman::encode(text.as_bytes(), &mut coded).expect("every byte has a code");
        Self {
            plain: text.as_bytes(),
            coded,
        }
    }

    fn form(&self, huffman: bool) -> &[u8] {
        if huffman { &self.coded } else { self.plain }
    }
}
