//! Explanations, for people and for programs.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Explanation, request::Verdict};
use crate::{
    core::{
        decide::Outcome,
        model::{Reason, printable},
    },
    tools::{
        Format, output,
        output::{BOLD, GREEN, PLAIN, RED, YELLOW, or_dash},
    },
};

/// Of endpoints, and of warnings. JSON has them all.
const MAX_ROWS: usize = 20;

pub fn all(ports: &[Explanation], format: Format) -> io::Result<()> {
    let out = &mut output::stdout();
    if format == Format::Json {
        json(out, ports.iter().map(|port| json!(port)).collect())?;
        return out.flush();
    }
    if ports.len() > 1 {
        overview(out, ports)?;
    }
    for port in ports {
        write!(out, "{}", if ports.len() > 1 { "\n\n" } else { "" })?;
        one(out, port)?;
    }
    out.flush()
}

/// A row for each port, and the warnings. A port's details are one command away.
pub fn namespace(ports: &[Explanation]) -> io::Result<()> {
    let out = &mut output::stdout();
    overview(out, ports)?;
    for port in ports.iter().filter(|port| !port.warnings.is_empty()) {
        writeln!(out, "\n{BOLD}{}{BOLD:#}", printable(&port.title()))?;
        warnings(out, port)?;
    }
    out.flush()
}

/// One port's fields stand at the top. Of several, only what they all have in common does.
pub fn json(out: &mut impl Write, ports: Vec<Value>) -> io::Result<()> {
    let mut top = ports.first().cloned().unwrap_or_default();
    for (key, value) in top.as_object_mut().into_iter().flatten() {
        if ports.iter().any(|port| port[key] != *value) {
            value.take();
        }
    }
    top["ports"] = ports.into();
    writeln!(out, "{}", output::json(&top, true)?)
}

fn overview(out: &mut impl Write, ports: &[Explanation]) -> io::Result<()> {
    let rows = ports.iter().map(|port| {
        let cells = [
            port.target.clone(),
            or_dash(port.name.as_ref()),
            port.handling_in_words(),
            port.reason.to_string(),
            or_dash(port.routing.balancing),
            port.endpoints.len().to_string(),
            port.warnings.len().to_string(),
        ];
        (
            if port.warnings.is_empty() {
                PLAIN
            } else {
                YELLOW
            },
            cells,
        )
    });
    let header = [
        "TARGET",
        "NAME",
        "HANDLING",
        "REASON",
        "TRAFFIC",
        "ENDPOINTS",
        "WARNINGS",
    ];
    output::table(out, header, &rows.collect::<Vec<_>>())
}

impl Explanation {
    pub(super) fn title(&self) -> String {
        self.name.as_ref().map_or(self.target.clone(), |name| {
            format!("{} ({name})", self.target)
        })
    }

    fn handling_in_words(&self) -> String {
        match self.client_handling {
            Some(of_clients) => {
                format!("{} at its pods, {of_clients} at its clients", self.handling)
            }
            None => self.handling.to_string(),
        }
    }

    /// Its reason, in words.
    pub(super) fn rule(&self) -> &'static str {
        match self.reason {
            Reason::Override => "the operator's word comes first",
            Reason::Declared => "appProtocol is obeyed, and nothing is sniffed",
            Reason::Conflict => "declarations disagree",
            Reason::DiscoveryUnavailable => "nothing is known yet",
            Reason::Sniffed if self.candidates.is_empty() => "no Service or slice lists this port",
            Reason::Sniffed => "no declaration counts, so each connection's first bytes decide",
        }
    }
}

fn one(out: &mut impl Write, port: &Explanation) -> io::Result<()> {
    let Explanation {
        handling, reason, ..
    } = port;
    let rule = port.rule();
    writeln!(out, "{BOLD}{}{BOLD:#}", printable(&port.title()))?;
    writeln!(
        out,
        "Handling: {}\nReason:   {reason}: {rule}",
        port.handling_in_words()
    )?;
    if let Some(balancing) = port.routing.balancing {
        writeln!(out, "Traffic:  {balancing}: {}", port.routing.why)?;
    }
    if let Some(access) = &port.access {
        writeln!(
            out,
            "Access:   {}: {}",
            access.outcome,
            printable(&access.why)
        )?;
    }

    let candidates = port.candidates.iter().map(|it| {
        let style = match it.result {
            Outcome::Won => GREEN,
            Outcome::Conflict => RED,
            Outcome::Lost | Outcome::Silent => PLAIN,
        };
        let object = it
            .kind
            .zip(it.object.as_ref())
            .map(|(kind, name)| format!("{kind} {name}"));
        let object = object.unwrap_or("override".into());
        let value = or_dash(it.app_protocol.as_ref());
        (
            style,
            [it.result.to_string(), object, value, it.why.to_owned()],
        )
    });
    if !port.candidates.is_empty() {
        writeln!(out)?;
        output::table(
            out,
            ["RESULT", "OBJECT", "APPPROTOCOL", "WHY"],
            &candidates.collect::<Vec<_>>(),
        )?;
    }

    for route in &port.routing.routes {
        let state = if route.applied { "" } else { " (not applied)" };
        writeln!(
            out,
            "\n{}",
            printable(&format!("{} {}{state}", route.kind, route.name))
        )?;
        route
            .rules
            .iter()
            .try_for_each(|rule| writeln!(out, "  {}", printable(rule)))?;
    }

    if let Some(verdict) = &port.request {
        request(out, verdict)?;
    }

    // Those that differ from the rest come first, so that they are never cut off.
    let mut endpoints: Vec<_> = port.endpoints.iter().collect();
    endpoints.sort_by_key(|it| (it.handling, it.reason) == (*handling, *reason));
    let rows = endpoints.iter().take(MAX_ROWS).map(|it| {
        let [address, handling, reason] = [
            it.address.to_string(),
            it.handling.to_string(),
            it.reason.to_string(),
        ];
        (
            PLAIN,
            [
                address,
                or_dash(it.pod.as_ref()),
                or_dash(it.ready),
                handling,
                reason,
            ],
        )
    });
    writeln!(out)?;
    if endpoints.is_empty() {
        writeln!(out, "No endpoints are known.")?;
    } else {
        output::table(
            out,
            ["ENDPOINT", "POD", "READY", "HANDLING", "REASON"],
            &rows.collect::<Vec<_>>(),
        )?;
        more(out, endpoints.len())?;
    }

    write!(out, "{}", if port.warnings.is_empty() { "" } else { "\n" })?;
    warnings(out, port)
}

fn warnings(out: &mut impl Write, port: &Explanation) -> io::Result<()> {
    for warning in port.warnings.iter().take(MAX_ROWS) {
        writeln!(out, "{YELLOW}Warning:{YELLOW:#} {}", printable(warning))?;
    }
    more(out, port.warnings.len())
}

fn request(out: &mut impl Write, verdict: &Verdict) -> io::Result<()> {
    let mut lines = vec![format!("Request:  {}", verdict.request)];
    if let Some(rule) = &verdict.rule {
        let name = rule
            .name
            .as_ref()
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        lines.push(format!(
            "Rule:     {}, rules[{}]{name}: {}",
            rule.route, rule.index, rule.r#match
        ));
        lines.extend(
            rule.actions
                .iter()
                .map(|action| format!("Does:     {action}")),
        );
    }
    for outcome in &verdict.outcomes {
        let place = match (outcome.status, &outcome.backend, &outcome.sent_as) {
            (None, Some(backend), Some(sent_as)) => format!("to {backend}, as {sent_as}"),
            (status, ..) => format!("answered with {}", or_dash(status)),
        };
        let notes: String = outcome
            .actions
            .iter()
            .chain(&outcome.why)
            .map(|note| format!("; {note}"))
            .collect();
        lines.push(format!("Result:   {}% {place}{notes}", outcome.percent));
    }
    writeln!(out)?;
    lines
        .iter()
        .try_for_each(|line| writeln!(out, "{}", printable(line)))
}

fn more(out: &mut impl Write, count: usize) -> io::Result<()> {
    match count.saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more, which --output json lists"),
    }
}
