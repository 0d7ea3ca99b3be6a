//! Chooses a port's handling, and says why.
//!
//! [`decide`] is the one function that chooses, for the proxy and the tools alike. The rest of this
//! module explains its [`Decision`], or suggests how to change it.

mod decider;
mod decision;
mod destination;
mod place;
mod precedence;
mod review;

pub use decider::{Decider, ListenerTls, decide};
pub use decision::{Decision, Declaration, agree};
pub use destination::{Destination, Overrides};
pub use place::{Place, places};
pub use precedence::{Candidate, Outcome, candidates};
pub use review::{Review, review};
