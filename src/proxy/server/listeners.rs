//! Binds the proxy's listeners.

use std::net::{SocketAddr, TcpListener};

use anyhow::Result;

use crate::{
    core::config::Config,
    io::net,
    proxy::{admin::Audience, inbound::InboundListener, outbound::OutboundListener},
};

/// What a listener's connections are.
#[derive(Clone, Copy)]
pub enum Role {
    Inbound(InboundListener),
    Outbound(OutboundListener),
}

/// An address on which the proxy takes traffic.
pub struct TrafficListener {
    /// The address that was bound, so never port 0.
    pub address: SocketAddr,
    pub role: Role,
    /// One for each worker.
    pub sockets: Vec<TcpListener>,
}

/// An address on which the proxy serves admin routes.
pub struct AdminListener {
    pub address: SocketAddr,
    pub audience: Audience,
    pub socket: TcpListener,
}

/// Binds the listeners for traffic. Those of the forwards come first, in their order.
pub fn bind_traffic(config: &Config) -> Result<Vec<TrafficListener>> {
    let mut listeners = Vec::new();
    let mut add = |role, sockets: Vec<TcpListener>| {
        listeners.push(TrafficListener {
            address: sockets[0].local_addr()?,
            role,
            sockets,
        });
        anyhow::Ok(())
    };
    for (index, forward) in config.forwards.iter().enumerate() {
        add(
            Role::Outbound(OutboundListener::Forward(index)),
            net::bind(forward.listen, config.workers)?,
        )?;
    }
    // A redirect sends what comes in to the interface's address, and what goes out to loopback.
    for (role, ips, port) in [
        (
            Role::Inbound(InboundListener::Redirect),
            net::EVERYWHERE,
            config.inbound,
        ),
        (
            Role::Outbound(OutboundListener::Redirect),
            net::LOOPBACK,
            config.outbound,
        ),
        (
            Role::Inbound(InboundListener::Tunnel),
            net::EVERYWHERE,
            config.mesh.port,
        ),
    ] {
        let Some(port) = port else { continue };
        for sockets in net::bind_both(ips, port, config.workers)? {
            add(role, sockets)?;
        }
    }
    Ok(listeners)
}

/// Binds the listeners of `--admin` and `--health`.
pub fn bind_admin(config: &Config) -> Result<Vec<AdminListener>> {
    let mut listeners = Vec::new();
    let mut add = |audience, socket: TcpListener| {
        listeners.push(AdminListener {
            address: socket.local_addr()?,
            audience,
            socket,
        });
        anyhow::Ok(())
    };
    if let Some(address) = config.admin {
        for socket in net::bind(address, 1)? {
            add(Audience::Operator, socket)?;
        }
    }
    if let Some(port) = config.health {
        for socket in net::bind_both(net::EVERYWHERE, port, 1)?
            .into_iter()
            .flatten()
        {
            add(Audience::Anyone, socket)?;
        }
    }
    Ok(listeners)
}
