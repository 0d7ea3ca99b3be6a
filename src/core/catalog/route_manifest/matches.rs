//! Reads the matches of a rule. Those of a GRPCRoute become matches on the path.

use super::{
    keys::{list, only},
    values::MAX_VALUE_SIZE,
};
use crate::core::{
    catalog::http_route::{GrpcRank, LazyRegex, Match, Pattern, RouteKind},
    model::Problem,
    yaml::Node,
};

/// What one route's regular expressions may [cost](LazyRegex::cost) together: some 10 MiB.
const MAX_REGEX_COST: usize = 200_000;

/// Why a match cannot be used.
pub enum MatchError {
    /// The API server would have rejected the match.
    Malformed(Problem),
    /// The match needs a feature that portwise lacks.
    Unsupported(Problem),
}

/// Reads the matches of one route, and keeps count of what its regular expressions cost.
pub struct MatchReader {
    kind: RouteKind,
    regex_cost: usize,
}

impl MatchReader {
    pub fn new(kind: RouteKind) -> Self {
        Self {
            kind,
            regex_cost: 0,
        }
    }

    pub fn read(&mut self, node: &Node) -> Result<Match, MatchError> {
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
            Some(path) => self.path(path)?,
            None => Match::default().path,
        };
        let method = node.text("method")?;
        if let Some(method) = method
            && !method.bytes().all(|byte| byte.is_ascii_alphabetic())
        {
            return Err(malformed(node, format!("{method:?} is not one method")));
        }
        Ok(Match {
            path,
            method: method.map(|name| name.to_ascii_uppercase().into()),
            query: self.named(list(node, "queryParams")?, str::to_owned)?,
            ..Match::default()
        })
    }

    /// Reads a GRPCRoute's match. A call's path is `/SERVICE/METHOD`.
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
                return Err(malformed(call, "this match has no service and no method"));
            }
            "exact" if method.is_empty() => Pattern::Prefix(format!("/{name}").into()),
            "exact" if service.is_empty() => {
                self.regex(call, &format!("/[^/]+/{}", regex::escape(method)))?
            }
            "exact" => Pattern::Exact(format!("/{name}/{method}").into()),
            "regularexpression" => {
                // Each part must be whole by itself, or a stray bracket could reach into the other.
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

    /// Reads matches on headers or on query parameters. Of several with one name, the
    /// specification has only the first count.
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
                return Err(malformed(entry, why));
            }
            let name = fold(name).into();
            let pattern = self.value(entry)?;
            if all.iter().all(|(earlier, _)| *earlier != name) {
                all.push((name, pattern));
            }
        }
        Ok(all)
    }

    /// Reads the pattern for a path.
    fn path(&mut self, node: &Node) -> Result<Pattern, MatchError> {
        only(node, &["name", "type", "value"]).map_err(MatchError::Unsupported)?;
        let kind = node.text("type")?.unwrap_or("PathPrefix");
        let path = match node.get("value")? {
            Some(value) => bounded(node, value.as_str())?,
            None => "/",
        };
        match &*kind.to_ascii_lowercase() {
            "exact" | "pathprefix" if !path.starts_with('/') => Err(malformed(
                node,
                format!("the path {path:?} does not begin with /"),
            )),
            "exact" | "pathprefix" if path.contains(['?', '#']) => Err(malformed(
                node,
                format!("the path {path:?} has a query; use queryParams"),
            )),
            "exact" => Ok(Pattern::Exact(path.into())),
            "pathprefix" => Ok(Pattern::Prefix(path.trim_end_matches('/').into())),
            "regularexpression" => self.regex(node, path),
            _ => Err(unknown_type(node, kind)),
        }
    }

    /// Reads the pattern for the value of a header or of a query parameter.
    fn value(&mut self, node: &Node) -> Result<Pattern, MatchError> {
        only(node, &["name", "type", "value"]).map_err(MatchError::Unsupported)?;
        let kind = node.text("type")?.unwrap_or("Exact");
        let value = bounded(node, node.get("value")?.and_then(Node::as_str))?;
        match &*kind.to_ascii_lowercase() {
            "exact" => Ok(Pattern::Exact(value.into())),
            "regularexpression" => self.regex(node, value),
            _ => Err(unknown_type(node, kind)),
        }
    }

    /// Checks a regular expression, and charges it to the route's budget.
    fn regex(&mut self, node: &Node, text: &str) -> Result<Pattern, MatchError> {
        // Past the budget, no more time goes into parsing.
        self.check_budget(node)?;
        let regex = LazyRegex::new(text)
            .map_err(|cause| lacks(node, &format!("the regular expression {text:?} ({cause})")))?;
        self.regex_cost += regex.cost();
        self.check_budget(node)?;
        Ok(Pattern::Regex(text.into(), regex))
    }

    fn check_budget(&self, node: &Node) -> Result<(), MatchError> {
        if self.regex_cost <= MAX_REGEX_COST {
            return Ok(());
        }
        let room = format!(
            "room for regular expressions of more than {MAX_REGEX_COST} states in one route"
        );
        Err(lacks(node, &room))
    }
}

/// Turns an expression for a whole service or method into one for a part of the path.
fn segment(expression: &str) -> &str {
    if expression.is_empty() {
        return "[^/]+";
    }
    let unanchored = expression.strip_prefix('^').unwrap_or(expression);
    match unanchored.strip_suffix('$') {
        Some(rest) if !rest.ends_with('\\') => rest,
        _ => unanchored,
    }
}

/// Checks that a match has a `value`, and that it is not too long.
fn bounded<'a>(node: &Node, value: Option<&'a str>) -> Result<&'a str, MatchError> {
    match value {
        Some(text) if text.len() <= MAX_VALUE_SIZE => Ok(text),
        _ => Err(malformed(
            node,
            format!("this match needs one value, of up to {MAX_VALUE_SIZE} bytes"),
        )),
    }
}

fn malformed(node: &Node, message: impl Into<String>) -> MatchError {
    MatchError::Malformed(node.problem(message))
}

fn lacks(node: &Node, feature: &str) -> MatchError {
    MatchError::Unsupported(node.problem(format!("portwise lacks {feature}")))
}

fn unknown_type(node: &Node, kind: &str) -> MatchError {
    lacks(node, &format!("matches of type {kind:?}"))
}

impl From<Problem> for MatchError {
    fn from(problem: Problem) -> Self {
        Self::Malformed(problem)
    }
}
