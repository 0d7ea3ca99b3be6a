//! Prints suggestions. All that is not a command is a comment, so the output can be run.

use std::io::{self, Write};

use serde_json::json;

use super::report::{Suggestions, list};
use crate::{
    core::admin::HTTP_TUNNEL,
    tools::{
        advice::{Advice, is_http},
        meshes::{Fix, Mesh, Remedy},
        output::{self, Format, comment},
    },
};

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
