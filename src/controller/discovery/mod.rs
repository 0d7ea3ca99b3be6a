//! Tells sidecars what they need to know of the addresses that they use.

pub mod access;
mod answer;
pub mod fanout;
mod feed;
pub mod locality;
pub mod network;
pub mod session;

pub use answer::PodWatch;
