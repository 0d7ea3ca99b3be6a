//! Reads the matches of a rule. Those of a GRPCRoute become matches on the path.

use super::{Reader, list, only};
use crate::core::{
    catalog::http_route::{GrpcRank, LazyRegex, Match, Pattern, RouteKind},
    model::Problem,
    yaml::Node,
};

const MAX_VALUE_SIZE: usize = 4096;
/// What one route's regular expressions may [cost](LazyRegex::cost) together: some 10 MiB.
const MAX_REGEX_COST: usize = 200_000;

/// Why a match cannot be used.
pub(super) enum MatchError {
    /// The API server would have rejected it.
    Malformed(Problem),
    Unsupported(Problem),
}

impl Reader<'_> {
    pub(super) fn condition(&mut self, node: &Node) -> Result<Match, MatchError> {
        let mut condition = match self.kind {
            RouteKind::Http => self.http(node)?,
            RouteKind::Grpc => self.grpc(node)?,
        };
        condition.headers = self.named(list(node, "headers")?, str::to_ascii_lowercase)?;
        Ok(condition)
    }

    fn http(&mut self, node: &Node) -> Result<Match, MatchError> {
        only(node, &["path", "method", "headers", "queryParams"])
            .map_err(MatchError::Unsupported)?;
        let path = match node.get("path")? {
            Some(path) => self.pattern(path, true)?,
            None => Match::default().path,
        };
        let method = node.text("method")?;
        if let Some(method) =
            method.filter(|name| !name.bytes().all(|byte| byte.is_ascii_alphabetic()))
        {
            return Err(node.problem(format!("{method:?} is not one method")).into());
        }
        Ok(Match {
            path,
            method: method.map(|name| name.to_ascii_uppercase().into()),
            query: self.named(list(node, "queryParams")?, str::to_owned)?,
            ..Match::default()
        })
    }

    /// A call's path is `/SERVICE/METHOD`.
    fn grpc(&mut self, node: &Node) -> Result<Match, MatchError> {
        only(node, &["method", "headers"]).map_err(MatchError::Unsupported)?;
        let Some(call) = node.get("method")? else {
            return Ok(Match {
                grpc_rank: Some(GrpcRank::default()),
                ..Match::default()
            });
        };
        only(call, &["type", "service", "method"]).map_err(MatchError::Unsupported)?;
        let service = call.text("service")?.unwrap_or_default();
        let method = call.text("method")?.unwrap_or_default();
        let grpc_rank = Some(GrpcRank {
            service: service.len(),
            method: method.len(),
        });
        let kind = call.text("type")?.unwrap_or("Exact");
        let name = service.trim_start_matches('.');
        let path = match &*kind.to_ascii_lowercase() {
            _ if service.is_empty() && method.is_empty() => {
                return Err(call
                    .problem("this match has no service and no method")
                    .into());
            }
            "exact" if method.is_empty() => Pattern::Prefix(format!("/{name}").into()),
            "exact" if service.is_empty() => {
                self.regex(call, &format!("/[^/]+/{}", regex::escape(method)))?
            }
            "exact" => Pattern::Exact(format!("/{name}/{method}").into()),
            "regularexpression" => {
                // Each is whole by itself, or a stray bracket could reach into the other.
                for part in [service, method] {
                    self.regex(call, part)?;
                }
                self.regex(
                    call,
                    &format!("/(?:{})/(?:{})", segment(service), segment(method)),
                )?
            }
            _ => return Err(unknown_type(call, kind)),
        };
        Ok(Match {
            path,
            grpc_rank,
            ..Match::default()
        })
    }

    /// Of several entries with one name, the specification has only the first count.
    fn named(
        &mut self,
        entries: &[Node],
        fold: fn(&str) -> String,
    ) -> Result<Vec<(Box<str>, Pattern)>, MatchError> {
        let mut all = Vec::<(Box<str>, _)>::new();
        for entry in entries {
            let name = entry
                .text("name")?
                .ok_or_else(|| entry.problem("this match has no name"))?;
            if name.starts_with(':') {
                let why = format!("{name:?} is no field's name; host stands for :authority");
                return Err(entry.problem(why).into());
            }
            let name = fold(name).into();
            let pattern = self.pattern(entry, false)?;
            if all.iter().all(|(earlier, _)| *earlier != name) {
                all.push((name, pattern));
            }
        }
        Ok(all)
    }

    fn pattern(&mut self, node: &Node, is_path: bool) -> Result<Pattern, MatchError> {
        only(node, &["name", "type", "value"]).map_err(MatchError::Unsupported)?;
        let kind = node
            .text("type")?
            .unwrap_or(if is_path { "PathPrefix" } else { "Exact" });
        let value = node
            .get("value")?
            .map_or(is_path.then_some("/"), Node::as_str);
        let value = value
            .filter(|text| text.len() <= MAX_VALUE_SIZE)
            .ok_or_else(|| {
                node.problem(format!(
                    "this match needs one value, of up to {MAX_VALUE_SIZE} bytes"
                ))
            })?;
        match &*kind.to_ascii_lowercase() {
            "exact" | "pathprefix" if is_path && !value.starts_with('/') => Err(node
                .problem(format!("the path {value:?} does not begin with /"))
                .into()),
            "exact" | "pathprefix" if is_path && value.contains(['?', '#']) => Err(node
                .problem(format!("the path {value:?} has a query; use queryParams"))
                .into()),
            "exact" => Ok(Pattern::Exact(value.into())),
            "pathprefix" if is_path => Ok(Pattern::Prefix(value.trim_end_matches('/').into())),
            "regularexpression" => self.regex(node, value),
            _ => Err(unknown_type(node, kind)),
        }
    }

    /// Checks a regular expression, and charges it to the route's budget.
    fn regex(&mut self, node: &Node, text: &str) -> Result<Pattern, MatchError> {
        let lacks =
            |what: String| MatchError::Unsupported(node.problem(format!("portwise lacks {what}")));
        if self.regex_cost <= MAX_REGEX_COST {
            let regex = LazyRegex::new(text)
                .map_err(|cause| lacks(format!("the regular expression {text:?} ({cause})")))?;
            self.regex_cost += regex.cost();
            if self.regex_cost <= MAX_REGEX_COST {
                return Ok(Pattern::Regex(text.into(), regex));
            }
        }
        Err(lacks(format!(
            "room for regular expressions of more than {MAX_REGEX_COST} states in one route"
        )))
    }
}

/// An expression for a whole service or method, as one for a part of the path.
fn segment(expression: &str) -> &str {
    let inner = expression.strip_prefix('^').unwrap_or(expression);
    let inner = inner
        .strip_suffix('$')
        .filter(|rest| !rest.ends_with('\\'))
        .unwrap_or(inner);
    if expression.is_empty() {
        "[^/]+"
    } else {
        inner
    }
}

fn unknown_type(node: &Node, kind: &str) -> MatchError {
    MatchError::Unsupported(node.problem(format!("portwise lacks matches of type {kind:?}")))
}

impl From<Problem> for MatchError {
    fn from(problem: Problem) -> Self {
        Self::Malformed(problem)
    }
}
