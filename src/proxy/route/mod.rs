//! What a route's rule does with a request besides choosing its backend, in either HTTP version.

mod attempts;
pub mod mirror;
mod plan;

pub use attempts::Attempts;
pub use plan::{Answer, Managed, Plan, Planner};
