//! Ports that are declared as HTTP and carry something else.

use std::io::Write;

use portwise::model::{Handling, Side};

use crate::{
    harness::{GET, OK, Peer, Proxy, eventually, words},
    openings::{self, Opening},
    replay::replay,
};

const KAFKA: &[u8] = b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff";

fn foreign_openings() -> Vec<Opening> {
    openings::all()
        .into_iter()
        .filter(|it| it.handling == Handling::Opaque)
        .collect()
}

#[test]
fn every_other_protocol_is_refused_and_no_byte_crosses() {
    let proxy = Proxy::start(&["http"], "limits: {history: 3}");
    let all = foreign_openings();
    for opening in &all {
        let (mut pair, speaker) = (proxy.connect(0), opening.chunks[0].from);
        for chunk in opening
            .chunks
            .iter()
            .take_while(|chunk| chunk.from == speaker)
        {
            pair.ends[speaker].write_all(&chunk.bytes).unwrap();
        }
        if speaker == Side::Client {
            pair.ends.client.fin();
        }
        assert_eq!(pair.ends[speaker.other()].rest(), b"", "{}", opening.id);
        assert_eq!(pair.ends[speaker].rest(), b"", "{}", opening.id);
        assert_eq!(
            proxy.ending(pair.address),
            "proxy mismatch",
            "{}",
            opening.id
        );
        // Only the reply, which never comes, tells Redis's plain commands from memcached's, and
        // FTP's greeting from SMTP's.
        let needs_reply = ["redis", "memcached", "ftp"].contains(&opening.name())
            && opening.chunks[0].bytes[0].is_ascii_alphanumeric();
        if opening.must_be_named() && !needs_reply {
            proxy.record_when(pair.address, |record| record["observed"] == opening.name());
        }
    }
    let refused = || proxy.metric("mismatches_total", r#"action="refused""#) as usize;
    eventually("the count", || (refused() == all.len()).then_some(()));
    let kafka = all.iter().filter(|it| it.protocol == "kafka").count();
    assert_eq!(
        proxy.metric("mismatches_total", r#"declared="http1",observed="kafka""#) as usize,
        kafka
    );
}

#[test]
fn passthrough_relays_every_other_protocol_at_once() {
    let proxy = Proxy::start(&["http"], "onMismatch: passthrough\nlimits: {history: 3}");
    for opening in foreign_openings()
        .iter()
        .filter(|it| it.expected() == Handling::Opaque)
    {
        assert_eq!(replay(&proxy, opening), "opaque declared", "{}", opening.id);
    }
    assert!(proxy.metric("mismatches_total", r#"observed="tls",action="passthrough""#) > 0.);
}

#[test]
fn passthrough_still_refuses_ambiguous_http() {
    let proxy = Proxy::start(&["http"], "onMismatch: passthrough");
    let mut pair = proxy.connect(0);
    pair.ends
        .client
        .send(b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n");
    assert!(pair.ends.client.rest().starts_with(b"HTTP/1.1 400 "));
    assert_eq!(pair.ends.server.rest(), b"");
}

#[test]
fn the_record_and_the_log_say_what_was_declared_what_came_and_how_to_mend_it() {
    let proxy = Proxy::start(&["http", "kubernetes.io/h2c", "kubernetes.io/ws"], "");
    for listener in 0..3 {
        let mut pair = proxy.connect(listener);
        pair.ends.client.send(KAFKA);
        assert_eq!(pair.ends.client.rest(), b"");
        let record = proxy.record(pair.address);
        assert_eq!(
            (&record["mismatch"], &record["observed"]),
            (&true.into(), &"kafka".into())
        );
        let note = record["notes"][0].as_str().unwrap();
        let value = record["declarations"][0]["appProtocol"].to_string();
        for part in [
            &value,
            "carries kafka",
            &format!("appProtocol: tcp on this port of Service default/app{listener}"),
        ] {
            assert!(note.contains(part), "{note}");
        }
        proxy.logged(note);
    }
}

#[test]
fn a_word_that_never_becomes_a_request_line_is_a_mismatch_at_the_head_timeout() {
    let proxy = Proxy::start(&["http"], "timeouts: {head: 50ms}");
    let mut pair = proxy.connect(0);
    pair.ends.client.send(b"ruok");
    assert_eq!(
        (pair.ends.client.rest(), pair.ends.server.rest()),
        (vec![], vec![])
    );
    assert_eq!(
        words(&proxy.record(pair.address), &["closeCause", "observed"]),
        "mismatch zookeeper-4lw"
    );
}

#[test]
fn a_backend_that_does_not_answer_in_http_is_a_mismatch() {
    let proxy = Proxy::start(&["http"], "");
    let mut pair = proxy.connect(0);
    pair.ends.client.send(GET);
    pair.ends.server.expect(GET);
    pair.ends.server.send(b"\x0c\0\0\0\x0a8.4.0-demo\0");
    assert_eq!(pair.ends.client.rest(), b"");
    assert_eq!(
        words(&proxy.record(pair.address), &["closeCause", "observed"]),
        "mismatch mysql"
    );
}

#[test]
fn a_health_check_and_another_http_version_are_no_mismatch() {
    let proxy = Proxy::start(&["grpc"], "");
    let mut check = proxy.connect(0);
    check.ends.client.fin();
    assert_eq!(check.ends.server.rest(), b"");
    drop(check.ends);
    assert_eq!(proxy.ending(check.address), "client fin");

    let mut probe = proxy.connect(0);
    probe.exchange(GET, OK);
    assert_eq!(
        words(&proxy.record(probe.address), &["declared", "handling"]),
        "h2c http1"
    );
    assert_eq!(
        proxy.metric(
            "http_version_differences_total",
            r#"declared="h2c",used="http1""#
        ),
        1.
    );
    assert_eq!(proxy.metric("mismatches_total", ""), 0.);
}
