//! Opens a sidecar's WebSocket to the controller.

use std::{fs, io, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper::header::AUTHORIZATION;
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{self, client::IntoClientRequest},
};
use tracing::warn;

use crate::{
    core::{api, config::Controller, model::sidecar},
    io::{discovery::health::Health, net, pki, websocket},
};

/// A pod's start waits for the first attempt.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub type WebSocket = WebSocketStream<TlsStream<TcpStream>>;

/// Connects to the controller. The `roots` that it has pushed are trusted beside the pod's own.
pub async fn connect(
    controller: &Controller,
    roots: Option<&str>,
    health: &Health,
) -> Result<WebSocket> {
    let connected = timeout(CONNECT_TIMEOUT, open_websocket(controller, roots, health)).await;
    connected.map_err(|_| anyhow!("no answer in {CONNECT_TIMEOUT:?}"))?
}

/// Opens the WebSocket. The credentials are read each time, since the kubelet renews them.
async fn open_websocket(
    controller: &Controller,
    roots: Option<&str>,
    health: &Health,
) -> Result<WebSocket> {
    let read = |name| {
        let path = controller.credentials.join(name);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    let mut ca = read(sidecar::CA_FILE)?;
    if let Some(roots) = roots {
        ca = format!("{ca}\n{roots}");
    }
    let token = read(sidecar::TOKEN_FILE)?;
    ensure!(
        !ca.is_empty(),
        "this pod has no CA for it, since the webhook did not see the pod"
    );
    let connector = pki::connector(&ca).context("cannot read its CA")?;
    let address = &controller.address;
    let mut request = format!("wss://{address}{}", api::PATH).into_client_request()?;
    request
        .headers_mut()
        .insert(AUTHORIZATION, format!("Bearer {}", token.trim()).parse()?);

    let resolved: Vec<_> = lookup_host((&*address.host, address.port)).await?.collect();
    let stream = TcpStream::connect(&resolved[..]).await?;
    notice_socket_balancing(&stream, &resolved, health)?;
    stream.set_nodelay(true)?;
    let stream = connector
        .connect(address.host.clone().try_into()?, stream)
        .await;
    let stream = stream.map_err(explain_tls_error)?;
    let settings = websocket::socket_settings(api::MAX_SERVER_MESSAGE_SIZE);
    match client_async_with_config(request, stream, Some(settings)).await {
        Ok((socket, _)) => Ok(socket),
        Err(tungstenite::Error::Http(refusal)) => {
            let body = String::from_utf8_lossy(refusal.body().as_deref().unwrap_or_default());
            bail!("it answers {}: {}", refusal.status(), body.trim())
        }
        Err(error) => Err(error.into()),
    }
}

/// Notices a network that replaces a ClusterIP within `connect`. Such a network does so for the
/// application too, so the proxy never learns which Service the application has called.
fn notice_socket_balancing(
    stream: &TcpStream,
    dialled: &[SocketAddr],
    health: &Health,
) -> io::Result<()> {
    // Cilium has `getpeername` hide its change, but conntrack has seen the packet.
    let peer = stream.peer_addr()?;
    let on_wire = net::original_destination(stream, peer.ip()).unwrap_or(peer);
    let is_replaced = dialled.iter().all(|address| address.ip() != on_wire.ip());
    let was_replaced = health.socket_balancing.get() == 1;
    health.socket_balancing.set(is_replaced.into());
    if is_replaced && !was_replaced {
        warn!(
            "this network replaces a ClusterIP before the proxy sees it, so no request is balanced and no route applied; \
             set socketLB.hostNamespaceOnly=true in Cilium, or bpfConnectTimeLoadBalancing=Disabled in Calico"
        );
    }
    Ok(())
}

fn explain_tls_error(error: io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            anyhow!("{error}; if it has been installed anew or has another CA, recreate this pod")
        }
        _ => error.into(),
    }
}
