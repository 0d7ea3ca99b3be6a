//! Balanced h2c between odd, faulty and abusive peers that are scripted frame by frame.
//!
//! Each peer holds the proxy to RFC 9113 and RFC 7541: its windows, its limits on streams and on
//! frames, its HPACK table and the order of frames. So a script fails if the proxy oversteps any of
//! these, even where the script itself asserts nothing about them. Frame boundaries, the timing of
//! WINDOW_UPDATEs and the representation of fields are left to the proxy.

mod abuse;
mod bad_servers;
mod blocks;
mod endings;
mod fields;
mod hpack;
mod ledger;
mod memory;
mod odd_fields;
mod peer;
mod rig;
mod settings;
mod stalls;
mod windows;
mod wire;
