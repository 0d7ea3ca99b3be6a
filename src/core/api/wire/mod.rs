//! The catalog's objects as the control protocol and `state.json` have them.
//!
//! These types are the format. A field here is never renamed or removed, and a new one needs a
//! default. The catalog's own types are free to change.

mod filter;
mod name;
mod object;
mod route;
mod service;
mod workload;

pub use object::{Object, ReceivedObject, UnreadableKind};
