//! Listening sockets.

use std::{
    io,
    net::{self, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context;
use rustix::io::Errno;
use socket2::{Domain, Type};
use tokio::net::{TcpListener, TcpStream};

use super::is_exhaustion;

/// An address of each IP family, for [`bind_both`].
#[derive(Clone, Copy)]
pub struct DualStack {
    v4: Ipv4Addr,
    v6: Ipv6Addr,
}

pub const EVERYWHERE: DualStack = DualStack {
    v4: Ipv4Addr::UNSPECIFIED,
    v6: Ipv6Addr::UNSPECIFIED,
};
pub const LOOPBACK: DualStack = DualStack {
    v4: Ipv4Addr::LOCALHOST,
    v6: Ipv6Addr::LOCALHOST,
};

/// The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
const EXHAUSTION_PAUSE: Duration = Duration::from_millis(50);

/// What an IPv6 socket takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Families {
    AsTheHostSays,
    OnlyV6,
}

/// Whether other sockets may bind the same port.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PortUse {
    Exclusive,
    Shared,
}

/// Binds `copies` sockets to one address; the kernel spreads connections over them.
pub fn bind(address: SocketAddr, copies: usize) -> anyhow::Result<Vec<net::TcpListener>> {
    bind_copies(address, copies, Families::AsTheHostSays)
        .with_context(|| format!("cannot listen on {address}"))
}

/// Binds `port` on an address of each IP family, or on the first alone if the host has no IPv6.
pub fn bind_both(
    DualStack { v4, v6 }: DualStack,
    port: u16,
    copies: usize,
) -> anyhow::Result<Vec<Vec<net::TcpListener>>> {
    let first = bind((v4, port).into(), copies)?;
    let address = SocketAddr::from((v6, first[0].local_addr()?.port()));
    match bind_copies(address, copies, Families::OnlyV6) {
        Ok(second) => Ok(vec![first, second]),
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) => Ok(vec![first]),
            _ => Err(error).with_context(|| format!("cannot listen on {address}")),
        },
    }
}

fn bind_copies(
    address: SocketAddr,
    copies: usize,
    families: Families,
) -> io::Result<Vec<net::TcpListener>> {
    let first = bound(address, PortUse::Exclusive, families)?;
    if copies == 1 {
        return Ok(vec![listen(first)?]);
    }
    // That socket has shown the port to be free. With SO_REUSEPORT alone, a second portwise would
    // bind it too, and silently take a share of the traffic.
    let address = net::TcpListener::from(first).local_addr()?;
    (0..copies)
        .map(|_| listen(bound(address, PortUse::Shared, families)?))
        .collect()
}

fn bound(
    address: SocketAddr,
    port_use: PortUse,
    families: Families,
) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(port_use == PortUse::Shared)?;
    if families == Families::OnlyV6 {
        socket.set_only_v6(true)?;
    }
    // Accepted sockets inherit this, which saves each of them the system call.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn listen(socket: socket2::Socket) -> io::Result<net::TcpListener> {
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// A bound socket on the current runtime.
pub struct Listener {
    socket: TcpListener,
    /// Whether the last accept failed for a lack of resources, which has been logged.
    is_exhausted: bool,
}

impl Listener {
    pub fn new(socket: net::TcpListener) -> io::Result<Self> {
        Ok(Self {
            socket: TcpListener::from_std(socket)?,
            is_exhausted: false,
        })
    }

    /// The next connection. While none can be accepted, they wait in the kernel's queue.
    pub async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    self.is_exhausted = false;
                    return (stream, (peer.ip().to_canonical(), peer.port()).into());
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !self.is_exhausted {
                        tracing::warn!(%error, "cannot accept connections for now");
                    }
                    self.is_exhausted = is_exhaustion(&error);
                    tokio::time::sleep(EXHAUSTION_PAUSE).await;
                }
            }
        }
    }
}
