// BRIDGE: delete this file. Each item names what its callers use in its place.

use std::ops::{Deref, RangeInclusive};

use serde_json::Value;

use super::{
    Outcome, Settings,
    annotations::{Annotation, PodSettings},
    namespace::Namespace,
};
use crate::core::model::MeshMode;

// BRIDGE: `inject::skip_reason`.
pub fn why_not(pod: &Value) -> Result<Option<&'static str>, String> {
    let reason = super::skip_reason(pod).map_err(|error| error.to_string())?;
    Ok(reason.map(super::SkipReason::explanation))
}

// BRIDGE: `inject::admit_in`.
pub fn admit_to(
    namespace: &Namespace,
    pod: &mut Value,
    settings: &Settings,
    ca: &str,
) -> Result<Outcome, String> {
    super::admit_in(namespace, pod, settings, ca).map_err(|error| error.to_string())
}

#[derive(Default)]
pub struct Defaults {
    pub values: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl Namespace {
    // BRIDGE: `Namespace::mesh_mode`.
    pub fn mode(&self) -> Result<Option<MeshMode>, String> {
        self.mesh_mode().map_err(|error| error.to_string())
    }

    // BRIDGE: `Namespace::pod_defaults`, whose `annotations` are a `Vec<Annotation>`.
    pub fn defaults(&self) -> Result<Defaults, String> {
        let defaults = self.pod_defaults().map_err(|error| error.to_string())?;
        let annotations = defaults.annotations.into_iter();
        Ok(Defaults {
            values: annotations
                .map(|annotation| (annotation.key.to_string(), annotation.value))
                .collect(),
            warnings: defaults.warnings,
        })
    }
}

// BRIDGE: `annotations::PodSettings`, with its typed `proxy` and `redirect`.
#[derive(Default)]
pub struct Options {
    pub proxy_flags: Vec<String>,
    pub redirect_flags: Vec<String>,
    pub skipped_inbound: Vec<RangeInclusive<u16>>,
    pub mtls: MeshMode,
    pub plaintext_ports: Vec<RangeInclusive<u16>>,
    settings: PodSettings,
}

impl Options {
    pub fn read(
        annotations: impl IntoIterator<Item = (String, String)>,
        defaults: &[(String, String)],
    ) -> Result<Self, String> {
        let mut typed = Vec::new();
        for (name, value) in defaults {
            typed.push(Annotation::new(name.parse()?, value));
        }
        let settings = PodSettings::read(annotations, &typed).map_err(|error| error.to_string())?;
        Ok(Self {
            proxy_flags: settings.proxy.write(),
            redirect_flags: settings.redirect.write(),
            skipped_inbound: settings.redirect.skip_inbound_ports.clone(),
            mtls: settings.proxy.mtls,
            plaintext_ports: settings.proxy.plaintext_ports.clone(),
            settings,
        })
    }
}

impl Deref for Options {
    type Target = PodSettings;

    fn deref(&self) -> &PodSettings {
        &self.settings
    }
}
