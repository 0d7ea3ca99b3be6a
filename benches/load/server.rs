//! Backends for WebSocket echo, opaque echo, bulk, and a server that speaks first.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use futures_util::{SinkExt, StreamExt};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};
use tokio_tungstenite::{accept_async_with_config, tungstenite::protocol::WebSocketConfig};

use crate::{BULK_REPLY, GREETING, MESSAGE, Protocol};

pub fn small_buffers() -> Option<WebSocketConfig> {
    Some(WebSocketConfig::default().read_buffer_size(1024))
}

pub async fn serve(protocol: Protocol, address: SocketAddr) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    loop {
        tokio::spawn(answer(protocol, listener.accept().await?.0));
    }
}

async fn answer(protocol: Protocol, mut stream: TcpStream) -> Result<()> {
    match protocol {
        Protocol::Http1 | Protocol::H2c => bail!("nginx and nghttpd serve these"),
        Protocol::Websocket => {
            let mut socket = accept_async_with_config(stream, small_buffers()).await?;
            while let Some(message) = socket.next().await {
                socket.send(message?).await?;
            }
        }
        Protocol::Echo | Protocol::Greeting => {
            if protocol == Protocol::Greeting {
                stream.write_all(GREETING).await?;
            }
            let mut buffer = [0; 2 * MESSAGE];
            while let count @ 1.. = stream.read(&mut buffer).await? {
                stream.write_all(&buffer[..count]).await?;
            }
        }
        Protocol::Bulk => {
            let block: Vec<_> = (0..256 * 1024).map(|at| at as u8).collect();
            while stream.read(&mut [0]).await? > 0 {
                for _ in 0..BULK_REPLY / block.len() {
                    stream.write_all(&block).await?;
                }
            }
        }
    }
    Ok(())
}
