//! A Gateway API route whose parent is a Service. A GRPCRoute is lowered to an HTTPRoute.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

pub use super::lazy_regex::LazyRegex;
use super::{
    Name,
    objects::wire_name,
    route_filter::{Filter, Retry, Timeouts},
};
use crate::core::model::{named_enum, printable};

pub const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpRoute {
    #[serde(with = "wire_name")]
    pub name: Name,
    #[serde(default)]
    pub kind: RouteKind,
    /// The API server's. No sidecar is told either.
    #[serde(skip)]
    pub uid: Option<Box<str>>,
    #[serde(skip)]
    pub generation: Option<u64>,
    /// In RFC 3339, which sorts as text. A manifest may have none.
    pub created: Option<Box<str>>,
    pub parents: Vec<Parent>,
    pub rules: Vec<Rule>,
    /// What makes each of its parents unusable. With any, none of it is applied.
    pub lacking: BTreeSet<String>,
    /// The same for parents that are left out, beside those that can be used.
    #[serde(skip)]
    pub ignored_parents: BTreeSet<String>,
}

named_enum! {
    #[derive(Default)]
    RouteKind {
        #[default]
        Http = "HTTPRoute",
        Grpc = "GRPCRoute",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parent {
    #[serde(with = "wire_name")]
    pub service: Name,
    pub port: Option<u16>,
    /// `sectionName`.
    pub port_name: Option<Box<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Box<str>>,
    /// Empty only if none of them can be evaluated.
    pub matches: Vec<Match>,
    pub backends: Vec<BackendRef>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    #[serde(default, skip_serializing_if = "Timeouts::is_none")]
    pub timeouts: Timeouts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// What in it cannot be done. Such a rule has only its name and its matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    pub path: Pattern,
    pub method: Option<Box<str>>,
    /// By their names in lower case.
    pub headers: Vec<(Box<str>, Pattern)>,
    pub query: Vec<(Box<str>, Pattern)>,
    /// In a GRPCRoute, it takes the path's place in the order of precedence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc_rank: Option<GrpcRank>,
}

/// The characters of the service and of the method that a match names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrpcRank {
    pub service: usize,
    pub method: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "WirePattern", into = "WirePattern")]
pub enum Pattern {
    Exact(Box<str>),
    /// Whole segments of a path, with no slash at the end.
    Prefix(Box<str>),
    Regex(Box<str>, LazyRegex),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendRef {
    #[serde(with = "wire_name")]
    pub name: Name,
    /// Its kind, if that is not Service.
    pub other_kind: Option<Box<str>>,
    pub port: Option<u16>,
    pub weight: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
}

impl HttpRoute {
    /// Every Service that it names, as a parent, a backend or a mirror.
    pub fn services(&self) -> BTreeSet<&Name> {
        let backends = self.references().map(|reference| &reference.name);
        self.parents
            .iter()
            .map(|parent| &parent.service)
            .chain(backends)
            .collect()
    }

    /// Its backends and its mirrors.
    pub fn references(&self) -> impl Iterator<Item = &BackendRef> {
        self.rules.iter().flat_map(|rule| {
            let mirrors = rule.all_filters().filter_map(Filter::mirror);
            rule.backends
                .iter()
                .chain(mirrors.map(|mirror| &mirror.backend))
        })
    }

    pub fn has_parent(&self, service: &Name) -> bool {
        self.parents.iter().any(|parent| parent.service == *service)
    }

    /// What is wrong with single rules and parents, in words.
    pub fn flaws(&self) -> impl Iterator<Item = String> {
        let of_rules = self.rules.iter().enumerate().filter_map(|(index, rule)| {
            let effect = if rule.matches.is_empty() {
                "matches nothing"
            } else {
                "answers 500"
            };
            Some(format!("rules[{index}] {effect}: {}", rule.flaw.as_ref()?))
        });
        let of_parents = self.ignored_parents.iter().map(|what| {
            format!(
                "a parent is ignored, since portwise lacks {}",
                printable(what)
            )
        });
        of_rules.chain(of_parents)
    }

    pub fn why_unapplied(&self) -> Option<String> {
        let all: Vec<_> = self.lacking.iter().map(|it| printable(it)).collect();
        (!all.is_empty())
            .then(|| format!("it is not applied, since portwise lacks {}", all.join("; ")))
    }
}

impl fmt::Display for HttpRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Rule {
    pub fn redirects(&self) -> bool {
        self.filters
            .iter()
            .any(|filter| matches!(filter, Filter::Redirect(_)))
    }

    /// What is left of it when something in it cannot be done. An earlier flaw stands, and so does
    /// CORS, so that a page can read the 500.
    pub(super) fn flawed(self, why: &str) -> Self {
        let flaw = self.flaw.or_else(|| Some(printable(why).into()));
        let filters = self
            .filters
            .into_iter()
            .filter(|filter| filter.cors().is_some())
            .collect();
        Self {
            name: self.name,
            matches: self.matches,
            filters,
            flaw,
            ..Self::default()
        }
    }

    /// The backends that get any requests.
    pub fn weighted(&self) -> impl Iterator<Item = &BackendRef> {
        self.backends.iter().filter(|backend| backend.weight > 0)
    }

    /// Its own, and those of each backend.
    pub fn all_filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters
            .iter()
            .chain(self.backends.iter().flat_map(|backend| &backend.filters))
    }

    /// Its own, and then those of one backend.
    pub fn filters_for<'a>(
        &'a self,
        backend: Option<&'a BackendRef>,
    ) -> impl Iterator<Item = &'a Filter> {
        self.filters
            .iter()
            .chain(backend.into_iter().flat_map(|backend| &backend.filters))
    }
}

/// `NAMESPACE/NAME:PORT`.
impl fmt::Display for BackendRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Parent {
    pub fn covers(&self, service: &Name, port: u16, port_name: &str) -> bool {
        self.service == *service
            && self.port.is_none_or(|it| it == port)
            && self.port_name.as_deref().is_none_or(|it| it == port_name)
    }
}

impl Default for Match {
    fn default() -> Self {
        let path = Pattern::Prefix("".into());
        Self {
            path,
            method: None,
            headers: Vec::new(),
            query: Vec::new(),
            grpc_rank: None,
        }
    }
}

impl Match {
    /// How many bytes of a path it matches as a prefix.
    pub fn prefix_length(&self) -> usize {
        if let Pattern::Prefix(prefix) = &self.path {
            prefix.len()
        } else {
            0
        }
    }

    /// Each of its regular expressions, with its text.
    pub fn regexes(&self) -> impl Iterator<Item = (&str, &LazyRegex)> {
        let named = self
            .headers
            .iter()
            .chain(&self.query)
            .map(|(_, pattern)| pattern);
        named
            .chain([&self.path])
            .filter_map(|pattern| match pattern {
                Pattern::Regex(text, regex) => Some((&**text, regex)),
                Pattern::Exact(_) | Pattern::Prefix(_) => None,
            })
    }
}

impl Pattern {
    pub fn admits(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(text) => value == text.as_bytes(),
            Self::Prefix(text) if text.is_empty() => true,
            Self::Prefix(text) => {
                matches!(value.strip_prefix(text.as_bytes()), Some([] | [b'/', ..]))
            }
            Self::Regex(_, regex) => regex.is_match(value),
        }
    }

    /// Its `type` and `value`.
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Exact(text) => ("Exact", text),
            Self::Prefix(text) => ("PathPrefix", text),
            Self::Regex(text, _) => ("RegularExpression", text),
        }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Pattern {}

/// A [`Pattern`] in the protocol, where a regular expression is only its text.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum WirePattern {
    Exact(Box<str>),
    Prefix(Box<str>),
    Regex(Box<str>),
}

impl From<Pattern> for WirePattern {
    fn from(pattern: Pattern) -> Self {
        match pattern {
            Pattern::Exact(text) => Self::Exact(text),
            Pattern::Prefix(text) => Self::Prefix(text),
            Pattern::Regex(text, _) => Self::Regex(text),
        }
    }
}

impl TryFrom<WirePattern> for Pattern {
    type Error = String;

    fn try_from(pattern: WirePattern) -> Result<Self, String> {
        Ok(match pattern {
            WirePattern::Exact(text) => Self::Exact(text),
            WirePattern::Prefix(text) => Self::Prefix(text),
            WirePattern::Regex(text) => {
                let regex = LazyRegex::new(&text)?;
                Self::Regex(text, regex)
            }
        })
    }
}
