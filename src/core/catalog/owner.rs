//! Works out which of the slices that list an IP address may speak for it.

use std::{collections::HashSet, sync::Arc};

use super::{Claim, Claims, Endpoint, Pod, Slice};

/// One endpoint of one slice.
#[derive(Clone, Debug)]
pub struct Listing {
    pub slice: Arc<Slice>,
    pub index: usize,
}

/// Who has an address.
///
/// A pod takes declarations only from its own namespace, or any tenant could break another's
/// Kafka with a hand-written slice. And while a terminating pod and its successor are both listed
/// at the address, only the successor counts. Several live pods can share an address, since
/// `hostNetwork` pods all have the node's.
struct Owners<'a> {
    /// Terminating pods, if a live one has the address too.
    former: HashSet<&'a Pod>,
    homes: HashSet<&'a Arc<str>>,
}

/// The claims on `port`, out of all the listings of one IP address.
pub fn claims(listings: &[Listing], port: u16) -> Claims<'_> {
    let owners = Owners::of(listings);
    let speakers = listings
        .iter()
        .filter(|listing| owners.objection(listing).is_none());
    let all: Vec<_> = speakers.flat_map(|listing| listing.claims(port)).collect();
    let contested = owners.homes.len() > 1
        && all
            .windows(2)
            .any(|pair| pair[0].object.namespace != pair[1].object.namespace);
    Claims { all, contested }
}

/// The claims that do not count, each with the reason.
pub fn silenced(listings: &[Listing], port: u16) -> Vec<(Claim<'_>, &'static str)> {
    let owners = Owners::of(listings);
    let each = listings
        .iter()
        .filter_map(|listing| Some((listing, owners.objection(listing)?)));
    each.flat_map(|(listing, why)| listing.claims(port).map(move |claim| (claim, why)))
        .collect()
}

impl<'a> Owners<'a> {
    fn of(listings: &'a [Listing]) -> Self {
        let trusted = || {
            listings
                .iter()
                .filter(|it| !it.names_foreign_pod())
                .map(Listing::endpoint)
        };
        let pods = || trusted().filter_map(|endpoint| endpoint.pod.as_ref());
        // Slices are updated one by one, so a pod is terminating as soon as any of them says so.
        let terminating = trusted().filter(|endpoint| endpoint.terminating);
        let mut former: HashSet<_> = terminating.filter_map(|it| it.pod.as_ref()).collect();
        if pods().all(|pod| former.contains(pod)) {
            former.clear();
        }
        let homes = pods()
            .filter(|pod| !former.contains(pod))
            .map(|it| &it.name.namespace)
            .collect();
        Self { former, homes }
    }

    fn objection(&self, listing: &Listing) -> Option<&'static str> {
        const FOREIGN: &str = "the address belongs to a pod of another namespace";
        match &listing.endpoint().pod {
            Some(_) if listing.names_foreign_pod() => Some(FOREIGN),
            Some(pod) => self
                .former
                .contains(pod)
                .then_some("its pod is terminating, and another has the address"),
            None if self.homes.is_empty() => None,
            None => (!self.homes.contains(&listing.slice.name.namespace)).then_some(FOREIGN),
        }
    }
}

impl Listing {
    pub fn endpoint(&self) -> &Endpoint {
        &self.slice.endpoints[self.index]
    }

    fn claims(&self, port: u16) -> impl Iterator<Item = Claim<'_>> {
        self.slice
            .ports
            .iter()
            .filter(move |it| it.number == port)
            .map(|it| self.slice.claim(it))
    }

    fn names_foreign_pod(&self) -> bool {
        let pod = self.endpoint().pod.as_ref();
        pod.is_some_and(|pod| pod.name.namespace != self.slice.name.namespace)
    }
}
