//! The fields of one head, or of one set of trailers.

use std::cell::OnceCell;

use super::hpack::{Field, FieldKind};

/// About what keeping a field costs besides its bytes.
const FIELD_OVERHEAD: usize = 64;
/// Few heads have more fields than this, so few lists have to grow.
const USUAL_LENGTH: usize = 16;

/// Fields in the order in which they were sent, with the pseudo-headers first.
///
/// A list refers to no HPACK table, so it can be written to any connection, any number of times.
#[derive(Default)]
pub struct FieldList {
    fields: Vec<Field>,
    footprint: usize,
    joined_cookie: OnceCell<Box<[u8]>>,
}

impl FieldList {
    pub fn as_slice(&self) -> &[Field] {
        &self.fields
    }

    /// About how many bytes the list takes to keep, if it shares no field with another.
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    pub fn push(&mut self, field: Field) {
        if self.fields.is_empty() {
            self.fields.reserve(USUAL_LENGTH);
        }
        self.footprint += footprint_of(&field);
        self.fields.push(field);
    }

    /// Lets `change` add, remove and replace fields.
    pub fn edit(&mut self, change: impl FnOnce(&mut Vec<Field>)) {
        change(&mut self.fields);
        self.footprint = self.fields.iter().map(footprint_of).sum();
        self.joined_cookie = OnceCell::new();
    }

    /// The value of the first field of this kind.
    pub fn value_of(&self, kind: FieldKind) -> Option<&[u8]> {
        let field = self.fields.iter().find(|field| field.kind() == kind)?;
        Some(field.value())
    }

    /// The values of the fields with this name, in any case, without white space around them.
    pub fn values_named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.fields.iter().filter(|field| field.is_named(name));
        named.map(|field| field.value().trim_ascii())
    }

    /// The `cookie` that HTTP/1 would have carried, if it has been split into several fields
    /// (RFC 9113, section 8.2.3).
    pub fn joined_cookie(&self) -> Option<&[u8]> {
        if self.values_named("cookie").count() < 2 {
            return None;
        }
        let joined = self.joined_cookie.get_or_init(|| {
            let crumbs: Vec<_> = self.values_named("cookie").collect();
            crumbs.join(&b"; "[..]).into()
        });
        Some(joined)
    }
}

impl FromIterator<Field> for FieldList {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        let mut list = Self::default();
        list.edit(|own| own.extend(fields));
        list
    }
}

fn footprint_of(field: &Field) -> usize {
    FIELD_OVERHEAD + field.stored_length()
}
