//! A knock is a SYN to an application's port. Its arrival proves that the network lets its sender
//! reach that port, so a tunnel from the same address to the mesh port may name it.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

/// How long the redirect's rules remember a knock. A new NetworkPolicy is at most this late.
pub const LIFETIME: Duration = Duration::from_millis(1900);

/// The sizes of a [`query`] in the two IP families, by which the rules tell them apart.
pub const IPV4_QUERY_SIZE: usize = 4 + 4 + 2;
pub const IPV6_QUERY_SIZE: usize = 16 + 16 + 2;

/// Builds the datagram that asks the rules whether `client` has knocked on `target`. It holds the
/// two addresses and the port, as the SYN had them.
pub fn query(client: IpAddr, target: SocketAddr) -> Vec<u8> {
    let mut query = Vec::with_capacity(IPV6_QUERY_SIZE);
    for ip in [client, target.ip()] {
        match ip.to_canonical() {
            IpAddr::V4(ip) => query.extend(ip.octets()),
            IpAddr::V6(ip) => query.extend(ip.octets()),
        }
    }
    query.extend(target.port().to_be_bytes());
    query
}
