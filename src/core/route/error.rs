//! The error with which the proxy answers a request itself.

use crate::core::model::LocalErrorCause;

/// Why the proxy answers a request itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalError {
    pub cause: LocalErrorCause,
    /// The explanation for the response's body and for the log.
    pub why: String,
}
