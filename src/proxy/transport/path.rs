//! How a connect is to pass through the redirect's rules.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use nix::sys::socket::{setsockopt, sockopt::IpBindAddressNoPort};
use socket2::{Domain, Socket, Type};

use crate::core::model::mark::Mark;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Plain,
    /// Marked, so that the peer's rules send it to their sidecar's tunnel listener.
    Tunnel,
    /// Marked likewise, but it also connects where no sidecar answers.
    Offer,
    /// A SYN that only shows the peer's rules that the network lets it through.
    Knock,
    /// To one of this pod's addresses, as if from this client. Without its rules, such a connect
    /// would go out to the client.
    FromClient(IpAddr),
}

impl Path {
    /// Makes a socket that is to reach `address`, and returns it with the address to connect it to.
    pub fn prepare(self, address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_tcp_nodelay(true)?;
        match self {
            Self::Plain => Ok((socket, address)),
            Self::Tunnel => {
                socket.set_priority(Mark::Tunnel.priority())?;
                Ok((socket, address))
            }
            Self::Offer => {
                socket.set_priority(Mark::Offer.priority())?;
                Ok((socket, address))
            }
            Self::Knock => {
                socket.set_priority(Mark::Knock.priority())?;
                // The handshake's last ACK is held back, and the close is a reset. So the peer
                // accepts no connection, even if it answers before this socket is closed.
                socket.set_tcp_quickack(false)?;
                socket.set_linger(Some(Duration::ZERO))?;
                Ok((socket, address))
            }
            Self::FromClient(client) => {
                socket.set_priority(Mark::ClientSource.priority())?;
                // The port is then chosen at the connect, so each client has all of them.
                setsockopt(&socket, IpBindAddressNoPort, &true)?;
                socket.bind(&SocketAddr::new(address.ip(), 0).into())?;
                Ok((socket, SocketAddr::new(client, address.port())))
            }
        }
    }
}
