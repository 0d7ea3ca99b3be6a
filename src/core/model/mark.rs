//! How the proxy tells the redirect's rules what a socket is for.
//!
//! The proxy has no `CAP_NET_ADMIN`, so it cannot set `SO_MARK`. But any process may set
//! `SO_PRIORITY` from 0 to 6, and the rules match on that, for sockets of the proxy's user only.

use std::net::{Ipv4Addr, SocketAddrV4};

/// What a socket of the proxy is for. Each value is the socket's `SO_PRIORITY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// A knock on an application's port, or a datagram that asks whether a client has knocked.
    Knock = 1,
    /// A connect that becomes a tunnel if a sidecar answers it.
    Offer = 2,
    /// A datagram that asks whether the CNI agent has installed the redirect.
    Redirect = 3,
    /// A datagram that names a port which the proxy serves, though nothing listens on it.
    MappedPort = 4,
    /// A tunnel to an application's port.
    Tunnel = 5,
    /// A connect to a client's address, which the rules turn into one from that address.
    ClientSource = 6,
}

/// The address of rule probes, which are marked UDP datagrams on loopback. The rules for a mark drop
/// its probes, and the send then fails with `EPERM`. So one system call tells whether those rules
/// are installed.
pub const RULE_PROBE_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 4143);

impl Mark {
    pub fn priority(self) -> u32 {
        self as u32
    }
}
