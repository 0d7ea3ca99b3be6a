//! Observes HTTP/2 (RFC 9113) that passes untouched, for its requests and their outcomes.

mod frames;
mod hpack;
mod observer;

pub use observer::Observer;

/// The client's first bytes (RFC 9113, section 3.4).
pub const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
