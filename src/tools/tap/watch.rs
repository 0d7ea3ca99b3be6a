//! Follows the `/tap` streams of one or more proxies.

use std::{cell::RefCell, io::Write, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{filter::Filter, print::EventPrinter};
use crate::{
    core::admin::{TapLine, TapNotice},
    io::http::Lines,
    tools::{
        admin_client::AdminClient,
        output::{self, Format, note},
    },
};

/// A proxy sends an empty line twice a second, so one that is silent for this long is gone.
const MAX_SILENCE: Duration = Duration::from_secs(30);
const MAX_LINE_SIZE: usize = 16 << 20;

pub struct WatchOptions {
    pub filter: Filter,
    pub history: bool,
    pub first_bytes: bool,
    /// How long to follow live events, once the earlier ones have been shown.
    pub duration: Option<Duration>,
    /// How many events to show.
    pub count: Option<usize>,
}

/// Shows the events of all `clients`. If one of several stops, it is named and the rest go on.
pub async fn watch(clients: &[AdminClient], options: &WatchOptions, format: Format) -> Result<()> {
    let path = options.path();
    let bodies = try_join_all(clients.iter().map(|client| client.open(&path))).await?;
    let pods: Vec<_> = clients.iter().filter_map(AdminClient::pod_name).collect();
    let printer = RefCell::new(EventPrinter::start(output::stdout(), format, &pods)?);
    let mut taps: FuturesUnordered<_> = clients
        .iter()
        .zip(bodies)
        .map(|(client, body)| follow(client, body, options, &printer))
        .collect();
    while let Some(ended) = taps.next().await {
        match ended {
            Ok(()) if options.count == Some(printer.borrow().count) => break,
            Ok(()) => {}
            Err(error) if taps.is_empty() => return Err(error),
            Err(error) => note(format_args!("{error:#}")),
        }
    }
    Ok(())
}

/// Prints one proxy's events until the time is up, or enough have been shown.
async fn follow(
    client: &AdminClient,
    body: Incoming,
    options: &WatchOptions,
    printer: &RefCell<EventPrinter<impl Write>>,
) -> Result<()> {
    let not_portwise = || format!("{client} does not answer as portwise does");
    let mut lines = Lines::new(body, MAX_LINE_SIZE);
    let mut deadline = None;
    loop {
        if let Some(deadline) = deadline
            && Instant::now() >= deadline
        {
            return Ok(());
        }
        let text = match timeout(MAX_SILENCE, lines.next()).await {
            Ok(Ok(Some(text))) => text,
            Ok(Ok(None)) => bail!("{client} has stopped"),
            Ok(Err(error)) => return Err(anyhow!("lost {client}: {error}")),
            Err(_) => bail!("{client} has gone silent"),
        };
        // If the filter admits nothing, no failed write would show that the reader has gone.
        if output::has_no_reader() {
            return Ok(());
        }
        if text.trim_ascii().is_empty() {
            continue;
        }
        let json: Value = serde_json::from_slice(&text).with_context(not_portwise)?;
        if !json["connection"].is_object() {
            match TapNotice::deserialize(&json) {
                Ok(TapNotice::Live) => {
                    deadline = options.duration.map(|duration| Instant::now() + duration);
                    note(format_args!("tapping {client}"));
                }
                Ok(TapNotice::Dropped { count }) => {
                    note(format_args!(
                        "{count} events came too fast, and were dropped"
                    ));
                }
                // A newer proxy may send other notices.
                Err(_) => {}
            }
            continue;
        }
        let line = TapLine::deserialize(&json).with_context(not_portwise)?;
        if options.filter.admits(&line) {
            let mut printer = printer.borrow_mut();
            printer.print(client.pod_name(), &line, json)?;
            if options.count == Some(printer.count) {
                return Ok(());
            }
        }
    }
}

impl WatchOptions {
    fn path(&self) -> String {
        let mut query = Vec::new();
        if self.history {
            query.push("history");
        }
        if self.first_bytes {
            query.push("firstBytes");
        }
        format!("/tap?{}", query.join("&"))
    }
}
