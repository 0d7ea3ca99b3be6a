//! An object of any kind that has been listed or watched, and not yet read.

use std::borrow::Cow;

use ::kube::{api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Resource;
use crate::core::catalog::Name;

/// An object that decodes from any JSON, so that one odd object cannot fail its list. The reader
/// of manifests makes sense of it later.
#[derive(Clone, Debug)]
pub struct RawObject {
    /// Only the name, the namespace and the version.
    metadata: Box<ObjectMeta>,
    /// The whole object as text, because a page of trees would take ten times the memory.
    json: String,
}

impl RawObject {
    pub fn name(&self) -> Name {
        let ObjectMeta {
            name, namespace, ..
        } = &*self.metadata;
        Name {
            name: name.as_deref().unwrap_or_default().into(),
            namespace: namespace.as_deref().unwrap_or_default().into(),
        }
    }

    pub fn to_value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let field = |key: &str| object["metadata"][key].as_str().map(String::from);
        let metadata = ObjectMeta {
            name: field("name"),
            namespace: field("namespace"),
            resource_version: field("resourceVersion"),
            ..ObjectMeta::default()
        };
        Ok(Self {
            metadata: Box::new(metadata),
            json: object.to_string(),
        })
    }
}

impl ::kube::Resource for RawObject {
    type DynamicType = Resource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Resource) -> Cow<'_, str> {
        resource.kind.into()
    }

    fn group(resource: &Resource) -> Cow<'_, str> {
        resource.group.into()
    }

    fn version(resource: &Resource) -> Cow<'_, str> {
        resource.version.into()
    }

    fn plural(resource: &Resource) -> Cow<'_, str> {
        resource.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
