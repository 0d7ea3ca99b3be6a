//! The sniffer and the naming, on recorded and on generated openings.

use portwise::{
    model::{Handling, Limits, PortHandling, Side},
    wire::sniff::{SniffVerdict, Sniffer},
};
use proptest::{collection::vec, prelude::*};

use crate::{
    openings::{self, Opening},
    support::{Probe, seeded},
};

fn sniffer() -> Sniffer {
    Sniffer::new(Limits::default().head_size)
}

/// The opening's chunks, with the one at `index` cut in two at `at`.
fn cut(opening: &Opening, index: usize, at: usize) -> impl Iterator<Item = (Side, &[u8])> {
    opening
        .chunks
        .iter()
        .enumerate()
        .flat_map(move |(position, chunk)| {
            let (first, second) = chunk.bytes.split_at(if position == index { at } else { 0 });
            [(chunk.from, first), (chunk.from, second)]
        })
}

#[test]
fn every_opening_gets_one_verdict_at_every_split_point() {
    for opening in openings::all() {
        let expected = match opening.expected() {
            Handling::Undecided => SniffVerdict::Undecided,
            Handling::Opaque => SniffVerdict::Opaque,
            Handling::Http1 | Handling::Websocket => SniffVerdict::Http1,
            Handling::H2c => SniffVerdict::H2c,
        };
        for (index, chunk) in opening.chunks.iter().enumerate() {
            for at in 0..chunk.bytes.len() {
                let mut sniffer = sniffer();
                let verdict = cut(&opening, index, at)
                    .map(|(from, bytes)| sniffer.feed(from, bytes))
                    .last();
                assert_eq!(
                    verdict,
                    Some(expected),
                    "{} cut in chunk {index} at {at}",
                    opening.id
                );
            }
        }
    }
}

#[test]
fn no_opening_gets_a_wrong_name_or_handling_however_it_is_split() {
    for opening in openings::all() {
        for (index, chunk) in opening.chunks.iter().enumerate() {
            for at in 0..chunk.bytes.len().min(300) {
                let mut probe = Probe::new(PortHandling::Sniff);
                cut(&opening, index, at).for_each(|(from, bytes)| probe.feed(from, bytes));
                if opening.client_closes {
                    probe.with(|inspector, cx| inspector.closed(Side::Client, cx));
                }
                let place = format!("{} cut in chunk {index} at {at}", opening.id);
                assert_eq!(probe.handling(), opening.expected(), "{place}");
                match probe.observed() {
                    Some(name) => assert_eq!(name.into_str(), opening.name(), "{place}"),
                    None => assert!(!opening.must_be_named(), "{place} has no name"),
                }
            }
        }
    }
}

#[test]
fn the_verdict_comes_at_the_first_byte_that_settles_it() {
    for (bytes, verdict) in [
        (&b"\0"[..], SniffVerdict::Opaque),
        (b"GET /key\r", SniffVerdict::Opaque),
        (b"OPTIONS * R", SniffVerdict::Opaque),
        (b"CONNECT\n", SniffVerdict::Opaque),
        (b"GET / HTTP/1.2", SniffVerdict::Opaque),
        (b"GET / HTTP/1.1 ", SniffVerdict::Opaque),
        (b"GET / h", SniffVerdict::Opaque),
        (b"PRI * HTTP/2.0\r\n\r\nX", SniffVerdict::Opaque),
        (b"\r\nPRI * HTTP/2", SniffVerdict::Opaque),
        (b"\r\n\nx / HTTP/1.0\n", SniffVerdict::Http1),
        (b"PRI * HTTP/1.1\r\n", SniffVerdict::Http1),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", SniffVerdict::H2c),
    ] {
        let (last, before) = bytes.split_last().unwrap();
        let mut sniffer = sniffer();
        assert_eq!(
            sniffer.feed(Side::Client, before),
            SniffVerdict::Undecided,
            "{}",
            bytes.escape_ascii()
        );
        assert_eq!(
            sniffer.feed(Side::Client, &[*last]),
            verdict,
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn a_server_that_has_spoken_rules_out_http1_but_not_h2c() {
    let mut sniffer = sniffer();
    assert_eq!(
        sniffer.feed(Side::Server, b"\0\0\0\x04\0\0\0\0\0"),
        SniffVerdict::Undecided
    );
    assert_eq!(
        sniffer.clone().feed(Side::Client, b"GET / HTTP/1.1\r\n"),
        SniffVerdict::Opaque
    );
    assert_eq!(
        sniffer.feed(Side::Client, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        SniffVerdict::H2c
    );
}

#[test]
fn a_request_line_may_fill_the_head_limit_and_no_more() {
    let line = |length: usize| format!("GET /{} HTTP/1.1\r\n", "a".repeat(length - 16));
    assert_eq!(
        Sniffer::new(100).feed(Side::Client, line(100).as_bytes()),
        SniffVerdict::Http1
    );
    assert_eq!(
        Sniffer::new(100).feed(Side::Client, line(101).as_bytes()),
        SniffVerdict::Opaque
    );
}

/// Bytes that an application chooses, with a liking for ones that look like HTTP.
fn bait() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        vec(any::<u8>(), 0..200),
        Just(b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        Just(b" / HTTP/1.1\r\n\r\n".to_vec()),
        Just(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec()),
    ]
}

/// Any size at all, and often one that spells the start of a request.
fn size() -> impl Strategy<Value = [u8; 4]> {
    let words = vec![*b"GET ", *b"POST", *b"PRI ", *b"\r\n\r\n", *b"A / "];
    prop_oneof![
        (0..i32::MAX).prop_map(i32::to_be_bytes),
        proptest::sample::select(words)
    ]
}

prop_compose! {
    fn kafka_frame()(size in size(), key in 0..256_u16, version in 0..32_u16, correlation: u32, id in bait(), body in bait()) -> Vec<u8> {
        let id_length = (id.len() as u16).to_be_bytes();
        [&size[..], &key.to_be_bytes(), &version.to_be_bytes(), &correlation.to_be_bytes(), &id_length, &id, &body].concat()
    }
}

fn zookeeper_frame() -> impl Strategy<Value = Vec<u8>> {
    let start = prop_oneof![
        // A ConnectRequest, a quorum packet, an election hello, and the older hello of a server id.
        size().prop_map(|size| [size, [0; 4]].concat()),
        (1..32_i32).prop_map(|kind| kind.to_be_bytes().to_vec()),
        (-65536..=-65535_i64).prop_map(|version| version.to_be_bytes().to_vec()),
        (0..1_i64 << 32).prop_map(|id| id.to_be_bytes().to_vec()),
        "(ruok|srvr|stat|mntr|conf|isro)\r?\n".prop_map(String::into_bytes),
    ];
    (start, bait()).prop_map(|(start, rest)| [start, rest].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..seeded() })]

    #[test]
    fn no_kafka_or_zookeeper_frame_is_http(frame in prop_oneof![kafka_frame(), zookeeper_frame()], seed: u64) {
        let mut probe = Probe::new(PortHandling::Sniff);
        probe.feed_split(Side::Client, &frame, &mut fastrand::Rng::with_seed(seed));
        prop_assert_eq!(probe.handling(), Handling::Opaque);
        prop_assert_eq!(sniffer().feed(Side::Client, &frame), SniffVerdict::Opaque);
    }
}

#[test]
fn kafka_and_tls_openings_give_their_details_however_they_are_split() {
    let mut details = std::collections::HashMap::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for opening in openings::all()
        .into_iter()
        .filter(|opening| ["kafka", "tls"].contains(&opening.name()))
    {
        for port in [
            PortHandling::Sniff,
            PortHandling::Opaque,
            PortHandling::Http1,
        ]
        .repeat(10)
        {
            let mut probe = Probe::new(port);
            probe.feed_split(Side::Client, &opening.chunks[0].bytes, &mut rng);
            let detail = probe
                .detail()
                .unwrap_or_else(|| panic!("{} has no detail", opening.id));
            assert_eq!(
                *details.entry(opening.id.clone()).or_insert(detail.clone()),
                detail
            );
        }
    }
    for (id, detail) in [
        (
            "kafka-kafkajs-produce-first",
            r#"Produce v7, client id "kafkajs""#,
        ),
        ("kafka-kafkajs-null-client-id", "ApiVersions v2"),
        (
            "kafka-python2-sasl-plain",
            r#"SaslHandshake v0, client id "kafka-python-producer-1""#,
        ),
        ("tls-12-curl", r#"SNI "example.test", ALPN "h2,http/1.1""#),
    ] {
        assert_eq!(details[id], detail);
    }
}

#[test]
fn a_look_alike_gets_no_name() {
    for (client, server) in [
        (&b"get key\r\n"[..], &b""[..]),
        (b"GET key\r\n", b"ERROR\r\n"),
        (b"USER a\r\n", b"+OK\r\n"),
        (b"LHLO a\r\n", b"220 SMTP LMTP ready\r\n"),
        (b"CONNECT\n", b""),
        // An SMPP bind, and a frame of length, type and id.
        (b"\0\0\0\x28\0\0\0\x02\0\0\0\0\0\0\0\x01user\0", b""),
        (b"\0\0\0\x14\0\0\0\x01\0\0\0\x07\0\0\0\0\0\0", b""),
        (b"[1,\"a\",2,3]", b""),
        (b"\0\0\0\x04ping", b""),
    ] {
        let mut probe = Probe::new(PortHandling::Sniff);
        probe.feed(Side::Client, client);
        probe.feed(Side::Server, server);
        assert_eq!(probe.observed(), None, "{}", client.escape_ascii());
    }
}

/// These are written from each protocol's specification.
#[test]
fn the_first_message_of_each_further_protocol_gets_its_name() {
    let openings: [(&str, &[u8], &[u8]); 13] = [
        (
            "pulsar",
            b"",
            b"\0\0\0\x13\0\0\0\x0f\x08\x02\x12\x0b\x0a\x07Pulsar1\x20\x15",
        ),
        (
            "ajp",
            b"",
            b"\x12\x34\0\x40\x02\x02\0\x08HTTP/1.1\0\0\x01/\0",
        ),
        ("ajp", b"", b"\x12\x34\0\x01\x0a"),
        (
            "fastcgi",
            b"",
            b"\x01\x01\0\x01\0\x08\0\0\0\x01\0\0\0\0\0\0",
        ),
        (
            "ldap",
            b"",
            b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037",
        ),
        ("openwire", b"\0\0\x01\x52\x01ActiveMQ\0\0\0\x0c", b""),
        (
            "oracle-tns",
            b"",
            b"\0\xd4\0\0\x01\0\0\0\x01\x3e\x01\x2c\x0c\x41",
        ),
        (
            "cassandra-internode",
            b"",
            b"\xca\x55\x2d\xfa\x0c\x0a\x0c\x10",
        ),
        ("imap", b"* OK ready\r\n", b"A1 CAPABILITY\r\n"),
        ("pop3", b"+OK ready\r\n", b"CAPA\r\n"),
        (
            "xmpp",
            b"",
            b"<?xml version='1.0'?><stream:stream to='a' xmlns='jabber:client'>",
        ),
        ("rsync", b"@RSYNCD: 31.0\n", b""),
        ("git", b"", b"0022git-upload-pack /a.git\0host=a\0"),
    ];
    for (name, server, client) in openings {
        for size in [1, usize::MAX] {
            let mut probe = Probe::new(PortHandling::Sniff);
            for (from, bytes) in [(Side::Server, server), (Side::Client, client)] {
                for piece in bytes.chunks(size) {
                    probe.feed(from, piece);
                }
            }
            assert_eq!(
                probe.observed().map(|protocol| protocol.into_str()),
                Some(name)
            );
        }
    }
}
