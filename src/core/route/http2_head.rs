//! Lets routes read an HTTP/2 head, and their filters change it.

use super::{
    fields::{Fields, RequestMut},
    request::Request,
};
use crate::core::wire::http2::{
    FieldList,
    hpack::{Field, FieldKind},
};

impl Request for FieldList {
    fn method(&self) -> &[u8] {
        self.value_of(FieldKind::Method).unwrap_or_default()
    }

    fn target(&self) -> &[u8] {
        self.value_of(FieldKind::Path).unwrap_or_default()
    }

    /// `:authority` stands in for `Host` (RFC 9113, section 8.3.1). A `cookie` that has been split
    /// is seen both whole and in its parts.
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let first = match name {
            "host" => self.value_of(FieldKind::Authority).map(<[u8]>::trim_ascii),
            "cookie" => self.joined_cookie(),
            _ => None,
        };
        let hides_fields = name == "host" && first.is_some();
        let fields = self.values_named(name).take_while(move |_| !hides_fields);
        first.into_iter().chain(fields)
    }
}

/// HTTP/2 allows no white space around a value, so a filter's values are trimmed.
impl Fields for FieldList {
    fn names(&self) -> Vec<&str> {
        let fields = self.as_slice().iter();
        fields
            .filter(|field| !field.kind().is_pseudo_header())
            .filter_map(|field| str::from_utf8(field.name()).ok())
            .collect()
    }

    fn remove(&mut self, name: &str) {
        self.edit(|fields| fields.retain(|field| !field.is_named(name)));
    }

    fn set(&mut self, name: &str, value: &[u8]) {
        let mut fields = self.as_slice().iter();
        let Some(position) = fields.position(|field| field.is_named(name)) else {
            return self.add(name, value);
        };
        self.edit(|fields| {
            let replacement = fields[position].with_value(value.trim_ascii());
            fields.retain(|field| !field.is_named(name));
            fields.insert(position, replacement);
        });
    }

    fn add(&mut self, name: &str, value: &[u8]) {
        self.edit(|fields| fields.push(Field::new(name, value.trim_ascii())));
    }
}

impl RequestMut for FieldList {
    fn set_target(&mut self, target: &[u8]) {
        // A CONNECT and an `OPTIONS *` have no path.
        if self.target().starts_with(b"/") {
            replace_value(self, FieldKind::Path, target);
        }
    }

    fn set_host(&mut self, host: &str) {
        let has_authority = self.value_of(FieldKind::Authority).is_some();
        if !has_authority || self.values_named("host").next().is_some() {
            self.set("host", host.as_bytes());
        }
        replace_value(self, FieldKind::Authority, host.as_bytes());
    }
}

fn replace_value(head: &mut FieldList, kind: FieldKind, value: &[u8]) {
    head.edit(|fields| {
        if let Some(field) = fields.iter_mut().find(|field| field.kind() == kind) {
            *field = field.with_value(value);
        }
    });
}
