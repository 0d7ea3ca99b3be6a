//! The sidecar's requests and limits, fitted to its pod and to its namespace.

mod constraints;
mod fit;
mod qos;
mod quantity;

pub use constraints::Constraints;
pub use fit::Resources;
pub use qos::{has_pod_level_resources, is_guaranteed, is_guaranteed_pod};
pub use quantity::{Origin, Quantity, QuantityError};
