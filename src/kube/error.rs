//! Why a call to the API server failed, in the words that RBAC uses.

use std::{error::Error, fmt, iter, time::Duration};

use ::kube::core::Status;
use hyper::StatusCode;

use super::Collection;
use crate::core::model::printable;

/// A call that has failed.
#[derive(Debug)]
pub struct ApiError {
    pub verb: &'static str,
    pub collection: Box<Collection>,
    pub cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    #[error("{message} (status {code})")]
    Status { code: u16, message: String },
    #[error("the API server has said nothing for {0:?}")]
    Silent(Duration),
    #[error("{0}")]
    Other(String),
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        match self.cause {
            Cause::Status { code, .. } => Some(code),
            Cause::Silent(_) | Cause::Other(_) => None,
        }
    }

    /// Whether the credentials or their permissions are at fault.
    pub fn is_denial(&self) -> bool {
        matches!(self.status(), Some(401 | 403))
    }
}

impl Cause {
    /// The cause of a response that is no success.
    pub(super) fn refusal(status: StatusCode, body: &[u8]) -> Self {
        let said: Status = serde_json::from_slice(body).unwrap_or_default();
        Self::from(&Status {
            code: status.as_u16(),
            ..said
        })
    }

    pub(super) fn other(error: impl Error) -> Self {
        Self::Other(chain(&error))
    }

    /// Whether the same request may well succeed a little later.
    pub(super) fn is_overload(&self) -> bool {
        matches!(
            self,
            Self::Status {
                code: 429 | 503 | 504,
                ..
            }
        )
    }
}

impl From<&Status> for Cause {
    fn from(status: &Status) -> Self {
        let message = match &*status.message {
            "" => "the API server refused".to_owned(),
            message => printable(message),
        };
        Self::Status {
            code: status.code,
            message,
        }
    }
}

impl From<::kube::Error> for Cause {
    fn from(error: ::kube::Error) -> Self {
        match error {
            ::kube::Error::Api(status) => Self::from(&*status),
            ::kube::Error::SerdeError(error) => error.into(),
            // The transport's own errors come back wrapped.
            error => match sources(&error).find_map(|source| source.downcast_ref::<Self>()) {
                Some(cause) => cause.clone(),
                None => Self::other(&error),
            },
        }
    }
}

impl From<serde_json::Error> for Cause {
    fn from(error: serde_json::Error) -> Self {
        Self::Other(printable(&format!(
            "the answer is not what an API server sends: {error}"
        )))
    }
}

impl Error for ApiError {}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            verb,
            collection,
            cause,
        } = self;
        let Collection {
            resource,
            namespace,
            ..
        } = &**collection;
        let lead = if self.status() == Some(403) {
            "no permission to"
        } else {
            "cannot"
        };
        write!(f, "{lead} {verb} {}", resource.plural)?;
        if let Some(namespace) = namespace {
            write!(f, " in namespace {namespace}")?;
        }
        write!(f, ": {cause}")
    }
}

/// Puts an error and its sources on one line. kube's errors quote their sources, so none is said
/// twice.
pub(super) fn chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for source in sources(error).map(ToString::to_string) {
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    printable(&text)
}

fn sources(error: &dyn Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(error.source(), |&source| source.source())
}
