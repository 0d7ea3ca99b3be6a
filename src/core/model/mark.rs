//! How the proxy tells the redirect's rules what a socket is for.
//!
//! It has no capability, so `SO_MARK` is out of reach. But anyone may set `SO_PRIORITY` from 0 to 6,
//! and the rules heed it only on sockets of the proxy's user.

use std::net::{Ipv4Addr, SocketAddrV4};

/// The value is the socket's priority.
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

/// Where the proxy sends marked datagrams. The rules for a mark drop them, which the sender
/// notices at once, so a datagram asks whether those rules are there.
pub const BEACON: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 4143);

impl Mark {
    pub fn priority(self) -> u32 {
        self as u32
    }
}
