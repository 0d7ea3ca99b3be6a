//! The compact copy of one collection, which turns its events into changes to the catalog.

use std::{collections::HashMap, mem};

use tracing::warn;

use super::{raw_object::RawObject, watch::ObjectEvent};
use crate::core::{
    access,
    catalog::{Change, Name, Object, manifest, manifest::Manifest},
    model::printable,
};

type Store = HashMap<Name, Object>;

pub struct Reflector {
    kind: &'static str,
    objects: Store,
    /// The list that is under way. An object that has not changed is shared with `objects`, so a
    /// relist takes little memory.
    listed: Store,
}

impl Reflector {
    pub fn new(kind: &'static str) -> Self {
        Self {
            kind,
            objects: Store::new(),
            listed: Store::new(),
        }
    }

    /// Takes in an event, and returns what it changes. A list changes nothing until it is whole.
    pub fn apply(&mut self, event: ObjectEvent) -> Change {
        match event {
            ObjectEvent::Init => {
                self.listed.clear();
                Change::default()
            }
            ObjectEvent::InitApply(raw) => {
                if let Some(object) = self.read(&raw) {
                    self.listed.insert(raw.name(), object);
                }
                Change::default()
            }
            ObjectEvent::InitDone => {
                let listed = mem::take(&mut self.listed);
                self.replace_all(listed)
            }
            ObjectEvent::Apply(raw) => self.replace(raw.name(), self.read(&raw)),
            ObjectEvent::Delete(raw) => self.replace(raw.name(), None),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// Forgets every object.
    pub fn clear(&mut self) -> Change {
        self.replace_all(Store::new())
    }

    fn replace(&mut self, name: Name, object: Option<Object>) -> Change {
        let mut change = Change::default();
        if object.as_ref() == self.objects.get(&name) {
            return change;
        }
        change.removed.extend(self.objects.remove(&name));
        if let Some(object) = object {
            change.added.push(object.clone());
            self.objects.insert(name, object);
        }
        change
    }

    fn replace_all(&mut self, objects: Store) -> Change {
        let earlier = mem::replace(&mut self.objects, objects);
        Change {
            removed: only_in(&earlier, &self.objects),
            added: only_in(&self.objects, &earlier),
        }
    }

    /// Reads an object. If the one that is held says the same, that one is returned.
    fn read(&self, raw: &RawObject) -> Option<Object> {
        let kind = self.kind;
        let name = raw.name();
        let node = raw.to_value().into();
        // To skip a policy would open its pods, so its reader is one that cannot fail.
        let read = match kind {
            access::KIND => Ok(Manifest::of_policy(name.clone(), &node)),
            _ => manifest::object(&node, kind),
        };
        let mut manifest = read
            .inspect_err(|problem| warn!("skipped {kind} {name}: {}", printable(&problem.message)))
            .ok()?;
        let object = manifest.objects.pop()?;
        let held = self.objects.get(&name);
        if held == Some(&object) {
            return held.cloned();
        }
        // A slice changes with each of its pods, which is no reason to warn again.
        let has_no_ports = matches!(object, Object::Route(_) | Object::Policy(_));
        if has_no_ports || held.is_none_or(|held| held.ports() != object.ports()) {
            for warning in manifest.warnings {
                warn!("{kind} {name}: {}", printable(&warning.message));
            }
        }
        Some(object)
    }
}

fn only_in(these: &Store, others: &Store) -> Vec<Object> {
    let differing = these
        .iter()
        .filter(|(name, object)| others.get(name) != Some(object));
    differing.map(|(_, object)| object.clone()).collect()
}
