//! `portwise status`: the controller, each meshed workload, and what is wrong.

mod control_plane;
mod print;
mod problems;
mod read;
mod report;
mod workload;

pub use print::print;
pub use read::read;
pub use report::report;
