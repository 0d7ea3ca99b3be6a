//! Checks a sidecar's token, and upgrades its request to a WebSocket.

use std::sync::Arc;

use hyper::{StatusCode, header};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tracing::warn;

use super::session::Session;
use crate::{
    controller::{
        Controller,
        identity::tokens::{self, Bearer},
    },
    io::http::{self, HttpRequest, HttpResponse, text},
};

const MAX_TOKEN_SIZE: usize = 16 * 1024;

/// Why a sidecar gets no session.
#[derive(Debug, thiserror::Error)]
enum HandshakeError {
    #[error("a service account's token for the audience portwise.io/discovery is needed")]
    Unauthenticated,
    #[error("this route is a WebSocket")]
    NoWebSocket,
    #[error("waiting for the first sync")]
    NotSynced,
    #[error("this replica has all the sidecars that it can take; run more")]
    Full,
    #[error("many sidecars are connecting at once; try again")]
    Busy,
    #[error("the API server cannot check the token")]
    ReviewFailed,
    #[error("the API server is slow to check the token")]
    ReviewTimedOut,
}

/// Answers a request for discovery. If it is granted, the session runs as a task of its own.
pub async fn answer(controller: Arc<Controller>, request: HttpRequest) -> HttpResponse {
    let sessions = &controller.metrics.sessions;
    let error = match start_session(controller.clone(), request).await {
        Ok(response) => {
            sessions.count("accepted");
            return response;
        }
        Err(error) => error,
    };
    let status = match error {
        HandshakeError::NoWebSocket => StatusCode::UPGRADE_REQUIRED,
        HandshakeError::Unauthenticated => {
            sessions.count("unauthenticated");
            StatusCode::UNAUTHORIZED
        }
        HandshakeError::NotSynced
        | HandshakeError::Full
        | HandshakeError::Busy
        | HandshakeError::ReviewFailed
        | HandshakeError::ReviewTimedOut => {
            sessions.count("unavailable");
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    text(status, error.to_string())
}

async fn start_session(
    controller: Arc<Controller>,
    mut request: HttpRequest,
) -> Result<HttpResponse, HandshakeError> {
    let token = bearer_token(&request).ok_or(HandshakeError::Unauthenticated)?;
    let bearer = authenticate(&controller, &token).await?;
    let response = create_response_with_body(&request, Default::default)
        .map_err(|_| HandshakeError::NoWebSocket)?;
    if controller.discovery.catalog().is_none() || controller.trust.roots().is_none() {
        return Err(HandshakeError::NotSynced);
    }
    let Ok(permit) = controller.sidecars.clone().try_acquire_owned() else {
        return Err(HandshakeError::Full);
    };
    let upgrade = hyper::upgrade::on(&mut request);
    let session = Session::new(controller, bearer, token);
    tokio::spawn(async move {
        session.run(upgrade).await;
        drop(permit);
    });
    Ok(response)
}

fn bearer_token(request: &HttpRequest) -> Option<String> {
    let value = request.headers().get(header::AUTHORIZATION)?;
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("Bearer") || token.is_empty() || token.len() > MAX_TOKEN_SIZE {
        return None;
    }
    Some(token.to_owned())
}

async fn authenticate(controller: &Controller, token: &str) -> Result<Bearer, HandshakeError> {
    let Ok(_permit) = controller.unreviewed.try_acquire() else {
        return Err(HandshakeError::Busy);
    };
    match timeout(http::HEAD_TIMEOUT, tokens::review(controller, token)).await {
        Ok(Ok(Some(bearer))) => Ok(bearer),
        Ok(Ok(None)) => Err(HandshakeError::Unauthenticated),
        Ok(Err(error)) => {
            warn!("{error}");
            Err(HandshakeError::ReviewFailed)
        }
        Err(_) => Err(HandshakeError::ReviewTimedOut),
    }
}
