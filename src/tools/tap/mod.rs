//! `portwise tap`: a proxy's connections and requests, as they happen.

mod admin;
mod event;
pub mod suggest;

use std::{cell::RefCell, io::Write, time::Duration};

pub use admin::{Admin, AdminSession};
use anyhow::{Context, Result, anyhow, bail};
pub use event::Filter;
use event::{Event, HEADER, WIDTHS};
use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use hyper::body::Incoming;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{
    Format, output,
    output::{BOLD, Columns, tell},
};
use crate::{core::model::printable, io::http::Lines};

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

/// Where the events of every proxy are written.
struct Screen<W> {
    out: W,
    format: Format,
    columns: Columns<9>,
    shown: usize,
    /// Whether each event says which pod it is from.
    names_pods: bool,
}

/// Shows the events of all `admins`. Of several, one that stops is named, and the rest go on.
pub async fn watch(admins: &[Admin], watch: &Watch, format: Format) -> Result<()> {
    let asked = [
        ("history", watch.history),
        ("firstBytes", watch.first_bytes),
    ];
    let query: Vec<_> = asked
        .iter()
        .filter(|(_, is_set)| *is_set)
        .map(|(key, _)| *key)
        .collect();
    let path = format!("/tap?{}", query.join("&"));
    let bodies = try_join_all(admins.iter().map(|admin| admin.open(&path))).await?;
    let mut screen = Screen {
        out: output::stdout(),
        format,
        columns: Columns(WIDTHS),
        shown: 0,
        names_pods: admins.len() > 1,
    };
    if format == Format::Table {
        let pod = if screen.names_pods { "POD" } else { "" };
        write!(screen.out, "{BOLD}{pod:0$}{BOLD:#}", pod_width(admins))?;
        screen.columns.write(&mut screen.out, BOLD, &HEADER)?;
    }
    screen.out.flush()?;
    let screen = RefCell::new(screen);
    let each = admins.iter().zip(bodies);
    let mut taps: FuturesUnordered<_> = each
        .map(|(admin, body)| follow(admin, body, watch, &screen, pod_width(admins)))
        .collect();
    while let Some(ended) = taps.next().await {
        match ended {
            Ok(()) if watch.is_satisfied_by(screen.borrow().shown) => break,
            Ok(()) => {}
            Err(error) if taps.is_empty() => return Err(error),
            Err(error) => tell(format_args!("{error:#}")),
        }
    }
    Ok(())
}

/// That of the first column, which only several pods need.
fn pod_width(admins: &[Admin]) -> usize {
    let longest = admins
        .iter()
        .filter_map(Admin::pod_name)
        .map(str::len)
        .max();
    longest
        .filter(|_| admins.len() > 1)
        .map_or(0, |length| length.max("POD".len()) + 2)
}

async fn follow(
    admin: &Admin,
    body: Incoming,
    watch: &Watch,
    screen: &RefCell<Screen<impl Write>>,
    pod_width: usize,
) -> Result<()> {
    let mut lines = Lines::new(body, MAX_LINE_SIZE);
    let mut end = None;
    while end.is_none_or(|end| Instant::now() < end) {
        let Ok(line) = timeout(SILENCE, lines.next()).await else {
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
        let mut json: Value = serde_json::from_slice(&line).with_context(foreign)?;
        if json["event"] == "live" {
            end = watch.duration.map(|duration| Instant::now() + duration);
            tell(format_args!("tapping {admin}"));
        } else if json["event"] == "dropped" {
            tell(format_args!(
                "{} events came too fast, and were dropped",
                json["count"]
            ));
        } else if json["connection"].is_object() {
            let event: Event = serde::Deserialize::deserialize(&json).with_context(foreign)?;
            if !watch.filter.admits(&event) {
                continue;
            }
            let Screen {
                out,
                format,
                columns,
                shown,
                names_pods,
            } = &mut *screen.borrow_mut();
            let pod = admin.pod_name().filter(|_| *names_pods);
            if *format == Format::Json {
                if let Some(pod) = pod {
                    json["pod"] = pod.into();
                }
                writeln!(out, "{}", output::json(&json, false)?)?;
            } else {
                write!(
                    out,
                    "{:pod_width$}",
                    printable(pod.unwrap_or_default()).to_string()
                )?;
                event.write(out, columns)?;
            }
            out.flush()?;
            *shown += 1;
            if watch.is_satisfied_by(*shown) {
                break;
            }
        }
    }
    Ok(())
}

impl Watch {
    fn is_satisfied_by(&self, shown: usize) -> bool {
        self.count == Some(shown)
    }
}
