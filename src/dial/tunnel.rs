//! What two sidecars say to each other before the application's bytes.
//!
//! After a TLS 1.3 handshake with a certificate on both sides, the client names the target port in
//! two bytes, high first. The server answers with one [`Reply`] once it has dialled that port, so
//! that the client can still try another endpoint. `close_notify` stands for FIN, and RST for RST.

use std::{io, net::SocketAddr, sync::Arc};

use crate::{
    model::{Account, CloseCause, Closer, Unserved},
    net::{Ending, Socket},
    tls::{self, Identity},
};

#[derive(Clone, Copy)]
pub enum Reply {
    Open = 0,
    Refused = 1,
    Forbidden = 2,
    Failed = 3,
}

/// A tunnel that a peer has opened.
pub struct Arrival {
    pub socket: Socket,
    pub peer: Arc<str>,
    pub port: u16,
}

impl Reply {
    pub fn to(cause: CloseCause) -> Self {
        match cause {
            CloseCause::ConnectRefused => Self::Refused,
            CloseCause::Loop | CloseCause::NotLocal => Self::Forbidden,
            _ => Self::Failed,
        }
    }

    /// If the peer has gone, reading will say so.
    pub async fn send(self, socket: &Socket) {
        let _ = socket.send_all(&[self as u8]).await;
    }
}

pub(super) async fn open(
    socket: Socket,
    own: &Identity,
    expected: &Account,
    target: SocketAddr,
) -> Result<(Socket, Arc<str>), Unserved> {
    let failed = |error| {
        CloseCause::TlsFailed.because(format!(
            "no mutual TLS with the sidecar of {target}: {}",
            tls::explain(&error)
        ))
    };
    let (socket, session) =
        own.connector.connect(target.ip().into(), socket).await.map_err(failed)?.into_inner();
    let (peer, expected) = (own.peer(&session), expected.spiffe_id(&own.trust_domain));
    let wrong = |why| {
        CloseCause::WrongIdentity.because(format!("{target} should be {expected}, but {why}"))
    };
    let peer = peer.map_err(|error| wrong(error.to_string()))?;
    if *peer != expected {
        return Err(wrong(format!("it is {peer}")));
    }
    let (socket, mut reply) = (Socket::tls((socket, session), Ending::Strict), [0]);
    socket.send_all(&target.port().to_be_bytes()).await.map_err(failed)?;
    socket.recv_exact(&mut reply).await.map_err(failed)?;
    let (cause, why) = match reply[0] {
        code if code == Reply::Open as u8 => return Ok((socket, peer)),
        code if code == Reply::Refused as u8 => {
            (CloseCause::ConnectRefused, "its sidecar found the port closed")
        }
        code if code == Reply::Forbidden as u8 => {
            (CloseCause::ConnectRefused, "that is not one of its application's ports")
        }
        _ => (
            CloseCause::ConnectFailed,
            "its sidecar could not reach the port, and its log says why",
        ),
    };
    Err(Unserved { by: Closer::Server, cause, why: format!("cannot connect to {target}: {why}") })
}

/// The error is `None` for a peer that just leaves, as a health check or a spare dial does.
pub async fn accept(socket: Socket, own: &Identity) -> Result<Arrival, Option<Unserved>> {
    let failed = |error: io::Error| {
        (!tls::has_left(&error)).then(|| {
            CloseCause::TlsFailed
                .because(format!("no mutual TLS with the client: {}", tls::explain(&error)))
        })
    };
    let (socket, session) = own.acceptor.accept(socket).await.map_err(failed)?.into_inner();
    let peer = own.peer(&session).map_err(|error| {
        CloseCause::WrongIdentity.because(format!("the client is refused: {error}"))
    })?;
    let (socket, mut port) = (Socket::tls((socket, session), Ending::Strict), [0; 2]);
    socket.recv_exact(&mut port).await.map_err(failed)?;
    Ok(Arrival { socket, peer, port: u16::from_be_bytes(port) })
}
