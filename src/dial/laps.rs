//! Notices when the proxy's own connections are redirected to it.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use crate::{
    model::{CloseCause, Unserved, lock},
    net::Tcp,
};

/// NAT may give a client the port of one of the proxy's own dials, but not this often in a row.
const MOST_LAPS: u8 = 3;

/// The proxy's open outbound dials. If the redirect does not exempt the proxy's user, each comes
/// back as a new client, and would go round until no descriptor is left.
#[derive(Clone, Default)]
pub struct Dials(Arc<Mutex<HashMap<u64, u8>>>);

/// Stands in [`Dials`] until it is dropped.
pub struct Dial(Dials, u64);

impl Dials {
    /// How many times a client's connection has been through the proxy already.
    pub fn laps(&self, client_port: u16, destination: SocketAddr) -> Result<u8, Unserved> {
        let dials = lock(&self.0);
        let laps = dials.get(&dials.hasher().hash_one((client_port, destination))).copied();
        if laps < Some(MOST_LAPS) {
            return Ok(laps.unwrap_or(0));
        }
        let uid = rustix::process::geteuid().as_raw();
        let why = format!(
            "portwise's own connections are redirected to it; run portwise redirect --proxy-uid {uid}"
        );
        Err(CloseCause::Loop.because(why))
    }

    pub fn note(&self, socket: &Tcp, destination: SocketAddr, laps: u8) -> Option<Dial> {
        let port = socket.local_address().ok()?.port();
        let mut dials = lock(&self.0);
        let key = dials.hasher().hash_one((port, destination));
        dials.insert(key, laps + 1);
        Some(Dial(self.clone(), key))
    }
}

impl Drop for Dial {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}
