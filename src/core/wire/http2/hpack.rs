//! Skims HPACK (RFC 7541) for five fields, and steps over all the others.
//!
//! A general decoder spends most of its time on Huffman strings that nobody here reads. They can
//! be skipped because an index counts from the newest entry: a table that holds *more* old entries
//! than the encoder's still resolves every index rightly. So an entry is charged the least that its
//! strings could decode to, and only the fields of interest are ever decoded. For the same reason
//! the peers' SETTINGS need no tracking; an encoder announces the size that it really uses.

use std::{
    borrow::Cow,
    collections::VecDeque,
    sync::{Arc, LazyLock},
};

use httlib_huffman::DecoderSpeed;

use crate::core::{
    model::Fault,
    wire::{Context, Request, decimal, event::loggable},
};

const INITIAL_TABLE_SIZE: usize = 4096;
/// RFC 7541, section 4.1.
const ENTRY_OVERHEAD: usize = 32;
pub const FIRST_DYNAMIC_INDEX: usize = 62;
/// The names of the static table, from index 1 on (RFC 7541, appendix A).
#[rustfmt::skip]
pub const STATIC_NAMES: [&str; FIRST_DYNAMIC_INDEX - 1] = [
    ":authority", ":method", ":method", ":path", ":path", ":scheme", ":scheme", ":status",
    ":status", ":status", ":status", ":status", ":status", ":status", "accept-charset",
    "accept-encoding", "accept-language", "accept-ranges", "accept", "access-control-allow-origin",
    "age", "allow", "authorization", "cache-control", "content-disposition", "content-encoding",
    "content-language", "content-length", "content-location", "content-range", "content-type",
    "cookie", "date", "etag", "expect", "expires", "from", "host", "if-match", "if-modified-since",
    "if-none-match", "if-range", "if-unmodified-since", "last-modified", "link", "location",
    "max-forwards", "proxy-authenticate", "proxy-authorization", "range", "referer", "refresh",
    "retry-after", "server", "set-cookie", "strict-transport-security", "transfer-encoding",
    "user-agent", "vary", "via", "www-authenticate",
];
/// The longest Huffman code, in bits.
const LONGEST_CODE: usize = 30;
/// How much of a method or path is kept. The access log cuts it shorter still.
const MAX_KEPT: usize = 2048;

/// The fields of interest in one header block.
#[derive(Debug, Default)]
pub struct Summary {
    pub request: Request,
    pub is_grpc: bool,
    pub status: Option<u16>,
    pub grpc_status: Option<u8>,
}

/// The state of the header blocks that one side sends.
pub struct Skimmer {
    /// Newest first, each with the size that it was charged.
    table: VecDeque<(Field, u32)>,
    used: usize,
    /// The size that the encoder last announced.
    announced: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Name {
    Method,
    Path,
    ContentType,
    Status,
    GrpcStatus,
    Other,
}

#[derive(Clone)]
enum Field {
    Method(Kept),
    Path(Kept),
    ContentType { is_grpc: bool },
    Status(Option<u16>),
    GrpcStatus(Option<u8>),
    Other,
}

/// A string that is decoded only if somebody asks for it.
#[derive(Clone)]
enum Kept {
    Static(&'static str),
    Wire { bytes: Arc<[u8]>, huffman: bool },
}

/// A string literal as it stands in the block.
#[derive(Clone, Copy)]
pub struct Literal<'a> {
    pub bytes: &'a [u8],
    pub huffman: bool,
}

impl Default for Skimmer {
    fn default() -> Self {
        Self {
            table: VecDeque::new(),
            used: 0,
            announced: INITIAL_TABLE_SIZE,
        }
    }
}

impl Skimmer {
    pub fn read(&mut self, mut block: &[u8], cx: &Context) -> Result<Summary, Fault> {
        let input = &mut block;
        let most = cx.limits.hpack_table_size;
        let mut summary = Summary::default();
        // Kept back so that a block of repeated indexes costs one decoding, not one each.
        let mut method = None;
        let mut path = None;
        while let Some(first) = input.first() {
            // RFC 7541, section 6.
            let field = match first {
                0x80.. => self.look_up(integer(input, 7)?, most)?,
                0x20..0x40 => {
                    self.announced = integer(input, 5)?;
                    self.evict(most);
                    continue;
                }
                _ => self.literal(input, first & 0x40 != 0, cx)?,
            };
            match field {
                Field::Method(kept) => method = Some(kept),
                Field::Path(kept) => path = Some(kept),
                Field::ContentType { is_grpc } => summary.is_grpc = is_grpc,
                Field::Status(status) => summary.status = status,
                Field::GrpcStatus(status) => summary.grpc_status = status,
                Field::Other => {}
            }
        }
        if cx.describe_requests {
            summary.request = Request {
                method: method.map(Kept::text),
                path: path.map(Kept::text),
            };
        }
        Ok(summary)
    }

    fn literal(&mut self, input: &mut &[u8], indexed: bool, cx: &Context) -> Result<Field, Fault> {
        let most = cx.limits.hpack_table_size;
        let (name, name_size) = match integer(input, if indexed { 6 } else { 4 })? {
            0 => {
                let name = Literal::read(input)?;
                (name.as_name(), name.least_size())
            }
            index => (self.look_up(index, most)?.name(), 0),
        };
        let value = Literal::read(input)?;
        let field = match name {
            Name::Method | Name::Path if !indexed && !cx.describe_requests => Field::Other,
            Name::Method => Field::Method(value.keep()),
            Name::Path => Field::Path(value.keep()),
            Name::ContentType => Field::ContentType {
                is_grpc: value.is_grpc(),
            },
            Name::Status => {
                Field::Status(value.decoded(decimal).filter(|s| (100..1000).contains(s)))
            }
            Name::GrpcStatus => Field::GrpcStatus(value.decoded(decimal)),
            Name::Other => Field::Other,
        };
        if indexed {
            // A block is at most `head_size` long, which is far below 2^32.
            let size = ENTRY_OVERHEAD + name_size + value.least_size();
            self.table.push_front((field.clone(), size as u32));
            self.used += size;
            self.evict(most);
        }
        Ok(field)
    }

    fn evict(&mut self, most: usize) {
        while self.used > self.announced.min(most)
            && let Some((_, size)) = self.table.pop_back()
        {
            self.used -= size as usize;
        }
    }

    /// RFC 7541, appendix A, and then the dynamic table.
    fn look_up(&self, index: usize, most: usize) -> Result<Field, Fault> {
        Ok(match index {
            0 => return Err(Fault::Hpack),
            2 => Field::Method(Kept::Static("GET")),
            3 => Field::Method(Kept::Static("POST")),
            4 => Field::Path(Kept::Static("/")),
            5 => Field::Path(Kept::Static("/index.html")),
            8..=14 => Field::Status(Some([200, 204, 206, 304, 400, 404, 500][index - 8])),
            31 => Field::ContentType { is_grpc: false },
            FIRST_DYNAMIC_INDEX.. => match self.table.get(index - FIRST_DYNAMIC_INDEX) {
                Some((field, _)) => field.clone(),
                None if self.announced > most => return Err(Fault::HpackTable),
                None => return Err(Fault::Hpack),
            },
            _ => Field::Other,
        })
    }
}

impl Field {
    fn name(&self) -> Name {
        match self {
            Self::Method(_) => Name::Method,
            Self::Path(_) => Name::Path,
            Self::ContentType { .. } => Name::ContentType,
            Self::Status(_) => Name::Status,
            Self::GrpcStatus(_) => Name::GrpcStatus,
            Self::Other => Name::Other,
        }
    }
}

impl Kept {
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

impl<'a> Literal<'a> {
    /// RFC 7541, section 5.2.
    pub fn read(input: &mut &'a [u8]) -> Result<Self, Fault> {
        let huffman = input.first().is_some_and(|first| first & 0x80 != 0);
        let length = integer(input, 7)?;
        Ok(Self {
            bytes: input.split_off(..length).ok_or(Fault::Hpack)?,
            huffman,
        })
    }

    fn least_size(self) -> usize {
        if self.huffman {
            self.bytes.len().saturating_sub(1) * 8 / LONGEST_CODE
        } else {
            self.bytes.len()
        }
    }

    fn keep(self) -> Kept {
        let bytes = self.bytes[..self.bytes.len().min(MAX_KEPT)].into();
        Kept::Wire {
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
        let mut text = Vec::with_capacity(bytes.len() * 8 / 5);
        // Judging a malformed string is the peer's business.
        let _ = httlib_huffman::decode(bytes, &mut text, DecoderSpeed::FourBits);
        read(&text)
    }

    /// The whole string, unless its Huffman code is malformed.
    pub fn decoded_whole(self) -> Option<Cow<'a, [u8]>> {
        if !self.huffman {
            return Some(self.bytes.into());
        }
        let mut text = Vec::with_capacity(self.bytes.len() * 8 / 5);
        httlib_huffman::decode(self.bytes, &mut text, DecoderSpeed::FourBits).ok()?;
        Some(text.into())
    }

    pub fn is_authority(self) -> bool {
        static AUTHORITY: LazyLock<Known> = LazyLock::new(|| Known::new(":authority"));
        self.bytes == AUTHORITY.form(self.huffman)
    }

    pub fn is_path(self) -> bool {
        self.as_name() == Name::Path
    }

    /// A string has one Huffman form, so names are compared without being decoded.
    fn as_name(self) -> Name {
        static NAMES: LazyLock<[(Known, Name); 5]> = LazyLock::new(|| {
            [
                (":method", Name::Method),
                (":path", Name::Path),
                ("content-type", Name::ContentType),
                (":status", Name::Status),
                ("grpc-status", Name::GrpcStatus),
            ]
            .map(|(text, name)| (Known::new(text), name))
        });
        let found = NAMES
            .iter()
            .find(|(known, _)| known.form(self.huffman) == self.bytes);
        found.map_or(Name::Other, |(_, name)| *name)
    }

    fn is_grpc(self) -> bool {
        static GRPC: LazyLock<Known> = LazyLock::new(|| Known::new("application/grpc"));
        // This string's code happens to fill whole bytes, so it is a prefix in either form.
        self.bytes.starts_with(GRPC.form(self.huffman))
    }
}

/// A string in both of the forms that it can have on the wire.
struct Known {
    plain: &'static [u8],
    coded: Vec<u8>,
}

impl Known {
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

/// An integer whose first byte holds `bits` of it (RFC 7541, section 5.1).
pub fn integer(input: &mut &[u8], bits: u32) -> Result<usize, Fault> {
    let mut next = || {
        input
            .split_off_first()
            .copied()
            .map(u64::from)
            .ok_or(Fault::Hpack)
    };
    let full = (1 << bits) - 1;
    let mut value = next()? & full;
    if value < full {
        return Ok(value as usize);
    }
    for shift in (0..35).step_by(7) {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return usize::try_from(value).map_err(|_| Fault::Hpack);
        }
    }
    Err(Fault::Hpack)
}
