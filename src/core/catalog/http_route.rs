//! A Gateway API route whose parent is a Service. A GRPCRoute is lowered to an HTTPRoute.

use std::{collections::BTreeSet, fmt};

pub use super::{
    lazy_regex::{LazyRegex, RegexError},
    route_filter::BackendRef,
};
use super::{
    name::Name,
    route_filter::{Filter, Retry, Timeouts},
};
use crate::core::model::{UnknownName, printable};

pub const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRoute {
    pub name: Name,
    pub kind: RouteKind,
    /// The API server sets `uid` and `generation`. No sidecar is sent either.
    pub uid: Option<Box<str>>,
    pub generation: Option<u64>,
    /// The time of creation in RFC 3339, which sorts as text. A manifest may have none.
    pub created: Option<Box<str>>,
    pub parents: Vec<Parent>,
    pub rules: Vec<Rule>,
    /// The features that portwise lacks, if every parent needs one. Such a route is not applied.
    pub lacking: BTreeSet<String>,
    /// The features that portwise lacks for the parents that are left out beside usable ones.
    pub ignored_parents: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of::<Self>)]
pub enum RouteKind {
    #[default]
    #[serde(rename = "HTTPRoute")]
    #[strum(serialize = "HTTPRoute")]
    Http,
    #[serde(rename = "GRPCRoute")]
    #[strum(serialize = "GRPCRoute")]
    Grpc,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parent {
    pub service: Name,
    pub port: Option<u16>,
    /// The parent's `sectionName`.
    pub port_name: Option<Box<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub name: Option<Box<str>>,
    /// This is empty only if none of the written matches can be evaluated.
    pub matches: Vec<Match>,
    pub backends: Vec<BackendRef>,
    pub filters: Vec<Filter>,
    pub timeouts: Timeouts,
    pub retry: Option<Retry>,
    /// What portwise cannot do of this rule. A flawed rule answers its matches with 500.
    pub flaw: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub path: Pattern,
    pub method: Option<Box<str>>,
    /// Each header's name, in lower case, and its pattern.
    pub headers: Vec<(Box<str>, Pattern)>,
    pub query: Vec<(Box<str>, Pattern)>,
    /// In a GRPCRoute, this takes the path's place in the order of precedence.
    pub grpc_rank: Option<GrpcRank>,
}

/// The lengths of the service and of the method that a match names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GrpcRank {
    pub service: usize,
    pub method: usize,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Exact(Box<str>),
    /// Whole segments of a path, with no slash at the end.
    Prefix(Box<str>),
    Regex(Box<str>, LazyRegex),
}

impl HttpRoute {
    /// Every Service that the route names, as a parent, a backend or a mirror.
    pub fn services(&self) -> BTreeSet<&Name> {
        let backends = self.references().map(|reference| &reference.name);
        self.parents
            .iter()
            .map(|parent| &parent.service)
            .chain(backends)
            .collect()
    }

    /// The route's backends and mirrors.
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
            let flaw = rule.flaw.as_ref()?;
            Some(format!("rules[{index}] {}: {flaw}", rule.effect_of_flaw()))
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
        if self.lacking.is_empty() {
            return None;
        }
        let features: Vec<_> = self
            .lacking
            .iter()
            .map(|feature| printable(feature))
            .collect();
        Some(format!(
            "it is not applied, since portwise lacks {}",
            features.join("; ")
        ))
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

    /// What a flaw makes of this rule, in words.
    pub fn effect_of_flaw(&self) -> &'static str {
        if self.matches.is_empty() {
            "matches nothing"
        } else {
            "answers 500"
        }
    }

    /// Returns what is left of the rule when something in it cannot be done. An earlier flaw
    /// stands, and so does CORS, so that a page can read the 500.
    pub(crate) fn flawed(self, why: &str) -> Self {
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

    /// The rule's own filters, and those of each backend.
    pub fn all_filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters
            .iter()
            .chain(self.backends.iter().flat_map(|backend| &backend.filters))
    }

    /// The rule's own filters, and then those of one backend.
    pub fn filters_for<'a>(
        &'a self,
        backend: Option<&'a BackendRef>,
    ) -> impl Iterator<Item = &'a Filter> {
        self.filters
            .iter()
            .chain(backend.into_iter().flat_map(|backend| &backend.filters))
    }
}

impl Parent {
    /// Whether this parent stands for a given port of a Service.
    pub fn covers(&self, service: &Name, port: u16, port_name: &str) -> bool {
        self.service == *service
            && self.port.unwrap_or(port) == port
            && self.port_name.as_deref().unwrap_or(port_name) == port_name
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
    /// How many bytes of a path this matches as a prefix.
    pub fn prefix_length(&self) -> usize {
        if let Pattern::Prefix(prefix) = &self.path {
            prefix.len()
        } else {
            0
        }
    }

    /// Each regular expression of the match, with its text.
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

    /// The pattern's `type` and `value`, as a manifest has them.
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
