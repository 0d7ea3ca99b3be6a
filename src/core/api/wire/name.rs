//! An object's name on the wire.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::core::catalog;

/// `[NAMESPACE, NAME]`, since either part may hold a slash.
#[derive(Serialize, Deserialize)]
pub struct Name([Arc<str>; 2]);

impl From<&catalog::Name> for Name {
    fn from(name: &catalog::Name) -> Self {
        Self([name.namespace.clone(), name.name.clone()])
    }
}

impl From<Name> for catalog::Name {
    fn from(Name([namespace, name]): Name) -> Self {
        Self { name, namespace }
    }
}
