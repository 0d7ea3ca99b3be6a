//! `explain --mesh`: how other meshes handle the ports that are asked about.

use std::{
    io::{self, Write},
    str::FromStr,
};

use anstyle::Style;
use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Explanation, print};
use crate::{
    core::model::printable,
    tools::{
        Format,
        lint::Finding,
        meshes::{self, Mesh, MeshDecision, Survey, SurveyedPort},
        output::{self, PLAIN, YELLOW, or_dash},
    },
};

#[derive(Clone, Copy)]
pub enum MeshChoice {
    One(Mesh),
    /// Side by side with portwise.
    All,
}

struct Comparison<'a> {
    ours: &'a Explanation,
    theirs: Vec<Verdict>,
}

struct Verdict {
    mesh: Mesh,
    decision: MeshDecision,
    hazard: Option<Finding>,
}

impl FromStr for MeshChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.eq_ignore_ascii_case("all") {
            true => Ok(Self::All),
            false => text
                .parse()
                .map(Self::One)
                .map_err(|cause| format!("{cause}, or all")),
        }
    }
}

pub fn print(
    choice: MeshChoice,
    ours: &[Explanation],
    survey: &Survey,
    kubectl: &str,
    format: Format,
) -> Result<()> {
    let meshes = match &choice {
        MeshChoice::One(mesh) => std::slice::from_ref(mesh),
        MeshChoice::All => Mesh::ALL,
    };
    let ports = survey.ports();
    let mut comparisons = Vec::new();
    for ours in ours {
        let Some(port) = ports.iter().find(|port| ours.is_about(port)) else {
            continue;
        };
        let verdict = |mesh: &Mesh| Verdict {
            mesh: *mesh,
            decision: (mesh.rules().decide)(&port.facts),
            hazard: meshes::hazard(*mesh, port, &ports, kubectl),
        };
        comparisons.push(Comparison {
            ours,
            theirs: meshes.iter().map(verdict).collect(),
        });
    }
    comparisons
        .first()
        .context("other meshes go by a Service's ports, and no Service is known for this target")?;
    if let Some(sidecars) = survey.describe_sidecars() {
        output::tell(sidecars);
    }
    let out = &mut output::stdout();
    if format == Format::Json {
        print::json(
            out,
            comparisons
                .iter()
                .map(|comparison| comparison.json(choice))
                .collect(),
        )?;
    } else {
        write(out, &comparisons, choice)?;
    }
    Ok(out.flush()?)
}

impl Explanation {
    fn is_about(&self, port: &SurveyedPort) -> bool {
        let of_pod = || {
            self.endpoints
                .iter()
                .any(|endpoint| Some(endpoint.address.port()) == port.facts.target)
        };
        self.service.as_ref() == Some(port.service)
            && self
                .service_port
                .map_or_else(of_pod, |own| own == port.facts.number)
    }
}

impl Comparison<'_> {
    fn json(&self, choice: MeshChoice) -> Value {
        let mut whole = json!(self.ours);
        let each = self.theirs.iter().map(
            |Verdict {
                 mesh,
                 decision,
                 hazard,
             }| {
                let mut one = json!(decision);
                one["mesh"] = json!(mesh);
                one["version"] = json!(mesh.rules().version);
                one["warnings"] = hazard
                    .iter()
                    .map(|finding| finding.message.clone())
                    .collect();
                one["fix"] = json!(hazard.as_ref().map(|finding| &finding.fix));
                one
            },
        );
        let each: Vec<_> = each.collect();
        match (choice, each.first().and_then(Value::as_object)) {
            (MeshChoice::One(_), Some(fields)) => {
                // What only portwise would do is left empty.
                for key in ["candidates", "routes", "endpoints"] {
                    whole[key] = json!([]);
                }
                whole["balancing"] = Value::Null;
                for (key, value) in fields {
                    whole[key] = value.clone();
                }
            }
            _ => whole["meshes"] = each.into(),
        }
        whole
    }

    fn rows(&self, choice: MeshChoice) -> impl Iterator<Item = (Style, [String; 6])> {
        let Explanation {
            handling, reason, ..
        } = self.ours;
        let own = [
            self.ours.title(),
            "portwise".to_owned(),
            handling.to_string(),
            reason.to_string(),
            "-".to_owned(),
            self.ours.rule().to_owned(),
        ];
        let own = matches!(choice, MeshChoice::All).then_some((PLAIN, own));
        let theirs = self.theirs.iter().map(
            |Verdict {
                 mesh,
                 decision,
                 hazard,
             }| {
                let MeshDecision {
                    handling,
                    reason,
                    field,
                    why,
                } = decision;
                let cells = [
                    self.ours.title(),
                    format!("{} {}", mesh.rules().title, mesh.rules().version),
                    handling.to_string(),
                    reason.to_string(),
                    or_dash(field.as_ref()),
                    why.clone(),
                ];
                (if hazard.is_some() { YELLOW } else { PLAIN }, cells)
            },
        );
        own.into_iter().chain(theirs)
    }
}

/// One table of every port and mesh, and then the warnings.
fn write(out: &mut impl Write, comparisons: &[Comparison], choice: MeshChoice) -> io::Result<()> {
    let rows: Vec<_> = comparisons
        .iter()
        .flat_map(|comparison| comparison.rows(choice))
        .collect();
    output::table(
        out,
        ["PORT", "MESH", "HANDLING", "REASON", "FIELD", "WHY"],
        &rows,
    )?;
    let verdicts = comparisons.iter().flat_map(|comparison| &comparison.theirs);
    for Finding {
        object,
        message,
        fix,
        ..
    } in verdicts.filter_map(|it| it.hazard.as_ref())
    {
        let warning = printable(&format!("{object} {message}"));
        writeln!(
            out,
            "\n{YELLOW}Warning:{YELLOW:#} {warning}\n  Fix: {}",
            printable(fix)
        )?;
    }
    Ok(())
}
