//! Each limit of the readers admits its own value and stops one past it, however the bytes are split.

use portwise::{
    model::{Fault, Handling, Limits, PortHandling, Side},
    wire::http2::PREFACE,
};

use crate::support::Probe;

const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";

fn small() -> Limits {
    Limits {
        head_size: 1000,
        head_fields: 40,
        chunk_line_size: 50,
        trailer_size: 60,
        hpack_table_size: 4096,
        observed_streams: 3,
        ..Limits::default()
    }
}

/// The fault for `bytes`, which is the same on both kinds of port and for any size of piece.
fn fault(bytes: &str) -> Option<Fault> {
    let mut faults = Vec::new();
    for (port, size) in [PortHandling::Http1, PortHandling::Sniff]
        .into_iter()
        .flat_map(|port| [(port, 1), (port, 7), (port, 5000)])
    {
        let mut probe = Probe::with_limits(port, small());
        bytes
            .as_bytes()
            .chunks(size)
            .for_each(|piece| probe.feed(Side::Client, piece));
        let is_refused = probe.inspector.refusal().is_some();
        assert_eq!(
            is_refused,
            probe.fault().is_some() && port == PortHandling::Http1
        );
        faults.push(probe.fault());
    }
    faults.dedup();
    assert_eq!(faults.len(), 1, "{faults:?}");
    faults[0]
}

fn headers(stream: u32, flags: u8, block: &[u8]) -> Vec<u8> {
    [
        &(block.len() as u32).to_be_bytes()[1..],
        &[1, flags],
        &stream.to_be_bytes(),
        block,
    ]
    .concat()
}

fn http2() -> Probe {
    let mut probe = Probe::with_limits(PortHandling::H2c, small());
    probe.feed(Side::Client, &[PREFACE, SETTINGS].concat());
    probe.feed(Side::Server, SETTINGS);
    probe
}

#[test]
fn http1_limits_are_exact() {
    const CHUNKED: &str = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    type Make = fn(usize) -> String;
    let cases: [(Make, usize, Fault); 4] = [
        (
            |n| format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(n - 23)),
            1000,
            Fault::HeadSize,
        ),
        (
            |n| format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(n)),
            40,
            Fault::HeadFields,
        ),
        (
            |n| format!("{CHUNKED}1\r\na\r\n1;{}\r\n", "x".repeat(n - 4)),
            50,
            Fault::ChunkLineSize,
        ),
        (
            |n| format!("{CHUNKED}0\r\nA: b\r\nA: {}\r\n\r\n", "x".repeat(n - 13)),
            60,
            Fault::TrailerSize,
        ),
    ];
    for (make, limit, past) in cases {
        assert_eq!(
            (fault(&make(limit)), fault(&make(limit + 1))),
            (None, Some(past))
        );
    }
}

/// At a quarter of a million bytes, parsing again at each byte would take minutes.
#[test]
fn the_largest_head_can_come_one_byte_at_a_time() {
    let fields = format!("A: {}\r\n", "b".repeat(200)).repeat(1000);
    let mut probe = Probe::new(PortHandling::Http1);
    let request = format!("GET /{} HTTP/1.1\r\n{fields}\r\n", "a".repeat(50_000));
    request
        .bytes()
        .for_each(|byte| probe.feed(Side::Client, &[byte]));
    format!("HTTP/1.1 204 X\r\n{fields}\r\n")
        .bytes()
        .for_each(|byte| probe.feed(Side::Server, &[byte]));
    assert_eq!(probe.exchanges(), [format!("GET /{} 204", "a".repeat(511))]);
}

#[test]
fn deep_pipelining_waits_on_a_declared_port_and_ends_observation_on_a_sniffed_one() {
    let requests = "GET / HTTP/1.1\r\n\r\n".repeat(4);
    let mut sniffed = Probe::with_limits(PortHandling::Sniff, small());
    sniffed.feed(Side::Client, requests.as_bytes());
    assert_eq!(
        (sniffed.handling(), sniffed.fault()),
        (Handling::Opaque, Some(Fault::Streams))
    );

    let mut declared = Probe::with_limits(PortHandling::Http1, small());
    declared.feed(Side::Client, requests.as_bytes());
    for accepts in [false, false, true] {
        assert_eq!(declared.inspector.accepts(Side::Client, &small()), accepts);
        declared.feed(Side::Server, b"HTTP/1.1 204 X\r\n\r\n");
    }
}

#[test]
fn streams_past_the_limit_go_uncounted_and_the_rest_do_not() {
    let mut probe = http2();
    [1, 3, 5, 7]
        .iter()
        .for_each(|id| probe.feed(Side::Client, &headers(*id, 5, b"\x82\x84")));
    [1, 3, 5, 7]
        .iter()
        .for_each(|id| probe.feed(Side::Server, &headers(*id, 5, b"\x88")));
    probe.feed(Side::Client, &headers(9, 5, b"\x83\x84"));
    probe.feed(Side::Server, &headers(9, 5, b"\x8d"));
    assert_eq!(
        probe.exchanges(),
        ["GET / 200", "GET / 200", "GET / 200", "POST / 404"]
    );
    assert_eq!(
        (probe.handling(), probe.fault()),
        (Handling::H2c, Some(Fault::Streams))
    );
}

#[test]
fn a_large_hpack_table_matters_only_when_its_far_end_is_used() {
    let mut probe = http2();
    // A table of 64 KiB, then 200 entries, more than 4 KiB holds.
    probe.feed(
        Side::Client,
        &headers(
            1,
            5,
            &[&b"\x3f\xe1\xff\x03"[..], &b"\x44\x01/".repeat(200)].concat(),
        ),
    );
    probe.feed(Side::Client, &headers(3, 5, b"\x82\xbe"));
    assert_eq!(probe.fault(), None);
    probe.feed(Side::Client, &headers(5, 5, b"\x82\xff\x7f"));
    assert_eq!(
        (probe.handling(), probe.fault()),
        (Handling::Opaque, Some(Fault::HpackTable))
    );
}

#[test]
fn an_endless_header_block_ends_observation() {
    let mut probe = http2();
    probe.feed(Side::Client, &headers(1, 0, &[0x82; 1000]));
    assert_eq!(probe.fault(), None);
    probe.feed(Side::Client, b"\0\0\x01\x09\0\0\0\0\x01");
    assert_eq!(
        (probe.fault(), probe.inspector.refusal()),
        (Some(Fault::HeadSize), None)
    );
}
