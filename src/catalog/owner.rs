//! Works out which of the slices that list an IP address may speak for it.

use std::{collections::HashSet, sync::Arc};

use super::{Claims, Endpoint, Pod, Slice};

/// One endpoint of one slice.
#[derive(Clone, Debug)]
pub struct Listing {
    pub slice: Arc<Slice>,
    pub index: usize,
}

/// The claims on `port`, out of all the listings of one IP address.
///
/// A pod takes declarations only from its own namespace, or any tenant could break another's
/// Kafka with a hand-written slice. And while a terminating pod and its successor are both listed
/// at the address, only the successor counts. Several live pods can share an address, since
/// `hostNetwork` pods all have the node's.
pub fn claims(listings: &[Listing], port: u16) -> Claims<'_> {
    let trusted = || listings.iter().filter(|listing| !listing.names_foreign_pod());
    let pods = || trusted().filter_map(|listing| listing.endpoint().pod.as_ref());

    // Slices are updated one by one, so a pod is terminating as soon as any of them says so.
    let terminating = trusted().map(Listing::endpoint).filter(|endpoint| endpoint.terminating);
    let terminating: HashSet<_> = terminating.filter_map(|it| it.pod.as_ref()).collect();
    let has_live_pod = pods().any(|pod| !terminating.contains(pod));
    let is_owner = |pod: &Pod| !has_live_pod || !terminating.contains(pod);
    let homes: HashSet<_> =
        pods().filter(|pod| is_owner(pod)).map(|it| &it.name.namespace).collect();

    let speakers = trusted().filter(|listing| match &listing.endpoint().pod {
        Some(pod) => is_owner(pod),
        None => homes.is_empty() || homes.contains(&listing.slice.name.namespace),
    });
    let all: Vec<_> = speakers
        .flat_map(|Listing { slice, .. }| {
            slice.ports.iter().filter(|it| it.number == port).map(|port| slice.claim(port))
        })
        .collect();
    let contested = homes.len() > 1
        && all.windows(2).any(|pair| pair[0].object.namespace != pair[1].object.namespace);
    Claims { all, contested }
}

impl Listing {
    pub fn endpoint(&self) -> &Endpoint {
        &self.slice.endpoints[self.index]
    }

    fn names_foreign_pod(&self) -> bool {
        let pod = self.endpoint().pod.as_ref();
        pod.is_some_and(|pod| pod.name.namespace != self.slice.name.namespace)
    }
}
