//! One object of a view, which is decoded apart from the others.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{
    route::Route,
    service::{Service, Slice},
    workload::Workload,
};
use crate::core::catalog::{self, http_route::RegexError};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Object {
    Service(Service),
    Slice(Slice),
    Route(Route),
    Workload(Workload),
}

/// An object that has been received. Any JSON decodes, so that one object cannot fail its view.
pub enum ReceivedObject {
    Readable(catalog::Object),
    Unreadable {
        kind: UnreadableKind,
        error: DecodeError,
    },
}

/// The kind of an object that cannot be decoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnreadableKind {
    Service,
    Slice,
    Route,
    Workload,
    /// A kind that this release does not have.
    Unknown,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("a route's regular expression is refused: {0}")]
    Regex(#[from] RegexError),
}

impl Object {
    /// `None` for a policy, which no view has.
    pub fn of(object: &catalog::Object) -> Option<Self> {
        match object {
            catalog::Object::Service(service) => Some(Self::Service(service.as_ref().into())),
            catalog::Object::Slice(slice) => Some(Self::Slice(slice.as_ref().into())),
            catalog::Object::Route(route) => Some(Self::Route(route.as_ref().into())),
            catalog::Object::Workload(workload) => Some(Self::Workload(workload.as_ref().into())),
            catalog::Object::Policy(_) => None,
        }
    }
}

impl<'de> Deserialize<'de> for ReceivedObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        Ok(match decode(&json) {
            Ok(object) => Self::Readable(object),
            Err(error) => Self::Unreadable {
                kind: UnreadableKind::of(&json),
                error,
            },
        })
    }
}

impl UnreadableKind {
    fn of(json: &Value) -> Self {
        let has = |key| json.get(key).is_some();
        if has("route") {
            Self::Route
        } else if has("service") {
            Self::Service
        } else if has("slice") {
            Self::Slice
        } else if has("workload") {
            Self::Workload
        } else {
            Self::Unknown
        }
    }
}

fn decode(json: &Value) -> Result<catalog::Object, DecodeError> {
    Ok(match Object::deserialize(json)? {
        Object::Service(service) => catalog::Object::Service(Arc::new(service.into())),
        Object::Slice(slice) => catalog::Object::Slice(Arc::new(slice.into())),
        Object::Route(route) => catalog::Object::Route(Arc::new(route.try_into()?)),
        Object::Workload(workload) => catalog::Object::Workload(Arc::new(workload.into())),
    })
}
