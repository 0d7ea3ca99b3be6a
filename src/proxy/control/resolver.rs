//! How the proxy gets a catalog, whether from its own source or from the controller.

use std::{net::IpAddr, sync::Arc};

use futures_util::FutureExt;

use super::subscriptions::{Lookup, Subscriptions};
use crate::{
    core::{
        api::Network,
        catalog::{Catalog, Locality},
    },
    io::discovery::Discovery,
};

/// Gives the catalog that decides for an address. `None` always means that there is no answer.
#[derive(Clone)]
pub enum Resolver {
    /// One catalog for all addresses, from manifests or the API server.
    Local(Arc<Discovery>),
    /// One small catalog for each address, from the controller.
    Controller(Arc<Subscriptions>),
}

/// Whether a look-up waits for an answer that is on its way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    ForAnswer,
    No,
}

impl Resolver {
    /// Asks about `ip`, and goes on following it.
    pub async fn look_up(&self, ip: IpAddr, wait: Wait) -> Option<Arc<Catalog>> {
        match self {
            Self::Local(discovery) => discovery.catalog(),
            Self::Controller(subscriptions) => match subscriptions.look_up(ip) {
                Lookup::Ready(catalog) => catalog,
                Lookup::Pending(catalog) if wait == Wait::ForAnswer => catalog.await,
                Lookup::Pending(_) => None,
            },
        }
    }

    /// Asks about `ip` for a caller that cannot wait, and returns what is known already.
    pub fn look_up_now(&self, ip: IpAddr) -> Option<Arc<Catalog>> {
        self.look_up(ip, Wait::No).now_or_never().flatten()
    }

    /// What is known of `ip` already, without asking the controller.
    pub fn cached(&self, ip: IpAddr) -> Option<Arc<Catalog>> {
        match self {
            Self::Local(discovery) => discovery.catalog(),
            Self::Controller(subscriptions) => subscriptions.cached(ip),
        }
    }

    /// The catalog of all Services, which an injected sidecar never has.
    pub fn whole_catalog(&self) -> Option<Arc<Catalog>> {
        match self {
            Self::Local(discovery) => discovery.catalog(),
            Self::Controller(_) => None,
        }
    }

    /// Each address that has a catalog of its own, in order.
    pub fn followed(&self) -> Vec<(IpAddr, Arc<Catalog>)> {
        match self {
            Self::Local(_) => Vec::new(),
            Self::Controller(subscriptions) => subscriptions.catalogs(),
        }
    }

    /// Whether the proxy knows enough to be ready.
    pub fn is_synced(&self) -> bool {
        match self {
            Self::Local(discovery) => discovery.catalog().is_some(),
            Self::Controller(subscriptions) => subscriptions.is_settled(),
        }
    }

    /// Where the source says that this proxy runs.
    pub fn locality(&self) -> Locality {
        match self {
            Self::Local(_) => Locality::default(),
            Self::Controller(subscriptions) => subscriptions.locality(),
        }
    }

    /// Where the source has said that the cluster ends.
    pub fn network(&self) -> Arc<Network> {
        match self {
            Self::Local(_) => Arc::default(),
            Self::Controller(subscriptions) => subscriptions.network(),
        }
    }

    /// Whether [`Self::locality`] has a node.
    pub fn knows_node(&self) -> bool {
        matches!(self, Self::Controller(subscriptions) if subscriptions.knows_node())
    }
}
