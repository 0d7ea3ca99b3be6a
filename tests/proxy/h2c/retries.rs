//! Requests that a server has provably not processed, and those that it may have.

use bytes::Bytes;
use h2::Reason;
use hyper::HeaderMap;

use super::{
    World,
    raw::{self, DATA, END_STREAM, GET, HEADERS, OK, RST_STREAM, Raw},
    read_all, within,
};

#[test]
fn only_the_streams_that_a_goaway_disowns_are_sent_again() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let mut first = Raw::server(&listener, &[]);
    client.send_headers(1, END_STREAM, GET);
    first.expect(HEADERS);
    client.send_headers(3, 0, GET);
    client.send(DATA, 0, 3, b"begun, ");
    first.expect(HEADERS);
    first.expect(DATA);
    first.go_away(1, 0);

    let mut second = Raw::server(&listener, &[]);
    let stream = second.expect(HEADERS).stream;
    client.send(DATA, END_STREAM, 3, b"and ended");
    assert_eq!(second.body(), b"begun, and ended");
    second.send_headers(stream, END_STREAM, OK);
    assert_eq!(client.expect(HEADERS).stream, 3);

    drop(first);
    let reset = client.expect(RST_STREAM);
    assert_eq!((reset.stream, reset.payload[3]), (1, 2), "INTERNAL_ERROR");
    assert!(second.sync().iter().all(|frame| frame.kind != HEADERS));
}

#[test]
fn a_grpc_call_whose_connection_breaks_ends_with_a_status() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let mut server = Raw::server(&listener, &[]);
    client.send_headers(
        1,
        END_STREAM,
        &[GET, &raw::field(0, "content-type", b"application/grpc")].concat(),
    );
    server.expect(HEADERS);
    drop(server);
    assert_eq!(client.expect(HEADERS).flags & END_STREAM, END_STREAM);
    crate::harness::eventually("UNAVAILABLE", || {
        (proxy.metric("http_requests_total", r#"grpc_status="14""#) == 1.).then_some(())
    });
}

#[tokio::test]
async fn a_refused_stream_goes_to_another_endpoint_with_its_body_and_trailers() {
    let mut world = World::start(2).await;
    let body: Bytes = (0..1_000_000u32).map(|index| (index % 251) as u8).collect();
    let mut trailers = HeaderMap::new();
    trailers.insert("x-sum", 7.into());
    let (response, mut upload, mut refuser) = world.call(false).await;
    upload.send_data(body.clone(), false).unwrap();
    upload.send_trailers(trailers.clone()).unwrap();
    read_all(refuser.request.body_mut()).await.unwrap();
    refuser.respond.send_reset(Reason::REFUSED_STREAM);

    let mut again = within(world.calls.recv()).await.unwrap();
    assert_ne!(again.port, refuser.port);
    assert!(read_all(again.request.body_mut()).await.unwrap() == body);
    assert_eq!(
        within(again.request.body_mut().trailers()).await.unwrap(),
        Some(trailers)
    );
    again
        .respond
        .send_response(Default::default(), true)
        .unwrap();
    assert_eq!(within(response).await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_client_hears_of_a_refusal_past_the_limits_on_tries_and_on_size() {
    let mut world = World::start(1).await;
    let (response, _, mut call) = world.call(true).await;
    for _ in 0..3 {
        call.respond.send_reset(Reason::REFUSED_STREAM);
        call = within(world.calls.recv()).await.unwrap();
    }
    call.respond.send_reset(Reason::REFUSED_STREAM);
    assert_eq!(
        within(response).await.unwrap_err().reason(),
        Some(Reason::REFUSED_STREAM)
    );

    let (response, mut upload, mut call) = world.call(false).await;
    upload
        .send_data(vec![0; (1 << 20) + 1].into(), true)
        .unwrap();
    read_all(call.request.body_mut()).await.unwrap();
    call.respond.send_reset(Reason::REFUSED_STREAM);
    assert_eq!(
        within(response).await.unwrap_err().reason(),
        Some(Reason::REFUSED_STREAM)
    );
    assert!(world.calls.is_empty());
}
