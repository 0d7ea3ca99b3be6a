//! `portwise tap --suggest`. All that is not a command is a comment, so the output can be run.

use std::{collections::BTreeSet, io::Write};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;

use super::{Admin, Filter};
use crate::{
    core::{
        decide::advice::{Advice, Carried, TUNNEL, Traffic, advise, is_http},
        model::{PortHandling, Reason, app_protocol::handling_or_opaque, printable},
    },
    tools::{
        Format,
        meshes::{Fix, Mesh, Remedy},
        output,
    },
};

/// Every proxy must answer, since the one that does not might have seen what rules HTTP out.
pub async fn run(admins: &[Admin], filter: &Filter, kubectl: &str, format: Format) -> Result<()> {
    let each = admins
        .iter()
        .map(|admin| admin.get::<Vec<Traffic>>("/traffic"));
    let all = try_join_all(each).await?.concat();
    Ok(print(&all, filter, None, kubectl, format)?)
}

/// With a `mesh`, each value is one that it knows too, and its remedies come before other advice.
pub fn print(
    all: &[Traffic],
    filter: &Filter,
    mesh: Option<(Mesh, &[Remedy])>,
    kubectl: &str,
    format: Format,
) -> std::io::Result<()> {
    let is_wanted = |it: &&Traffic| {
        let mut names = it
            .places
            .iter()
            .map(|it| format!("{}/{}", it.namespace, it.name));
        let mut ports = it
            .places
            .iter()
            .map(|it| it.port)
            .chain([it.destination.port()]);
        ports.any(|it| filter.admits_port(it))
            && (filter.admits_service(None) || names.any(|it| filter.admits_service(Some(&it))))
    };
    let wanted: Vec<_> = all.iter().filter(is_wanted).collect();
    // The filter chooses among the advice, and never hides evidence from it.
    let mut advice = advise(all);
    let remedies = mesh.map_or(&[][..], |(_, remedies)| remedies);
    advice.retain(|advice| remedies.iter().all(|remedy| remedy.place != advice.place));
    if let Some((mesh, _)) = mesh {
        for Advice { value, .. } in &mut advice {
            *value = mesh.spelling(handling_or_opaque(Some(value)));
        }
    }
    advice.retain(|advice| wanted.iter().any(|it| it.places.contains(&advice.place)));

    let out = &mut output::stdout();
    if format == Format::Json {
        let each = advice.iter().map(|Advice { place, value, carried }| {
            json!({"object": place, "appProtocol": value, "carried": carried, "command": place.patch(value, kubectl)})
        });
        let first = remedies.iter().map(
            |Remedy {
                 place,
                 carried,
                 value,
                 fix,
             }| {
                json!({"object": place, "appProtocol": value, "carried": carried, "command": fix})
            },
        );
        writeln!(
            out,
            "{}",
            output::json(&first.chain(each).collect::<Vec<_>>(), true)?
        )?;
        return out.flush();
    }
    for Remedy {
        place,
        carried,
        fix,
        ..
    } in remedies
    {
        let title = mesh.map_or("", |(mesh, _)| mesh.rules().title);
        let carried = list(carried);
        comment(
            out,
            &format!("{place} carried {carried}, which {title} would hold up or break."),
        )?;
        match fix {
            Fix::Command(command) => writeln!(out, "{command}")?,
            Fix::Words(words) => comment(out, words)?,
        }
    }
    for Advice {
        place,
        value,
        carried,
    } in &advice
    {
        let declared = place
            .app_protocol
            .as_ref()
            .map_or("nothing".to_owned(), |it| format!("{it:?}"));
        comment(
            out,
            &format!(
                "{place} declares {declared}, and carried {}.",
                list(carried)
            ),
        )?;
        if carried.contains_key(TUNNEL) && *value == "tcp" {
            comment(
                out,
                "A CONNECT or an upgrade has made HTTP into something other than WebSocket.",
            )?;
        } else if *value == "tcp" && carried.keys().any(|it| is_http(it)) {
            comment(
                out,
                "tcp carries all of these, but counts no requests. If the others are strays, leave it.",
            )?;
        }
        writeln!(out, "{}", place.patch(value, kubectl))?;
    }
    let notes: BTreeSet<_> = wanted.iter().filter_map(|traffic| note(traffic)).collect();
    if advice.is_empty() && remedies.is_empty() && notes.is_empty() {
        let why = if all.len() > wanted.len() && wanted.is_empty() {
            "no traffic on record matches the filter"
        } else if wanted.is_empty() {
            "no traffic is on record"
        } else {
            "the declarations fit the traffic"
        };
        comment(out, &format!("Nothing to change: {why}."))?;
    }
    notes.iter().try_for_each(|note| comment(out, note))?;
    out.flush()
}

/// What no patch would mend.
fn note(traffic: &Traffic) -> Option<String> {
    let Traffic {
        destination,
        handling,
        reason,
        ..
    } = traffic;
    let lead = format!("{destination} carried {}", list(&traffic.carried));
    let port = destination.port();
    if *reason == Reason::Override && handling.is_http() && traffic.carries_other() {
        Some(format!(
            "{lead}, but an override makes it {handling}. Make it {port}=tcp where it is set: in the pod's annotation portwise.io/protocols, or on the command line."
        ))
    } else if *reason == Reason::DiscoveryUnavailable {
        Some(format!(
            "{lead}, and the proxy does not know now whose address that is."
        ))
    } else if *handling != PortHandling::Sniff {
        None
    } else if traffic.places.is_empty() {
        Some(format!("{lead}, and no Service lists it."))
    } else {
        let is_barred = traffic.other_before && !traffic.carries_other();
        is_barred.then(|| format!("{lead}, but a port {port} carried something else earlier, so HTTP is not suggested."))
    }
}

fn list(carried: &Carried) -> String {
    carried
        .iter()
        .map(|(name, count)| format!("{name} ({count})"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn comment(out: &mut impl Write, text: &str) -> std::io::Result<()> {
    writeln!(out, "# {}", printable(text))
}
