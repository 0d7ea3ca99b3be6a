//! What the h2 crate alone would lose or refuse of a request.

use super::raw::{
    self, DATA, END_STREAM, GET, HEADERS, OK, RST_STREAM, Raw, SETTINGS, field, string,
};
use crate::{
    harness::{Proxy, backend, eventually, slice},
    routes::route,
    web::service,
};

const INDEXED: u8 = 0x40;
const NEVER_INDEXED: u8 = 0x10;
const ENABLE_CONNECT_PROTOCOL: u16 = 8;

fn contains(block: &[u8], part: &[u8]) -> bool {
    block.windows(part.len()).any(|window| window == part)
}

#[test]
fn an_authority_or_a_path_that_is_no_uri_reaches_the_server_as_it_was_sent() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let mut server = Raw::server(&listener, &[]);
    let authority = b"outbound|9000||authz.shop.svc.cluster.local";
    let mut huffman = Vec::new();
    httlib_huffman::encode(authority, &mut huffman).unwrap();
    let long_path = [&b"/a b#"[..], &[b'c'; 40_000]].concat();
    let method_and_scheme = b"\x83\x86";
    for (stream, authority_field, path) in [
        (1, field(INDEXED, ":authority", authority), &b"/<\xff>"[..]),
        (3, vec![0xbe], b"/plain"),
        (
            5,
            [&[0x01, 0x80 | huffman.len() as u8][..], &huffman].concat(),
            &long_path,
        ),
        (7, vec![0xbe], b"/with#fragment"),
    ] {
        let block = [
            &method_and_scheme[..],
            &authority_field,
            &field(0, ":path", path),
        ]
        .concat();
        client.send_headers(stream, END_STREAM, &block);
        let expected = [
            &b"\x83\x06\x04http\x01"[..],
            &string(authority),
            b"\x04",
            &string(path),
        ]
        .concat();
        let request = server.expect(HEADERS);
        assert!(
            request.payload == expected,
            "{}",
            request.payload.escape_ascii()
        );
        assert_eq!(request.flags & END_STREAM, END_STREAM);
        server.send_headers(request.stream, END_STREAM, OK);
        assert_eq!(client.expect(HEADERS).stream, stream);
    }
}

#[test]
fn a_route_sees_the_authority_whatever_its_form_and_not_the_host_field() {
    let (listener, address) = backend();
    let rule = "{matches: [{headers: [{name: Host, value: 'a|b'}]}], backendRefs: [{name: web, port: 80}]}";
    let manifest =
        service("web", "grpc", "") + &slice("web", address.port(), "grpc") + &route("host", rule);
    let proxy = Proxy::with_manifest(&manifest, &["web:80"], "");
    let mut client = Raw::client(&proxy, &[]);
    let request = |authority, host| {
        [
            b"\x82\x86\x84".to_vec(),
            field(0, ":authority", authority),
            field(0, "host", host),
        ]
        .concat()
    };
    client.send_headers(1, END_STREAM, &request(b"other", b"a|b"));
    assert_eq!(client.expect(HEADERS).payload[0], 0x8d, "a 404");
    client.send_headers(3, END_STREAM, &request(b"a|b", b"other"));
    let mut server = Raw::server(&listener, &[]);
    assert!(contains(&server.expect(HEADERS).payload, b"a|b"));
}

#[test]
fn a_field_that_is_never_to_be_indexed_stays_so_in_heads_and_trailers_both_ways() {
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let mut server = Raw::server(&listener, &[]);
    let secret = |name| field(NEVER_INDEXED, name, b"secret");
    client.send_headers(1, 0, &[GET, &secret("x-token")].concat());
    client.send_headers(1, END_STREAM, &[&b"\x1f\x11"[..], &string(b"a=b")].concat());
    // `:method`, `:scheme`, `:authority: x` and `:path` take six bytes.
    assert_eq!(server.expect(HEADERS).payload[6], NEVER_INDEXED);
    assert_eq!(
        server.expect(HEADERS).payload[..2],
        *b"\x1f\x11",
        "a cookie"
    );
    server.send_headers(1, 0, &[OK, &secret("x-session")].concat());
    server.send_headers(1, END_STREAM, &secret("x-sum"));
    assert_eq!(client.expect(HEADERS).payload[..2], [OK[0], NEVER_INDEXED]);
    assert_eq!(client.expect(HEADERS).payload[0], NEVER_INDEXED);

    client.send_headers(
        3,
        END_STREAM,
        &[&b"\x82\x86\x01\x01x\x14"[..], &string(b"/key")].concat(),
    );
    assert!(contains(&server.expect(HEADERS).payload, b"\x14\x04/key"));
}

#[test]
fn extended_connect_is_offered_if_the_server_offers_it() {
    let offer = [
        &ENABLE_CONNECT_PROTOCOL.to_be_bytes()[..],
        &1u32.to_be_bytes(),
    ]
    .concat();
    let is_offer = |frame: &raw::Frame| frame.kind == SETTINGS && contains(&frame.payload, &offer);
    let (proxy, listener) = raw::start();
    let mut client = Raw::client(&proxy, &[]);
    let _server = Raw::server(&listener, &[]);
    assert!(!client.sync().iter().any(is_offer));

    let mut client = Raw::client(&proxy, &[]);
    let mut server = Raw::server(&listener, &[(ENABLE_CONNECT_PROTOCOL, 1)]);
    while !is_offer(&client.next().unwrap()) {}
    let method = field(0, ":method", b"CONNECT");
    client.send_headers(
        1,
        0,
        &[&method, &GET[1..], &field(0, ":protocol", b"websocket")].concat(),
    );
    let mut protocol = Vec::new();
    httlib_huffman::encode(b"websocket", &mut protocol).unwrap();
    assert!(contains(&server.expect(HEADERS).payload, &protocol));
    server.send_headers(1, 0, OK);
    client.expect(HEADERS);
    client.send(DATA, END_STREAM, 1, b"frame");
    assert_eq!(server.body(), b"frame");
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
    server.expect(RST_STREAM);
    let stream = server.expect(HEADERS).stream;
    server.send_headers(stream, END_STREAM, OK);
    assert_eq!(client.expect(HEADERS).stream, 7);
}
