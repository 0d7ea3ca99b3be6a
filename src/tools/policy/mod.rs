//! `portwise policy suggest`: the narrowest AccessPolicies that admit what sidecars have seen.

mod draft;
mod print;
mod read;
mod report;
mod workloads;

pub use print::{ManifestFormat, print};
pub use read::read;
pub use report::suggest;
