//! Recognises a server's first bytes as the start of an HTTP/1 response or of HTTP/2.

use std::ops::RangeInclusive;

/// The header of a first SETTINGS frame: a length that fits the default frame size, type 4, no
/// flags, stream 0 (RFC 9113, sections 3.4 and 6.5).
const SETTINGS: [RangeInclusive<u8>; 9] = [
    0..=0,
    0..=0x40,
    0..=0xff,
    4..=4,
    0..=0,
    0..=0,
    0..=0,
    0..=0,
    0..=0,
];
const MAX_LINE_ENDS: u8 = 16;
const RESPONSE: &[u8] = b"HTTP/";

/// What a server's first bytes could be. Each number counts the bytes that have matched so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Greeting {
    #[default]
    Silent,
    EmptyLines(u8),
    Response(u8),
    Settings(u8),
    /// The bytes are not HTTP.
    Foreign,
}

impl Greeting {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.is_settled() {
                return;
            }
            *self = match (*self, byte) {
                (Self::Silent, 0) => Self::Settings(1),
                (Self::Silent, b'\r' | b'\n') => Self::EmptyLines(1),
                (Self::EmptyLines(seen @ ..MAX_LINE_ENDS), b'\r' | b'\n') => {
                    Self::EmptyLines(seen + 1)
                }
                (Self::Silent | Self::EmptyLines(_), b'H') => Self::Response(1),
                (Self::Response(seen), _) if RESPONSE[usize::from(seen)] == byte => {
                    Self::Response(seen + 1)
                }
                (Self::Settings(seen), _) if SETTINGS[usize::from(seen)].contains(&byte) => {
                    Self::Settings(seen + 1)
                }
                _ => Self::Foreign,
            };
        }
    }

    /// Whether the bytes have proved to be the start of an HTTP/1 response.
    pub fn is_response(self) -> bool {
        matches!(self, Self::Response(_)) && self.is_settled()
    }

    /// Whether no further byte can change the answer.
    pub fn is_settled(self) -> bool {
        match self {
            Self::Silent | Self::EmptyLines(_) => false,
            Self::Response(seen) => usize::from(seen) == RESPONSE.len(),
            Self::Settings(seen) => usize::from(seen) == SETTINGS.len(),
            Self::Foreign => true,
        }
    }
}
