//! Sockets and pipes, set up so that the proxy is as invisible as TCP allows.

mod backoff;
pub mod http;
mod listener;
mod pipe;
mod socket;

use std::io;

pub use backoff::Backoff;
pub use listener::{EVERYWHERE, LOOPBACK, Listener, bind, bind_both};
pub use pipe::{Pipe, PipeUser};
use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
pub use socket::Socket;

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where that is refused, the old limit stands and is what gets reported.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)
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
pub fn is_local(ip: std::net::IpAddr) -> bool {
    std::net::UdpSocket::bind((ip, 0)).is_ok()
}
