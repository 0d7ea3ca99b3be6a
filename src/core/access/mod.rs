//! AccessPolicy: who may call which port of a pod.
//!
//! A manifest becomes an [`AccessPolicy`]. Those that select one pod become its [`PodPolicies`],
//! which is what its sidecar is sent. An [`AccessTable`] indexes them, and [`authorize`] decides.
//!
//! Every step fails closed. What cannot be understood still selects pods, and admits nobody.

mod decision;
mod guards;
pub mod manifest;
pub mod mode;
mod plaintext;
mod pod;
mod pod_policies;
mod policy;
mod selector;
mod strict;

pub use decision::{AccessTable, AccessVerdict, Call, Denial, RuleRef, authorize, explain};
pub use guards::{GuardRecord, Guards};
pub use plaintext::PlaintextPolicy;
pub use pod::{Gap, PodProfile};
pub use pod_policies::{MAX_GRANTS, PodPolicies, PodPolicy, PodRule};
pub use policy::{AccessPolicy, GROUP, KIND, PolicyMode, Rule, Source, VERSION};
pub use selector::{LabelSelector, Labels, SelectorError};
