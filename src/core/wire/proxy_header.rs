//! The PROXY protocol, versions 1 and 2.

use std::net::{IpAddr, SocketAddr};

use ppp::{v1, v2};

use crate::core::model::ProxyVersion;

const V1_START: &[u8] = b"PROXY ";
const V1_MAX_SIZE: usize = 107;
/// The signature, the command, the family and the length of the rest.
const V2_FIXED_SIZE: usize = 16;

/// The two ends of the connection that a client made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// How far the reading of a header has come.
#[derive(Debug, PartialEq, Eq)]
pub enum HeaderProgress {
    /// This many more bytes can be read without taking any from what follows the header.
    Needs(usize),
    /// The header is whole. It names no ends if the sender speaks for itself, as in a health check.
    Done(Option<Ends>),
}

/// Why a connection's first bytes are no PROXY header.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ProxyHeaderError {
    #[error("the connection does not begin with one")]
    Missing,
    #[error("its line does not end in CRLF")]
    BareLineFeed,
    #[error("its line is over {V1_MAX_SIZE} bytes")]
    LineTooLong,
    #[error(transparent)]
    MalformedV1(#[from] v1::BinaryParseError),
    #[error(transparent)]
    MalformedV2(#[from] v2::ParseError),
}

/// Parses a header from all the `bytes` that have been read so far.
pub fn parse(bytes: &[u8]) -> Result<HeaderProgress, ProxyHeaderError> {
    if bytes.is_empty() {
        Ok(HeaderProgress::Needs(V1_START.len()))
    } else if may_begin_with(bytes, v2::PROTOCOL_PREFIX) {
        parse_v2(bytes)
    } else if may_begin_with(bytes, V1_START) {
        parse_v1(bytes)
    } else {
        Err(ProxyHeaderError::Missing)
    }
}

/// Whether `bytes` agree with `start` as far as both go.
fn may_begin_with(bytes: &[u8], start: &[u8]) -> bool {
    bytes.starts_with(start) || start.starts_with(bytes)
}

fn parse_v1(bytes: &[u8]) -> Result<HeaderProgress, ProxyHeaderError> {
    if !bytes.ends_with(b"\r\n") {
        if bytes.contains(&b'\n') {
            return Err(ProxyHeaderError::BareLineFeed);
        }
        if bytes.len() >= V1_MAX_SIZE {
            return Err(ProxyHeaderError::LineTooLong);
        }
        let missing = if bytes.ends_with(b"\r") { 1 } else { 2 };
        return Ok(HeaderProgress::Needs(missing));
    }
    let ends = match v1::Header::try_from(bytes)?.addresses {
        v1::Addresses::Tcp4(addresses) => Some(ipv4_ends(addresses)),
        v1::Addresses::Tcp6(addresses) => Some(ipv6_ends(addresses)),
        v1::Addresses::Unknown => None,
    };
    Ok(HeaderProgress::Done(ends))
}

fn parse_v2(bytes: &[u8]) -> Result<HeaderProgress, ProxyHeaderError> {
    let size = match bytes.get(V2_FIXED_SIZE - 2..V2_FIXED_SIZE) {
        Some(&[high, low]) => V2_FIXED_SIZE + usize::from(u16::from_be_bytes([high, low])),
        _ => V2_FIXED_SIZE,
    };
    if bytes.len() < size {
        return Ok(HeaderProgress::Needs(size - bytes.len()));
    }
    // The specification has a receiver discard the rest of a LOCAL header, its family included.
    if bytes.get(v2::PROTOCOL_PREFIX.len()) == Some(&(v2::Version::Two | v2::Command::Local)) {
        return Ok(HeaderProgress::Done(None));
    }
    let ends = match v2::Header::try_from(bytes)?.addresses {
        v2::Addresses::IPv4(addresses) => Some(ipv4_ends(addresses)),
        v2::Addresses::IPv6(addresses) => Some(ipv6_ends(addresses)),
        _ => None,
    };
    Ok(HeaderProgress::Done(ends))
}

fn ipv4_ends(addresses: v2::IPv4) -> Ends {
    Ends {
        source: (addresses.source_address, addresses.source_port).into(),
        destination: (addresses.destination_address, addresses.destination_port).into(),
    }
}

fn ipv6_ends(addresses: v2::IPv6) -> Ends {
    Ends {
        source: (addresses.source_address, addresses.source_port).into(),
        destination: (addresses.destination_address, addresses.destination_port).into(),
    }
}

/// Makes the header that names `ends`.
pub fn write(version: ProxyVersion, ends: Ends) -> Vec<u8> {
    // A header has one IP family, so an IPv4 address beside an IPv6 one is mapped to IPv6.
    let is_ipv4 = |address: SocketAddr| address.ip().to_canonical().is_ipv4();
    let are_both_ipv4 = is_ipv4(ends.source) && is_ipv4(ends.destination);
    let in_family = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) if !are_both_ipv4 => SocketAddr::from((ip.to_ipv6_mapped(), address.port())),
        ip => SocketAddr::from((ip, address.port())),
    };
    let ends = (in_family(ends.source), in_family(ends.destination));
    match version {
        ProxyVersion::V1 => v1::Addresses::from(ends).to_string().into_bytes(),
        ProxyVersion::V2 => {
            let command = v2::Version::Two | v2::Command::Proxy;
            let header = v2::Builder::with_addresses(command, v2::Protocol::Stream, ends).build();
            header.expect("two addresses fit in a header")
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn a_local_header_may_have_any_family_and_no_addresses() {
        for family in [0x00, 0x11, 0x21, 0x31, 0xff] {
            let stream = [v2::PROTOCOL_PREFIX, &[0x20, family, 0, 1, 7], b"rest"].concat();
            assert_eq!(take(&stream, 100), Ok((None, &b"rest"[..])));
        }
    }

    /// Reads as the proxy does, never more than is asked for, and returns what is left.
    fn take(stream: &[u8], step: usize) -> Result<(Option<Ends>, &[u8]), ProxyHeaderError> {
        let mut taken = 0;
        loop {
            match parse(&stream[..taken])? {
                HeaderProgress::Needs(count) => taken += count.min(step),
                HeaderProgress::Done(ends) => return Ok((ends, &stream[taken..])),
            }
        }
    }

    #[test]
    fn reads_what_it_writes_and_not_a_byte_more() {
        for (source, destination, read_source) in [
            ("10.0.0.1:1", "10.0.0.22:443", "10.0.0.1:1"),
            ("[fd00::1]:65535", "[fd00::2]:80", "[fd00::1]:65535"),
            ("10.0.0.1:12", "[fd00::2]:80", "[::ffff:10.0.0.1]:12"),
        ] {
            let ends = Ends {
                source: source.parse().unwrap(),
                destination: destination.parse().unwrap(),
            };
            let expected = Ends {
                source: read_source.parse().unwrap(),
                ..ends
            };
            for (&version, step) in ProxyVersion::VARIANTS
                .iter()
                .flat_map(|version| [(version, 1), (version, 999)])
            {
                let stream = [write(version, ends), b"GET".to_vec()].concat();
                assert_eq!(take(&stream, step), Ok((Some(expected), &b"GET"[..])));
            }
        }
    }

    #[test]
    fn health_checks_name_nobody_and_other_bytes_are_refused() {
        for header in [&b"PROXY UNKNOWN\r\n"[..], b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"] {
            assert_eq!(take(header, 999), Ok((None, &b""[..])));
        }
        for stream in [
            &b"GET / HTTP/1.1\r\n"[..],
            b"PROXY TCP4 a b 1 2\r\n",
            b"PROXY \xff\xff\r\n",
            &b"PROXY ".repeat(30),
        ] {
            assert!(take(stream, 999).is_err());
        }
    }
}
