//! Edges as a graph, with the bad ones in red.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::edges::Edge;
use crate::tools::output;

pub fn dot(out: &mut impl Write, edges: &[Edge]) -> io::Result<()> {
    writeln!(
        out,
        "digraph mesh {{\n  rankdir=LR;\n  node [shape=box, style=rounded];"
    )?;
    for edge in edges {
        let colour = if edge.problems.is_empty() {
            "black"
        } else {
            "red"
        };
        let [from, to, label] = [&edge.from, &edge.to, &label(edge)].map(|text| plain(text));
        writeln!(
            out,
            r#"  "{from}" -> "{to}" [label="{label}", color={colour}, fontcolor={colour}];"#
        )?;
    }
    writeln!(out, "}}")
}

pub fn mermaid(out: &mut impl Write, edges: &[Edge]) -> io::Result<()> {
    writeln!(out, "flowchart LR")?;
    let mut numbers = BTreeMap::new();
    for (index, edge) in edges.iter().enumerate() {
        let [from, to] = [&edge.from, &edge.to].map(|name| {
            let next = numbers.len();
            format!(
                r#"n{}["{}"]"#,
                numbers.entry(name).or_insert(next),
                plain(name)
            )
        });
        writeln!(out, r#"  {from} -->|"{}"| {to}"#, plain(&label(edge)))?;
        if !edge.problems.is_empty() {
            writeln!(out, "  linkStyle {index} stroke:red,color:red")?;
        }
    }
    Ok(())
}

fn label(edge: &Edge) -> String {
    let problems = if edge.problems.is_empty() {
        String::new()
    } else {
        format!(": {}", edge.problems.join(", "))
    };
    format!("{} {}{problems}", edge.port, output::list(&edge.handling))
}

/// Leaves nothing that either language could read as more than text.
fn plain(text: &str) -> String {
    text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !" -./:,()".contains(c),
        "_",
    )
}
