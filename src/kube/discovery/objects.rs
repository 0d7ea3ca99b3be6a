//! The catalog's objects from one collection, kept so that each event can become a change.

use std::{collections::HashMap, mem};

use tracing::warn;

use crate::{
    core::{
        access,
        catalog::{Change, Name, Object, manifest, manifest::Manifest},
        model::printable,
    },
    kube::raw_object::RawObject,
};

/// The objects of one kind, by name. Each is shared with the catalog.
pub struct CatalogObjects {
    kind: &'static str,
    by_name: HashMap<Name, Object>,
}

impl CatalogObjects {
    pub fn new(kind: &'static str) -> Self {
        Self {
            kind,
            by_name: HashMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Reads an object, and logs what is wrong with it. If it says the same as the one that is
    /// held, that one is returned, so that a relist takes little memory.
    pub fn read(&self, raw: &RawObject) -> Option<Object> {
        let kind = self.kind;
        let name = raw.name();
        let node = raw.to_value().into();
        // To skip a policy would open its pods, so its reader is one that cannot fail.
        let read = match kind {
            access::KIND => Ok(Manifest::of_policy(name.clone(), &node)),
            _ => manifest::object(&node, kind),
        };
        let mut manifest = match read {
            Ok(manifest) => manifest,
            Err(problem) => {
                warn!("skipped {kind} {name}: {}", printable(&problem.message));
                return None;
            }
        };
        let object = manifest.objects.pop()?;
        let has_warned = match self.by_name.get(&name) {
            Some(held) if *held == object => return Some(held.clone()),
            Some(Object::Route(_) | Object::Policy(_)) | None => false,
            // A slice changes with each of its pods, which is no reason to warn again.
            Some(held) => held.ports() == object.ports(),
        };
        if !has_warned {
            for warning in manifest.warnings {
                warn!("{kind} {name}: {}", printable(&warning.message));
            }
        }
        Some(object)
    }

    /// Replaces one object, or removes it if `object` is `None`.
    pub fn replace(&mut self, name: Name, object: Option<Object>) -> Change {
        let mut change = Change::default();
        if object.as_ref() == self.by_name.get(&name) {
            return change;
        }
        if let Some(earlier) = self.by_name.remove(&name) {
            change.removed.push(earlier);
        }
        if let Some(object) = object {
            change.added.push(object.clone());
            self.by_name.insert(name, object);
        }
        change
    }

    /// Replaces all objects. The change has only those that differ.
    pub fn replace_all(&mut self, objects: HashMap<Name, Object>) -> Change {
        let earlier = mem::replace(&mut self.by_name, objects);
        Change {
            removed: only_in(&earlier, &self.by_name),
            added: only_in(&self.by_name, &earlier),
        }
    }
}

/// The objects that `others` lack, or have in another version.
fn only_in(these: &HashMap<Name, Object>, others: &HashMap<Name, Object>) -> Vec<Object> {
    let differing = these
        .iter()
        .filter(|(name, object)| others.get(name) != Some(object));
    differing.map(|(_, object)| object.clone()).collect()
}
