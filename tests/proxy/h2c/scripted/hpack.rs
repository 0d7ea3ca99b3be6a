//! HPACK (RFC 7541) for the scripted peers. It shares no table or parser with the proxy.

use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;

use crate::h2c::raw::string;

/// The first bytes of the three kinds of literal field (section 6.2).
pub const WITH_INDEXING: u8 = 0x40;
pub const WITHOUT_INDEXING: u8 = 0;
pub const NEVER_INDEXED: u8 = 0x10;
/// The index of the entry that was last added to the dynamic table.
pub const NEWEST: usize = 62;
pub const DEFAULT_TABLE_SIZE: usize = 4096;

/// Appendix A, as `name=value`, or as a name alone if the value is empty.
const STATIC_TABLE: &str = ":authority|:method=GET|:method=POST|:path=/|:path=/index.html|:scheme=http|\
    :scheme=https|:status=200|:status=204|:status=206|:status=304|:status=400|:status=404|:status=500|\
    accept-charset|accept-encoding=gzip, deflate|accept-language|accept-ranges|accept|\
    access-control-allow-origin|age|allow|authorization|cache-control|content-disposition|\
    content-encoding|content-language|content-length|content-location|content-range|content-type|cookie|\
    date|etag|expect|expires|from|host|if-match|if-modified-since|if-none-match|if-range|\
    if-unmodified-since|last-modified|link|location|max-forwards|proxy-authenticate|proxy-authorization|\
    range|referer|refresh|retry-after|server|set-cookie|strict-transport-security|transfer-encoding|\
    user-agent|vary|via|www-authenticate";

/// A decoded header block. Each field is a [`line`].
#[derive(Clone, Debug, Default)]
pub struct Head {
    pub lines: Vec<String>,
    pub never_indexed: Vec<String>,
}

pub struct Decoder {
    static_table: Vec<Entry>,
    dynamic_table: VecDeque<Entry>,
    capacity: usize,
    /// The lowest table size that the encoder has acknowledged since its last block.
    lowest_limit: usize,
}

#[derive(Clone)]
struct Entry {
    name: Vec<u8>,
    value: Vec<u8>,
}

/// A field as `name: value`, with unprintable bytes escaped.
pub fn line(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> String {
    let [name, value] = [name.as_ref(), value.as_ref()].map(<[u8]>::escape_ascii);
    format!("{name}: {value}")
}

/// A field with a literal name and value, of one of the three kinds.
pub fn literal(kind: u8, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Vec<u8> {
    [vec![kind], string(name.as_ref()), string(value.as_ref())].concat()
}

/// A literal field that leaves the table alone.
pub fn plain(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Vec<u8> {
    literal(WITHOUT_INDEXING, name, value)
}

/// A literal field whose name is that of a table entry.
pub fn named_by(kind: u8, index: usize, value: impl AsRef<[u8]>) -> Vec<u8> {
    let prefix_bits = if kind == WITH_INDEXING { 6 } else { 4 };
    [integer(kind, prefix_bits, index), string(value.as_ref())].concat()
}

pub fn indexed(index: usize) -> Vec<u8> {
    integer(0x80, 7, index)
}

pub fn size_update(size: usize) -> Vec<u8> {
    integer(0x20, 5, size)
}

fn integer(pattern: u8, prefix_bits: u32, value: usize) -> Vec<u8> {
    let full = (1 << prefix_bits) - 1;
    let mut bytes = vec![pattern | value.min(full) as u8];
    if let Some(mut rest) = value.checked_sub(full) {
        while rest >= 128 {
            bytes.push(rest as u8 | 128);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }
    bytes
}

impl Head {
    pub fn has(&self, wanted: &str) -> bool {
        self.lines.iter().any(|line| line == wanted)
    }

    /// The fields that are not pseudo-headers, in order.
    pub fn regular(&self) -> Vec<String> {
        let regular = self.lines.iter().filter(|line| !line.starts_with(':'));
        regular.cloned().collect()
    }
}

impl Decoder {
    pub fn new() -> Self {
        let entries = STATIC_TABLE.split('|').map(|text| {
            let (name, value) = text.split_once('=').unwrap_or((text, ""));
            Entry {
                name: name.into(),
                value: value.into(),
            }
        });
        Self {
            static_table: entries.collect(),
            dynamic_table: VecDeque::new(),
            capacity: DEFAULT_TABLE_SIZE,
            lowest_limit: usize::MAX,
        }
    }

    /// Notes that the encoder has acknowledged a table size, which its next block must respect.
    pub fn limit_acknowledged(&mut self, limit: usize) {
        self.lowest_limit = self.lowest_limit.min(limit);
    }

    /// Decodes a whole block, and panics if it is invalid or sets a table size over `limit`.
    pub fn decode(&mut self, mut block: &[u8], limit: usize) -> Head {
        let mut lowest_capacity = self.capacity;
        while let [0x20..0x40, ..] = block {
            self.capacity = read_integer(&mut block, 5);
            assert!(self.capacity <= limit, "a table size over the setting");
            lowest_capacity = lowest_capacity.min(self.capacity);
            self.evict();
        }
        assert!(
            lowest_capacity <= self.lowest_limit,
            "no size update for a table that has shrunk (section 4.2)"
        );
        self.lowest_limit = usize::MAX;

        let mut head = Head::default();
        while let Some(&first) = block.first() {
            let field = match first {
                0x80.. => self.entry(read_integer(&mut block, 7)),
                0x40.. => self.read_literal(&mut block, 6),
                0x20.. => panic!("a size update inside a block"),
                _ => self.read_literal(&mut block, 4),
            };
            head.lines.push(line(&field.name, &field.value));
            if first & 0xf0 == NEVER_INDEXED {
                head.never_indexed.push(line(&field.name, &field.value));
            }
            if first & 0xc0 == WITH_INDEXING {
                self.dynamic_table.push_front(field);
                self.evict();
            }
        }
        head
    }

    fn entry(&self, index: usize) -> Entry {
        let mut entries = self.static_table.iter().chain(&self.dynamic_table);
        let position = index.checked_sub(1).expect("an index above zero");
        entries
            .nth(position)
            .expect("an index in the table")
            .clone()
    }

    fn read_literal(&self, block: &mut &[u8], prefix_bits: u32) -> Entry {
        let name = match read_integer(block, prefix_bits) {
            0 => read_string(block),
            index => self.entry(index).name,
        };
        let value = read_string(block);
        Entry { name, value }
    }

    fn evict(&mut self) {
        let size = |entry: &Entry| entry.name.len() + entry.value.len() + 32;
        while self.dynamic_table.iter().map(size).sum::<usize>() > self.capacity {
            self.dynamic_table.pop_back();
        }
    }
}

fn read_integer(block: &mut &[u8], prefix_bits: u32) -> usize {
    let mut next = || usize::from(*block.split_off_first().expect("a whole integer"));
    let full = (1 << prefix_bits) - 1;
    let mut value = next() & full;
    if value < full {
        return value;
    }
    let mut shift = 0;
    loop {
        let byte = next();
        value += (byte & 127) << shift;
        if byte < 128 {
            return value;
        }
        shift += 7;
    }
}

fn read_string(block: &mut &[u8]) -> Vec<u8> {
    let is_huffman = block[0] & 0x80 != 0;
    let length = read_integer(block, 7);
    let bytes = block.split_off(..length).expect("a whole string");
    if !is_huffman {
        return bytes.to_vec();
    }
    let mut text = Vec::new();
    httlib_huffman::decode(bytes, &mut text, DecoderSpeed::FourBits).unwrap();
    text
}
