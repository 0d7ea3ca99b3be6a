//! Recognises a server's first bytes as the start of an HTTP/1 response or of HTTP/2.

/// The header of a first SETTINGS frame, as the largest value that each byte may have: a length
/// below 2^15, type 4, no flags, stream 0 (RFC 9113, sections 3.4 and 6.5).
const SETTINGS: [u8; 9] = [0, 0x40, 0xff, 4, 0, 0, 0, 0, 0];
const TYPE_AT: usize = 3;
const RESPONSE: &[u8] = b"HTTP/";

/// What the server's bytes could be, and how many of them have shown it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Greeting {
    #[default]
    Silent,
    Response(u8),
    Settings(u8),
    Foreign,
}

impl Greeting {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            *self = match *self {
                Self::Silent if byte == 0 => Self::Settings(1),
                Self::Silent | Self::Response(0) if matches!(byte, b'\r' | b'\n') => {
                    Self::Response(0)
                }
                Self::Silent if byte == RESPONSE[0] => Self::Response(1),
                Self::Response(seen) => match RESPONSE.get(usize::from(seen)) {
                    None => return,
                    Some(&expected) if expected == byte => Self::Response(seen + 1),
                    Some(_) => Self::Foreign,
                },
                Self::Settings(seen) => match SETTINGS.get(usize::from(seen)) {
                    None => return,
                    Some(&most) if byte == most => Self::Settings(seen + 1),
                    Some(&most) if byte < most && usize::from(seen) != TYPE_AT => {
                        Self::Settings(seen + 1)
                    }
                    Some(_) => Self::Foreign,
                },
                Self::Silent => Self::Foreign,
                Self::Foreign => return,
            };
        }
    }
}
