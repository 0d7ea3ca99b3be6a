//! Targets that are no URI, never-indexed fields, extended CONNECT, and the record of a refusal.

use super::{
    hpack::{NEVER_INDEXED, NEWEST, WITH_INDEXING, indexed, line, literal, named_by, plain},
    rig::{Link, Rig, both_ways},
    wire::*,
};
use crate::{
    h2c::raw::{self, Raw, field},
    harness::eventually,
    routes::route,
};

#[test]
fn an_authority_or_a_path_that_is_no_uri_reaches_the_server_as_it_was_sent() {
    let link = Link::start();
    let authority = b"outbound|9000||authz.shop.svc.cluster.local";
    let mut huffman = Vec::new();
    httlib_huffman::encode(authority, &mut huffman).unwrap();
    let coded = [&[0x01, 0x80 | huffman.len() as u8][..], &huffman].concat();
    let long_path = [&b"/a b#"[..], &[b'c'; 40_000]].concat();
    for (authority_field, path) in [
        (
            literal(WITH_INDEXING, ":authority", authority),
            &b"/<\xff>"[..],
        ),
        (indexed(NEWEST), b"/plain"),
        (coded, &long_path),
        (indexed(NEWEST), b"/with#fragment"),
    ] {
        let block = [&GET[..2], &authority_field, &plain(":path", path)].concat();
        let call = link.call(END_STREAM, &block);
        let head = &link.server.whole(call.at_server).heads[0];
        assert!(head.has(&line(":authority", authority)) && head.has(&line(":path", path)));
        assert_eq!(head.lines.len(), 4);
        link.answer(call);
    }
}

#[test]
fn a_route_sees_the_authority_whatever_its_form_and_not_the_host_field() {
    let rule = "{matches: [{headers: [{name: Host, value: 'a|b'}]}], backendRefs: [{name: web, port: 80}]}";
    let rig = Rig::with(&route("host", rule), "");
    let client = rig.client(&[]);
    let request = |authority, host| {
        let block = [
            &GET[..3],
            &plain(":authority", authority),
            &plain("host", host),
        ]
        .concat();
        client.request(END_STREAM, &block)
    };
    assert!(client.head(request("other", "a|b")).has(":status: 404"));
    request("a|b", "other");
    let server = rig.server(&[]);
    assert!(server.head(server.accept()).has(":authority: a|b"));
}

#[test]
fn a_field_that_is_never_to_be_indexed_stays_so_in_heads_and_trailers_both_ways() {
    const COOKIE: usize = 32;
    both_ways(|direction| {
        let link = Link::start();
        let flow = link.begin(direction, &literal(NEVER_INDEXED, "x-token", "secret"));
        let trailers = named_by(NEVER_INDEXED, COOKIE, "a=b");
        flow.sender
            .send_headers(flow.sent_on, END_STREAM, &trailers);
        let heads = flow.receiver.whole(flow.received_on).heads;
        assert_eq!(heads[0].never_indexed, ["x-token: secret"]);
        assert_eq!(heads[1].never_indexed, ["cookie: a=b"]);
    });
}

#[test]
fn a_path_that_is_never_to_be_indexed_stays_so() {
    const PATH: usize = 4;
    let link = Link::start();
    let block = [
        b"\x82\x86\x01\x01x",
        &named_by(NEVER_INDEXED, PATH, "/key")[..],
    ]
    .concat();
    let head = link.server.head(link.call(END_STREAM, &block).at_server);
    assert!(head.never_indexed.contains(&line(":path", "/key")));
}

#[test]
fn extended_connect_is_offered_if_the_server_offers_it() {
    let link = Link::start();
    assert!(
        !link
            .client
            .look(|ledger| ledger.proxy_settings.has_extended_connect)
    );

    let client = link.rig.client(&[]);
    let server = link.rig.server(&[(ENABLE_CONNECT_PROTOCOL, 1)]);
    client.wait("the offer", |ledger| {
        ledger.proxy_settings.has_extended_connect
    });
    let block = [
        &plain(":method", "CONNECT"),
        &GET[1..],
        &plain(":protocol", "websocket"),
    ]
    .concat();
    let (stream, request) = (client.request(0, &block), server.accept());
    assert!(server.head(request).has(":protocol: websocket"));
    server.send_headers(request, 0, OK);
    client.head(stream);
    client.send(DATA, END_STREAM, stream, b"frame");
    assert_eq!(server.whole(request).body, b"frame");
}

#[test]
fn empty_data_frames_end_no_connection() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let mut server = Raw::server(&listener, &[]);
    client.send_headers(1, 0, GET);
    server.expect(HEADERS);
    server.send_headers(1, 0, OK);
    client.expect(HEADERS);
    for sender in [&mut client, &mut server] {
        (0..500).for_each(|_| sender.send(DATA, 0, 1, b""));
        sender.send(DATA, END_STREAM, 1, b"end");
    }
    assert_eq!(server.body(), b"end");
    assert_eq!(client.body(), b"end");
}

#[test]
fn what_is_refused_is_counted_and_noted_and_harms_no_other_stream() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let mut server = Raw::server(&listener, &[]);
    let address = client.0.local_addr().unwrap();
    let expect_fault = |fault: &str, count| {
        let labels = format!("fault=\"{fault}\"");
        eventually(fault, || {
            (proxy.metric("faults_total", &labels) == count).then_some(())
        });
        let record = proxy.record(address);
        assert_eq!(record["fault"], fault);
        assert!(record["notes"].to_string().contains("is malformed"));
    };
    client.send_headers(
        1,
        END_STREAM,
        &[GET, &field(0, "connection", b"close")].concat(),
    );
    client.expect(RST_STREAM);
    let smuggler = [&b"\x82\x86\x84"[..], &field(0, ":authority", b"a\r\nb")].concat();
    client.send_headers(3, END_STREAM, &smuggler);
    client.expect(RST_STREAM);
    expect_fault("bad-http2-request", 2.);

    client.send_headers(5, END_STREAM, GET);
    let stream = server.expect(HEADERS).stream;
    server.send_headers(
        stream,
        END_STREAM,
        &[OK, &field(0, "connection", b"close")].concat(),
    );
    assert_eq!(client.expect(RST_STREAM).stream, 5);
    expect_fault("bad-http2-response", 1.);

    client.send_headers(7, END_STREAM, GET);
    let mut frames = std::iter::from_fn(|| server.next());
    let stream = frames.find(|frame| frame.kind == HEADERS).unwrap().stream;
    server.send_headers(stream, END_STREAM, OK);
    assert_eq!(client.expect(HEADERS).stream, 7);
}
