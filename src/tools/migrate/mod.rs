//! `portwise migrate`: what another mesh's port names and annotations are in portwise's terms.

mod annotations;
mod plan;
mod ports;
mod print;
mod step;

pub use plan::{plan, read};
pub use print::print;
