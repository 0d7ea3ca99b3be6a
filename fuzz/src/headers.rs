//! The headers that come before an application's bytes.

use portwise::{
    model::ProxyVersion,
    wire::proxy_header::{self, Ends, HeaderProgress},
};

/// What reading a PROXY header has come to.
#[derive(Debug, PartialEq)]
enum Outcome {
    Header { ends: Option<Ends>, length: usize },
    CutShort,
    Malformed,
}

/// Reads as the proxy does, with no more than `piece` bytes at a time.
fn read(stream: &[u8], piece: usize) -> Outcome {
    let mut length = 0;
    loop {
        match proxy_header::parse(&stream[..length]) {
            Ok(HeaderProgress::Done(ends)) => return Outcome::Header { ends, length },
            Ok(HeaderProgress::Needs(_)) if length == stream.len() => return Outcome::CutShort,
            Ok(HeaderProgress::Needs(count)) => {
                assert!(count > 0 && length + count <= 16 + usize::from(u16::MAX));
                length += count.min(piece).min(stream.len() - length);
            }
            Err(_) => return Outcome::Malformed,
        }
    }
}

/// Checks that a PROXY header is the same however it is split, that no byte after it is taken,
/// and that the ends which it names can be passed on. Returns what follows it.
pub fn check_proxy_header(stream: &[u8]) -> Option<&[u8]> {
    let whole = read(stream, usize::MAX);
    let bytewise = read(stream, 1);
    let Outcome::Header { ends, length } = whole else {
        assert!(
            !matches!(bytewise, Outcome::Header { .. }),
            "{whole:?}, but {bytewise:?}"
        );
        return None;
    };
    assert_eq!(whole, bytewise);
    for version in [ProxyVersion::V1, ProxyVersion::V2] {
        let Some(ends) = ends else { break };
        let written = proxy_header::write(version, ends);
        let Outcome::Header {
            ends: Some(again),
            length,
        } = read(&written, usize::MAX)
        else {
            panic!("cannot read {}", written.escape_ascii());
        };
        let plain = |ends: Ends| {
            [ends.source, ends.destination].map(|end| (end.ip().to_canonical(), end.port()))
        };
        assert_eq!((plain(again), length), (plain(ends), written.len()));
    }
    Some(&stream[length..])
}
