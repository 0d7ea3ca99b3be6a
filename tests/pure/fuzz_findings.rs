//! What the fuzzers have found.

use portwise::{
    model::{PortHandling, Side},
    wire::Refusal,
};

use crate::support::Probe;

#[test]
fn a_foreign_reply_that_begins_like_settings_is_a_mismatch_however_it_is_split() {
    for reply in [&b"\0\0<~"[..], b"\0\n\n\x01"] {
        for size in 1..=reply.len() {
            let mut probe = Probe::new(PortHandling::Http1);
            probe.feed(Side::Client, b"GET / HTTP/1.1\r\n\r\n");
            for piece in reply.chunks(size) {
                probe.feed(Side::Server, piece);
            }
            assert_eq!(probe.inspector.refusal(), Some(Refusal::Mismatch));
        }
    }
}

#[test]
fn a_proxy_line_that_ends_in_a_bare_line_feed_is_refused_however_it_is_split() {
    let line = b"PROXY TCP6 ::1 ::10 1 25125 \n\0";
    for read in [&line[..line.len() - 1], line] {
        assert!(portwise::wire::proxy_header::parse(read).is_err());
    }
}
