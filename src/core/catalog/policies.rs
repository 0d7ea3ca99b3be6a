//! Finds the AccessPolicies of a namespace, and the pods that they can select.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;

use super::{Catalog, Change, Name, Object, Workload};
use crate::core::access::{AccessPolicy, PodPolicies, PodProfile};

/// A name that sorts by its namespace first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct InNamespace {
    namespace: Arc<str>,
    name: Arc<str>,
}

pub(super) type ByNamespace<T> = OrdMap<InNamespace, Arc<Vec<Arc<T>>>>;

impl Catalog {
    /// Those of every namespace.
    pub fn policies(&self) -> impl Iterator<Item = &AccessPolicy> {
        self.policies
            .values()
            .flat_map(|same_name| same_name.iter())
            .map(Arc::as_ref)
    }

    pub fn policies_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<AccessPolicy>> {
        within(&self.policies, namespace)
    }

    /// The running pods of a namespace. A sidecar's catalog has none, since it is told no labels.
    pub fn pods_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Name, &'a PodProfile)> {
        let pods = within(&self.profiles, namespace);
        pods.filter_map(|pod| Some((&pod.name, pod.profile.as_deref()?)))
    }

    /// The profile of the running pod that has this name.
    pub fn profile_of(&self, pod: &Name) -> Option<&PodProfile> {
        let same_name = self.profiles.get(&InNamespace::from(pod))?;
        same_name.iter().find_map(|pod| pod.profile.as_deref())
    }

    /// The policies of the running pod that has this name and, if that is given, this UID.
    pub fn policies_of(&self, pod: &Name, uid: Option<&str>) -> Option<PodPolicies> {
        let mut profiles = self
            .profiles
            .get(&InNamespace::from(pod))?
            .iter()
            .flat_map(|pod| &pod.profile);
        let profile = profiles.find(|profile| {
            uid.zip(profile.uid.as_deref())
                .is_none_or(|(wanted, own)| wanted == own)
        })?;
        Some(PodPolicies::select(
            self.policies_in(&pod.namespace),
            profile,
        ))
    }

    /// The pods whose policies `change` may have changed.
    pub fn pods_touched_by<'a>(&'a self, change: &'a Change) -> BTreeSet<&'a Name> {
        let mut touched = BTreeSet::new();
        for object in change.removed.iter().chain(&change.added) {
            match object {
                Object::Member(pod) => touched.extend([&pod.name]),
                Object::Policy(policy) => {
                    let pods = self.pods_in(&policy.name.namespace);
                    let selected = pods.filter(|(_, profile)| policy.selects(&profile.labels));
                    touched.extend(selected.map(|(name, _)| name));
                }
                Object::Service(_) | Object::Slice(_) | Object::Route(_) => {}
            }
        }
        touched
    }
}

impl Workload {
    /// The policies that select it in `catalog`.
    pub fn policies(&self, catalog: &Catalog) -> Option<PodPolicies> {
        let profile = self.profile.as_deref()?;
        Some(PodPolicies::select(
            catalog.policies_in(&self.name.namespace),
            profile,
        ))
    }
}

impl From<&Name> for InNamespace {
    fn from(Name { name, namespace }: &Name) -> Self {
        Self {
            namespace: namespace.clone(),
            name: name.clone(),
        }
    }
}

fn within<'a, T>(
    index: &'a ByNamespace<T>,
    namespace: &'a str,
) -> impl Iterator<Item = &'a Arc<T>> {
    let first = InNamespace {
        namespace: namespace.into(),
        name: "".into(),
    };
    let entries = index
        .range(first..)
        .take_while(move |(key, _)| *key.namespace == *namespace);
    entries.flat_map(|(_, same_name)| same_name.iter())
}
