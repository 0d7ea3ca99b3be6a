//! Puts objects into a catalog, and takes them out.

use std::sync::Arc;

use super::{
    index::{Catalog, Index},
    name::Name,
    objects::Object,
    owner::Listing,
    service_port::Group,
};

/// One update of a catalog. A new version of an object is the old one removed and the new one
/// added.
#[derive(Debug, Default)]
pub struct Change {
    /// These must be the very objects that were added, since they are found by pointer.
    pub removed: Vec<Object>,
    pub added: Vec<Object>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }
}

impl FromIterator<Object> for Catalog {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut catalog = Self::default();
        for object in objects {
            catalog.add(&object);
        }
        catalog
    }
}

impl Catalog {
    pub fn apply(&mut self, change: &Change) {
        for object in &change.added {
            self.add(object);
        }
        for object in &change.removed {
            self.remove(object);
        }
    }

    fn add(&mut self, object: &Object) {
        match object {
            Object::Service(service) => {
                for ip in &service.cluster_ips {
                    push(&mut self.cluster_ips, *ip, service.clone());
                }
                self.edit_group(&service.name, |group| group.services.push(service.clone()));
            }
            Object::Slice(slice) => {
                for (index, endpoint) in slice.endpoints.iter().enumerate() {
                    let listing = Listing {
                        slice: slice.clone(),
                        index,
                    };
                    push(&mut self.listings, endpoint.address, listing);
                }
                if let Some(service) = &slice.service {
                    self.edit_group(service, |group| group.slices.push(slice.clone()));
                }
            }
            Object::Route(route) => {
                for service in route.services() {
                    push(&mut self.routes, service.clone(), route.clone());
                }
            }
            Object::Workload(workload) => {
                for ip in &workload.ips {
                    push(&mut self.workloads, *ip, workload.clone());
                }
                if workload.profile.is_some() {
                    push(
                        &mut self.profiles,
                        (&workload.name).into(),
                        workload.clone(),
                    );
                }
            }
            Object::Policy(policy) => {
                push(&mut self.policies, (&policy.name).into(), policy.clone())
            }
        }
    }

    fn remove(&mut self, object: &Object) {
        match object {
            Object::Service(service) => {
                let is_other = |other: &_| !Arc::ptr_eq(other, service);
                for ip in &service.cluster_ips {
                    retain(&mut self.cluster_ips, *ip, is_other);
                }
                self.edit_group(&service.name, |group| group.services.retain(is_other));
            }
            Object::Slice(slice) => {
                let is_other = |other: &_| !Arc::ptr_eq(other, slice);
                for endpoint in &slice.endpoints {
                    retain(&mut self.listings, endpoint.address, |listing| {
                        is_other(&listing.slice)
                    });
                }
                if let Some(service) = &slice.service {
                    self.edit_group(service, |group| group.slices.retain(is_other));
                }
            }
            Object::Route(route) => {
                for service in route.services() {
                    retain(&mut self.routes, service.clone(), |other| {
                        !Arc::ptr_eq(other, route)
                    });
                }
            }
            Object::Workload(workload) => {
                let is_other = |other: &_| !Arc::ptr_eq(other, workload);
                for ip in &workload.ips {
                    retain(&mut self.workloads, *ip, is_other);
                }
                retain(&mut self.profiles, (&workload.name).into(), is_other);
            }
            Object::Policy(policy) => {
                let is_other = |other: &_| !Arc::ptr_eq(other, policy);
                retain(&mut self.policies, (&policy.name).into(), is_other);
            }
        }
    }

    fn edit_group(&mut self, name: &Name, edit: impl FnOnce(&mut Group)) {
        let group = Arc::make_mut(self.groups.entry(name.clone()).or_default());
        edit(group);
        if group.services.is_empty() && group.slices.is_empty() {
            self.groups.remove(name);
        }
    }
}

fn push<K: Ord + Clone, T: Clone>(index: &mut Index<K, T>, key: K, item: T) {
    // Nearly every key has only one item.
    let items = index
        .entry(key)
        .or_insert_with(|| Arc::new(Vec::with_capacity(1)));
    Arc::make_mut(items).push(item);
}

fn retain<K: Ord + Clone, T: Clone>(index: &mut Index<K, T>, key: K, keep: impl Fn(&T) -> bool) {
    let Some(items) = index.get_mut(&key).map(Arc::make_mut) else {
        return;
    };
    items.retain(keep);
    items.shrink_to_fit();
    if items.is_empty() {
        index.remove(&key);
    }
}
