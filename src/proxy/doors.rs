//! The proxy's listeners.

use std::net::{SocketAddr, TcpListener};

use anyhow::Result;

use super::Forwarder;
use crate::{config::Config, model::Direction, net};

pub struct Door {
    /// The address that was bound, so never port 0.
    pub listen: SocketAddr,
    pub direction: Direction,
    /// `None` where connections come by redirect.
    pub forwarder: Option<Forwarder>,
}

/// Each door, with one socket for each worker.
pub fn bind(config: &Config) -> Result<Vec<(Door, Vec<TcpListener>)>> {
    let mut doors = Vec::new();
    let mut add = |direction, forwarder, sockets: Vec<TcpListener>| {
        doors.push((Door { listen: sockets[0].local_addr()?, direction, forwarder }, sockets));
        anyhow::Ok(())
    };
    for forward in &config.forwards {
        let forwarder = Forwarder::new(forward.target.clone());
        add(Direction::Forward, Some(forwarder), net::bind(forward.listen, config.workers)?)?;
    }
    // A redirect sends what comes in to the interface's address, and what goes out to loopback.
    for (direction, addresses, port) in [
        (Direction::Inbound, net::EVERYWHERE, config.inbound),
        (Direction::Outbound, net::LOOPBACK, config.outbound),
    ] {
        let Some(port) = port else { continue };
        for sockets in net::bind_both(addresses, port, config.workers)? {
            add(direction, None, sockets)?;
        }
    }
    Ok(doors)
}

/// Whether dialling `address` would reach a socket that is bound to `listen`.
pub fn reaches(address: SocketAddr, listen: SocketAddr) -> bool {
    let (ip, bound) = (address.ip().to_canonical(), listen.ip());
    let covers = bound.is_unspecified() && (bound.is_ipv6() || ip.is_ipv4());
    listen.port() == address.port()
        && (bound == ip
            || (covers && net::is_local(ip))
            || (ip.is_unspecified() && bound.is_loopback()))
}
