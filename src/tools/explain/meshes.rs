//! `explain --mesh`: how other meshes handle the ports that are asked about.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{print, question::MeshChoice, report::Explanation};
use crate::{
    core::model::printable,
    tools::{
        cluster::Cluster,
        finding::Finding,
        meshes::{self, Mesh, MeshDecision, SurveyedPort},
        output::{self, Format, PLAIN, Row, YELLOW, or_dash},
    },
};

pub struct Comparison<'a> {
    choice: MeshChoice,
    ports: Vec<ComparedPort<'a>>,
    /// A line for standard error about the sidecars of other meshes that run here.
    sidecars: Option<String>,
}

struct ComparedPort<'a> {
    ours: &'a Explanation,
    theirs: Vec<MeshReport>,
}

/// What one other mesh does with a port.
struct MeshReport {
    mesh: Mesh,
    decision: MeshDecision,
    hazard: Option<Finding>,
}

/// Adds what the chosen meshes would do to each of portwise's explanations that is of a Service port.
pub fn compare<'a>(
    cluster: &Cluster,
    explanations: &'a [Explanation],
    choice: MeshChoice,
    kubectl: &str,
) -> Result<Comparison<'a>> {
    let chosen = match &choice {
        MeshChoice::One(mesh) => std::slice::from_ref(mesh),
        MeshChoice::All => Mesh::ALL,
    };
    let surveyed = meshes::survey(cluster);
    let mut ports = Vec::new();
    for ours in explanations {
        let Some(port) = surveyed.iter().find(|port| is_about(ours, port)) else {
            continue;
        };
        let report = |&mesh: &Mesh| MeshReport {
            mesh,
            decision: mesh.decide(&port.facts),
            hazard: meshes::hazard(mesh, port, &surveyed, kubectl),
        };
        ports.push(ComparedPort {
            ours,
            theirs: chosen.iter().map(report).collect(),
        });
    }
    ensure!(
        !ports.is_empty(),
        "other meshes go by a Service's ports, and no Service is known for this target"
    );
    Ok(Comparison {
        choice,
        ports,
        sidecars: meshes::describe_sidecars(cluster),
    })
}

fn is_about(explanation: &Explanation, port: &SurveyedPort) -> bool {
    if explanation.service.as_ref() != Some(&port.service.name) {
        return false;
    }
    match explanation.service_port {
        Some(number) => number == port.facts.number,
        None => explanation
            .endpoints
            .iter()
            .any(|endpoint| Some(endpoint.address.port()) == port.facts.target),
    }
}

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
