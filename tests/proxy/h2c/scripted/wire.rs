//! The numbers of RFC 9113, and frames as bytes.

pub use crate::h2c::raw::{
    ACK, CONTINUATION, DATA, END_HEADERS, END_STREAM, Frame, GET, GOAWAY, HEADERS, OK, PING,
    RST_STREAM, SETTINGS, WINDOW_UPDATE,
};

pub const PRIORITY: u8 = 2;
pub const PUSH_PROMISE: u8 = 5;
pub const UNKNOWN_FRAME: u8 = 0xf7;

pub const PADDED: u8 = 8;
pub const HAS_PRIORITY: u8 = 0x20;

pub const HEADER_TABLE_SIZE: u16 = 1;
pub const MAX_CONCURRENT_STREAMS: u16 = 3;
pub const INITIAL_WINDOW_SIZE: u16 = 4;
pub const MAX_FRAME_SIZE: u16 = 5;
pub const ENABLE_CONNECT_PROTOCOL: u16 = 8;

pub const NO_ERROR: u32 = 0;
pub const PROTOCOL_ERROR: u32 = 1;
pub const INTERNAL_ERROR: u32 = 2;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;

/// The largest payload that every peer must accept.
pub const FRAME_SIZE: usize = 16_384;
pub const DEFAULT_WINDOW: u32 = 65_535;
pub const MAX_WINDOW: u32 = (1 << 31) - 1;
pub const MAX_STREAM_ID: u32 = (1 << 31) - 1;
/// A window that no test uses up.
pub const WIDE: u32 = 1 << 30;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Takes the first frame off `bytes`, if all of it is there.
pub fn take_frame(bytes: &mut &[u8]) -> Option<Frame> {
    let (&[high, middle, low, kind, flags, ref stream @ ..], rest) =
        bytes.split_first_chunk::<9>()?;
    let length = u32::from_be_bytes([0, high, middle, low]);
    let (payload, rest) = rest.split_at_checked(length as usize)?;
    *bytes = rest;
    Some(Frame {
        kind,
        flags,
        stream: number(stream),
        payload: payload.to_vec(),
    })
}

pub fn settings_payload(settings: &[(u16, u32)]) -> Vec<u8> {
    let mut payload = Vec::new();
    for (id, value) in settings {
        payload.extend(id.to_be_bytes());
        payload.extend(value.to_be_bytes());
    }
    payload
}

/// The payload of a frame with the flag PADDED.
pub fn padded(content: &[u8], padding: u8) -> Vec<u8> {
    [&[padding], content, &vec![0; padding.into()]].concat()
}

/// The number in the first four bytes.
pub fn number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(*bytes.first_chunk().unwrap())
}
