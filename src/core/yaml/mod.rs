//! YAML or JSON as a tree that remembers its lines.
//!
//! A manifest cannot be read straight into types: its `kind` may come last, and other kinds use
//! the same keys for other things.

#[cfg(feature = "full")]
mod json_list;
#[cfg(feature = "full")]
mod text;

use std::collections::BTreeMap;

#[cfg(feature = "full")]
pub use text::{as_kubectl_reads, documents, documents_for_kubectl, write};
#[cfg(feature = "full")]
pub(crate) use text::{pieces, pieces_for_kubectl};

use crate::core::model::Problem;

#[derive(Debug)]
pub struct Node {
    /// Where the value's key stands or, if it has none, where the value begins.
    pub line: u64,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Null,
    /// Numbers and booleans too, so that `80` and `"80"` are alike.
    Scalar {
        text: Box<str>,
        is_string: bool,
    },
    List(Box<[Node]>),
    Map(Box<[(Box<str>, Node)]>),
}

/// kubectl reads YAML 1.1, in which all of these are booleans.
pub fn boolean(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "y" | "on" => Ok(true),
        "false" | "no" | "n" | "off" => Ok(false),
        _ => Err(format!("{text:?} is not true or false")),
    }
}

impl Node {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            line: self.line,
            message: message.into(),
        }
    }

    /// The entries under `key`, in any letter case.
    pub fn entries<'a, 'k>(&'a self, key: &'k str) -> impl Iterator<Item = &'a Node> + use<'a, 'k> {
        let entries = if let Value::Map(entries) = &self.value {
            &entries[..]
        } else {
            &[]
        };
        entries
            .iter()
            .filter(move |(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, node)| node)
    }

    /// All the entries of this mapping, which is called `what` in an error.
    pub fn pairs(&self, what: &str) -> Result<impl Iterator<Item = (&str, &Node)>, Problem> {
        let Value::Map(entries) = &self.value else {
            return Err(self.problem(format!("{what} must be a mapping")));
        };
        Ok(entries.iter().map(|(key, node)| (&**key, node)))
    }

    /// The value under `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Result<Option<&Node>, Problem> {
        if !matches!(self.value, Value::Map(_) | Value::Null) {
            return Err(self.problem(format!("expected a mapping, with keys such as {key}")));
        }
        let mut entries = self.entries(key);
        let Some(first) = entries.next() else {
            return Ok(None);
        };
        let is_same = |other: &Node| matches!((&first.value, &other.value), (Value::Scalar { text: a, .. }, Value::Scalar { text: b, .. }) if a == b);
        if let Some(second) = entries.find(|other| !is_same(other)) {
            return Err(second.problem(format!(
                "{key} is given twice (first on line {})",
                first.line
            )));
        }
        Ok(Some(first).filter(|node| !matches!(node.value, Value::Null)))
    }

    pub fn list(&self, key: &str) -> Result<&[Node], Problem> {
        match self.get(key)? {
            None => Ok(&[]),
            Some(Node {
                value: Value::List(items),
                ..
            }) => Ok(items),
            Some(node) => Err(node.problem(format!("{key} must be a list"))),
        }
    }

    /// Reads the scalar under `key`.
    pub fn read<'a, T>(
        &'a self,
        key: &str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        self.get(key)?
            .map(|node| node.scalar(key, parse))
            .transpose()
    }

    /// Reads this scalar, which is called `what` in an error.
    pub fn scalar<'a, T>(
        &'a self,
        what: &str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Result<T, Problem> {
        const LONGEST: usize = 1024;
        match &self.value {
            Value::Scalar { text, .. } if text.len() > LONGEST => {
                Err(format!("longer than {LONGEST} bytes"))
            }
            Value::Scalar { text, .. } => parse(text.trim()),
            _ => Err("expected a single value".to_owned()),
        }
        .map_err(|cause| self.problem(format!("{what}: {cause}")))
    }

    /// The value at the end of `keys`, if all on the way there is as it should be.
    pub fn at(&self, keys: &[&str]) -> Option<&Node> {
        keys.iter()
            .try_fold(self, |node, key| node.get(key).ok().flatten())
    }

    /// This scalar as it was written.
    pub fn as_str(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value {
            Some(text)
        } else {
            None
        }
    }

    /// This list's items, or none if it is no list.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value {
            items
        } else {
            &[]
        }
    }

    /// The scalars of this mapping.
    pub fn strings(&self) -> BTreeMap<String, String> {
        let pairs = self.pairs("").into_iter().flatten();
        pairs
            .filter_map(|(key, node)| Some((key.to_owned(), node.as_str()?.to_owned())))
            .collect()
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>, Problem> {
        self.read(key, Ok)
    }
}

/// What an API sent has no lines.
impl From<serde_json::Value> for Node {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let value = match json {
            Json::Null => Value::Null,
            Json::String(text) => Value::Scalar {
                text: text.into(),
                is_string: true,
            },
            Json::Bool(_) | Json::Number(_) => Value::Scalar {
                text: json.to_string().into(),
                is_string: false,
            },
            Json::Array(items) => Value::List(items.into_iter().map(Self::from).collect()),
            Json::Object(entries) => Value::Map(
                entries
                    .into_iter()
                    .map(|(key, it)| (key.into(), it.into()))
                    .collect(),
            ),
        };
        Self { line: 0, value }
    }
}
