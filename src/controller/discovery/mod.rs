//! Serves sidecars: the views of the addresses that they use, their policies, and their roots.
//!
//! [`handshake`] authenticates a sidecar and starts its session. Whatever the session is to send
//! goes through its [`fanout::Mailbox`].

pub mod access_feed;
mod encoder;
pub mod fanout;
pub mod handshake;
pub mod locality;
pub mod network;
mod session;
mod trust_feed;

pub use encoder::PodWatch;
