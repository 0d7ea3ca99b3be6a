//! Prints edges as a table, as JSON or as a graph.

use std::io::{self, IsTerminal, Write};

use super::{drawing, report::Edge};
use crate::{
    core::model::UnknownName,
    tools::output::{self, PLAIN, RED, Row, or_dash},
};

const HEADER: [&str; 12] = [
    "FROM", "TO", "PORT", "HANDLING", "REASON", "OBSERVED", "SECURITY", "RATE", "SUCCESS", "P50",
    "P99", "PROBLEMS",
];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum EdgesFormat {
    Table,
    Json,
    Dot,
    Mermaid,
}

pub fn once(edges: &[Edge], format: EdgesFormat) -> io::Result<()> {
    let out = &mut output::stdout();
    match format {
        EdgesFormat::Table => output::table(out, HEADER, edges.iter().map(row))?,
        EdgesFormat::Json => output::pretty_json(out, &edges)?,
        EdgesFormat::Dot => drawing::dot(out, edges)?,
        EdgesFormat::Mermaid => drawing::mermaid(out, edges)?,
    }
    out.flush()
}

/// Prints one reading of `--watch`. JSON takes one line, and a table replaces the last on a terminal.
pub fn frame(edges: &[Edge], format: EdgesFormat) -> io::Result<()> {
    let mut out = io::stdout();
    if format == EdgesFormat::Json {
        return writeln!(out, "{}", output::compact_json(&edges)?);
    }
    if format == EdgesFormat::Table {
        let separator = if out.is_terminal() {
            CLEAR_SCREEN
        } else {
            "\n"
        };
        write!(out, "{separator}")?;
        out.flush()?;
    }
    once(edges, format)
}

fn row(edge: &Edge) -> Row<12> {
    let milliseconds = |seconds: f64| format!("{}ms", seconds * 1e3);
    let rate = match edge.requests_per_second {
        Some(rate) => format!("{rate:.1} req/s"),
        None => format!("{:.1} conn/s", edge.connections_per_second),
    };
    Row {
        style: if edge.problems.is_empty() { PLAIN } else { RED },
        cells: [
            edge.from.clone(),
            edge.to.clone(),
            edge.port.to_string(),
            output::list(&edge.handling),
            output::list(&edge.reason),
            output::list(&edge.observed),
            output::list(&edge.security),
            rate,
            or_dash(edge.success_rate.map(|rate| format!("{:.1}%", rate * 100.))),
            or_dash(edge.p50_seconds.map(milliseconds)),
            or_dash(edge.p99_seconds.map(milliseconds)),
            output::list(&edge.problems),
        ],
    }
}
