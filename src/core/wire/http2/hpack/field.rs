//! One header field, both as text and in the bytes that it was sent in.

use std::{cell::RefCell, rc::Rc};

use super::{
    ENTRY_OVERHEAD, huffman,
    primitives::{HpackError, Literal},
    static_table::{NAMES, VALUES},
};

/// A thread keeps its scratch buffer up to this size.
const MAX_SCRATCH_SIZE: usize = 16 * 1024;

thread_local! {
    static STATIC_FIELDS: Rc<[Field]> = (1..).take(NAMES.len()).map(Field::new_static).collect();
    /// Where a field's bytes are put together, so that a field takes one allocation.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A name and a value. Cloning one is cheap, so tables and heads share them.
#[derive(Clone)]
pub struct Field {
    /// The name's text, the name's literal, the value's literal and the value's text. A name from
    /// the static table has no literal.
    bytes: Rc<[u8]>,
    name: NameLayout,
    value_start: u32,
    pub(super) indexing: Indexing,
    has_forbidden_value: bool,
}

/// What a field shares with all others that take their name from it.
#[derive(Clone, Copy)]
struct NameLayout {
    text_end: u32,
    literal_end: u32,
    /// The name's index in the static table, or 0.
    static_index: u8,
    kind: FieldKind,
}

/// What a field's name means to the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    Method,
    Scheme,
    Authority,
    Path,
    Protocol,
    Status,
    ContentLength,
    ContentType,
    GrpcStatus,
    Te,
    /// A name with a capital letter, which HTTP/2 forbids and some clients tolerate.
    Capitalized,
    /// An unknown pseudo-header, a connection-specific field (RFC 9113, section 8.2.2), or a name
    /// that is empty or has a byte that could end it in HTTP/1.
    Forbidden,
    Other,
}

/// How a field is to be sent on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Indexing {
    /// The field is an entry of the static table.
    Static,
    /// The sender has referred to the field in its table, so it is likely to come again.
    Repeated,
    Once,
    /// The field is a secret, which no table may have (RFC 7541, section 7.1.3).
    Never,
}

/// Where a new field's name comes from.
pub(super) enum Name<'a> {
    Of(&'a Field),
    /// The literal that the input begins with.
    Literal,
}

impl Field {
    /// A field of the proxy's own. The name is put into lower case.
    pub fn new(name: &str, value: &[u8]) -> Self {
        with_scratch(|bytes| {
            bytes.extend_from_slice(name.as_bytes());
            Literal::write_plain(name.as_bytes(), bytes);
            let literal_text = bytes.len() - name.len();
            bytes[..name.len()].make_ascii_lowercase();
            bytes[literal_text..].make_ascii_lowercase();
            let layout = NameLayout::of_literal(bytes, name.len());
            Self::with_plain_value(bytes, layout, value)
        })
    }

    /// The `:status` of a response of the proxy's own.
    pub fn status(status: u16) -> Self {
        let digits = status.to_string();
        let fields = static_fields();
        let is_status = |field: &&Self| field.kind() == FieldKind::Status;
        let mut statuses = fields.iter().filter(is_status);
        match statuses.find(|field| field.value() == digits.as_bytes()) {
            Some(field) => field.clone(),
            None => Self::new(":status", digits.as_bytes()),
        }
    }

    /// This field with another value. A secret stays one.
    pub fn with_value(&self, value: &[u8]) -> Self {
        let mut field = with_scratch(|bytes| {
            bytes.extend_from_slice(self.stored_name());
            Self::with_plain_value(bytes, self.name, value)
        });
        if self.is_never_indexed() {
            field.indexing = Indexing::Never;
        }
        field
    }

    pub fn name(&self) -> &[u8] {
        &self.bytes[..self.name.text_end as usize]
    }

    pub fn value(&self) -> &[u8] {
        &self.bytes[self.value_start as usize..]
    }

    pub fn kind(&self) -> FieldKind {
        self.name.kind
    }

    /// Whether the field has this name, in any case.
    pub fn is_named(&self, name: &str) -> bool {
        self.name().eq_ignore_ascii_case(name.as_bytes())
    }

    /// Whether the value has a NUL, a CR or an LF, with which it could pass for further fields.
    pub fn has_forbidden_value(&self) -> bool {
        self.has_forbidden_value
    }

    pub fn is_never_indexed(&self) -> bool {
        self.indexing == Indexing::Never
    }

    /// The size that tables and limits count for the field (RFC 7541, section 4.1).
    pub fn size(&self) -> usize {
        let value_length = self.bytes.len() - self.value_start as usize;
        ENTRY_OVERHEAD + self.name.text_end as usize + value_length
    }

    /// How many bytes are stored for the field.
    pub fn stored_length(&self) -> usize {
        self.bytes.len()
    }

    /// Takes a literal value off the front of `input`, after a literal name if there is to be one.
    pub(super) fn read(name: Name, input: &mut &[u8]) -> Result<Self, HpackError> {
        with_scratch(|bytes| {
            let layout = match name {
                Name::Of(field) => {
                    bytes.extend_from_slice(field.stored_name());
                    field.name
                }
                Name::Literal => {
                    let (literal, on_wire) = read_literal(input)?;
                    append_text(literal, bytes)?;
                    let text_length = bytes.len();
                    bytes.extend_from_slice(on_wire);
                    NameLayout::of_literal(bytes, text_length)
                }
            };
            let (literal, on_wire) = read_literal(input)?;
            bytes.extend_from_slice(on_wire);
            let value_start = bytes.len();
            append_text(literal, bytes)?;
            if u32::try_from(bytes.len()).is_err() {
                return Err(HpackError);
            }
            Ok(Self::from_parts(bytes, layout, value_start))
        })
    }

    /// The index of the name in the static table, or 0. For a static field it is the field's own.
    pub(super) fn static_index(&self) -> usize {
        self.name.static_index.into()
    }

    /// The literals that follow the static index: the name's if that is 0, and the value's.
    pub(super) fn literals(&self) -> &[u8] {
        &self.bytes[self.name.text_end as usize..self.value_start as usize]
    }

    /// Whether both fields are the same entry of the same sender's table.
    pub(super) fn is_same_entry(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.bytes, &other.bytes)
    }

    fn stored_name(&self) -> &[u8] {
        &self.bytes[..self.name.literal_end as usize]
    }

    fn new_static(index: u8) -> Self {
        let name = NAMES[usize::from(index) - 1].as_bytes();
        let value = VALUES.get(usize::from(index) - 1).unwrap_or(&"");
        let layout = NameLayout {
            static_index: index,
            ..NameLayout::of_literal(name, name.len())
        };
        Self {
            indexing: Indexing::Static,
            ..Self::with_plain_value(&mut name.to_vec(), layout, value.as_bytes())
        }
    }

    /// Makes a field of the name that is in `bytes`, and `value`.
    fn with_plain_value(bytes: &mut Vec<u8>, name: NameLayout, value: &[u8]) -> Self {
        Literal::write_plain(value, bytes);
        let value_start = bytes.len();
        bytes.extend_from_slice(value);
        Self::from_parts(bytes, name, value_start)
    }

    fn from_parts(bytes: &[u8], name: NameLayout, value_start: usize) -> Self {
        let value = &bytes[value_start..];
        Self {
            bytes: bytes.into(),
            name,
            value_start: value_start as u32,
            indexing: Indexing::Once,
            has_forbidden_value: memchr::memchr3(b'\0', b'\r', b'\n', value).is_some(),
        }
    }
}

impl NameLayout {
    /// The layout of `stored`, which has a name's text and then its literal.
    fn of_literal(stored: &[u8], text_length: usize) -> Self {
        Self {
            text_end: text_length as u32,
            literal_end: stored.len() as u32,
            static_index: 0,
            kind: FieldKind::of(&stored[..text_length]),
        }
    }
}

impl FieldKind {
    pub fn is_pseudo_header(self) -> bool {
        use FieldKind::{Authority, Method, Path, Protocol, Scheme, Status};
        matches!(self, Method | Scheme | Authority | Path | Protocol | Status)
    }

    fn of(name: &[u8]) -> Self {
        let is_allowed = |byte: &u8| byte.is_ascii_graphic() && *byte != b':';
        match name {
            b":method" => Self::Method,
            b":scheme" => Self::Scheme,
            b":authority" => Self::Authority,
            b":path" => Self::Path,
            b":protocol" => Self::Protocol,
            b":status" => Self::Status,
            b"content-length" => Self::ContentLength,
            b"content-type" => Self::ContentType,
            b"grpc-status" => Self::GrpcStatus,
            b"te" => Self::Te,
            b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding"
            | b"upgrade" | b"" => Self::Forbidden,
            _ if !name.iter().all(is_allowed) => Self::Forbidden,
            _ if name.iter().any(u8::is_ascii_uppercase) => {
                match Self::of(&name.to_ascii_lowercase()) {
                    Self::Forbidden => Self::Forbidden,
                    _ => Self::Capitalized,
                }
            }
            _ => Self::Other,
        }
    }
}

/// The entries of the static table, from index 1 on.
pub(super) fn static_fields() -> Rc<[Field]> {
    STATIC_FIELDS.with(Rc::clone)
}

/// Takes a literal off the front of `input`, and also returns all the bytes that it took there.
fn read_literal<'a>(input: &mut &'a [u8]) -> Result<(Literal<'a>, &'a [u8]), HpackError> {
    let before = *input;
    let literal = Literal::read(input)?;
    Ok((literal, &before[..before.len() - input.len()]))
}

fn append_text(literal: Literal, bytes: &mut Vec<u8>) -> Result<(), HpackError> {
    if literal.huffman {
        return huffman::decode(literal.bytes, bytes);
    }
    bytes.extend_from_slice(literal.bytes);
    Ok(())
}

fn with_scratch<T>(build: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    SCRATCH.with_borrow_mut(|bytes| {
        bytes.clear();
        let built = build(bytes);
        if bytes.capacity() > MAX_SCRATCH_SIZE {
            *bytes = Vec::new();
        }
        built
    })
}
