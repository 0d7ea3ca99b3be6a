//! Prints the comparison of `explain --mesh`.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{
    meshes::{ComparedPort, Comparison, MeshReport},
    print,
    question::MeshChoice,
};
use crate::{
    core::model::printable,
    tools::output::{self, Format, PLAIN, Row, YELLOW, or_dash},
};

pub fn print_comparison(comparison: &Comparison, format: Format) -> io::Result<()> {
    if let Some(sidecars) = &comparison.sidecars {
        output::note(sidecars);
    }
    let out = &mut output::stdout();
    match format {
        Format::Json => {
            let ports = comparison
                .ports
                .iter()
                .map(|port| port.to_json(comparison.choice));
            print::write_json(out, ports.collect())?;
        }
        Format::Table => write_table(out, comparison)?,
    }
    out.flush()
}

/// Writes one table of every port and mesh, and then the warnings.
fn write_table(out: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    let rows = comparison
        .ports
        .iter()
        .flat_map(|port| port.rows(comparison.choice));
    output::table(
        out,
        ["PORT", "MESH", "HANDLING", "REASON", "FIELD", "WHY"],
        rows,
    )?;
    let reports = comparison.ports.iter().flat_map(|port| &port.theirs);
    for hazard in reports.filter_map(|report| report.hazard.as_ref()) {
        let warning = printable(&format!("{} {}", hazard.object, hazard.message));
        writeln!(out, "\n{YELLOW}Warning:{YELLOW:#} {warning}")?;
        writeln!(out, "  Fix: {}", printable(&hazard.fix))?;
    }
    Ok(())
}

impl ComparedPort<'_> {
    /// With all meshes, portwise's explanation gains a list. With one, that mesh's fields replace
    /// portwise's.
    fn to_json(&self, choice: MeshChoice) -> Value {
        let mut whole = json!(self.ours);
        let theirs: Vec<_> = self.theirs.iter().map(MeshReport::to_json).collect();
        if let MeshChoice::One(_) = choice
            && let Some(Value::Object(fields)) = theirs.first()
        {
            // What only portwise would do is left empty.
            for key in ["candidates", "routes", "endpoints"] {
                whole[key] = json!([]);
            }
            whole["balancing"] = Value::Null;
            for (key, value) in fields {
                whole[key] = value.clone();
            }
        } else {
            whole["meshes"] = theirs.into();
        }
        whole
    }

    fn rows(&self, choice: MeshChoice) -> Vec<Row<6>> {
        let ours = self.ours;
        let mut rows = Vec::new();
        if let MeshChoice::All = choice {
            let cells = [
                ours.title(),
                "portwise".to_owned(),
                ours.handling.to_string(),
                ours.reason.to_string(),
                "-".to_owned(),
                ours.reason_in_words().to_owned(),
            ];
            rows.push(Row {
                style: PLAIN,
                cells,
            });
        }
        for MeshReport {
            mesh,
            decision,
            hazard,
        } in &self.theirs
        {
            let cells = [
                ours.title(),
                format!("{} {}", mesh.title(), mesh.rules().version),
                decision.handling.to_string(),
                decision.reason.to_string(),
                or_dash(decision.field.as_ref()),
                decision.why.clone(),
            ];
            let style = if hazard.is_some() { YELLOW } else { PLAIN };
            rows.push(Row { style, cells });
        }
        rows
    }
}

impl MeshReport {
    fn to_json(&self) -> Value {
        let hazard = self.hazard.as_ref();
        let mut json = json!(self.decision);
        json["mesh"] = json!(self.mesh);
        json["version"] = json!(self.mesh.rules().version);
        json["warnings"] = hazard
            .iter()
            .map(|hazard| hazard.message.as_str())
            .collect();
        json["fix"] = json!(hazard.map(|hazard| &hazard.fix));
        json
    }
}
