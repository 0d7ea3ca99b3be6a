//! `portwise status` and `portwise edges`, which ask every sidecar of a namespace or a cluster.

mod ask;
pub mod edges;
mod samples;
pub mod status;
