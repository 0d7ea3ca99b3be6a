//! `portwise status` and `portwise edges`, which ask every sidecar of a namespace or a cluster.

mod ask;
mod control_plane;
mod drawing;
pub mod edges;
pub mod pods;
mod problems;
mod samples;
pub mod status;
mod tally;
