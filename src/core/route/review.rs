//! What the tools and a route's status say of it.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{
    backend::{self, RefReason, Unresolved},
    describe, why_pinned,
};
use crate::core::{
    catalog::{
        Catalog, Name, ServicePort,
        http_route::{HttpRoute, Parent, RouteKind},
        route_filter::Filter,
    },
    decide::{Decider, Overrides},
    model::{Balancing, PortHandling, named_enum},
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// It asks for a feature that portwise lacks.
    Unsupported(String),
    /// It does nothing for one of its parents.
    Unattached(String),
    InvalidBackend(String),
}

/// One route of one port.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: Name,
    pub kind: RouteKind,
    pub applied: bool,
    /// `MATCHES -> BACKENDS`.
    pub rules: Vec<String>,
    pub warnings: Vec<String>,
}

/// What becomes of the requests of a sidecar that dials one Service port.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Routing {
    /// `None` for what is no Service port.
    pub balancing: Option<Balancing>,
    pub routes: Vec<Summary>,
    #[serde(skip)]
    pub why: &'static str,
}

impl Routing {
    pub fn of(overrides: &Overrides, catalog: &Catalog, port: ServicePort) -> Self {
        Self::behind(Decider::plain(overrides), catalog, port)
    }

    /// The same for the clients of the listener that `decider` decides for.
    pub fn behind(decider: Decider, catalog: &Catalog, port: ServicePort) -> Self {
        let handling = super::handling(decider, catalog, port);
        let balancing = super::balancing(catalog, port, handling);
        let why = why_pinned(port, handling).unwrap_or(match (balancing, handling.is_http()) {
            (Balancing::Balanced, true) => "each request goes to an endpoint of its own",
            (Balancing::Balanced, false) => "a route governs the connections that prove to be HTTP",
            _ => "the port is not declared as HTTP, and has no route",
        });
        Self {
            balancing: Some(balancing),
            routes: summarize(decider, catalog, port),
            why,
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.routes
            .iter()
            .flat_map(|it| it.warnings.iter().cloned())
    }
}

/// Why a route does nothing for one of its parents.
pub struct Detached {
    pub reason: ParentReason,
    pub why: String,
}

named_enum! {
    /// Gateway API's reasons for `Accepted: False`.
    ParentReason {
        NoMatchingParent = "NoMatchingParent",
        NotAllowedByListeners = "NotAllowedByListeners",
        Conflicted = "Conflicted",
    }
}

pub fn flaws(overrides: &Overrides, catalog: &Catalog, route: &HttpRoute) -> BTreeSet<Flaw> {
    let decider = Decider::plain(overrides);
    let unsupported = route.why_unapplied().into_iter().chain(route.flaws());
    let mut all: BTreeSet<_> = unsupported.map(Flaw::Unsupported).collect();
    for parent in &route.parents {
        let service = &parent.service;
        if let Some(Detached { why, .. }) = detached(decider, catalog, route, parent) {
            all.insert(Flaw::Unattached(format!(
                "it does nothing for Service {service}, since {why}"
            )));
        }
        all.extend(
            other_versions(decider, catalog, route, parent)
                .map(|each| Flaw::InvalidBackend(each.why)),
        );
    }
    all.extend(invalid_backends(decider, catalog, route).map(Flaw::InvalidBackend));
    all
}

/// `None` if the route governs some port of `parent`, for the clients that it is meant for.
pub fn detached(
    decider: Decider,
    catalog: &Catalog,
    route: &HttpRoute,
    parent: &Parent,
) -> Option<Detached> {
    let mut first = None;
    // A parent with no port means those of its ports that can be routed.
    for port in ports_of(catalog, parent) {
        let rival = || {
            let mut others = catalog
                .routes_of(port)
                .filter(|other| other.lacking.is_empty());
            others.find(|other| {
                other.kind == RouteKind::Grpc && other.name.namespace == route.name.namespace
            })
        };
        let detached = match why_pinned(port, super::handling(decider, catalog, port)) {
            Some(why) => Detached {
                reason: ParentReason::NotAllowedByListeners,
                why: why.to_owned(),
            },
            None => {
                let rival = rival().filter(|_| route.kind == RouteKind::Http)?;
                Detached {
                    reason: ParentReason::Conflicted,
                    why: format!("{rival} comes first"),
                }
            }
        };
        first.get_or_insert(detached);
    }
    let why = "no such TCP port is known".to_owned();
    first.or(Some(Detached {
        reason: ParentReason::NoMatchingParent,
        why,
    }))
}

/// The references that lead nowhere, whatever their weight, and those that `parent` cannot honour.
pub fn unresolved(
    decider: Decider,
    catalog: &Catalog,
    route: &HttpRoute,
    parent: &Parent,
) -> BTreeSet<Unresolved> {
    let each = route
        .references()
        .filter_map(|reference| backend::resolve(decider, catalog, reference).err());
    each.chain(other_versions(decider, catalog, route, parent))
        .collect()
}

fn ports_of<'a>(catalog: &'a Catalog, parent: &'a Parent) -> impl Iterator<Item = ServicePort<'a>> {
    catalog
        .ports_of(&parent.service)
        .filter(|port| parent.covers(port.service, port.number, port.name))
}

/// The backends that declare a version of HTTP which no client of `parent` is declared to use. The
/// proxy translates nothing, and GEP-1911 wants that marked.
fn other_versions<'a>(
    decider: Decider<'a>,
    catalog: &'a Catalog,
    route: &'a HttpRoute,
    parent: &'a Parent,
) -> impl Iterator<Item = Unresolved> {
    let handling = move |port| super::handling(decider, catalog, port);
    let used = move |port| {
        if route.kind == RouteKind::Grpc {
            PortHandling::H2c
        } else {
            handling(port)
        }
    };
    route.references().filter_map(move |reference| {
        let backend = backend::resolve(decider, catalog, reference).ok()?;
        let declared = Some(handling(backend)).filter(|declared| declared.is_http())?.initial();
        let mut clients = ports_of(catalog, parent).map(used).filter(|used| *used != PortHandling::Opaque).peekable();
        let client = clients.peek()?.initial();
        clients.all(|used| used.is_http() && used.initial() != declared).then(|| {
            RefReason::UnsupportedProtocol.because(format!(
                "backend {backend} declares {declared}, but gets the {client} of Service {}'s clients, which is not translated",
                parent.service
            ))
        })
    })
}

fn summarize(decider: Decider, catalog: &Catalog, port: ServicePort) -> Vec<Summary> {
    let pinned = why_pinned(port, super::handling(decider, catalog, port));
    let governing = catalog.governing_routes(port);
    let summary = |route: &Arc<HttpRoute>| {
        let applied = pinned.is_none() && governing.iter().any(|other| Arc::ptr_eq(other, route));
        let is_own = |other: &&&Arc<HttpRoute>| other.name.namespace == route.name.namespace;
        let rival = governing
            .iter()
            .find(is_own)
            .filter(|_| !applied)
            .map(|rival| format!("{rival} comes first"));
        // A consumer route that is for other clients, or replaces this one, does as it is meant to.
        let cause = pinned
            .map(String::from)
            .or(rival)
            .map(|why| format!("it is not applied, since {why}"));
        let of_rules = route
            .flaws()
            .chain(invalid_backends(decider, catalog, route))
            .filter(|_| applied);
        let warnings = route.why_unapplied().or(cause).into_iter().chain(of_rules);
        Summary {
            name: route.name.clone(),
            kind: route.kind,
            applied,
            rules: route
                .rules
                .iter()
                .map(|rule| describe::rule(route, rule))
                .collect(),
            warnings: warnings
                .map(|warning| format!("{route}: {warning}"))
                .collect(),
        }
    };
    let mut all: Vec<_> = catalog.routes_of(port).map(summary).collect();
    all.sort_by_key(|summary| (summary.name.clone(), summary.kind));
    all
}

fn invalid_backends(
    decider: Decider,
    catalog: &Catalog,
    route: &HttpRoute,
) -> impl Iterator<Item = String> {
    let why_invalid =
        move |reference| Some(backend::resolve(decider, catalog, reference).err()?.why);
    route
        .rules
        .iter()
        .filter(|rule| rule.flaw.is_none())
        .flat_map(move |rule| {
            let none = (rule.weighted().next().is_none() && !rule.redirects())
                .then(|| "a rule has no backend with a weight".into());
            let failing = rule.weighted().filter_map(why_invalid).chain(none);
            let mirrors = rule
                .all_filters()
                .filter_map(Filter::mirror)
                .filter_map(move |mirror| why_invalid(&mirror.backend));
            let failing = failing.map(|why| format!("{why}, so its requests get a 500"));
            failing.chain(mirrors.map(|why| format!("{why}, so nothing is mirrored to it")))
        })
}
