//! Integers and string literals (RFC 7541, section 5), and the ways to send a field (section 6).

/// A header block that cannot be decoded. Its connection's table is then lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HpackError;

/// The first byte of an integer: its leading bits, and how many bits are left for the integer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Prefix {
    pattern: u8,
    bits: u8,
}

/// A string literal as it stands in a block.
#[derive(Clone, Copy)]
pub struct Literal<'a> {
    pub bytes: &'a [u8],
    pub huffman: bool,
}

impl Prefix {
    /// A field that a table has.
    pub const INDEXED: Self = Self::new(0x80, 7);
    /// A literal field that joins the dynamic table.
    pub const INSERTED: Self = Self::new(0x40, 6);
    pub const TABLE_SIZE: Self = Self::new(0x20, 5);
    /// A literal field that may join no table, on this connection or a later one.
    pub const NEVER_INDEXED: Self = Self::new(0x10, 4);
    pub const NOT_INDEXED: Self = Self::new(0x00, 4);
    /// The length of a string with no Huffman code.
    const PLAIN_LENGTH: Self = Self::new(0x00, 7);

    const fn new(pattern: u8, bits: u8) -> Self {
        Self { pattern, bits }
    }

    /// The prefix of the field or the size update that begins with the byte `first`.
    pub fn of(first: u8) -> Self {
        match first {
            0x80.. => Self::INDEXED,
            0x40.. => Self::INSERTED,
            0x20.. => Self::TABLE_SIZE,
            0x10.. => Self::NEVER_INDEXED,
            0x00.. => Self::NOT_INDEXED,
        }
    }

    /// Takes an integer off the front of `input`.
    #[inline]
    pub fn read(self, input: &mut &[u8]) -> Result<usize, HpackError> {
        let mut next = || match input.split_off_first() {
            Some(&byte) => Ok(u64::from(byte)),
            None => Err(HpackError),
        };
        let full = (1 << self.bits) - 1;
        let mut value = next()? & full;
        if value < full {
            return Ok(value as usize);
        }
        for shift in (0..35).step_by(7) {
            let byte = next()?;
            value += (byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return usize::try_from(value).map_err(|_| HpackError);
            }
        }
        Err(HpackError)
    }

    #[inline]
    pub fn write(self, value: usize, output: &mut Vec<u8>) {
        let full = (1 << self.bits) - 1;
        output.push(self.pattern | value.min(full) as u8);
        let Some(mut rest) = value.checked_sub(full) else {
            return;
        };
        while rest >= 0x80 {
            output.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        output.push(rest as u8);
    }
}

impl<'a> Literal<'a> {
    /// Takes a string literal off the front of `input`.
    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Result<Self, HpackError> {
        let huffman = matches!(input.first(), Some(0x80..));
        let length = Prefix::PLAIN_LENGTH.read(input)?;
        Ok(Self {
            bytes: input.split_off(..length).ok_or(HpackError)?,
            huffman,
        })
    }

    /// Writes `text` as a literal with no Huffman code.
    pub fn write_plain(text: &[u8], output: &mut Vec<u8>) {
        Prefix::PLAIN_LENGTH.write(text.len(), output);
        output.extend_from_slice(text);
    }
}
