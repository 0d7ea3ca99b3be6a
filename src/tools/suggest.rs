//! `--suggest` of `tap` and `sniff`: the patches that declare each port as what it has carried.
//!
//! All that is not a command is printed as a comment, so the output can be run.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use serde_json::json;

use super::{
    advice::{Advice, advise, has_other_protocol, is_http},
    meshes::{Fix, Mesh, Remedy},
    output::{self, Format, comment},
};
use crate::core::{
    admin::{Carried, HTTP_TUNNEL, Traffic},
    model::{PortHandling, Reason, app_protocol::handling_or_opaque},
};

pub struct Suggestions {
    /// The other mesh that the patches must suit, if there is one.
    mesh: Option<Mesh>,
    /// The fixes for what that mesh would hold up or break.
    remedies: Vec<Remedy>,
    advice: Vec<Advice>,
    /// What no patch would fix.
    notes: BTreeSet<String>,
    /// What to say if there is nothing else.
    why_nothing: &'static str,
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

pub fn print(suggestions: &Suggestions, kubectl: &str, format: Format) -> io::Result<()> {
    let out = &mut output::stdout();
    match format {
        Format::Json => write_json(out, suggestions, kubectl)?,
        Format::Table => write_script(out, suggestions, kubectl)?,
    }
    out.flush()
}

fn write_json(out: &mut impl Write, suggestions: &Suggestions, kubectl: &str) -> io::Result<()> {
    let mut items = Vec::new();
    for Remedy {
        place,
        carried,
        value,
        fix,
    } in &suggestions.remedies
    {
        items.push(
            json!({"object": place, "appProtocol": value, "carried": carried, "command": fix}),
        );
    }
    for Advice {
        place,
        value,
        carried,
    } in &suggestions.advice
    {
        let command = place.patch(value, kubectl);
        items.push(
            json!({"object": place, "appProtocol": value, "carried": carried, "command": command}),
        );
    }
    output::pretty_json(out, &items)
}

fn write_script(out: &mut impl Write, suggestions: &Suggestions, kubectl: &str) -> io::Result<()> {
    let Suggestions {
        mesh,
        remedies,
        advice,
        notes,
        why_nothing,
    } = suggestions;
    if remedies.is_empty() && advice.is_empty() && notes.is_empty() {
        return comment(out, &format!("Nothing to change: {why_nothing}."));
    }
    if let Some(mesh) = mesh {
        for remedy in remedies {
            write_remedy(out, remedy, *mesh)?;
        }
    }
    for advice in advice {
        write_advice(out, advice, kubectl)?;
    }
    for note in notes {
        comment(out, note)?;
    }
    Ok(())
}

fn write_remedy(out: &mut impl Write, remedy: &Remedy, mesh: Mesh) -> io::Result<()> {
    let carried = list(&remedy.carried);
    comment(
        out,
        &format!(
            "{} carried {carried}, which {} would hold up or break.",
            remedy.place,
            mesh.title()
        ),
    )?;
    match &remedy.fix {
        Fix::Command(command) => writeln!(out, "{command}"),
        Fix::Words(words) => comment(out, words),
    }
}

fn write_advice(out: &mut impl Write, advice: &Advice, kubectl: &str) -> io::Result<()> {
    let Advice {
        place,
        value,
        carried,
    } = advice;
    let declared = match &place.app_protocol {
        Some(declared) => format!("{declared:?}"),
        None => "nothing".to_owned(),
    };
    comment(
        out,
        &format!(
            "{place} declares {declared}, and carried {}.",
            list(carried)
        ),
    )?;
    if *value == "tcp" && carried.contains_key(HTTP_TUNNEL) {
        comment(
            out,
            "A CONNECT or an upgrade has made HTTP into something other than WebSocket.",
        )?;
    } else if *value == "tcp" && carried.keys().any(|protocol| is_http(protocol)) {
        comment(
            out,
            "tcp carries all of these, but counts no requests. If the others are strays, leave it.",
        )?;
    }
    writeln!(out, "{}", place.patch(value, kubectl))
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

fn list(carried: &Carried) -> String {
    let items: Vec<_> = carried
        .iter()
        .map(|(protocol, count)| format!("{protocol} ({count})"))
        .collect();
    items.join(", ")
}
