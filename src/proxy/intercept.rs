//! Finds where a redirected connection was going, and whether it may go there.

use std::{collections::HashMap, hash::BuildHasher, net::SocketAddr, sync::Mutex};

use super::{Shared, connection::Undialled};
use crate::{
    model::{CloseCause, Closer, Direction, lock},
    net::{self, Socket},
};

/// NAT may give a client the port of one of the proxy's own dials, but not this often in a row.
const MOST_LAPS: u8 = 3;

/// The original destination, and the reason not to dial it if there is one.
pub fn destination(
    shared: &Shared,
    direction: Direction,
    listener: SocketAddr,
    client: &Socket,
) -> (SocketAddr, Option<Undialled>) {
    let local = || client.local_address().unwrap_or(listener);
    let address = client.original_destination(listener.is_ipv4()).unwrap_or_else(local);
    let ip = address.ip().to_canonical();
    let refusal = if shared.is_own(address) || shared.is_admin(address) {
        let why = format!("{address} is portwise's own listener, and takes no connection this way");
        Some((CloseCause::Loop, why))
    } else if direction == Direction::Inbound
        // The redirect comes before routing, so a neighbour can send it any address at all.
        && (ip.is_loopback() || ip.is_unspecified() || (ip != local().ip() && !net::is_local(ip)))
    {
        Some((CloseCause::NotLocal, format!("{ip} is not one of this pod's addresses")))
    } else {
        None
    };
    (address, refusal.map(|(cause, why)| Undialled(Closer::Proxy, cause, why)))
}

/// The proxy's open outbound dials. If the redirect does not exempt the proxy's user, each comes
/// back as a new client, and would go round until no descriptor is left.
#[derive(Default)]
pub struct Dials(Mutex<HashMap<u64, u8>>);

/// Stands in [`Dials`] until it is dropped.
pub struct Dial<'a>(&'a Dials, u64);

impl Dials {
    /// How many times a client's connection has been through the proxy already.
    pub fn laps(&self, client_port: u16, destination: SocketAddr) -> Result<u8, Undialled> {
        let dials = lock(&self.0);
        let laps = dials.get(&dials.hasher().hash_one((client_port, destination))).copied();
        if laps < Some(MOST_LAPS) {
            return Ok(laps.unwrap_or(0));
        }
        let uid = rustix::process::geteuid().as_raw();
        let why = format!(
            "portwise's own connections are redirected to it; run portwise redirect --proxy-uid {uid}"
        );
        Err(Undialled(Closer::Proxy, CloseCause::Loop, why))
    }

    pub fn note(&self, socket: &Socket, destination: SocketAddr, laps: u8) -> Option<Dial<'_>> {
        let port = socket.local_address().ok()?.port();
        let mut dials = lock(&self.0);
        let key = dials.hasher().hash_one((port, destination));
        dials.insert(key, laps + 1);
        Some(Dial(self, key))
    }
}

impl Drop for Dial<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}
