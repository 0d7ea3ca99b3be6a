//! What mends the ports on which another mesh would have harmed a capture's connections.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Mesh, Survey, SurveyedPort, hazards, osm};
use crate::core::{
    decide::{
        Place,
        advice::{Carried, is_http},
    },
    model::{PortHandling, Protocol},
};

/// The connections to one Service port that would have been held up or broken.
#[derive(Default)]
pub struct Harm {
    pub carried: Carried,
    pub server_spoke_first: bool,
}

pub struct Remedy {
    pub place: Place,
    pub carried: Carried,
    /// The `appProtocol` to set, unless it takes an annotation.
    pub value: Option<&'static str>,
    pub fix: Fix,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Fix {
    Command(String),
    /// Where no command would do it.
    Words(String),
}

impl Fix {
    pub fn into_text(self) -> String {
        let (Self::Command(text) | Self::Words(text)) = self;
        text
    }
}

pub fn remedies(
    mesh: Mesh,
    survey: &Survey,
    harms: &BTreeMap<Place, Harm>,
    kubectl: &str,
) -> Vec<Remedy> {
    let all = survey.ports();
    let is_harmed = |port: &SurveyedPort| harms.contains_key(port.place);
    let each = all.iter().filter_map(|port| {
        let harm = harms.get(port.place)?;
        let value = (!hazards::needs_annotation(mesh, port)).then(|| harm.value(mesh));
        let fix = match value {
            Some(value) => Fix::Command(port.place.patch(value, kubectl)),
            None => hazards::annotate(port, &all, is_harmed, kubectl),
        };
        Some(Remedy {
            place: port.place.clone(),
            carried: harm.carried.clone(),
            value,
            fix,
        })
    });
    each.collect()
}

impl Harm {
    fn value(&self, mesh: Mesh) -> &'static str {
        let is_h2c = |name: &String| matches!(name.parse(), Ok(Protocol::H2c | Protocol::Grpc));
        let is_http1 = |name: &String| is_http(name) && !is_h2c(name);
        let all = |is_it: &dyn Fn(&String) -> bool| self.carried.keys().all(is_it);
        match mesh {
            Mesh::Osm if self.server_spoke_first => osm::SERVER_FIRST,
            _ if all(&is_h2c) => mesh.spelling(PortHandling::H2c),
            _ if all(&is_http1) => mesh.spelling(PortHandling::Http1),
            _ => mesh.spelling(PortHandling::Opaque),
        }
    }
}
