//! Prints the findings of `check`.

use std::io::{self, Write};

use super::report::CheckReport;
use crate::{
    core::model::printable,
    tools::{
        finding::{Finding, Level},
        output::{self, BOLD, Columns, Format, PLAIN, RED, YELLOW},
    },
};

pub fn print(report: &CheckReport, format: Format) -> io::Result<()> {
    report.notes.iter().for_each(output::note);
    let out = &mut output::stdout();
    let written = match format {
        Format::Json => output::pretty_json(out, &report.findings),
        Format::Table => write_table(out, report),
    };
    output::ignore_closed_pipe(written.and_then(|()| out.flush()))
}

fn write_table(out: &mut impl Write, report: &CheckReport) -> io::Result<()> {
    let mut columns = Columns::new();
    for finding in &report.findings {
        columns.fit(&cells(finding));
    }
    if !report.findings.is_empty() {
        columns.write(out, BOLD, &["LEVEL", "CODE", "OBJECT", "FILE"])?;
    }
    for finding in &report.findings {
        let style = match finding.level {
            Level::Error => RED,
            Level::Warning => YELLOW,
            Level::Info => PLAIN,
        };
        columns.write(out, style, &cells(finding))?;
        writeln!(out, "  {}", printable(&finding.message))?;
        writeln!(out, "  Fix: {}\n", printable(&finding.fix))?;
    }
    writeln!(
        out,
        "Services and slices: {}. Errors: {}. Warnings: {}. Info: {}.",
        report.objects,
        report.count(Level::Error),
        report.count(Level::Warning),
        report.count(Level::Info)
    )
}

fn cells(finding: &Finding) -> [String; 4] {
    let place = match (&finding.file, finding.line) {
        (Some(file), Some(line)) => format!("{file}:{line}"),
        (file, _) => output::or_dash(file.as_ref()),
    };
    [
        finding.level.to_string(),
        finding.code.to_string(),
        finding.object.clone(),
        place,
    ]
}
