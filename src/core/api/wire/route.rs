//! A route on the wire.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    filter::{BackendRef, Filter, decode_all},
    name::Name,
};
use crate::core::catalog::{
    http_route::{self, HttpRoute, LazyRegex, RegexError, RouteKind},
    route_filter::{self, InvalidText},
};

#[derive(Serialize, Deserialize)]
pub struct Route {
    name: Name,
    #[serde(default)]
    kind: Kind,
    created: Option<Box<str>>,
    parents: Vec<Parent>,
    rules: Vec<Rule>,
    lacking: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
enum Kind {
    #[default]
    #[serde(rename = "HTTPRoute")]
    Http,
    #[serde(rename = "GRPCRoute")]
    Grpc,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parent {
    service: Name,
    port: Option<u16>,
    port_name: Option<Box<str>>,
}

#[derive(Serialize, Deserialize)]
struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Box<str>>,
    matches: Vec<Match>,
    #[serde(flatten)]
    actions: MaybeActions,
}

/// A rule whose actions cannot be decoded keeps its matches, and answers them with 500. If the rule
/// were dropped, its requests would fall to a rule that was not meant for them.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum MaybeActions {
    Readable(Actions),
    #[serde(skip_serializing)]
    Unreadable(IgnoredAny),
}

/// What a rule does with the requests that it matches.
#[derive(Serialize, Deserialize)]
struct Actions {
    backends: Vec<BackendRef>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    filters: Vec<Filter>,
    #[serde(default, skip_serializing_if = "Timeouts::is_none")]
    timeouts: Timeouts,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<Retry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flaw: Option<Box<str>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Timeouts {
    request: Option<Duration>,
    backend_request: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
struct Retry {
    codes: Vec<u16>,
    attempts: u8,
    backoff: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Match {
    path: Pattern,
    method: Option<Box<str>>,
    headers: NamedPatterns<Pattern>,
    query: NamedPatterns<Pattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grpc_rank: Option<GrpcRank>,
}

/// The names of headers or of query parameters, each with its pattern.
type NamedPatterns<P> = Vec<(Box<str>, P)>;

#[derive(Serialize, Deserialize)]
struct GrpcRank {
    service: usize,
    method: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Pattern {
    Exact(Box<str>),
    Prefix(Box<str>),
    Regex(Box<str>),
}

impl From<&HttpRoute> for Route {
    fn from(route: &HttpRoute) -> Self {
        let parents = route.parents.iter().map(|parent| Parent {
            service: (&parent.service).into(),
            port: parent.port,
            port_name: parent.port_name.clone(),
        });
        Self {
            name: (&route.name).into(),
            kind: match route.kind {
                RouteKind::Http => Kind::Http,
                RouteKind::Grpc => Kind::Grpc,
            },
            created: route.created.clone(),
            parents: parents.collect(),
            rules: route.rules.iter().map(Rule::from).collect(),
            lacking: route.lacking.clone(),
        }
    }
}

impl TryFrom<Route> for HttpRoute {
    type Error = RegexError;

    fn try_from(route: Route) -> Result<Self, RegexError> {
        let parents = route.parents.into_iter().map(|parent| http_route::Parent {
            service: parent.service.into(),
            port: parent.port,
            port_name: parent.port_name,
        });
        Ok(Self {
            name: route.name.into(),
            kind: match route.kind {
                Kind::Http => RouteKind::Http,
                Kind::Grpc => RouteKind::Grpc,
            },
            uid: None,
            generation: None,
            created: route.created,
            parents: parents.collect(),
            rules: decode_all(route.rules)?,
            lacking: route.lacking,
            ignored_parents: BTreeSet::new(),
        })
    }
}

impl From<&http_route::Rule> for Rule {
    fn from(rule: &http_route::Rule) -> Self {
        let actions = Actions {
            backends: rule.backends.iter().map(BackendRef::from).collect(),
            filters: rule.filters.iter().map(Filter::from).collect(),
            timeouts: Timeouts {
                request: rule.timeouts.request,
                backend_request: rule.timeouts.backend_request,
            },
            retry: rule.retry.as_ref().map(|retry| Retry {
                codes: retry.codes.clone(),
                attempts: retry.attempts,
                backoff: retry.backoff,
            }),
            flaw: rule.flaw.clone(),
        };
        Self {
            name: rule.name.clone(),
            matches: rule.matches.iter().map(Match::from).collect(),
            actions: MaybeActions::Readable(actions),
        }
    }
}

impl TryFrom<Rule> for http_route::Rule {
    type Error = RegexError;

    fn try_from(rule: Rule) -> Result<Self, RegexError> {
        let mut decoded = Self {
            name: rule.name,
            matches: decode_all(rule.matches)?,
            ..Self::default()
        };
        let MaybeActions::Readable(actions) = rule.actions else {
            return Ok(decoded.flawed("this sidecar cannot read the rule; recreate the pod"));
        };
        match actions.add_to(&mut decoded) {
            Ok(()) => Ok(decoded),
            Err(error) => Ok(decoded.flawed(&error.to_string())),
        }
    }
}

impl Actions {
    fn add_to(self, rule: &mut http_route::Rule) -> Result<(), InvalidText> {
        rule.backends = decode_all(self.backends)?;
        rule.filters = decode_all(self.filters)?;
        rule.timeouts = route_filter::Timeouts {
            request: self.timeouts.request,
            backend_request: self.timeouts.backend_request,
        };
        rule.retry = self.retry.map(|retry| route_filter::Retry {
            codes: retry.codes,
            attempts: retry.attempts,
            backoff: retry.backoff,
        });
        rule.flaw = self.flaw;
        Ok(())
    }
}

impl Timeouts {
    fn is_none(&self) -> bool {
        self.request.is_none() && self.backend_request.is_none()
    }
}

impl From<&http_route::Match> for Match {
    fn from(condition: &http_route::Match) -> Self {
        let encode = |named: &NamedPatterns<http_route::Pattern>| {
            named
                .iter()
                .map(|(name, pattern)| (name.clone(), pattern.into()))
                .collect()
        };
        Self {
            path: (&condition.path).into(),
            method: condition.method.clone(),
            headers: encode(&condition.headers),
            query: encode(&condition.query),
            grpc_rank: condition.grpc_rank.map(|rank| GrpcRank {
                service: rank.service,
                method: rank.method,
            }),
        }
    }
}

impl TryFrom<Match> for http_route::Match {
    type Error = RegexError;

    fn try_from(condition: Match) -> Result<Self, RegexError> {
        let decode = |named: NamedPatterns<Pattern>| -> Result<_, RegexError> {
            named
                .into_iter()
                .map(|(name, pattern)| Ok((name, pattern.try_into()?)))
                .collect()
        };
        Ok(Self {
            path: condition.path.try_into()?,
            method: condition.method,
            headers: decode(condition.headers)?,
            query: decode(condition.query)?,
            grpc_rank: condition.grpc_rank.map(|rank| http_route::GrpcRank {
                service: rank.service,
                method: rank.method,
            }),
        })
    }
}

impl From<&http_route::Pattern> for Pattern {
    fn from(pattern: &http_route::Pattern) -> Self {
        match pattern {
            http_route::Pattern::Exact(text) => Self::Exact(text.clone()),
            http_route::Pattern::Prefix(text) => Self::Prefix(text.clone()),
            http_route::Pattern::Regex(text, _) => Self::Regex(text.clone()),
        }
    }
}

impl TryFrom<Pattern> for http_route::Pattern {
    type Error = RegexError;

    fn try_from(pattern: Pattern) -> Result<Self, RegexError> {
        Ok(match pattern {
            Pattern::Exact(text) => Self::Exact(text),
            Pattern::Prefix(text) => Self::Prefix(text),
            Pattern::Regex(text) => {
                let regex = LazyRegex::new(&text)?;
                Self::Regex(text, regex)
            }
        })
    }
}
