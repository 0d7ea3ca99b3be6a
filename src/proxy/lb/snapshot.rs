//! One Service port's routes and endpoints, as they were at one moment.

use std::{collections::HashMap, sync::Arc};

use super::{ClusterIp, Endpoint, EndpointSet, Resolved};
use crate::core::{
    model::{LocalErrorCause, Peer},
    route::{Action, LocalError, MirrorTarget, Request, Resolution, Selected, Table},
};

pub struct Snapshot {
    table: Table,
    /// The endpoints of each backend, in the order of the resolution's backends.
    sets: Vec<Arc<EndpointSet>>,
}

/// What the routes say of one request.
pub struct Routed<'a> {
    /// What the matching rule does. `None` on a port with no route, and where no rule matches.
    pub action: Option<&'a Arc<Action>>,
    /// How many bytes of the path a `PathPrefix` has matched.
    pub prefix_length: usize,
    pub set: Result<Arc<EndpointSet>, LocalError>,
}

impl Snapshot {
    /// The snapshot of a Service port that has not been resolved.
    pub(super) fn unresolved() -> Self {
        let empty = Self {
            table: Table::default(),
            sets: Vec::new(),
        };
        let resolution = Resolution::nowhere("discovery has no answer yet".into());
        empty.next(Resolved::new(resolution, Arc::default()))
    }

    /// Puts `resolved` in this one's place. An endpoint that stays keeps its load and its ejection.
    pub(super) fn next(&self, resolved: Resolved) -> Self {
        let Resolved {
            resolution,
            catalog,
            cluster_ips,
            outage,
        } = resolved;
        resolution.table.resume(&self.table, fastrand::u64(..));
        resolution.table.compile(&self.table);
        let earlier_sets: HashMap<_, _> =
            self.sets.iter().map(|set| (&*set.name, &**set)).collect();
        let mut gone: HashMap<_, _> = (self.sets.iter().flat_map(|set| set.all()))
            .map(|endpoint| ((endpoint.address, endpoint.peer.clone()), endpoint.clone()))
            .collect();
        let mut kept = HashMap::new();
        let mut sets = Vec::new();
        for backend in resolution.backends {
            let earlier = earlier_sets.get(&*backend.name).copied();
            let mut set = EndpointSet::new(backend, earlier, |listed| {
                let endpoint = kept.entry(listed).or_insert_with_key(|listed: &(_, _)| {
                    let (address, peer) = listed.clone();
                    gone.remove(listed)
                        .unwrap_or_else(|| Arc::new(Endpoint::new(address, peer)))
                });
                if matches!(endpoint.peer, Peer::Meshed { .. }) {
                    endpoint.set_tunnel_port(catalog.tunnel_port(endpoint.address.ip()));
                }
                endpoint.clone()
            });
            let earlier = earlier.and_then(|set| set.cluster_ip.as_ref());
            set.cluster_ip = (cluster_ips.get(&*set.name))
                .map(|address| ClusterIp::new(*address, set.all(), earlier, outage.clone()));
            sets.push(Arc::new(set));
        }
        for cluster_ip in self.sets.iter().filter_map(|set| set.cluster_ip.as_ref()) {
            cluster_ip.endpoint.unlist();
        }
        for endpoint in gone.into_values() {
            endpoint.unlist();
        }
        Self {
            table: resolution.table,
            sets,
        }
    }

    /// The Service port's own endpoints.
    pub fn own(&self) -> &Arc<EndpointSet> {
        &self.sets[0]
    }

    /// The Service port's own endpoints, and then those of each backend that its routes name.
    pub fn sets(&self) -> &[Arc<EndpointSet>] {
        &self.sets
    }

    /// The set of this name.
    pub fn set(&self, name: &str) -> Option<&Arc<EndpointSet>> {
        self.sets.iter().find(|set| *set.name == *name)
    }

    pub fn is_routed(&self) -> bool {
        !self.table.is_empty()
    }

    /// See [`Table::is_guarding`].
    pub fn is_guarding(&self) -> bool {
        self.table.is_guarding()
    }

    /// The Service's port.
    pub fn port(&self) -> u16 {
        self.table.port()
    }

    /// Finds where a request goes. It stays with `sticky_backend` if its rule names that one at all.
    pub fn route(
        &self,
        request: &(impl Request + ?Sized),
        sticky_backend: Option<&str>,
    ) -> Routed<'_> {
        let Selected {
            wanted,
            split,
            preflight,
        } = match self.table.select(request) {
            Ok(Some(selected)) => selected,
            unmatched => {
                let set = unmatched.and_then(|_| self.usable(0));
                return Routed {
                    action: None,
                    prefix_length: 0,
                    set,
                };
            }
        };
        let leads_to = |action: &Action, name: &str| {
            action
                .backend
                .as_ref()
                .is_ok_and(|index| *self.sets[*index].name == *name)
        };
        let sticky =
            sticky_backend.and_then(|name| split.actions().find(|action| leads_to(action, name)));
        let action = preflight.or(sticky).unwrap_or_else(|| split.next_action());
        Routed {
            action: Some(action),
            prefix_length: wanted.prefix_length(),
            set: action.backend().and_then(|index| self.usable(index)),
        }
    }

    /// Draws the backends that get a copy of one request.
    pub fn mirrors(&self, action: &Action) -> impl Iterator<Item = &Arc<EndpointSet>> {
        let is_drawn =
            |mirror: &&MirrorTarget| fastrand::u32(..mirror.denominator.max(1)) < mirror.numerator;
        action
            .mirrors
            .iter()
            .filter(is_drawn)
            .map(|mirror| &self.sets[mirror.backend])
    }

    fn usable(&self, index: usize) -> Result<Arc<EndpointSet>, LocalError> {
        let set = &self.sets[index];
        match set.why_empty() {
            None => Ok(set.clone()),
            Some(why) => Err(LocalError {
                cause: LocalErrorCause::NoEndpoint,
                why: why.clone(),
            }),
        }
    }
}
