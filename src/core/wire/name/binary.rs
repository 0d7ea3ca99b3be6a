//! Protocols that open with a binary header.
//!
//! Each test asks for enough bytes to tell its protocol from the look-alikes: a Postgres startup
//! message resembles Kafka's Metadata v0, and ZooKeeper's connect and quorum packets resemble
//! Produce v0.

use crate::core::model::{Protocol, Sides};

const PREFIXES: [(&[u8], Protocol); 9] = [
    (b"AMQP\x00", Protocol::Amqp),
    (b"AMQP\x02", Protocol::Amqp),
    (b"AMQP\x03", Protocol::Amqp),
    (b"JRMI\x00", Protocol::JavaRmi),
    (b"\r\n\r\n\0\r\nQUIT\n", Protocol::ProxyV2),
    (b"\xca\x55\x2d\xfa", Protocol::CassandraInternode),
    // CPing.
    (b"\x12\x34\0\x01\x0a", Protocol::Ajp),
    // SSLRequest and GSSENCRequest; CancelRequest.
    (b"\0\0\0\x08\x04\xd2\x16", Protocol::Postgres),
    (b"\0\0\0\x10\x04\xd2\x16\x2e", Protocol::Postgres),
];

pub fn name(seen: Sides<&[u8]>) -> Option<Protocol> {
    // Packet 0, handshake version 10, and a version string such as "8.4" or "11.8".
    if let [_, 0 | 1, 0, 0, 10, b'1'..=b'9', b'.' | b'0'..=b'9', ..] = seen.server {
        return Some(Protocol::Mysql);
    }
    // Both sides begin with their WireFormatInfo.
    let is_openwire =
        |bytes: &[u8]| matches!(bytes, [0, 0, _, _, 1, rest @ ..] if rest.starts_with(b"ActiveMQ"));
    if is_openwire(seen.client) || is_openwire(seen.server) {
        return Some(Protocol::Openwire);
    }
    let bytes = seen.client;
    if let Some((_, name)) = PREFIXES
        .iter()
        .find(|(prefix, _)| bytes.starts_with(prefix))
    {
        return Some(*name);
    }
    match bytes {
        // A handshake record that holds a ClientHello.
        [0x16, 3, 0..=4, _, _, 1, ..] => Some(Protocol::Tls),
        // A request's magic, an opcode, a short key, raw data, and a short body.
        [
            0x80,
            0..=0x24,
            0,
            key,
            extras @ 0..=20,
            0,
            _,
            _,
            0,
            0,
            high,
            low,
            ..,
        ] if u16::from_be_bytes([*high, *low]) >= u16::from(*key) + u16::from(*extras) => {
            Some(Protocol::Memcached)
        }
        // A version (those above 64 are DataStax's), flags, a stream, and an empty OPTIONS or a
        // STARTUP with a few options.
        [
            3..=6 | 0x41 | 0x42,
            0 | 0x10,
            0..=0x7f,
            _,
            5,
            0,
            0,
            0,
            0,
            ..,
        ]
        | [
            3..=6 | 0x41 | 0x42,
            0 | 0x10,
            0..=0x7f,
            _,
            1,
            0,
            0,
            _,
            _,
            0,
            1..=20,
            0,
            5..=30,
            b'A'..=b'Z',
            ..,
        ] => Some(Protocol::Cassandra),
        // A Forward Request, its method, and the HTTP version as a string.
        [
            0x12,
            0x34,
            _,
            _,
            2,
            _,
            0,
            6 | 8,
            b'H',
            b'T',
            b'T',
            b'P',
            b'/',
            ..,
        ] => Some(Protocol::Ajp),
        // BEGIN_REQUEST, with its eight bytes: a role, a flag and zeros.
        [1, 1, _, _, 0, 8, _, 0, 0, 1..=3, 0 | 1, 0, 0, 0, 0, 0, ..] => Some(Protocol::Fastcgi),
        // CONNECT with no checksums, a version from 300 on, and the lowest version that will do.
        [_, _, 0, 0, 1, _, 0, 0, 1, 0x2c..=0x5f, 1, 0x2c..=0x5f, ..] => Some(Protocol::OracleTns),
        // PRELOGIN, whose first option is a version of six bytes.
        [0x12, 0 | 1, 0 | 1, _, 0, 0, 0 | 1, 0, 0, 0, _, 0, 6, ..] => Some(Protocol::Tds),
        _ => [
            zookeeper, postgres, mongodb, mqtt, thrift, pulsar, ldap, kafka,
        ]
        .iter()
        .find_map(|test| test(bytes)),
    }
}

/// A frame that is all one command, whose type is CONNECT.
fn pulsar(bytes: &[u8]) -> Option<Protocol> {
    let [0, 0, _, _, 0, 0, _, _, 0x08, 2, 0x12, ..] = bytes else {
        return None;
    };
    (i32_at(bytes, 0)? == i32_at(bytes, 4)? + 4).then_some(Protocol::Pulsar)
}

/// A message in BER with a small id: a bind, StartTLS, or a search of the root entry.
fn ldap(bytes: &[u8]) -> Option<Protocol> {
    let [0x30, message @ ..] = bytes else {
        return None;
    };
    let [2, 1, _, operation, rest @ ..] = after_ber_length(message)? else {
        return None;
    };
    let is_request = match (operation, after_ber_length(rest)?) {
        (0x60, [2, 1, 2 | 3, 4, ..]) | (0x63, [4, 0, 0x0a, 1, ..]) => true,
        (0x77, [0x80, _, name @ ..]) => name.starts_with(b"1.3.6.1.4.1."),
        _ => false,
    };
    is_request.then_some(Protocol::Ldap)
}

fn after_ber_length(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [..=0x7f, rest @ ..] => Some(rest),
        [count @ 0x81..=0x84, rest @ ..] => rest.get(usize::from(count - 0x80)..),
        _ => None,
    }
}

/// A little-endian length, a request id, no request that it answers, and OP_MSG or OP_QUERY.
fn mongodb(bytes: &[u8]) -> Option<Protocol> {
    let [
        _,
        _,
        _,
        0..=2,
        _,
        _,
        _,
        _,
        0,
        0,
        0,
        0,
        0xdd | 0xd4,
        7,
        0,
        0,
        ..,
    ] = bytes
    else {
        return None;
    };
    Some(Protocol::Mongodb)
}

/// CONNECT, a length of one to four bytes, and the protocol's name.
fn mqtt(bytes: &[u8]) -> Option<Protocol> {
    let [0x10, rest @ ..] = bytes else {
        return None;
    };
    let name = &rest[rest.iter().take(4).position(|byte| *byte < 0x80)? + 1..];
    (name.starts_with(b"\0\x04MQTT") || name.starts_with(b"\0\x06MQIsdp")).then_some(Protocol::Mqtt)
}

/// A call or a one-way call, bare or behind a frame's length, with its method's name.
fn thrift(bytes: &[u8]) -> Option<Protocol> {
    let is_call = |message: &[u8]| {
        let after_name = |length: u8, rest| {
            let (name, rest) = <[u8]>::split_at_checked(rest, length.into())?;
            let fits = name
                .iter()
                .all(|b| b.is_ascii_alphanumeric() || b"_:.".contains(b));
            (fits && name.first()?.is_ascii_alphabetic()).then_some(rest)
        };
        match message {
            // The binary protocol, strict and not.
            [0x80, 1, 0, 1 | 4, 0, 0, 0, length, rest @ ..] => after_name(*length, rest).is_some(),
            [0, 0, 0, length, rest @ ..] => {
                matches!(after_name(*length, rest), Some([1 | 4, 0, 0, 0, _, ..]))
            }
            // The compact protocol, with a sequence number of one byte.
            [0x82, 0x21 | 0x81, 0..=0x7f, length, rest @ ..] => after_name(*length, rest).is_some(),
            _ => false,
        }
    };
    let is_framed = matches!(bytes, [0, _, _, _, message @ ..] if message.first() >= Some(&0x80) && is_call(message));
    (is_call(bytes) || is_framed).then_some(Protocol::Thrift)
}

fn zookeeper(bytes: &[u8]) -> Option<Protocol> {
    // The election port's protocol versions, -65536 and -65535.
    if let [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0 | 1, ..] = bytes {
        return Some(Protocol::ZookeeperElection);
    }
    match i32_at(bytes, 0)? {
        // A ConnectRequest: its length, protocol version 0, and a 16-byte password.
        44 | 45 if i32_at(bytes, 4)? == 0 && i32_at(bytes, 28)? == 16 => Some(Protocol::Zookeeper),
        // FOLLOWERINFO or OBSERVERINFO, a zxid, and 20 bytes that hold protocol version 0x10000.
        11 | 16 if i32_at(bytes, 12)? == 20 && i32_at(bytes, 24)? == 0x10000 => {
            Some(Protocol::ZookeeperQuorum)
        }
        _ => None,
    }
}

/// A version 3 startup message, whose first parameter name stands where Kafka has its
/// correlation id and the length of its client id.
fn postgres(bytes: &[u8]) -> Option<Protocol> {
    let [0, 0, _, _, 0, 3, 0, 0..=2, parameters @ ..] = bytes else {
        return None;
    };
    let name = &parameters[..memchr::memchr(0, parameters)?];
    let is_name = name.len() >= 4 && name.iter().all(|b| b.is_ascii_alphabetic() || *b == b'_');
    is_name.then_some(Protocol::Postgres)
}

/// A request header: size, API key, API version, correlation id, and a client id that is null or
/// readable.
fn kafka(bytes: &[u8]) -> Option<Protocol> {
    let [
        _,
        _,
        _,
        _,
        0,
        key @ 0..=127,
        0,
        version @ 0..=31,
        _,
        _,
        _,
        _,
        high,
        low,
        rest @ ..,
    ] = bytes
    else {
        return None;
    };
    let size = usize::try_from(i32_at(bytes, 0)?)
        .ok()
        .filter(|size| *size <= 1 << 28)?;
    let length = match i16::from_be_bytes([*high, *low]) {
        -1 => 0,
        length => usize::try_from(length).ok()?,
    };
    let id = rest.get(..length.min(32))?;
    // With an empty client id, the header is a length and two small numbers, as in many protocols.
    // Only ApiVersions, Metadata and SaslHandshake are likely enough then.
    let vague = if (*high, *low) == (0, 0) {
        !matches!(key, 3 | 17 | 18)
    } else {
        id.is_empty() && (*key, *version) == (0, 0)
    };
    let readable = id.iter().all(|b| *b != 0) && !vague;
    (readable && size >= 10 + length).then_some(Protocol::Kafka)
}

fn i32_at(bytes: &[u8], at: usize) -> Option<i32> {
    bytes
        .get(at..)?
        .first_chunk()
        .copied()
        .map(i32::from_be_bytes)
}
