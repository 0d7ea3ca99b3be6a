//! Finds the items of a large JSON list, so that they can be read one at a time.
//!
//! A tree takes several times the memory of its text. `kubectl get -A -o json` gives one document
//! for a whole cluster.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::node::{Node, Value};

/// A smaller list is read whole.
const MIN_SIZE: usize = 1 << 20;

pub struct JsonList<'a> {
    text: &'a str,
    items: Vec<&'a RawValue>,
    /// `None` for a bare array.
    head: Option<Head<'a>>,
}

/// One element of a list.
pub struct Item<'a> {
    pub text: &'a str,
    pub lines_before: u64,
}

struct Head<'a> {
    api_version: &'a str,
    kind: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListObject<'a> {
    api_version: &'a str,
    kind: &'a str,
    #[serde(rename = "metadata", borrow)]
    _metadata: Option<&'a RawValue>,
    items: Vec<&'a RawValue>,
}

impl<'a> JsonList<'a> {
    /// `None` unless `bytes` are a large, well-formed list as Kubernetes or jq write one.
    pub fn find(bytes: &'a [u8]) -> Option<Self> {
        if bytes.len() < MIN_SIZE {
            return None;
        }
        let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}');
        if text.trim_start().starts_with('[') {
            return Some(Self {
                text,
                items: serde_json::from_str(text).ok()?,
                head: None,
            });
        }
        let ListObject {
            api_version,
            kind,
            items,
            ..
        } = serde_json::from_str(text).ok()?;
        if !kind.ends_with("List") {
            return None;
        }
        let head = Some(Head { api_version, kind });
        Some(Self { text, items, head })
    }

    /// How many levels the items are below the top of the document.
    pub fn depth(&self) -> usize {
        match self.head {
            Some(_) => 2,
            None => 1,
        }
    }

    pub fn items(&self) -> impl Iterator<Item = Item<'a>> {
        let mut counted = 0;
        let mut lines_before = 0;
        self.items.iter().map(move |item| {
            let text = item.get();
            let start = text.as_ptr().addr() - self.text.as_ptr().addr();
            let passed = &self.text.as_bytes()[counted..start];
            lines_before += memchr::memchr_iter(b'\n', passed).count() as u64;
            counted = start;
            Item { text, lines_before }
        })
    }

    /// Builds the list as it would be if `node`, which was read from `item`, were its only item.
    pub fn with_only(&self, mut node: Node, item: &Item) -> Node {
        move_down(&mut node, item.lines_before);
        let at_top = |value| Node { line: 1, value };
        let items = at_top(Value::List([node].into()));
        let Some(Head { api_version, kind }) = self.head else {
            return items;
        };
        let string = |text: &str| {
            at_top(Value::Scalar {
                text: text.into(),
                is_string: true,
            })
        };
        let entries = [
            ("apiVersion", string(api_version)),
            ("kind", string(kind)),
            ("items", items),
        ];
        at_top(Value::Map(
            entries.map(|(key, node)| (key.into(), node)).into(),
        ))
    }
}

fn move_down(node: &mut Node, lines: u64) {
    node.line += lines;
    match &mut node.value {
        Value::List(items) => {
            for item in items {
                move_down(item, lines);
            }
        }
        Value::Map(entries) => {
            for (_, entry) in entries {
                move_down(entry, lines);
            }
        }
        Value::Null | Value::Scalar { .. } => {}
    }
}
