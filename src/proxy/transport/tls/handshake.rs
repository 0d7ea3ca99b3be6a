//! The TLS handshake, over a socket.

use std::{
    future::poll_fn,
    io::{self, ErrorKind},
    mem,
    sync::Arc,
};

use rustls::{
    ClientConfig, ServerConfig, client::UnbufferedClientConnection, pki_types::ServerName,
    server::UnbufferedServerConnection,
};

use super::{TlsState, records::Connection};
use crate::proxy::transport::Socket;

impl TlsState {
    /// Makes the handshake as the client.
    pub async fn connect(
        socket: &Socket,
        config: &Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Box<Self>> {
        let client = UnbufferedClientConnection::new(config.clone(), name);
        let state = Box::new(Self::new(Connection::Client(
            client.map_err(io::Error::other)?,
        )));
        state.handshake(socket).await
    }

    /// Makes the handshake as the server.
    pub async fn accept(socket: &Socket, config: &Arc<ServerConfig>) -> io::Result<Box<Self>> {
        let server = UnbufferedServerConnection::new(config.clone());
        let state = Box::new(Self::new(Connection::Server(
            server.map_err(io::Error::other)?,
        )));
        state.handshake(socket).await
    }

    async fn handshake(mut self: Box<Self>, socket: &Socket) -> io::Result<Box<Self>> {
        // A client speaks first.
        self.decrypt(&mut [], &mut |_| 0);
        loop {
            let flight = mem::take(&mut self.queues.unsent);
            if let Err(failure) = self.check() {
                // The alert is a courtesy, and is not waited for.
                let _ = socket.try_send(&flight);
                return Err(failure);
            }
            socket.send_all(&flight).await?;
            if !self.common().is_handshaking() {
                return Ok(self);
            }
            if self.queues.has_close_notify {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let read = poll_fn(|cx| self.poll_records(cx, socket, &mut |_| 0)).await?;
            if read == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
