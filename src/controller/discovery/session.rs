//! One sidecar's session: who it is, what it asks for, and the answers.

use std::{convert::Infallible, future, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{
    SinkExt, StreamExt,
    stream::{self, SplitSink, SplitStream},
};
use hyper::{
    StatusCode, header,
    upgrade::{OnUpgrade, Upgraded},
};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::server::create_response_with_body, protocol::Role},
};
use tracing::{debug, warn};

use super::{access::AccessFeed, fanout::Mailbox, feed::Feed, locality};
use crate::{
    controller::{
        Controller,
        identity::tokens::{self, Bearer},
    },
    core::{
        api::{
            self, AnswerFormat, Caller, ClientMessage, HEARTBEAT, Hello, MAX_SUBSCRIPTIONS,
            SILENCE, ServerMessage,
        },
        catalog::Name,
        model::Capability,
    },
    io::{
        backoff::jittered,
        http::{self, HttpRequest, HttpResponse, text},
        websocket,
    },
};

const MAX_TOKEN_SIZE: usize = 16 * 1024;
/// A session ends within about this long of its token.
const REVIEW_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// No sidecar can keep the controller busy with signing.
const SIGNING_INTERVAL: Duration = Duration::from_secs(1);

type WebSocket = WebSocketStream<TokioIo<Upgraded>>;

/// A sidecar whose token has been checked.
struct Session {
    controller: Arc<Controller>,
    caller: Caller,
    pod: Option<Name>,
    token: String,
    mailbox: Arc<Mailbox>,
}

/// Why a sidecar gets no session.
enum SessionError {
    Unauthenticated,
    Unavailable(&'static str),
    NoWebSocket,
}

/// Answers a request for discovery. If it is granted, the session runs as a task of its own.
pub async fn open(controller: Arc<Controller>, request: HttpRequest) -> HttpResponse {
    let sessions = &controller.metrics.sessions;
    match start(controller.clone(), request).await {
        Ok(response) => {
            sessions.count("accepted");
            response
        }
        Err(SessionError::Unauthenticated) => {
            sessions.count("unauthenticated");
            let why = "a service account's token for the audience portwise.io/discovery is needed";
            text(StatusCode::UNAUTHORIZED, why)
        }
        Err(SessionError::Unavailable(why)) => {
            sessions.count("unavailable");
            text(StatusCode::SERVICE_UNAVAILABLE, why)
        }
        Err(SessionError::NoWebSocket) => {
            text(StatusCode::UPGRADE_REQUIRED, "this route is a WebSocket")
        }
    }
}

async fn start(
    controller: Arc<Controller>,
    mut request: HttpRequest,
) -> Result<HttpResponse, SessionError> {
    let token = bearer_token(&request).ok_or(SessionError::Unauthenticated)?;
    let Bearer { caller, pod } = authenticate(&controller, &token).await?;
    let response = create_response_with_body(&request, Default::default)
        .map_err(|_| SessionError::NoWebSocket)?;
    if controller.discovery.catalog().is_none() || controller.trust.roots().is_none() {
        return Err(SessionError::Unavailable("waiting for the first sync"));
    }
    let permit = controller
        .sidecars
        .clone()
        .try_acquire_owned()
        .map_err(|_| {
            SessionError::Unavailable(
                "this replica has all the sidecars that it can take; run more",
            )
        })?;
    let upgrade = hyper::upgrade::on(&mut request);
    let session = Session {
        controller,
        caller,
        pod,
        token,
        mailbox: Arc::default(),
    };
    tokio::spawn(async move {
        session.run(upgrade).await;
        drop(permit);
    });
    Ok(response)
}

fn bearer_token(request: &HttpRequest) -> Option<String> {
    let value = request
        .headers()
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?;
    let (scheme, token) = value.split_once(' ')?;
    let fits = scheme.eq_ignore_ascii_case("Bearer") && (1..=MAX_TOKEN_SIZE).contains(&token.len());
    fits.then(|| token.to_owned())
}

async fn authenticate(controller: &Controller, token: &str) -> Result<Bearer, SessionError> {
    let _place = controller.unreviewed.try_acquire().map_err(|_| {
        SessionError::Unavailable("many sidecars are connecting at once; try again")
    })?;
    match timeout(http::HEAD_TIMEOUT, tokens::review(controller, token)).await {
        Ok(Ok(caller)) => caller.ok_or(SessionError::Unauthenticated),
        Ok(Err(error)) => {
            warn!("{error}");
            Err(SessionError::Unavailable(
                "the API server cannot check the token",
            ))
        }
        Err(_) => Err(SessionError::Unavailable(
            "the API server is slow to check the token",
        )),
    }
}

fn welcome(caller: Caller) -> ServerMessage {
    ServerMessage::Welcome {
        caller,
        hello: Some(Hello::own()),
    }
}

impl Session {
    async fn run(self, upgrade: OnUpgrade) {
        self.controller.metrics.sidecars.inc();
        let Err(error) = self.converse(upgrade).await;
        let Caller {
            namespace, pod_uid, ..
        } = &self.caller;
        debug!(namespace, pod = pod_uid, "a sidecar has left: {error:#}");
        self.controller.metrics.sidecars.dec();
    }

    async fn converse(&self, upgrade: OnUpgrade) -> Result<Infallible> {
        let stream = TokioIo::new(upgrade.await?);
        let settings = websocket::socket_settings(api::MAX_CLIENT_MESSAGE_SIZE);
        let socket = WebSocket::from_raw_socket(stream, Role::Server, Some(settings)).await;
        let (sink, stream) = socket.split();
        // Boxed, so that an idle session does not carry the calls' memory.
        let mut locating = Box::pin(locality::locate(
            &self.controller,
            self.caller.clone(),
            self.pod.as_ref(),
        ));
        let located = timeout(locality::WELCOME_TIMEOUT, &mut locating).await.ok();
        let locating = located.is_none().then_some(locating);
        let welcome_again = async {
            if let Some(locating) = locating {
                self.mailbox.post_notice(&welcome(locating.await));
            }
            future::pending().await
        };
        tokio::select! {
            ended = self.send(sink, located.unwrap_or_else(|| self.caller.clone())) => ended,
            ended = self.receive(stream) => ended,
            ended = self.review_token() => ended,
            never = welcome_again => never,
        }
    }

    /// Sends the welcome, and then the mail and the heartbeats.
    async fn send(
        &self,
        mut sink: SplitSink<WebSocket, Message>,
        caller: Caller,
    ) -> Result<Infallible> {
        let mut heartbeats = interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut messages = vec![websocket::encode(&welcome(caller))];
        loop {
            let mut unsent = stream::iter(messages).map(Ok);
            timeout(SILENCE, sink.send_all(&mut unsent))
                .await
                .context("it does not read")??;
            messages = tokio::select! {
                mail = self.mailbox.take() => mail,
                _ = heartbeats.tick() => vec![self.heartbeat()],
            };
        }
    }

    fn heartbeat(&self) -> Message {
        let age = self.controller.discovery.health.age().as_millis();
        websocket::encode(&ServerMessage::Heartbeat {
            age: age.try_into().unwrap_or(u32::MAX),
        })
    }

    /// Does what the sidecar asks for.
    async fn receive(&self, mut stream: SplitStream<WebSocket>) -> Result<Infallible> {
        let Controller {
            fanout, discovery, ..
        } = &*self.controller;
        let mut subscriber =
            fanout.subscriber(self.mailbox.clone(), self.caller.namespace.as_str().into());
        let mut feed = Feed::new(&self.controller, &self.mailbox, self.pod.clone());
        let mut next_signing = Instant::now();
        let mut access = None;
        loop {
            let message = tokio::select! {
                biased;
                message = timeout(SILENCE, stream.next()) => message.context("it has gone silent")?,
                never = AccessFeed::follow(access.as_mut()) => never,
            };
            let Message::Text(text) = message.context("it has hung up")?? else {
                continue;
            };
            match serde_json::from_str(&text)? {
                ClientMessage::Hello(Hello {
                    version,
                    release,
                    capabilities,
                }) => {
                    let pod = &self.caller.pod_uid;
                    debug!(pod, version, ?release, %capabilities, "a sidecar has said hello");
                    subscriber.set_format(AnswerFormat::of(&capabilities));
                    if capabilities.contains(Capability::PushedTrust) {
                        feed.start_pushing();
                    }
                    if capabilities.contains(Capability::Access) && access.is_none() {
                        access = self.start_access_feed();
                    }
                }
                ClientMessage::Subscribe { address } => subscriber.subscribe(discovery, address),
                ClientMessage::Unsubscribe { address } => subscriber.unsubscribe(address),
                ClientMessage::Sign { request } => {
                    sleep_until(next_signing).await;
                    next_signing = Instant::now() + SIGNING_INTERVAL;
                    let answer = self.sign(&request);
                    if let ServerMessage::Certificate { ca, .. } = &answer {
                        feed.signed(ca);
                    }
                    self.mailbox.post_notice(&answer);
                }
                ClientMessage::Trusted { serial } => feed.acknowledged(serial),
                ClientMessage::Alive => feed.refresh()?,
            }
            ensure!(
                subscriber.count() <= MAX_SUBSCRIPTIONS,
                "it follows too many addresses"
            );
            // One read can hold hundreds of requests.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Policies are for pods, which a controller with no mesh does not watch.
    fn start_access_feed(&self) -> Option<AccessFeed<'_>> {
        let pod = self
            .pod
            .as_ref()
            .filter(|_| self.controller.mesh_ca.is_some())?;
        Some(AccessFeed::start(
            &self.controller,
            &self.mailbox,
            &self.caller,
            pod,
        ))
    }

    fn sign(&self, request: &str) -> ServerMessage {
        let Controller {
            mesh_ca, metrics, ..
        } = &*self.controller;
        let signed = mesh_ca
            .as_ref()
            .context("the controller has no CA for the mesh; give it --mesh-secret")
            .and_then(|ca| ca.sign(&self.caller, request));
        metrics
            .signings
            .count(if signed.is_ok() { "signed" } else { "refused" });
        signed.unwrap_or_else(|why| ServerMessage::Unsigned {
            why: format!("{why:#}"),
        })
    }

    /// Ends once the token is no longer valid. While the API server cannot say, it goes on.
    async fn review_token(&self) -> Result<Infallible> {
        loop {
            sleep(jittered(REVIEW_INTERVAL)).await;
            // Boxed, so that an idle session does not carry the call's memory.
            if let Ok(None) = Box::pin(tokens::review(&self.controller, &self.token)).await {
                bail!("its token has ended");
            }
        }
    }
}
