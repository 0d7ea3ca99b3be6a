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

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// So many more bytes can be read without taking any from what follows the header.
    Needs(usize),
    /// With no ends where the sender speaks for itself, as in a health check.
    Done(Option<Ends>),
}

/// `bytes` are all that have been read so far.
pub fn read(bytes: &[u8]) -> Result<Progress, String> {
    let begins = |start: &[u8]| start.iter().zip(bytes).all(|(a, b)| a == b);
    match bytes {
        [] => Ok(Progress::Needs(V1_START.len())),
        _ if begins(v2::PROTOCOL_PREFIX) => read_v2(bytes),
        _ if !begins(V1_START) => Err("the connection does not begin with one".to_owned()),
        [.., b'\r', b'\n'] => read_v1(bytes),
        _ if bytes.contains(&b'\n') => Err("its line does not end in CRLF".to_owned()),
        _ if bytes.len() >= V1_MAX_SIZE => Err(format!("its line is over {V1_MAX_SIZE} bytes")),
        [.., b'\r'] => Ok(Progress::Needs(1)),
        _ => Ok(Progress::Needs(2)),
    }
}

fn read_v1(line: &[u8]) -> Result<Progress, String> {
    let header = v1::Header::try_from(line).map_err(|error| error.to_string())?;
    Ok(Progress::Done(match header.addresses {
        v1::Addresses::Tcp4(it) => ends(
            (it.source_address, it.source_port),
            (it.destination_address, it.destination_port),
        ),
        v1::Addresses::Tcp6(it) => ends(
            (it.source_address, it.source_port),
            (it.destination_address, it.destination_port),
        ),
        v1::Addresses::Unknown => None,
    }))
}

fn read_v2(bytes: &[u8]) -> Result<Progress, String> {
    let rest = match bytes.get(V2_FIXED_SIZE - 2..V2_FIXED_SIZE) {
        Some(&[high, low]) => u16::from_be_bytes([high, low]).into(),
        _ => 0,
    };
    if let Some(missing @ 1..) = (V2_FIXED_SIZE + rest).checked_sub(bytes.len()) {
        return Ok(Progress::Needs(missing));
    }
    // The specification has a receiver discard the rest of a LOCAL header, its family included.
    if bytes.get(v2::PROTOCOL_PREFIX.len()) == Some(&(v2::Version::Two | v2::Command::Local)) {
        return Ok(Progress::Done(None));
    }
    let header = v2::Header::try_from(bytes).map_err(|error| error.to_string())?;
    Ok(Progress::Done(match header.addresses {
        v2::Addresses::IPv4(it) => ends(
            (it.source_address, it.source_port),
            (it.destination_address, it.destination_port),
        ),
        v2::Addresses::IPv6(it) => ends(
            (it.source_address, it.source_port),
            (it.destination_address, it.destination_port),
        ),
        _ => None,
    }))
}

fn ends(source: impl Into<SocketAddr>, destination: impl Into<SocketAddr>) -> Option<Ends> {
    Some(Ends {
        source: source.into(),
        destination: destination.into(),
    })
}

pub fn write(
    version: ProxyVersion,
    Ends {
        source,
        destination,
    }: Ends,
) -> Vec<u8> {
    // A header has one family.
    let is_ipv4 = [source, destination]
        .iter()
        .all(|it| it.ip().to_canonical().is_ipv4());
    let fit = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) if !is_ipv4 => SocketAddr::from((ip.to_ipv6_mapped(), address.port())),
        ip => (ip, address.port()).into(),
    };
    let ends = (fit(source), fit(destination));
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
    use super::*;

    #[test]
    fn a_local_header_may_have_any_family_and_no_addresses() {
        for family in [0x00, 0x11, 0x21, 0x31, 0xff] {
            let stream = [v2::PROTOCOL_PREFIX, &[0x20, family, 0, 1, 7], b"rest"].concat();
            assert_eq!(take(&stream, 100), Ok((None, &b"rest"[..])));
        }
    }

    /// As the proxy reads: never more than is asked for. Returns what is left.
    fn take(stream: &[u8], step: usize) -> Result<(Option<Ends>, &[u8]), String> {
        let mut taken = 0;
        loop {
            match read(&stream[..taken])? {
                Progress::Needs(count) => taken += count.min(step),
                Progress::Done(ends) => return Ok((ends, &stream[taken..])),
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
            for (&version, step) in ProxyVersion::ALL.iter().flat_map(|it| [(it, 1), (it, 999)]) {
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
