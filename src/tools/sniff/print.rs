//! Prints connections as they come.

use std::io::{self, Write};

use super::report::{FlowReport, MeshOutcome};
use crate::{
    core::model::{Sides, printable},
    tools::{
        meshes::Fate,
        output::{self, BOLD, Columns, Format, PLAIN, RED, or_dash},
    },
};

const HEADER: [&str; 9] = [
    "ID",
    "CLIENT",
    "DESTINATION",
    "OBSERVED",
    "HANDLING",
    "REASON",
    "ACTION",
    "BYTES",
    "DETAIL",
];
/// This many rows are held back at first, so that the columns can take their widths from them.
const FIRST_ROWS: usize = 1000;

pub struct FlowPrinter<W> {
    out: W,
    format: Format,
    columns: Columns<9>,
    unwritten: Vec<FlowReport>,
    count: usize,
}

impl<W: Write> FlowPrinter<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self {
            out,
            format,
            columns: Columns::new(),
            unwritten: Vec::new(),
            count: 0,
        }
    }

    pub fn add(&mut self, flow: FlowReport) -> io::Result<()> {
        self.count += 1;
        if self.format == Format::Json {
            let lead = if self.count == 1 { '[' } else { ',' };
            return write!(self.out, "{lead}\n{}", output::compact_json(&flow)?);
        }
        self.columns.fit(&cells(&flow));
        self.unwritten.push(flow);
        if self.count >= FIRST_ROWS {
            self.write_rows()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Json if self.count == 0 => writeln!(self.out, "[]")?,
            Format::Json => writeln!(self.out, "\n]")?,
            Format::Table => self.write_rows()?,
        }
        self.out.flush()
    }

    fn write_rows(&mut self) -> io::Result<()> {
        let are_first_rows = self.count > 0 && self.unwritten.len() == self.count;
        if are_first_rows {
            self.columns.write(&mut self.out, BOLD, &HEADER)?;
        }
        for flow in self.unwritten.drain(..) {
            let style = if flow.mismatch || flow.harm().is_some() {
                RED
            } else {
                PLAIN
            };
            self.columns.write(&mut self.out, style, &cells(&flow))?;
            for note in &flow.notes {
                writeln!(self.out, "  {}", printable(note))?;
            }
            if let Some(mesh) = &flow.mesh {
                writeln!(self.out, "  {}", printable(&describe(mesh)))?;
            }
        }
        Ok(())
    }
}

fn cells(flow: &FlowReport) -> [String; 9] {
    let Sides { client, server } = flow.bytes_from;
    let detail = match &flow.detail {
        Some(detail) => detail.to_string(),
        None if flow.requests > 0 => format!("requests: {}", flow.requests),
        None => "-".to_owned(),
    };
    [
        flow.id.to_string(),
        or_dash(flow.client),
        or_dash(flow.destination),
        or_dash(flow.observed),
        flow.handling.to_string(),
        flow.reason.to_string(),
        flow.action.to_string(),
        format!("{client}/{server}"),
        detail,
    ]
}

fn describe(mesh: &MeshOutcome) -> String {
    let action = match mesh.action {
        None => "may or may not carry it, since its first bytes are not here",
        Some(Fate::Relay) => "would relay it",
        Some(Fate::Http) => "would handle it as HTTP",
        Some(Fate::Delay) => "would hold it for 10 s",
        Some(Fate::Stall) => "would stall it",
        Some(Fate::Refuse) => "would break it",
    };
    format!("{} {action}, since {}", mesh.name.title(), mesh.why)
}
