//! Servers that break the protocol. That may cost a stream or an upstream, and nothing else.

use super::{
    hpack::{NEWEST, indexed, plain, size_update},
    peer::ScriptedPeer,
    rig::{Link, Rig, each_case},
    wire::*,
};
use crate::routes::route;

/// What a server does to the stream with this id.
type Fault = fn(&ScriptedPeer, u32);

/// A client with one stream to the server of `other`, and an upstream to `web`.
struct Scene {
    link: Link,
    sound_server: ScriptedPeer,
    bystander: u32,
}

impl Scene {
    fn start() -> Self {
        let rules = "{matches: [{path: {value: /other}}], backendRefs: [{name: other, port: 80}]}, \
                     {backendRefs: [{name: web, port: 80}]}";
        let rig = Rig::with(&route("r", rules), "");
        let client = rig.client(&[]);
        let to_other = [b"\x82\x86\x01\x01x", &plain(":path", "/other")[..]].concat();
        let bystander = client.request(END_STREAM, &to_other);
        let sound_server = rig.other_server();
        let first = client.request(END_STREAM, GET);
        let server = rig.server(&[]);
        server.send_headers(server.accept(), END_STREAM, OK);
        client.whole(first);
        let link = Link {
            client,
            server,
            rig,
        };
        link.settle();
        Self {
            link,
            sound_server,
            bystander,
        }
    }

    /// Checks that `fault` fails its own request, and spares the stream to the other server.
    fn commit(&self, fault: Fault) {
        let client = &self.link.client;
        let call = self.link.call(0, GET);
        fault(&self.link.server, call.at_server);
        let victim = client.outcome(call.at_client);
        assert!(!victim.has_ended, "the response looks whole");
        // The client would take one code for success, and the other as leave to retry.
        assert!(!matches!(victim.reset, Some(NO_ERROR | REFUSED_STREAM)));

        let stream = self.sound_server.accept();
        self.sound_server.send_headers(stream, END_STREAM, OK);
        assert!(client.head(self.bystander).has(":status: 200"));
        assert_eq!(client.look(|ledger| ledger.go_away), None);
    }
}

fn send_with_length(server: &ScriptedPeer, stream: u32, length: &str) {
    server.send_headers(stream, 0, &[OK, &plain("content-length", length)].concat());
}

#[test]
fn a_malformed_response_costs_only_its_stream() {
    let cases: [(&str, Fault); _] = [
        ("no status", |server, stream| {
            server.send_headers(stream, END_STREAM, &plain("a", "b"));
        }),
        ("a status that is no number", |server, stream| {
            server.send_headers(stream, END_STREAM, &plain(":status", "2xx"));
        }),
        ("a status of four digits", |server, stream| {
            server.send_headers(stream, END_STREAM, &plain(":status", "2000"));
        }),
        ("101", |server, stream| {
            server.send_headers(stream, 0, &plain(":status", "101"));
            server.send_headers(stream, END_STREAM, OK);
        }),
        ("an interim response that ends", |server, stream| {
            server.send_headers(stream, END_STREAM, &plain(":status", "103"));
        }),
        ("a body under its length", |server, stream| {
            send_with_length(server, stream, "5");
            server.send(DATA, END_STREAM, stream, b"four");
        }),
        ("a body over its length", |server, stream| {
            send_with_length(server, stream, "3");
            server.send(DATA, END_STREAM, stream, b"four");
        }),
        ("trailers before the length", |server, stream| {
            send_with_length(server, stream, "5");
            server.send_headers(stream, END_STREAM, &plain("a", "b"));
        }),
        ("a length that is no number", |server, stream| {
            send_with_length(server, stream, "four");
            server.send(DATA, END_STREAM, stream, b"four");
        }),
        ("trailers that do not end", |server, stream| {
            server.send_headers(stream, 0, OK);
            server.send_headers(stream, 0, &plain("a", "b"));
            server.end(stream);
        }),
        ("a status in trailers", |server, stream| {
            server.send_headers(stream, 0, OK);
            server.send_headers(stream, END_STREAM, OK);
        }),
    ];
    each_case(cases, |fault| {
        let scene = Scene::start();
        let neighbour = scene.link.call(END_STREAM, GET);
        scene.commit(fault);
        scene.link.answer(neighbour);
    });
}

#[test]
fn a_stream_error_costs_at_most_its_upstream() {
    let cases: [(&str, Fault); _] = [
        ("DATA before HEADERS", |server, stream| {
            server.send(DATA, END_STREAM, stream, b"early");
        }),
        ("DATA after an interim response", |server, stream| {
            server.send_headers(stream, 0, &plain(":status", "103"));
            server.send(DATA, END_STREAM, stream, b"early");
        }),
        ("a window that overflows", |server, stream| {
            server.grant(stream, MAX_WINDOW);
        }),
        ("an empty update", |server, stream| server.grant(stream, 0)),
        ("DATA past the window", |server, stream| {
            server.send_headers(stream, 0, OK);
            server.send_bytes(&frame(DATA, 0, stream, &[0; FRAME_SIZE]).repeat(20));
        }),
    ];
    each_case(cases, |fault| Scene::start().commit(fault));
}

#[test]
fn a_connection_error_costs_only_its_upstream() {
    let cases: [(&str, Fault); _] = [
        ("PUSH_PROMISE", |server, stream| {
            let promise = [&2u32.to_be_bytes(), GET].concat();
            server.send(PUSH_PROMISE, END_HEADERS, stream, &promise);
        }),
        ("a window that overflows", |server, _| {
            server.grant(0, MAX_WINDOW);
        }),
        ("an empty update", |server, _| server.grant(0, 0)),
        ("an initial window that is too wide", |server, _| {
            server.change_settings(&[(INITIAL_WINDOW_SIZE, MAX_WINDOW + 1)]);
        }),
        ("a frame size that is too small", |server, _| {
            server.change_settings(&[(MAX_FRAME_SIZE, 0)]);
        }),
        ("an index past the table", |server, stream| {
            server.send_headers(stream, END_STREAM, &[OK, &indexed(NEWEST)].concat());
        }),
        ("an index of zero", |server, stream| {
            server.send_headers(stream, END_STREAM, &[OK, &indexed(0)].concat());
        }),
        ("an endless integer", |server, stream| {
            server.send_headers(stream, END_STREAM, &[OK, &[0xff; 40]].concat());
        }),
        ("a string past its block", |server, stream| {
            server.send_headers(stream, END_STREAM, b"\x88\x00\x01a\x09b");
        }),
        ("EOS in a Huffman string", |server, stream| {
            server.send_headers(stream, END_STREAM, b"\x88\x00\x01a\x84\xff\xff\xff\xff");
        }),
        ("a size update inside a block", |server, stream| {
            server.send_headers(stream, END_STREAM, &[OK, &size_update(0)].concat());
        }),
        ("a size update past the setting", |server, stream| {
            server.send_headers(stream, END_STREAM, &[&size_update(1 << 24), OK].concat());
        }),
        ("a frame inside a block", |server, stream| {
            server.send(HEADERS, END_STREAM, stream, OK);
            server.grant(0, 1);
        }),
        ("CONTINUATION with no block", |server, stream| {
            server.send(CONTINUATION, END_HEADERS, stream, OK);
        }),
        ("HEADERS on an idle stream", |server, stream| {
            server.send_headers(stream + 100, END_STREAM, OK);
        }),
        ("HEADERS on an even stream", |server, _| {
            server.send_headers(2, END_STREAM, OK);
        }),
        ("DATA on stream 0", |server, _| {
            server.send(DATA, 0, 0, b"a")
        }),
        ("padding past its frame", |server, stream| {
            server.send_headers(stream, 0, OK);
            server.send(DATA, PADDED | END_STREAM, stream, b"\x09short");
        }),
        ("a short RST_STREAM", |server, stream| {
            server.send(RST_STREAM, 0, stream, &[0; 3]);
        }),
        ("a short GOAWAY", |server, _| {
            server.send(GOAWAY, 0, 0, &[0; 7]);
        }),
        ("HTTP/1", |server, _| {
            server.send_bytes(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }),
        ("a frame's header cut short", |server, stream| {
            server.send_bytes(&frame(HEADERS, END_HEADERS | END_STREAM, stream, OK)[..5]);
            server.half_close();
        }),
        ("a block cut short", |server, stream| {
            server.send(HEADERS, END_STREAM, stream, OK);
            server.half_close();
        }),
        ("DATA cut short", |server, stream| {
            server.send_headers(stream, 0, OK);
            server.send_bytes(&frame(DATA, END_STREAM, stream, &[0; 10_000])[..5_000]);
            server.half_close();
        }),
    ];
    each_case(cases, |fault| {
        let scene = Scene::start();
        scene.commit(fault);
        let Link { client, rig, .. } = &scene.link;
        scene.link.server.wait_for_close();
        let stream = client.request(END_STREAM, GET);
        let successor = rig.server(&[]);
        successor.send_headers(successor.accept(), END_STREAM, OK);
        assert!(client.head(stream).has(":status: 200"));
    });
}

#[test]
fn a_server_that_pauses_inside_a_frame_holds_up_no_stream_to_another() {
    let scene = Scene::start();
    let Link { client, server, .. } = &scene.link;
    let call = scene.link.call(END_STREAM, GET);
    server.send_headers(call.at_server, 0, OK);
    let data = frame(DATA, END_STREAM, call.at_server, &[7; 10_000]);
    server.send_bytes(&data[..5_000]);
    client.head(call.at_client);
    let stream = scene.sound_server.accept();
    scene.sound_server.send_headers(stream, END_STREAM, OK);
    client.whole(scene.bystander);
    server.send_bytes(&data[5_000..]);
    assert!(client.whole(call.at_client).body == [7; 10_000]);
}

#[test]
fn a_response_to_head_and_a_304_may_have_a_length_and_no_body() {
    let link = Link::start();
    let head = [&plain(":method", "HEAD"), &GET[1..]].concat();
    each_case(
        [("HEAD", (&head[..], "200")), ("304", (GET, "304"))],
        |(request, status)| {
            let call = link.call(END_STREAM, request);
            let response = [plain(":status", status), plain("content-length", "500")].concat();
            link.server
                .send_headers(call.at_server, END_STREAM, &response);
            let head = &link.client.whole(call.at_client).heads[0];
            assert_eq!(head.regular(), ["content-length: 500"]);
        },
    );
}

#[test]
fn a_goaway_with_an_error_fails_the_streams_that_it_owns_and_no_others() {
    let scene = Scene::start();
    scene.commit(|server, stream| {
        server.go_away(stream, INTERNAL_ERROR);
        server.half_close();
    });
}
