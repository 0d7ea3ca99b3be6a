//! Works out which of the slices that list an IP address may speak for it.

use std::{collections::HashSet, sync::Arc};

use super::{
    claim::{Claim, Claims},
    service::{Endpoint, Pod, Slice},
};

const FOREIGN_POD: &str = "the address belongs to a pod of another namespace";
const FORMER_POD: &str = "its pod is terminating, and another has the address";

/// One endpoint of one slice.
#[derive(Clone, Debug)]
pub struct Listing {
    pub slice: Arc<Slice>,
    pub index: usize,
}

/// The pods that have an address.
///
/// A pod takes declarations only from its own namespace, or any tenant could break another's
/// Kafka with a hand-written slice. And while a terminating pod and its successor are both listed
/// at the address, only the successor counts. Several live pods can share an address, since
/// `hostNetwork` pods all have the node's.
struct Owners<'a> {
    /// Terminating pods, if a live one has the address too.
    former: HashSet<&'a Pod>,
    /// The namespaces of the pods that count.
    namespaces: HashSet<&'a Arc<str>>,
}

/// The claims on `port`, out of all the listings of one IP address.
pub fn claims(listings: &[Listing], port: u16) -> Claims<'_> {
    let owners = Owners::of(listings);
    let all: Vec<_> = listings
        .iter()
        .filter(|listing| owners.objection(listing).is_none())
        .flat_map(|listing| listing.claims(port))
        .collect();
    let spans_namespaces = all
        .iter()
        .any(|claim| claim.object.namespace != all[0].object.namespace);
    Claims {
        all,
        contested: owners.namespaces.len() > 1 && spans_namespaces,
    }
}

/// The claims that do not count, each with the reason.
pub fn silenced(listings: &[Listing], port: u16) -> Vec<(Claim<'_>, &'static str)> {
    let owners = Owners::of(listings);
    let mut silenced = Vec::new();
    for listing in listings {
        if let Some(why) = owners.objection(listing) {
            silenced.extend(listing.claims(port).map(|claim| (claim, why)));
        }
    }
    silenced
}

impl<'a> Owners<'a> {
    fn of(listings: &'a [Listing]) -> Self {
        let endpoints = listings
            .iter()
            .filter(|listing| !listing.names_foreign_pod())
            .map(Listing::endpoint);
        let pods = endpoints
            .clone()
            .filter_map(|endpoint| endpoint.pod.as_ref());
        // Slices are updated one by one, so a pod is terminating as soon as any of them says so.
        let mut former: HashSet<_> = endpoints
            .filter(|endpoint| endpoint.terminating)
            .filter_map(|endpoint| endpoint.pod.as_ref())
            .collect();
        let has_live_pod = pods.clone().any(|pod| !former.contains(pod));
        if !has_live_pod {
            former.clear();
        }
        let namespaces = pods
            .filter(|pod| !former.contains(pod))
            .map(|pod| &pod.name.namespace)
            .collect();
        Self { former, namespaces }
    }

    /// Why a listing's claims do not count. `None` if they do.
    fn objection(&self, listing: &Listing) -> Option<&'static str> {
        match &listing.endpoint().pod {
            Some(_) if listing.names_foreign_pod() => Some(FOREIGN_POD),
            Some(pod) if self.former.contains(pod) => Some(FORMER_POD),
            Some(_) => None,
            None if self.namespaces.is_empty() => None,
            None if self.namespaces.contains(&listing.slice.name.namespace) => None,
            None => Some(FOREIGN_POD),
        }
    }
}

impl Listing {
    pub fn endpoint(&self) -> &Endpoint {
        &self.slice.endpoints[self.index]
    }

    fn claims(&self, number: u16) -> impl Iterator<Item = Claim<'_>> {
        self.slice
            .ports
            .iter()
            .filter(move |port| port.number == number)
            .map(|port| Claim::of_slice(&self.slice, port))
    }

    fn names_foreign_pod(&self) -> bool {
        matches!(&self.endpoint().pod, Some(pod) if pod.name.namespace != self.slice.name.namespace)
    }
}
