//! All that is known of one address, in the form that each version of the protocol has for it.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use crate::core::{
    catalog::{Gaps, Object, manifest},
    model::{Capabilities, Capability},
};

/// An answer replaces the one before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer<Objects> {
    pub address: IpAddr,
    pub objects: Objects,
    /// Whether a Service's endpoints are among the objects.
    #[serde(default)]
    pub has_endpoints: bool,
    /// Whether an address for which no pod is among them belongs to none.
    #[serde(default)]
    pub has_pods: bool,
}

/// The form in which a sidecar takes its answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AnswerFormat {
    Manifests,
    /// Typed, with the basic routes that manifests have.
    TypedBasic,
    Typed,
}

/// Objects that travel as Kubernetes manifests, as in version 1.
#[derive(Debug)]
pub struct Manifests {
    pub objects: Vec<Object>,
}

impl<Objects> Answer<Objects> {
    /// What it leaves out.
    pub fn gaps(&self) -> Gaps {
        Gaps {
            endpoints: !self.has_endpoints,
            pods: !self.has_pods,
        }
    }
}

impl AnswerFormat {
    pub const ALL: [Self; 3] = [Self::Manifests, Self::TypedBasic, Self::Typed];

    /// The best that a sidecar with these capabilities reads.
    pub fn of(capabilities: &Capabilities) -> Self {
        match [Capability::TypedAnswers, Capability::FullRoutes]
            .map(|each| capabilities.contains(each))
        {
            [false, _] => Self::Manifests,
            [true, false] => Self::TypedBasic,
            [true, true] => Self::Typed,
        }
    }
}

impl Serialize for Manifests {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.objects.iter().map(Object::to_json))
    }
}

impl<'de> Deserialize<'de> for Manifests {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = Value::deserialize(deserializer)?.into();
        let read = manifest::object(&list, "").map_err(|problem| D::Error::custom(problem.message));
        Ok(Self {
            objects: read?.objects,
        })
    }
}
