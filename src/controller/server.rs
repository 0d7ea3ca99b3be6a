//! The controller's two ports, and their routes.

use std::{future, sync::Arc};

use anyhow::Result;
use hyper::{Method, StatusCode};
use tokio::{net::TcpStream, task::spawn_local, time::timeout};
use tracing::{debug, info};

use super::{Controller, admission, discovery::handshake};
use crate::{
    core::api,
    io::{
        http::{self, HttpRequest, HttpResponse, Slot, text},
        net::{self, Listener},
    },
};

/// The most connections that are not, or not yet, a sidecar's session.
pub const MAX_CALLERS: usize = 1024;
const MAX_HEALTH_CALLERS: usize = 64;

/// Serves the webhook and discovery, over TLS.
pub fn listen(controller: &Arc<Controller>, port: u16) -> Result<()> {
    for socket in net::bind_both(net::EVERYWHERE, port, 1)?
        .into_iter()
        .flatten()
    {
        info!(listen = %socket.local_addr()?, "listening");
        let controller = controller.clone();
        let serve = move |stream, _, slot| serve_tls(controller.clone(), stream, slot);
        spawn_local(http::accept(Listener::new(socket)?, MAX_CALLERS, serve));
    }
    Ok(())
}

/// Serves `/ready`, `/live` and `/metrics`.
pub fn listen_for_health(controller: &Arc<Controller>, port: u16) -> Result<()> {
    for socket in net::bind_both(net::EVERYWHERE, port, 1)?
        .into_iter()
        .flatten()
    {
        info!(listen = %socket.local_addr()?, "health listening");
        let controller = controller.clone();
        let serve = move |stream, _, slot| {
            let controller = controller.clone();
            http::answer(stream, slot, move |request| {
                future::ready(health(&controller, &request))
            })
        };
        spawn_local(http::accept(
            Listener::new(socket)?,
            MAX_HEALTH_CALLERS,
            serve,
        ));
    }
    Ok(())
}

async fn serve_tls(controller: Arc<Controller>, stream: TcpStream, slot: Slot) {
    let Some(acceptor) = controller.acceptor.load_full() else {
        return;
    };
    // When all sidecars come at once, their handshakes must not push each other out.
    slot.await_client();
    match timeout(http::HEAD_TIMEOUT, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => {
            let route = |request| route(controller.clone(), request, slot.clone());
            http::answer(stream, slot.clone(), route).await;
        }
        Ok(Err(error)) => debug!(%error, "a TLS handshake failed"),
        Err(_) => {}
    }
}

async fn route(controller: Arc<Controller>, request: HttpRequest, slot: Slot) -> HttpResponse {
    match (request.method(), request.uri().path()) {
        (&Method::POST, admission::PATH) => admission::review(&controller, request, slot).await,
        (&Method::GET, api::PATH) => handshake::answer(controller, request).await,
        _ => text(StatusCode::NOT_FOUND, "no such route"),
    }
}

fn health(controller: &Controller, request: &HttpRequest) -> HttpResponse {
    match request.uri().path() {
        "/live" => text(StatusCode::OK, "live"),
        "/ready" => match why_unready(controller) {
            Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, why),
            None => text(StatusCode::OK, "ready"),
        },
        "/metrics" => {
            // Pods are watched only for mutual TLS, and a count of none would be false.
            let catalog = match controller.mesh_ca {
                Some(_) => controller.discovery.catalog(),
                None => None,
            };
            let metrics = controller.metrics.render(catalog.as_deref());
            http::reply(StatusCode::OK, http::METRICS, metrics)
        }
        _ => text(
            StatusCode::NOT_FOUND,
            "the routes are /ready /live /metrics",
        ),
    }
}

fn why_unready(controller: &Controller) -> Option<&'static str> {
    if controller.acceptor.load().is_none() {
        Some("waiting for a certificate")
    } else if controller.trust.roots().is_none() {
        Some("waiting for the mesh's CA")
    } else if controller.discovery.catalog().is_none() {
        Some("waiting for the first sync")
    } else {
        None
    }
}
