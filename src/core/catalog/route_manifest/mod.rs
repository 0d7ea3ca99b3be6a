//! Reads an HTTPRoute or a GRPCRoute.
//!
//! A feature that portwise lacks is the flaw of one rule, which keeps its matches and answers them
//! with 500. Whatever the API server would have rejected is an error, at its line.

mod actions;
mod filters;
mod keys;
mod matches;
mod references;
mod route;
mod values;

pub use references::{ParentRef, concerns_services, parent};
pub use route::read;
