//! Reads and edits JSON that anyone may have written.

use serde_json::{Map, Value};

/// The two lists of containers in a pod's spec.
const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// A key whose value, or whose parent, is not of the type that Kubernetes gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    #[error("{0} must be a mapping")]
    ExpectedMapping(&'static str),
    #[error("{0} must be a list")]
    ExpectedList(&'static str),
    #[error("{0} must be in a mapping")]
    OutsideMapping(&'static str),
}

/// The mapping under `key`, which is created if it is absent.
pub fn map_mut<'a>(parent: &'a mut Value, key: &'static str) -> Result<&'a mut Value, ShapeError> {
    let child = child_or(parent, key, Map::new().into())?;
    if !child.is_object() {
        return Err(ShapeError::ExpectedMapping(key));
    }
    Ok(child)
}

/// The list under `key`, which is created if it is absent.
pub fn list_mut<'a>(
    parent: &'a mut Value,
    key: &'static str,
) -> Result<&'a mut Vec<Value>, ShapeError> {
    let child = child_or(parent, key, Value::Array(Vec::new()))?;
    child.as_array_mut().ok_or(ShapeError::ExpectedList(key))
}

/// Edits the value under `key`, and removes the key if the edit has emptied it.
pub fn prune(parent: &mut Value, key: &str, edit: impl FnOnce(&mut Value)) {
    let Some(parent) = parent.as_object_mut() else {
        return;
    };
    let Some(child) = parent.get_mut(key) else {
        return;
    };
    let was_empty = is_empty(child);
    edit(child);
    if is_empty(child) && !was_empty {
        parent.shift_remove(key);
    }
}

/// A string, trimmed, or a number or boolean that was meant as one.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.trim().to_owned()),
        _ => Some(value.to_string()),
    }
}

/// The items of a list, or none if the value is not a list.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => &[],
    }
}

/// The entries of a mapping, or none if the value is not a mapping.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The init containers and the containers of a pod's spec.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS
        .into_iter()
        .flat_map(|key| items(&spec[key]))
}

/// Like [`containers`], for editing. The two lists come in the order in which the spec has them.
pub fn containers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let entries = spec.as_object_mut().into_iter().flatten();
    let lists = entries.filter(|(key, _)| CONTAINER_LISTS.contains(&key.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

fn child_or<'a>(
    parent: &'a mut Value,
    key: &'static str,
    empty: Value,
) -> Result<&'a mut Value, ShapeError> {
    let Some(parent) = parent.as_object_mut() else {
        return Err(ShapeError::OutsideMapping(key));
    };
    let child = parent.entry(key).or_insert(Value::Null);
    if child.is_null() {
        *child = empty;
    }
    Ok(child)
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}
