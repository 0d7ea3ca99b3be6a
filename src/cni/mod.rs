//! The CNI plugin and its agent, which install a pod's redirect from the node.
//!
//! The plugin only tells the agent of a new pod, and never fails. What keeps a pod from running
//! unredirected is its init container, which waits for the rules. `docs/cni.md` describes both.

#[cfg(feature = "full")]
pub mod agent;
pub mod plugin;
mod socket;
