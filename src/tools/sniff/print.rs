//! Outcomes, printed as they come.

use std::io::{self, Write};

use super::{meshes::MeshOutcome, replay::Outcome};
use crate::{
    core::model::{Sides, printable},
    tools::{
        Format, output,
        output::{BOLD, Columns, PLAIN, RED, or_dash},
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
/// The rows from which the columns take their widths.
const FIRST_ROWS: usize = 1000;

pub struct Printer<W> {
    out: W,
    format: Format,
    columns: Columns<9>,
    first: Vec<Outcome>,
    count: usize,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self {
            out,
            format,
            columns: Columns([0; 9]),
            first: Vec::new(),
            count: 0,
        }
    }

    pub fn add(&mut self, outcome: Outcome) -> io::Result<()> {
        self.count += 1;
        if self.format == Format::Json {
            let lead = if self.count == 1 { '[' } else { ',' };
            return write!(self.out, "{lead}\n{}", output::json(&outcome, false)?);
        }
        self.columns.fit(&cells(&outcome));
        self.first.push(outcome);
        if self.count >= FIRST_ROWS {
            self.write_rows()
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Json => writeln!(self.out, "{}", if self.count == 0 { "[]" } else { "\n]" })?,
            Format::Table => self.write_rows()?,
        }
        self.out.flush()
    }

    fn write_rows(&mut self) -> io::Result<()> {
        if self.first.len() == self.count && self.count > 0 {
            self.columns.write(&mut self.out, BOLD, &HEADER)?;
        }
        for outcome in self.first.drain(..) {
            let is_harmed =
                outcome.mismatch || outcome.mesh.as_ref().is_some_and(MeshOutcome::is_harmful);
            self.columns.write(
                &mut self.out,
                if is_harmed { RED } else { PLAIN },
                &cells(&outcome),
            )?;
            for note in outcome
                .notes
                .iter()
                .chain(&outcome.mesh.as_ref().map(MeshOutcome::describe))
            {
                writeln!(self.out, "  {}", printable(note))?;
            }
        }
        Ok(())
    }
}

fn cells(it: &Outcome) -> [String; 9] {
    let Sides { client, server } = it.bytes_from;
    let requests = (it.requests > 0).then(|| format!("requests: {}", it.requests));
    [
        it.id.to_string(),
        or_dash(it.client),
        or_dash(it.destination),
        or_dash(it.observed),
        it.handling.to_string(),
        it.reason.to_string(),
        it.action.to_string(),
        format!("{client}/{server}"),
        or_dash(it.detail.as_ref().map(|it| it.to_string()).or(requests)),
    ]
}
