//! The name of a Kubernetes object.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};

use crate::core::model::printable;

/// A name within a namespace. Names sort by `name` first, so that one can be found in any
/// namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub name: Arc<str>,
    pub namespace: Arc<str>,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = printable(&self.namespace);
        write!(f, "{namespace}/{}", printable(&self.name))
    }
}

/// Writes `NAMESPACE/NAME`, for people to read. The control protocol has a form of its own.
impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
