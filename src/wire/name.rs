//! Names a protocol from a connection's first bytes, for diagnosis only.
//!
//! A wrong name is worse than none, so each test asks for enough bytes to tell its protocol from
//! the look-alikes: a Postgres startup message resembles Kafka's Metadata v0, and ZooKeeper's
//! connect and quorum packets resemble Produce v0.

use super::sniff::{Sniffer, Verdict};
use crate::model::{Protocol, Side, Sides};

/// No test looks further than this into either side's bytes.
const WINDOW: usize = 128;
const LONGEST_REQUEST_LINE: usize = 32 * 1024;

const ZOOKEEPER_WORDS: [&[u8]; 17] = [
    b"conf", b"cons", b"crst", b"dirs", b"dump", b"envi", b"gtmk", b"hash", b"isro", b"mntr",
    b"ruok", b"srst", b"srvr", b"stat", b"wchc", b"wchp", b"wchs",
];

const CLIENT_PREFIXES: [(&[u8], Protocol); 10] = [
    (b"SSH-2.0-", Protocol::Ssh),
    (b"AMQP\x00", Protocol::Amqp),
    (b"AMQP\x03", Protocol::Amqp),
    (b"JRMI\x00", Protocol::JavaRmi),
    (b"PROXY TCP4 ", Protocol::ProxyV1),
    (b"PROXY TCP6 ", Protocol::ProxyV1),
    (b"PROXY UNKNOWN", Protocol::ProxyV1),
    (b"\r\n\r\n\0\r\nQUIT\n", Protocol::ProxyV2),
    // SSLRequest and GSSENCRequest; CancelRequest.
    (b"\0\0\0\x08\x04\xd2\x16", Protocol::Postgres),
    (b"\0\0\0\x10\x04\xd2\x16\x2e", Protocol::Postgres),
];

/// Collects each side's first bytes until they have a name or the window is full.
#[derive(Debug)]
pub struct Namer {
    seen: Sides<Vec<u8>>,
    /// Names HTTP on a port that is declared opaque. A request line can outrun the window.
    http: Sniffer,
}

impl Default for Namer {
    fn default() -> Self {
        Self { seen: Sides::default(), http: Sniffer::new(LONGEST_REQUEST_LINE) }
    }
}

impl Namer {
    pub fn feed(&mut self, from: Side, bytes: &[u8]) -> Option<Protocol> {
        let seen = &mut self.seen[from];
        seen.extend_from_slice(&bytes[..bytes.len().min(WINDOW - seen.len())]);
        match (self.http.feed(from, bytes), from) {
            (Verdict::Http1, _) => Some(Protocol::Http1),
            (Verdict::H2c, _) => Some(Protocol::H2c),
            (_, Side::Client) => client(seen),
            (_, Side::Server) => server(seen),
        }
    }

    /// Whether more bytes are of no use: an opening that is this long and has no name gets none.
    pub fn is_exhausted(&self) -> bool {
        self.seen.server.len() == WINDOW
            || (self.seen.client.len() == WINDOW && self.http.verdict() != Verdict::Undecided)
    }
}

fn client(bytes: &[u8]) -> Option<Protocol> {
    if let Some((_, name)) = CLIENT_PREFIXES.iter().find(|(prefix, _)| bytes.starts_with(prefix)) {
        return Some(*name);
    }
    match bytes {
        // A handshake record that holds a ClientHello.
        [0x16, 3, 0..=4, _, _, 1, ..] => Some(Protocol::Tls),
        [b'*', b'1'..=b'9', b'\r', b'\n', b'$', b'0'..=b'9', ..] => Some(Protocol::Redis),
        _ => zookeeper(bytes).or_else(|| postgres(bytes)).or_else(|| kafka(bytes)),
    }
}

fn server(bytes: &[u8]) -> Option<Protocol> {
    match bytes {
        // Packet 0, handshake version 10, and a version string such as "8.4" or "11.8".
        [_, 0 | 1, 0, 0, 10, b'1'..=b'9', b'.' | b'0'..=b'9', ..] => Some(Protocol::Mysql),
        _ => bytes.starts_with(b"SSH-2.0-").then_some(Protocol::Ssh),
    }
}

fn zookeeper(bytes: &[u8]) -> Option<Protocol> {
    if ZOOKEEPER_WORDS.contains(&bytes.trim_ascii_end()) {
        return Some(Protocol::ZookeeperWord);
    }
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
    let [_, _, _, _, 0, key @ 0..=127, 0, version @ 0..=31, _, _, _, _, high, low, rest @ ..] =
        bytes
    else {
        return None;
    };
    let size = usize::try_from(i32_at(bytes, 0)?).ok().filter(|size| *size <= 1 << 28)?;
    let length = match i16::from_be_bytes([*high, *low]) {
        -1 => 0,
        length => usize::try_from(length).ok()?,
    };
    let id = rest.get(..length.min(32))?;
    // Without a client id, Produce v0 is little more than a run of zeros.
    let vague = id.is_empty() && (*key, *version) == (0, 0);
    let readable = id.iter().all(|b| *b != 0) && !vague;
    (readable && size >= 10 + length).then_some(Protocol::Kafka)
}

fn i32_at(bytes: &[u8], at: usize) -> Option<i32> {
    bytes.get(at..)?.first_chunk().copied().map(i32::from_be_bytes)
}
