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

/// Why a call has failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    /// The API server has answered with an error.
    #[error("{message} (status {code})")]
    Status { code: u16, message: String },
    #[error("the API server has said nothing for {0:?}")]
    Silent(Duration),
    #[error("the answer is not what an API server sends: {0}")]
    Undecodable(String),
    #[error("the port was not opened")]
    PortNotOpened,
    /// A failure of kube or of the connection, with its sources on one line.
    #[error("{0}")]
    Other(String),
}

impl ApiError {
    /// The HTTP status code, if the API server has answered.
    pub fn status(&self) -> Option<u16> {
        match self.cause {
            Cause::Status { code, .. } => Some(code),
            _ => None,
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
        let reported: Status = serde_json::from_slice(body).unwrap_or_default();
        Self::from(&Status {
            code: status.as_u16(),
            ..reported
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
        Self::Undecodable(printable(&error.to_string()))
    }
}

impl Error for ApiError {}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = if self.status() == Some(403) {
            "no permission to"
        } else {
            "cannot"
        };
        write!(
            f,
            "{lead} {} {}",
            self.verb, self.collection.resource.plural
        )?;
        if let Some(namespace) = &self.collection.namespace {
            write!(f, " in namespace {namespace}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

/// Puts an error and its sources on one line. kube's errors quote their sources, so a source that
/// is already in the text is left out.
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
