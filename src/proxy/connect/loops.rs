//! Notices connections that would lead back into the proxy.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use crate::{
    core::model::{CloseCause, ConnectError, lock},
    io::net,
    proxy::transport::Tcp,
};

/// NAT may give a client the port of one of the proxy's own dials, but not this often in a row.
const MAX_PASSES: u8 = 3;

/// How often each open dial has passed through the proxy, by the hash of its local port and
/// destination.
type OpenDials = Arc<Mutex<HashMap<u64, u8>>>;

/// Knows where the proxy listens, and which outbound dials it has open.
///
/// If the redirect does not exempt the proxy's user, each dial comes back as a new client, and
/// would go round until no descriptor is left.
pub struct LoopDetector {
    listeners: Vec<SocketAddr>,
    admin_listeners: Vec<SocketAddr>,
    dials: OpenDials,
}

/// Keeps a dial known to the detector until it is dropped.
pub struct LoopGuard {
    dials: OpenDials,
    key: u64,
}

impl LoopDetector {
    pub fn new(listeners: Vec<SocketAddr>, admin_listeners: Vec<SocketAddr>) -> Self {
        Self {
            listeners,
            admin_listeners,
            dials: OpenDials::default(),
        }
    }

    /// Whether dialling `address` would come straight back to one of the listeners for traffic.
    pub fn is_listener(&self, address: SocketAddr) -> bool {
        self.listeners
            .iter()
            .any(|listener| net::reaches(address, *listener))
    }

    /// Refuses a redirected or tunnelled client that asks for any port of the proxy's own.
    pub fn check_destination(&self, address: SocketAddr) -> Result<(), ConnectError> {
        let is_admin = self
            .admin_listeners
            .iter()
            .any(|admin| net::reaches(address, *admin));
        if !is_admin && !self.is_listener(address) {
            return Ok(());
        }
        Err(CloseCause::Loop.because(format!(
            "{address} is portwise's own listener, and takes no connection this way"
        )))
    }

    /// Counts how often a client's connection has passed through the proxy already, and refuses
    /// one that goes round.
    pub fn passes(&self, client_port: u16, destination: SocketAddr) -> Result<u8, ConnectError> {
        let dials = lock(&self.dials);
        let key = dials.hasher().hash_one((client_port, destination));
        let passes = dials.get(&key).copied().unwrap_or(0);
        if passes < MAX_PASSES {
            return Ok(passes);
        }
        let uid = rustix::process::geteuid().as_raw();
        Err(CloseCause::Loop.because(format!(
            "portwise's own connections are redirected to it; run portwise redirect --proxy-uid {uid}"
        )))
    }

    /// Notes a dial that is made for a client with this many `passes`.
    pub(super) fn track(&self, socket: &Tcp, to: SocketAddr, passes: u8) -> Option<LoopGuard> {
        let port = socket.local_address().ok()?.port();
        let mut dials = lock(&self.dials);
        let key = dials.hasher().hash_one((port, to));
        dials.insert(key, passes + 1);
        Some(LoopGuard {
            dials: self.dials.clone(),
            key,
        })
    }
}

impl Drop for LoopGuard {
    fn drop(&mut self) {
        lock(&self.dials).remove(&self.key);
    }
}
