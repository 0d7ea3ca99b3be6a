//! What a route's rule does with a request besides choosing its backend, in either HTTP version.

mod followed;
pub mod mirror;
mod plan;

pub use followed::{FollowedRequest, error_response};
pub use plan::{Plan, PlanTarget, Planner};
