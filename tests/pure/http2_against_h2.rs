//! The observer must read from the wire what the h2 crate's client and server told each other.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use hyper::{HeaderMap, Request, Response};
use portwise::model::{Handling, PortHandling, Side};
use proptest::{collection::vec, option, prelude::*, sample::select};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};

use crate::support::{Probe, block_on, seeded};

#[derive(Clone, Debug)]
struct Call {
    method: &'static str,
    path: String,
    request_fields: Vec<(String, String)>,
    request_body: usize,
    /// `None` for a stream that the server resets instead.
    status: Option<u16>,
    response_fields: Vec<(String, String)>,
    response_body: usize,
    grpc_status: Option<u8>,
}

type Wire = Arc<Mutex<Vec<(Side, Vec<u8>)>>>;

/// Fields that repeat, fields that churn the table, and one long enough for CONTINUATION.
fn fields() -> impl Strategy<Value = Vec<(String, String)>> {
    let value = prop_oneof![20 => "[a-c]", 20 => "[!-~]{0,300}", 1 => Just("~".repeat(20_000))];
    vec(("x-[a-e]", value), 0..6)
}

prop_compose! {
    fn call()(
        method in select(&["GET", "POST", "PUT", "PURGE"][..]), path in "/|/index\\.html|/[a-c]|/[a-zA-Z0-9/.]{1,80}",
        (request_fields, response_fields) in (fields(), fields()), (request_body, response_body) in (0..3_usize, 0..3_usize),
        status in option::weighted(0.9, select(&[200, 204, 404, 418, 503][..])), grpc_status in option::of(0..17_u8),
    ) -> Call {
        let size = |choice: usize| [0, 20, 40_000][choice];
        Call { method, path, request_fields, request_body: size(request_body), status, response_fields, response_body: size(response_body), grpc_status }
    }
}

fn header_map(fields: &[(String, String)]) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in fields {
        map.append(
            name.parse::<hyper::header::HeaderName>().unwrap(),
            value.parse().unwrap(),
        );
    }
    map
}

async fn tap(
    side: Side,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    wire: Wire,
) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        wire.lock().unwrap().push((side, buffer[..count].to_vec()));
        if to.write_all(&buffer[..count]).await.is_err() {
            return;
        }
    }
}

async fn serve(io: DuplexStream, table_size: u32, calls: Vec<Call>) {
    let mut builder = h2::server::Builder::new();
    builder
        .header_table_size(table_size)
        .initial_window_size(1 << 24)
        .initial_connection_window_size(1 << 24);
    let mut connection = builder.handshake::<_, Bytes>(io).await.unwrap();
    let mut calls = calls.into_iter();
    let mut requests = Vec::new();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        requests.push(request);
        let call = calls.next().unwrap();
        let Some(status) = call.status else {
            respond.send_reset(h2::Reason::REFUSED_STREAM);
            continue;
        };
        let mut response = Response::builder().status(status).body(()).unwrap();
        *response.headers_mut() = header_map(&call.response_fields);
        let is_bare = call.response_body == 0 && call.grpc_status.is_none();
        let mut body = respond.send_response(response, is_bare).unwrap();
        if call.response_body > 0 {
            body.send_data(
                vec![0; call.response_body].into(),
                call.grpc_status.is_none(),
            )
            .unwrap();
        }
        if let Some(status) = call.grpc_status {
            let mut trailers = header_map(&call.request_fields);
            trailers.insert("grpc-status", u16::from(status).into());
            body.send_trailers(trailers).unwrap();
        }
    }
}

/// Makes the calls, `batch` at a time, and returns what the client saw and what crossed the wire.
async fn make_calls(
    calls: Vec<Call>,
    [server_table, client_table]: [u32; 2],
    batch: usize,
) -> (Vec<String>, Wire) {
    let wire = Wire::default();
    let (client, client_far) = duplex(1 << 22);
    let (server, server_far) = duplex(1 << 22);
    let (from_client, to_client) = split(client_far);
    let (from_server, to_server) = split(server_far);
    tokio::spawn(tap(Side::Client, from_client, to_server, wire.clone()));
    tokio::spawn(tap(Side::Server, from_server, to_client, wire.clone()));
    tokio::spawn(serve(server, server_table, calls.clone()));

    let mut builder = h2::client::Builder::new();
    builder
        .header_table_size(client_table)
        .initial_window_size(1 << 24)
        .initial_connection_window_size(1 << 24);
    let (mut sender, connection) = builder.handshake::<_, Bytes>(client).await.unwrap();
    tokio::spawn(connection);
    let mut seen = Vec::new();
    for calls in calls.chunks(batch) {
        let mut responses = Vec::new();
        for call in calls {
            let uri = format!("http://test{}?secret", call.path);
            let mut request = Request::builder()
                .method(call.method)
                .uri(uri)
                .body(())
                .unwrap();
            *request.headers_mut() = header_map(&call.request_fields);
            sender = sender.ready().await.unwrap();
            let (response, mut body) = sender
                .send_request(request, call.request_body == 0)
                .unwrap();
            if call.request_body > 0 {
                body.send_data(vec![0; call.request_body].into(), true)
                    .unwrap();
            }
            responses.push((format!("{} {}", call.method, call.path), response));
        }
        for (line, response) in responses {
            let Ok(mut response) = response.await else {
                seen.push(format!("{line} 0"));
                continue;
            };
            while response.body_mut().data().await.is_some() {}
            let trailers = response.body_mut().trailers().await.unwrap();
            let grpc =
                trailers.map(|fields| format!(" {}", fields["grpc-status"].to_str().unwrap()));
            seen.push(format!(
                "{line} {}{}",
                response.status().as_u16(),
                grpc.unwrap_or_default()
            ));
        }
    }
    (seen, wire)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..seeded() })]

    #[test]
    fn the_observer_sees_what_h2_saw(
        calls in vec(call(), 1..30),
        tables in [select(&[0, 100, 4096, 65_536][..]), select(&[0, 100, 4096, 65_536][..])],
        batch in 1..8_usize,
        seed: u64,
    ) {
        let (mut expected, wire) = block_on(make_calls(calls, tables, batch));
        let mut probe = Probe::new(PortHandling::Sniff);
        let rng = &mut fastrand::Rng::with_seed(seed);
        for (from, bytes) in wire.lock().unwrap().iter() {
            probe.feed_split(*from, bytes, rng);
        }
        let mut observed = probe.exchanges();
        observed.sort();
        expected.sort();
        prop_assert_eq!(observed, expected);
        prop_assert_eq!((probe.handling(), probe.fault()), (Handling::H2c, None));
    }
}
