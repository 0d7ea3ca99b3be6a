//! The operator's tools. Each calls the proxy's own decision and readers.

pub mod check;
pub mod demo;
pub mod explain;
pub mod fleet;
mod inventory;
mod lint;
pub mod meshes;
mod namespaces;
mod output;
pub mod policy;
pub mod sniff;
mod source;
pub mod tap;
pub mod target;
mod unrendered;

pub use output::Format;
pub use source::{Scope, Source, kubectl};
