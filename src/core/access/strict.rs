//! Strict reading of a policy's YAML, in which an unknown field or an overlong list is an error.

use crate::core::{model::Problem, yaml::Node};

/// The limit on a policy's rules, on one rule's sources and on its ports. The CRD has the same.
pub const MAX_ITEMS: usize = 100;

/// Checks that `node`, which is called `what` in an error, is a mapping with only `known` keys.
pub fn check_keys(node: &Node, what: &str, known: &[&str]) -> Result<(), Problem> {
    for (key, value) in node.pairs(what)? {
        if !known.iter().any(|known| known.eq_ignore_ascii_case(key)) {
            let known = known.join(", ");
            return Err(value.problem(format!("{what} has no field {key:?} (it has {known})")));
        }
    }
    Ok(())
}

/// The list under `key`, which may have up to [`MAX_ITEMS`] items.
pub fn list<'a>(parent: &'a Node, key: &str) -> Result<&'a [Node], Problem> {
    let items = parent.list(key)?;
    match items.get(MAX_ITEMS) {
        Some(item) => Err(item.problem(format!("{key} has more than {MAX_ITEMS} items"))),
        None => Ok(items),
    }
}
