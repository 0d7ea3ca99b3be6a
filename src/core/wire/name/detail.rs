//! What a Kafka or TLS opening says of its client.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::core::model::Protocol;

/// The longest client id, server name or list of protocols that is kept, before escaping.
const MAX_TEXT: usize = 255;

/// Kafka's API keys, from 0.
const KAFKA_APIS: &str = "Produce Fetch ListOffsets Metadata LeaderAndIsr StopReplica UpdateMetadata \
    ControlledShutdown OffsetCommit OffsetFetch FindCoordinator JoinGroup Heartbeat LeaveGroup SyncGroup \
    DescribeGroups ListGroups SaslHandshake ApiVersions CreateTopics DeleteTopics";

/// Its texts are escaped as they come off the wire, so they are printable ASCII everywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Detail {
    Kafka {
        api_key: u16,
        api_version: u16,
        client_id: Option<Box<str>>,
    },
    Tls {
        sni: Option<Box<str>>,
        alpn: Vec<Box<str>>,
    },
}

/// `None` while the bytes are too few, or if they are malformed.
pub fn read(protocol: Protocol, bytes: &[u8]) -> Option<Detail> {
    match protocol {
        Protocol::Kafka => kafka(Reader(bytes)),
        Protocol::Tls => tls(Reader(bytes)),
        _ => None,
    }
}

fn kafka(mut request: Reader) -> Option<Detail> {
    request.take(4)?;
    let api_key = request.u16()?;
    let api_version = request.u16()?;
    request.take(4)?;
    let client_id = match request.u16()? {
        u16::MAX => None,
        length => Some(text(request.take(MAX_TEXT.min(length.into()))?)),
    };
    Some(Detail::Kafka {
        api_key,
        api_version,
        client_id,
    })
}

/// RFC 8446, sections 5.1 and 4.1.2. A hello may be cut into several records.
fn tls(mut records: Reader) -> Option<Detail> {
    let mut joined = Vec::new();
    while Reader(joined.get(1..).unwrap_or_default())
        .vector(3)
        .is_none()
    {
        records.take(3).filter(|header| header[0] == 0x16)?;
        joined.extend_from_slice(records.vector(2)?.0);
    }
    let mut hello = Reader(&joined[1..]).vector(3)?;
    hello.take(2 + 32)?;
    // The session, the cipher suites and the compression methods.
    [1, 2, 1]
        .into_iter()
        .try_for_each(|width| hello.vector(width).map(drop))?;
    let mut extensions = hello.vector(2).unwrap_or(Reader(&[]));
    let mut sni = None;
    let mut alpn = Vec::new();
    while let Some(kind) = extensions.u16() {
        let mut body = extensions.vector(2)?;
        match kind {
            0 => {
                let mut names = body.vector(2)?;
                names.take(1)?;
                sni = Some(text(names.vector(2)?.0));
            }
            16 => {
                let all = body.vector(2)?.0;
                let mut names = Reader(&all[..all.len().min(MAX_TEXT)]);
                alpn = std::iter::from_fn(|| names.vector(1))
                    .map(|it| text(it.0))
                    .collect();
            }
            _ => {}
        }
    }
    Some(Detail::Tls { sni, alpn })
}

fn text(bytes: &[u8]) -> Box<str> {
    bytes[..bytes.len().min(MAX_TEXT)]
        .escape_ascii()
        .to_string()
        .into()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    /// The bytes behind a length of `width` bytes.
    fn vector(&mut self, width: usize) -> Option<Self> {
        let length = self
            .take(width)?
            .iter()
            .fold(0, |sum, byte| sum << 8 | usize::from(*byte));
        self.take(length).map(Self)
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka {
                api_key,
                api_version,
                client_id,
            } => {
                match KAFKA_APIS.split_whitespace().nth((*api_key).into()) {
                    Some(name) => write!(f, "{name} v{api_version}")?,
                    None => write!(f, "API key {api_key} v{api_version}")?,
                }
                client_id
                    .iter()
                    .try_for_each(|id| write!(f, ", client id \"{id}\""))
            }
            Self::Tls { sni, alpn } => {
                match sni {
                    Some(name) => write!(f, "SNI \"{name}\"")?,
                    None => f.write_str("no SNI")?,
                }
                if alpn.is_empty() {
                    Ok(())
                } else {
                    write!(f, ", ALPN \"{}\"", alpn.join(","))
                }
            }
        }
    }
}
