//! Clients that open a connection as the real ones do, and say what came back.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http_body_util::{BodyExt, Full};
use hyper::{Request, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::Traffic;

const KAFKA_API_VERSIONS: &[u8] = b"\0\0\0\x0e\0\x12\0\0\0\0\0\x01\0\x04demo";
/// A ConnectRequest for a new session, up to its password.
const ZOOKEEPER_CONNECT: &[u8] =
    b"\0\0\0\x2d\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x75\x30\0\0\0\0\0\0\0\0\0\0\0\x10";

pub async fn talk(traffic: Traffic, address: SocketAddr) -> Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    Ok(match traffic {
        Traffic::Kafka => {
            stream.write_all(KAFKA_API_VERSIONS).await?;
            format!(
                "ApiVersions, {} bytes",
                read_frame(&mut stream).await?.len()
            )
        }
        Traffic::Zookeeper => {
            stream
                .write_all(&[ZOOKEEPER_CONNECT, &[0; 17]].concat())
                .await?;
            let response = read_frame(&mut stream).await?;
            let session = response.get(8..16).context("short response")?.try_into()?;
            format!("session {:#x}", u64::from_be_bytes(session))
        }
        Traffic::Mysql => {
            let mut greeting = vec![0; stream.read_u32_le().await? as usize];
            stream.read_exact(&mut greeting).await?;
            format!(
                "greeting {}",
                String::from_utf8_lossy(&greeting).trim_matches(char::is_control)
            )
        }
        Traffic::Http1 => {
            let (mut sender, connection) = conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let request = Request::get("/")
                .header("host", "demo")
                .body(Full::<Bytes>::default())?;
            let (head, body) = sender.send_request(request).await?.into_parts();
            body.collect().await?;
            head.status.to_string()
        }
        Traffic::Grpc => {
            let (mut sender, connection) =
                conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let request = Request::post("http://demo/demo.Greeter/Greet")
                .header("content-type", "application/grpc")
                .body(Full::new(Bytes::from_static(&[0; 5])))?;
            let body = sender
                .send_request(request)
                .await?
                .into_body()
                .collect()
                .await?;
            let status = body
                .trailers()
                .and_then(|it| it.get("grpc-status"))
                .context("no status")?;
            format!("grpc-status {}", status.to_str()?)
        }
        Traffic::Websocket => {
            let (mut socket, _) = tokio_tungstenite::client_async("ws://demo/", stream).await?;
            socket.send("hello".into()).await?;
            let echo = socket.next().await.context("no echo")??;
            socket.close(None).await?;
            format!("echo of {echo}")
        }
    })
}

/// Kafka and ZooKeeper both put a four-byte length before each message.
async fn read_frame(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}
