//! Finds the AccessPolicies of a namespace, and the pods that they can select.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    index::{Catalog, Index, NamespaceFirst},
    name::Name,
    objects::Object,
    running::Workload,
    update::Change,
};
use crate::core::access::{AccessPolicy, PodPolicies, PodProfile};

impl Catalog {
    /// The policies of every namespace.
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

    /// The running pods of a namespace. A sidecar's catalog has none, since it is sent no labels.
    pub fn pods_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Name, &'a PodProfile)> {
        let pods = within(&self.profiles, namespace);
        pods.filter_map(|pod| Some((&pod.name, pod.profile.as_deref()?)))
    }

    /// The profile of the running pod that has this name.
    pub fn profile_of(&self, pod: &Name) -> Option<&PodProfile> {
        let same_name = self.profiles.get(&NamespaceFirst::from(pod))?;
        same_name.iter().find_map(|pod| pod.profile.as_deref())
    }

    /// The policies of the running pod that has this name and, if one is given, this UID.
    pub fn policies_of(&self, pod: &Name, uid: Option<&str>) -> Option<PodPolicies> {
        let same_name = self.profiles.get(&NamespaceFirst::from(pod))?;
        let profile = same_name
            .iter()
            .filter_map(|pod| pod.profile.as_deref())
            .find(|profile| match (uid, profile.uid.as_deref()) {
                (Some(wanted), Some(own)) => wanted == own,
                _ => true,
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
                Object::Workload(pod) => touched.extend([&pod.name]),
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
    /// The policies that select this pod in `catalog`.
    pub fn policies(&self, catalog: &Catalog) -> Option<PodPolicies> {
        let profile = self.profile.as_deref()?;
        Some(PodPolicies::select(
            catalog.policies_in(&self.name.namespace),
            profile,
        ))
    }
}

fn within<'a, T>(
    index: &'a Index<NamespaceFirst, Arc<T>>,
    namespace: &'a str,
) -> impl Iterator<Item = &'a Arc<T>> {
    let first = NamespaceFirst {
        namespace: namespace.into(),
        name: "".into(),
    };
    let entries = index
        .range(first..)
        .take_while(move |(key, _)| *key.namespace == *namespace);
    entries.flat_map(|(_, same_name)| same_name.iter())
}
