//! Our HTTP/1 framing and hyper's must find the same messages in the same bytes.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{Request, Response, body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use portwise::model::{Handling, PortHandling, Side};
use proptest::{collection::vec, prelude::*, sample::select};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use crate::support::{Probe, block_on, seeded};

const PIPE: usize = 1 << 20;

/// Content that would be taken for a message or a last chunk by a reader that had lost its place.
fn content() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        "[ -~]{1,40}",
        select(
            &[
                "GET /inside HTTP/1.1\r\n\r\n",
                "HTTP/1.1 599 X\r\n\r\n",
                "0\r\n\r\n",
                "\r\n"
            ][..]
        )
        .prop_map(String::from),
    ];
    vec(piece, 1..4).prop_map(|pieces| pieces.concat())
}

prop_compose! {
    fn chunk()(content in content(), zeros in "0{0,3}", upper: bool, extension in "( ?;[a-z]{1,5}(=[a-z0-9]{1,5})?)?") -> String {
        let size = if upper { format!("{:X}", content.len()) } else { format!("{:x}", content.len()) };
        format!("{zeros}{size}{extension}\r\n{content}\r\n")
    }
}

/// The fields that frame a body, and the body.
fn framing() -> impl Strategy<Value = (String, String)> {
    let sized = (content(), "(?i-u)content-length:[ \t]{0,2}0?", 1..3_usize).prop_map(
        |(content, name, times)| {
            (
                format!("{name}{}\r\n", content.len()).repeat(times),
                content,
            )
        },
    );
    let chunked = (
        vec(chunk(), 0..4),
        "(?i-u)transfer-encoding: (gzip, ?)?chunked",
        "(X-[a-z]{1,6}: [a-z]{0,9}\r\n){0,2}",
    )
        .prop_map(|(chunks, field, trailers)| {
            (
                format!("{field}\r\n"),
                format!("{}0\r\n{trailers}\r\n", chunks.concat()),
            )
        });
    prop_oneof![
        Just(("Content-Length: 0\r\n".to_owned(), String::new())),
        sized,
        chunked
    ]
}

fn fields() -> impl Strategy<Value = String> {
    prop_oneof![4 => "(X-[A-Za-z-]{1,9}:[ -~]{0,30}\r\n){0,5}", 1 => "(X: y\r\n){30,70}"]
}

prop_compose! {
    /// A request and its response.
    fn exchange()(
        method in select(&["GET", "POST", "HEAD", "M-SEARCH", "get"][..]), path in "/[a-z0-9/%.]{0,20}",
        request in proptest::option::of(framing()), (request_fields, response_fields) in (fields(), fields()),
        interim in "(HTTP/1\\.1 10[023] X\r\n(Link: a\r\n)?\r\n){0,2}", status in select(&[200, 204, 304, 404, 503][..]),
        (response_framing, response_body) in framing(), line_end in select(&["\r\n", "\r\n", "\n"][..]),
    ) -> (String, String) {
        let (framing, body) = request.unwrap_or_default();
        let head = format!("{method} {path} HTTP/1.1\r\n{request_fields}{framing}\r\n").replace("\r\n", line_end);
        let response_body = if method == "HEAD" || status == 204 || status == 304 { "" } else { &response_body };
        let response_head = format!("{interim}HTTP/1.1 {status} X\r\n{response_framing}{response_fields}\r\n");
        (head + &body, response_head.replace("\r\n", line_end) + response_body)
    }
}

/// `METHOD PATH` of each request that a hyper server reads to its end.
async fn hyper_requests(bytes: &[u8]) -> Vec<String> {
    let (mut client, server) = duplex(PIPE);
    client.write_all(bytes).await.unwrap();
    client.shutdown().await.unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let service = service_fn(|request: Request<Incoming>| {
        let seen = seen.clone();
        async move {
            let line = format!("{} {}", request.method(), request.uri().path());
            if request.collect().await.is_ok() {
                seen.lock().unwrap().push(line);
            }
            Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))
        }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    let _ = builder
        .half_close(true)
        .serve_connection(TokioIo::new(server), service)
        .await;
    seen.lock().unwrap().clone()
}

/// The status that a hyper client reads from each response, all on one connection.
async fn hyper_statuses(methods: &[&str], responses: Vec<String>) -> Vec<u16> {
    let (client, mut server) = duplex(PIPE);
    tokio::spawn(async move {
        for response in responses {
            assert!(server.read(&mut [0; 1024]).await.unwrap() > 0);
            server.write_all(response.as_bytes()).await.unwrap();
        }
    });
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(client))
        .await
        .unwrap();
    tokio::spawn(connection);
    let mut statuses = Vec::new();
    for method in methods {
        sender.ready().await.unwrap();
        let request = Request::builder()
            .method(*method)
            .body(Empty::<Bytes>::new())
            .unwrap();
        let response = sender.send_request(request).await.unwrap();
        statuses.push(response.status().as_u16());
        response.collect().await.unwrap();
    }
    statuses
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn valid_exchanges_are_framed_alike(exchanges in vec(exchange(), 1..5), declared: bool, seed: u64) {
        let (requests, responses): (Vec<_>, Vec<_>) = exchanges.into_iter().unzip();
        let lines = block_on(hyper_requests(requests.concat().as_bytes()));
        prop_assert_eq!(lines.len(), requests.len());
        let methods: Vec<_> = lines.iter().map(|line| line.split(' ').next().unwrap()).collect();
        let statuses = block_on(hyper_statuses(&methods, responses.clone()));

        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut probe = Probe::new(if declared { PortHandling::Http1 } else { PortHandling::Sniff });
        probe.feed_split(Side::Client, requests.concat().as_bytes(), rng);
        prop_assert_eq!(probe.inspector.withheld(Side::Client), 0);
        for (done, response) in responses.iter().enumerate() {
            // Each response ends with its very last byte, and no sooner.
            let (last, rest) = response.as_bytes().split_last().unwrap();
            probe.feed_split(Side::Server, rest, rng);
            prop_assert_eq!(probe.exchanges().len(), done);
            probe.feed(Side::Server, &[*last]);
        }
        let expected: Vec<_> = lines.iter().zip(statuses).map(|(line, status)| format!("{line} {status}")).collect();
        prop_assert_eq!(probe.exchanges(), expected);
        prop_assert_eq!((probe.handling(), probe.fault()), (Handling::Http1, None));
        prop_assert!(probe.inspector.is_idle_http());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..seeded() })]

    /// Smuggling needs a backend that finds a request where the proxy found none.
    #[test]
    fn hyper_finds_no_request_that_we_did_not_in_what_we_forward_of_damaged_ones(
        exchanges in vec(exchange(), 1..4),
        damage in vec((any::<proptest::sample::Index>(), 0..2_usize, "[\r\n :;,+0-9a-f\t\0-]?"), 1..4),
        seed: u64,
    ) {
        let mut bytes: Vec<u8> = exchanges.into_iter().flat_map(|(request, _)| request.into_bytes()).collect();
        for (at, removed, inserted) in damage {
            let at = at.index(bytes.len());
            bytes.splice(at..at + removed, inserted.bytes());
        }
        let mut probe = Probe::new(PortHandling::Http1);
        let mut forwarded = 0;
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fed = 0;
        while fed < bytes.len() {
            let next = bytes.len().min(fed + rng.usize(1..200));
            probe.feed(Side::Client, &bytes[fed..next]);
            fed = next;
            forwarded = forwarded.max(fed.saturating_sub(probe.inspector.withheld(Side::Client)));
        }
        probe.with(|inspector, cx| inspector.abandon(cx));
        let ours: Vec<_> = probe.exchanges().iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
        let theirs = block_on(hyper_requests(&bytes[..forwarded]));
        let theirs: Vec<_> = theirs.iter().map(|line| line.split(' ').next().unwrap().replace('\'', "\\'")).collect();
        prop_assert!(ours.starts_with(&theirs), "{ours:?} against {theirs:?} in {}", bytes.escape_ascii());
    }
}
