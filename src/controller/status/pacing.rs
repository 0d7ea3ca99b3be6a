//! What the writers of status have in common.

use std::time::Duration;

use tracing::warn;

use crate::kube::ApiError;

/// Changes that come within this long of each other are written as one.
pub const PAUSE: Duration = Duration::from_millis(500);

/// Passes on only an error that concerns more than one object, so that an object which the API
/// server will not take does not hold up the others.
pub fn skip_object(error: ApiError) -> Result<(), ApiError> {
    match error.status() {
        Some(404) => {}
        Some(400 | 413 | 422) => warn!("{error}"),
        _ => return Err(error),
    }
    Ok(())
}
