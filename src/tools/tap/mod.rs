//! `portwise tap`: a proxy's connections and requests, as they happen.

mod admin;
mod event;
pub mod suggest;

use std::{io::Write, time::Duration};

pub use admin::{Admin, AdminSession};
use anyhow::{Context, Result, anyhow, bail};
pub use event::Filter;
use event::{Event, HEADER, WIDTHS};
use serde_json::Value;

use super::{
    Format, output,
    output::{BOLD, Columns, tell},
};
use crate::io::http::Lines;

/// The proxy sends an empty line twice a second.
const SILENCE: Duration = Duration::from_secs(30);
const MAX_LINE_SIZE: usize = 16 << 20;

pub struct Watch {
    pub filter: Filter,
    pub history: bool,
    pub first_bytes: bool,
    /// For how long, once what was there has been shown.
    pub duration: Option<Duration>,
    /// How many events to show.
    pub count: Option<usize>,
}

pub async fn watch(admin: &Admin, watch: &Watch, format: Format) -> Result<()> {
    let asked = [("history", watch.history), ("firstBytes", watch.first_bytes)];
    let query: Vec<_> = asked.iter().filter(|it| it.1).map(|it| it.0).collect();
    let mut lines =
        Lines::new(admin.open(&format!("/tap?{}", query.join("&"))).await?, MAX_LINE_SIZE);
    let out = &mut output::stdout();
    let mut columns = Columns(WIDTHS);
    if format == Format::Table {
        columns.write(out, BOLD, &HEADER)?;
    }
    let mut end = None;
    let mut shown = 0;
    while Some(shown) != watch.count && end.is_none_or(|end| tokio::time::Instant::now() < end) {
        out.flush()?;
        let Ok(line) = tokio::time::timeout(SILENCE, lines.next()).await else {
            bail!("{admin} has gone silent")
        };
        let line = line.map_err(|error| anyhow!("lost {admin}: {error}"))?;
        let line = line.with_context(|| format!("{admin} has stopped"))?;
        // Behind a quiet filter, no write would show it.
        if output::has_no_reader() {
            return Ok(());
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        let foreign = || format!("{admin} does not answer as portwise does");
        let json: Value = serde_json::from_slice(&line).with_context(foreign)?;
        if json["event"] == "live" {
            end = watch.duration.map(|it| tokio::time::Instant::now() + it);
            tell(format_args!("tapping {admin}"));
        } else if json["event"] == "dropped" {
            tell(format_args!("{} events came too fast, and were dropped", json["count"]));
        } else if json["connection"].is_object() {
            let event: Event = serde::Deserialize::deserialize(&json).with_context(foreign)?;
            if !watch.filter.admits(&event) {
                continue;
            }
            shown += 1;
            match format {
                Format::Json => writeln!(out, "{}", output::json(&json, false)?)?,
                Format::Table => event.write(out, &mut columns)?,
            }
        }
    }
    Ok(out.flush()?)
}
