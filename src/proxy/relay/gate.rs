//! What a gate can do with a request that the relay holds: forward it, answer it, or close.
//!
//! A gate is a caller of the relay that decides on each HTTP/1 request before any byte of it has
//! left. Nothing here depends on the connection's direction, or on how its upstream is chosen.

use super::{ExchangeHooks, Relay};
use crate::{
    core::wire::http1::{PendingRequest, Release},
    proxy::transport::Leg,
};

impl<H: ExchangeHooks> Relay<'_, '_, H> {
    /// Makes the relay pause at each request's head. The client must have proved itself HTTP/1.
    pub fn hold_requests(&mut self) {
        self.watcher.inspector.hold_requests();
    }

    /// The head of the held request.
    pub fn head(&self, request: PendingRequest) -> &[u8] {
        let withheld = self.flows.client.withheld();
        &withheld[..request.head_length.min(withheld.len())]
    }

    /// Whether the latest request to be released has been read to its end.
    pub fn has_whole_request(&self) -> bool {
        self.watcher.inspector.has_whole_request()
    }

    /// Sends the held request to `server`, with `new_head` in place of its own if that is given.
    pub fn forward(
        &mut self,
        request: PendingRequest,
        release: Release,
        new_head: Option<&[u8]>,
        server: &Leg,
    ) {
        self.release(release);
        if let Some(head) = new_head {
            self.flows
                .client
                .replace_head(request.head_length, head, &self.watcher.inspector);
        }
        self.flows.client.commit(Some(server), &mut self.watcher);
    }

    /// Answers the held request with `response`. The relay must then go on with no upstream until
    /// its next pause, so that the request's body goes nowhere.
    pub fn answer_held(&mut self, request: PendingRequest, release: Release, response: &[u8]) {
        self.release(release);
        self.flows.client.commit(None, &mut self.watcher);
        self.answer_forwarded(request, response);
    }

    /// Answers a request that has been forwarded, and has lost its upstream.
    pub fn answer_forwarded(&mut self, request: PendingRequest, response: &[u8]) {
        self.flows.server.inject(response, &mut self.watcher);
        if request.is_last {
            self.close();
        }
    }

    /// Ends the connection as its server would have, had it closed. A held request goes nowhere.
    pub fn close(&mut self) {
        self.flows.server.end(&mut self.watcher);
    }

    fn release(&mut self, release: Release) {
        let withheld = self.flows.client.withheld();
        self.watcher
            .inspect(|inspector, cx| inspector.release(withheld, release, cx));
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
        time::timeout,
    };

    use super::*;
    use crate::{
        core::{
            config::Config,
            decide::{Destination, Overrides, decide},
            model::{Direction, PortHandling},
            wire::http1::{Continuity, InspectMode},
        },
        io::metrics,
        proxy::{
            relay::{Pause, Pipelining},
            telemetry::{ConnInfo, Telemetry},
            transport::{Socket, UpstreamBudget},
            tunnel::TunnelPool,
            worker::{Events, Worker},
        },
    };

    const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
    const FORBIDDEN: &str = "HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n";
    const GET: &str = "GET /api HTTP/1.1\r\nhost: a\r\n\r\n";
    const DELETE: &str = "DELETE /admin HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\nbody";

    /// A peer's socket, and the proxy's leg to that peer.
    async fn connected() -> (TcpStream, Leg) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let (own, _) = listener.accept().await.unwrap();
        (peer, Socket::from(own).into())
    }

    /// Relays an inbound connection to its one upstream, and lets only GET requests through.
    async fn admit_only_gets(client: Leg, server: Leg) {
        let config = Config::default();
        let tunnels = TunnelPool::new(Arc::new(UpstreamBudget::new(0, 0)));
        let worker = Worker::new(&config, 0, tunnels, Events::default());
        let telemetry = Telemetry::new(&config, metrics::registry());
        let address = ([10, 0, 0, 1], 80).into();
        let overrides = Overrides::from([(80, PortHandling::Http1)]);
        let mut recorder = telemetry.open(ConnInfo {
            direction: Direction::Inbound,
            client: address,
            listener: address,
            destination: address,
            decision: decide(&overrides, None, Destination::Address(address)),
        });
        let release = Release {
            continuity: Continuity::Same,
            offers_switch: false,
            mode: InspectMode::Enforce,
        };

        let mut relay = Relay::new(&client, &mut recorder, &worker);
        relay.hold_requests();
        let mut upstream = Some(&server);
        while let Some(Pause::Request(request)) = relay
            .run_until_pause(upstream, Pipelining::AwaitResponses)
            .await
        {
            if relay.head(request).starts_with(b"GET ") {
                relay.forward(request, release, None, &server);
                upstream = Some(&server);
            } else {
                relay.answer_held(request, release, FORBIDDEN.as_bytes());
                upstream = None;
            }
        }
    }

    /// Pipelines `requests` to an application that gives each GET `response`. Returns what the
    /// client and the application have received.
    async fn pipeline(requests: &[&str], response: &str) -> (String, String) {
        let (mut client, client_leg) = connected().await;
        let (mut application, server_leg) = connected().await;
        let ask = async {
            client
                .write_all(requests.concat().as_bytes())
                .await
                .unwrap();
            client.shutdown().await.unwrap();
            let mut received = Vec::new();
            let _ = client.read_to_end(&mut received).await;
            String::from_utf8(received).unwrap()
        };
        let serve = async {
            let mut received = String::new();
            while let Ok(byte) = application.read_u8().await {
                received.push(byte.into());
                if received.ends_with(GET) {
                    application.write_all(response.as_bytes()).await.unwrap();
                }
            }
            drop(application);
            received
        };
        let all = async { tokio::join!(ask, serve, admit_only_gets(client_leg, server_leg)) };
        let (at_client, at_application, ()) = timeout(Duration::from_secs(30), all).await.unwrap();
        (at_client, at_application)
    }

    #[tokio::test]
    async fn a_gate_before_one_fixed_upstream_answers_in_order_and_passes_on_no_denied_byte() {
        let (at_client, at_application) = pipeline(&[GET, DELETE, GET], OK).await;
        assert_eq!(at_client, [OK, FORBIDDEN, OK].concat());
        assert_eq!(at_application, [GET, GET].concat());
    }

    #[tokio::test]
    async fn lost_framing_closes_the_connection_and_releases_no_held_request() {
        let unframed = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nnot a chunk\r\n";
        let (_, at_application) = pipeline(&[GET, DELETE], unframed).await;
        assert_eq!(at_application, GET);
    }
}
