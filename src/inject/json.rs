//! Edits to JSON that anyone may have written.

use serde_json::{Map, Value};

/// The mapping under `key`, made if it is absent.
pub fn map_mut<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Value, String> {
    let child = child(parent, key, Map::new().into())?;
    if child.is_object() {
        Ok(child)
    } else {
        Err(format!("{key} must be a mapping"))
    }
}

/// The list under `key`, made if it is absent.
pub fn list_mut<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Vec<Value>, String> {
    let child = child(parent, key, Value::Array(Vec::new()))?;
    child
        .as_array_mut()
        .ok_or_else(|| format!("{key} must be a list"))
}

fn child<'a>(parent: &'a mut Value, key: &str, empty: Value) -> Result<&'a mut Value, String> {
    let parent = parent
        .as_object_mut()
        .ok_or_else(|| format!("{key} must be in a mapping"))?;
    let child = parent.entry(key).or_insert(Value::Null);
    if child.is_null() {
        *child = empty;
    }
    Ok(child)
}

/// Edits what is under `key`, and drops the key if the edit has emptied it.
pub fn prune<T>(parent: &mut Value, key: &str, edit: impl FnOnce(&mut Value) -> T) {
    let is_empty = |value: &Value| {
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
    };
    let Some(parent) = parent.as_object_mut() else {
        return;
    };
    let Some(child) = parent.get_mut(key).filter(|child| !is_empty(child)) else {
        return;
    };
    edit(child);
    if is_empty(child) {
        parent.shift_remove(key);
    }
}

/// A string, or a number or boolean that was meant as one.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.trim().to_owned()),
        _ => Some(value.to_string()),
    }
}

/// The init containers and the containers of a pod's spec.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers"]
        .into_iter()
        .filter_map(|key| spec[key].as_array())
        .flatten()
}

pub fn containers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let entries = spec.as_object_mut().into_iter().flatten();
    let lists = entries.filter(|(key, _)| ["initContainers", "containers"].contains(&key.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}
