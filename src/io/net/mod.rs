//! Listening sockets, and what a process can ask of its host's network.

mod listener;
mod rule_probe;

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

pub use listener::{EVERYWHERE, LOOPBACK, Listener, bind, bind_both};
pub use rule_probe::RuleProbe;
use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use socket2::SockRef;
use tokio::net::TcpStream;

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where that is refused, the old limit stands and is what gets reported.
    let raised = Rlimit {
        current: maximum,
        maximum,
    };
    let _ = setrlimit(Resource::Nofile, raised);
    match getrlimit(Resource::Nofile).current {
        Some(limit) => limit.try_into().unwrap_or(usize::MAX),
        None => usize::MAX,
    }
}

/// Whether this process has run out of descriptors, memory or local ports.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(
            Errno::MFILE
                | Errno::NFILE
                | Errno::NOBUFS
                | Errno::NOMEM
                | Errno::NOSPC
                | Errno::ADDRNOTAVAIL
        )
    )
}

/// Whether an address belongs to this host: only then can a socket be bound to it.
pub fn is_local(ip: IpAddr) -> bool {
    std::net::UdpSocket::bind((ip, 0)).is_ok()
}

/// Whether dialling `address` would reach a socket that is bound to `listen`.
pub fn reaches(address: SocketAddr, listen: SocketAddr) -> bool {
    if address.port() != listen.port() {
        return false;
    }
    let ip = address.ip().to_canonical();
    let bound = listen.ip();
    let is_wildcard_for_ip = bound.is_unspecified() && (bound.is_ipv6() || ip.is_ipv4());
    // Linux takes a dial to the unspecified address for one to loopback.
    let means_loopback = ip.is_unspecified() && bound.is_loopback();
    bound == ip || means_loopback || (is_wildcard_for_ip && is_local(ip))
}

/// Where a connection's first packet was going, if conntrack knows that. `family` is any address of
/// the socket's IP family.
pub fn original_destination(stream: &TcpStream, family: IpAddr) -> Option<SocketAddr> {
    let socket = SockRef::from(stream);
    let original = if family.is_ipv4() {
        socket.original_dst_v4()
    } else {
        socket.original_dst_v6()
    };
    original.ok()?.as_socket()
}
