//! The recorded openings, through the running proxy.

use portwise::model::{Handling, Side};

use crate::{
    harness::{GET, OK, Peer, Proxy, words},
    openings::{self, Opening},
};

/// Checks that every byte arrives before the next is sent, and returns `HANDLING REASON`.
pub fn replay(proxy: &Proxy, opening: &Opening) -> String {
    let mut pair = proxy.connect(0);
    let last_from_client = opening
        .chunks
        .iter()
        .rposition(|chunk| chunk.from == Side::Client);
    for (index, chunk) in opening.chunks.iter().enumerate() {
        pair.ends[chunk.from].send(&chunk.bytes);
        pair.ends[chunk.from.other()].expect(&chunk.bytes);
        if opening.client_closes && Some(index) == last_from_client {
            pair.ends.client.fin();
            assert_eq!(pair.ends.server.rest(), b"", "{}", opening.id);
        }
    }
    let record = proxy.record(pair.address);
    match record["observed"].as_str() {
        Some(name) => assert_eq!(name, opening.name(), "{}", opening.id),
        None => assert!(!opening.must_be_named(), "{} has no name", opening.id),
    }
    words(&record, &["handling", "reason"])
}

#[test]
fn every_opening_arrives_intact_on_an_undeclared_port_and_gets_its_handling() {
    let proxy = Proxy::start(&["null"], "limits: {history: 3}");
    for opening in openings::all() {
        assert_eq!(
            replay(&proxy, &opening),
            format!("{} sniffed", opening.expected()),
            "{}",
            opening.id
        );
    }
}

#[test]
fn every_opening_stays_opaque_on_a_port_declared_tcp() {
    let proxy = Proxy::start(&["tcp"], "limits: {history: 3}");
    for opening in openings::all()
        .iter()
        .filter(|script| script.handling != Handling::Websocket)
    {
        assert_eq!(replay(&proxy, opening), "opaque declared", "{}", opening.id);
    }
}

#[test]
fn an_http_request_on_a_port_declared_tcp_is_named_but_not_handled_as_http() {
    let proxy = Proxy::start(&["tcp"], "");
    let mut pair = proxy.connect(0);
    pair.exchange(GET, OK);
    // On an HTTP port this would be refused.
    pair.exchange(
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        OK,
    );
    assert_eq!(
        words(
            &proxy.record(pair.address),
            &["handling", "reason", "observed"]
        ),
        "opaque declared http1"
    );
    assert_eq!(proxy.metric("http_requests_total", ""), 0.);
}
