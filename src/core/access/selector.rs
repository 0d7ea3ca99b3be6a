//! Kubernetes' label selector.

use std::{collections::BTreeMap, str::FromStr};

use super::manifest::{check_keys, list};
use crate::core::{
    config::values::object_name,
    model::{Problem, named_enum},
    yaml::Node,
};

pub type Labels = BTreeMap<String, String>;

/// It matches the labels that meet all its requirements, so with none it matches any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector {
    requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    operator: Operator,
    values: Vec<String>,
}

named_enum! {
    Operator {
        In = "In",
        NotIn = "NotIn",
        Exists = "Exists",
        DoesNotExist = "DoesNotExist",
    }
}

impl LabelSelector {
    /// Reads one. A key or a value that no label can have is an error, since it would quietly
    /// select nothing.
    pub fn read(node: &Node) -> Result<Self, Problem> {
        check_keys(node, "podSelector", &["matchLabels", "matchExpressions"])?;
        let mut requirements = Vec::new();
        if let Some(labels) = node.get("matchLabels")? {
            let mut seen = BTreeMap::new();
            for (key, value) in labels.pairs("matchLabels")? {
                let key = label_key(key).map_err(|cause| value.problem(cause))?;
                let text = value.scalar(&key, label_value)?;
                if seen
                    .insert(key.clone(), text.clone())
                    .is_some_and(|earlier| earlier != text)
                {
                    return Err(value.problem(format!("matchLabels has {key} twice")));
                }
                requirements.push(Requirement {
                    key,
                    operator: Operator::In,
                    values: vec![text],
                });
            }
        }
        for expression in list(node, "matchExpressions")? {
            requirements.push(Requirement::read(expression)?);
        }
        Ok(Self { requirements })
    }

    /// The one that a Service's `selector` stands for.
    pub fn of_labels(labels: Labels) -> Self {
        let each = labels.into_iter().map(|(key, value)| Requirement {
            key,
            operator: Operator::In,
            values: vec![value],
        });
        Self {
            requirements: each.collect(),
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements
            .iter()
            .all(|requirement| requirement.is_met_by(labels))
    }
}

/// As `kubectl --selector` takes it: `app=api,tier!=db,zone in (a,b),canary,!legacy`.
impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_set = false;
        let terms = text.split(|c| {
            is_in_set = c == '(' || is_in_set && c != ')';
            c == ',' && !is_in_set
        });
        let requirements = terms.map(|term| Requirement::parse(term.trim()));
        Ok(Self {
            requirements: requirements.collect::<Result<_, _>>()?,
        })
    }
}

impl Requirement {
    fn parse(term: &str) -> Result<Self, String> {
        let (key, operator, values) = if let Some((key, value)) = term.split_once("!=") {
            (key, Operator::NotIn, vec![value])
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            (key, Operator::In, vec![value])
        } else if let Some((lead, set)) = term.strip_suffix(')').and_then(|t| t.split_once('(')) {
            match *lead.split_whitespace().collect::<Vec<_>>() {
                [key, "in"] => (key, Operator::In, set.split(',').collect()),
                [key, "notin"] => (key, Operator::NotIn, set.split(',').collect()),
                _ => return Err(format!("{term:?} is not KEY in (...) or KEY notin (...)")),
            }
        } else if let Some(key) = term.strip_prefix('!') {
            (key, Operator::DoesNotExist, Vec::new())
        } else {
            (term, Operator::Exists, Vec::new())
        };
        let values = values.into_iter().map(|value| label_value(value.trim()));
        Ok(Self {
            key: label_key(key.trim())?,
            operator,
            values: values.collect::<Result<_, _>>()?,
        })
    }

    fn read(node: &Node) -> Result<Self, Problem> {
        check_keys(node, "an expression", &["key", "operator", "values"])?;
        let missing = |key| node.problem(format!("this expression has no {key}"));
        let key = node.read("key", label_key)?.ok_or_else(|| missing("key"))?;
        let operator = node
            .read("operator", str::parse)?
            .ok_or_else(|| missing("operator"))?;
        let values = list(node, "values")?
            .iter()
            .map(|value| value.scalar("values", label_value));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        match (operator, values.is_empty()) {
            (Operator::In | Operator::NotIn, true) => Err(missing("values")),
            (Operator::Exists | Operator::DoesNotExist, false) => {
                Err(node.problem(format!("operator {operator} takes no values")))
            }
            _ => Ok(Self {
                key,
                operator,
                values,
            }),
        }
    }

    fn is_met_by(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

fn label_key(text: &str) -> Result<String, String> {
    let (has_good_prefix, name) = match text.split_once('/') {
        Some((prefix, name)) => (object_name(prefix).is_ok_and(|lower| lower == prefix), name),
        None => (true, text),
    };
    if has_good_prefix && is_label_name(name) {
        return Ok(text.to_owned());
    }
    Err(format!("{text:?} is not a label's key"))
}

fn label_value(text: &str) -> Result<String, String> {
    if text.is_empty() || is_label_name(text) {
        return Ok(text.to_owned());
    }
    Err(format!("{text:?} is not a label's value"))
}

fn is_label_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || "-_.".contains(c))
}
