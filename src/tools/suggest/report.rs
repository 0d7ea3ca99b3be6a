//! Chooses the patches, and notes what no patch would fix.

use std::collections::BTreeSet;

use crate::{
    core::{
        admin::{Carried, Traffic},
        model::{PortHandling, Reason, app_protocol::handling_or_opaque},
    },
    tools::{
        advice::{Advice, advise, has_other_protocol},
        meshes::{Mesh, Remedy},
    },
};

pub struct Suggestions {
    /// The other mesh that the patches must suit, if there is one.
    pub(super) mesh: Option<Mesh>,
    /// The fixes for what that mesh would hold up or break.
    pub(super) remedies: Vec<Remedy>,
    pub(super) advice: Vec<Advice>,
    /// What no patch would fix.
    pub(super) notes: BTreeSet<String>,
    /// What to say if there is nothing else.
    pub(super) why_nothing: &'static str,
}

impl Suggestions {
    /// `is_wanted` chooses among the advice, and never hides evidence from it.
    pub fn new(all: &[Traffic], is_wanted: impl Fn(&Traffic) -> bool) -> Self {
        let wanted: Vec<_> = all.iter().filter(|traffic| is_wanted(traffic)).collect();
        let mut advice = advise(all);
        advice.retain(|advice| {
            wanted
                .iter()
                .any(|traffic| traffic.places.contains(&advice.place))
        });
        let why_nothing = if all.is_empty() {
            "no traffic is on record"
        } else if wanted.is_empty() {
            "no traffic on record matches the filter"
        } else {
            "the declarations fit the traffic"
        };
        let notes = wanted.into_iter().filter_map(unfixable).collect();
        Self {
            mesh: None,
            remedies: Vec::new(),
            advice,
            notes,
            why_nothing,
        }
    }

    /// Makes each value one that `mesh` knows too. Its `remedies` replace other advice for their ports.
    pub fn adapt_to(&mut self, mesh: Mesh, remedies: Vec<Remedy>) {
        self.advice
            .retain(|advice| remedies.iter().all(|remedy| remedy.place != advice.place));
        for advice in &mut self.advice {
            advice.value = mesh.spelling(handling_or_opaque(Some(advice.value)));
        }
        self.mesh = Some(mesh);
        self.remedies = remedies;
    }
}

/// Says what is wrong with a destination, if no patch would fix it.
fn unfixable(traffic: &Traffic) -> Option<String> {
    let Traffic {
        destination,
        handling,
        reason,
        carried,
        ..
    } = traffic;
    let lead = format!("{destination} carried {}", list(carried));
    let port = destination.port();
    if *reason == Reason::Override && handling.is_http() && has_other_protocol(carried) {
        return Some(format!(
            "{lead}, but an override makes it {handling}. Make it {port}=tcp where it is set: \
             in the pod's annotation portwise.io/protocols, or on the command line."
        ));
    }
    if *reason == Reason::DiscoveryUnavailable {
        return Some(format!(
            "{lead}, and the proxy does not know now whose address that is."
        ));
    }
    if *handling != PortHandling::Sniff {
        return None;
    }
    if traffic.places.is_empty() {
        return Some(format!("{lead}, and no Service lists it."));
    }
    if traffic.other_before && !has_other_protocol(carried) {
        return Some(format!(
            "{lead}, but a port {port} carried something else earlier, so HTTP is not suggested."
        ));
    }
    None
}

/// Each protocol with its number of connections.
pub fn list(carried: &Carried) -> String {
    let items: Vec<_> = carried
        .iter()
        .map(|(protocol, count)| format!("{protocol} ({count})"))
        .collect();
    items.join(", ")
}
