//! Reviews routes, for the tools and for each route's status.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{
    backend::{self, RefReason, Unresolved},
    balancing::{balancing, service_handling, why_pinned},
    describe,
};
use crate::core::{
    catalog::{
        Catalog, Name, ServicePort,
        http_route::{HttpRoute, Parent, RouteKind},
        route_filter::Filter,
    },
    decide::{Decider, Overrides},
    model::{Balancing, PortHandling},
};

/// Something that is wrong with a route, in words.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// The route asks for a feature that portwise lacks.
    Unsupported(String),
    /// The route does nothing for one of its parents.
    Unattached(String),
    /// A backend or a mirror cannot be used.
    InvalidBackend(String),
}

/// One route of one port.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteSummary {
    pub name: Name,
    pub kind: RouteKind,
    pub applied: bool,
    /// Each rule, as `MATCHES -> BACKENDS`.
    pub rules: Vec<String>,
    pub warnings: Vec<String>,
}

/// What becomes of the requests of a sidecar that dials one Service port.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Routing {
    /// `None` for what is no Service port.
    pub balancing: Option<Balancing>,
    pub routes: Vec<RouteSummary>,
    /// The reason for `balancing`.
    #[serde(skip)]
    pub why: &'static str,
}

impl Routing {
    /// The routing for the clients of a sidecar.
    pub fn of(overrides: &Overrides, catalog: &Catalog, port: ServicePort) -> Self {
        Self::behind(Decider::plain(overrides), catalog, port)
    }

    /// The routing for the clients of the listener that `decider` decides for.
    pub fn behind(decider: Decider, catalog: &Catalog, port: ServicePort) -> Self {
        let handling = service_handling(decider, catalog, port);
        let balancing = balancing(catalog, port, handling);
        let why = match why_pinned(port, handling) {
            Some(why) => why,
            None if balancing == Balancing::Pinned => {
                "the port is not declared as HTTP, and has no route"
            }
            None if handling.is_http() => "each request goes to an endpoint of its own",
            None => "a route governs the connections that prove to be HTTP",
        };
        Self {
            balancing: Some(balancing),
            routes: summarize(decider, catalog, port),
            why,
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.routes
            .iter()
            .flat_map(|route| route.warnings.iter().cloned())
    }
}

/// Why a route does nothing for one of its parents.
pub struct Detached {
    pub reason: ParentReason,
    pub why: String,
}

/// Gateway API's reasons for `Accepted: False`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(strum::IntoStaticStr)]
#[strum(const_into_str)]
pub enum ParentReason {
    NoMatchingParent,
    NotAllowedByListeners,
    Conflicted,
}

/// Everything that is wrong with `route`, as a sidecar would see it.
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
        for mismatch in version_mismatches(decider, catalog, route, parent) {
            all.insert(Flaw::InvalidBackend(mismatch.why));
        }
    }
    for why in invalid_backends(decider, catalog, route) {
        all.insert(Flaw::InvalidBackend(why));
    }
    all
}

/// Why `route` does nothing for `parent`. `None` if it governs some port of that Service, for the
/// clients that it is meant for.
pub fn detached(
    decider: Decider,
    catalog: &Catalog,
    route: &HttpRoute,
    parent: &Parent,
) -> Option<Detached> {
    let mut first = None;
    // A parent with no port means those of its ports that can be routed.
    for port in ports_of(catalog, parent) {
        let detached = detached_from_port(decider, catalog, route, port)?;
        first.get_or_insert(detached);
    }
    Some(first.unwrap_or_else(|| Detached {
        reason: ParentReason::NoMatchingParent,
        why: "no such TCP port is known".to_owned(),
    }))
}

/// The references that lead nowhere, whatever their weight, and those that `parent` cannot honour.
pub fn unresolved(
    decider: Decider,
    catalog: &Catalog,
    route: &HttpRoute,
    parent: &Parent,
) -> BTreeSet<Unresolved> {
    let mut all = BTreeSet::new();
    for reference in route.references() {
        if let Err(error) = backend::resolve(decider, catalog, reference) {
            all.insert(error.into());
        }
    }
    all.extend(version_mismatches(decider, catalog, route, parent));
    all
}

fn detached_from_port(
    decider: Decider,
    catalog: &Catalog,
    route: &HttpRoute,
    port: ServicePort,
) -> Option<Detached> {
    if let Some(why) = why_pinned(port, service_handling(decider, catalog, port)) {
        return Some(Detached {
            reason: ParentReason::NotAllowedByListeners,
            why: why.to_owned(),
        });
    }
    // Only an HTTPRoute can lose its port, and only to a GRPCRoute of its own namespace.
    if route.kind != RouteKind::Http {
        return None;
    }
    let rival = catalog.routes_of(port).find(|other| {
        other.kind == RouteKind::Grpc
            && other.lacking.is_empty()
            && other.name.namespace == route.name.namespace
    })?;
    Some(Detached {
        reason: ParentReason::Conflicted,
        why: format!("{rival} comes first"),
    })
}

fn ports_of<'a>(catalog: &'a Catalog, parent: &'a Parent) -> impl Iterator<Item = ServicePort<'a>> {
    catalog
        .ports_of(&parent.service)
        .filter(|port| parent.covers(port.service, port.number, port.name))
}

/// The backends that declare a version of HTTP which no client of `parent` is declared to use. The
/// proxy translates nothing, and GEP-1911 wants that marked.
fn version_mismatches(
    decider: Decider,
    catalog: &Catalog,
    route: &HttpRoute,
    parent: &Parent,
) -> Vec<Unresolved> {
    let mut clients = Vec::new();
    for port in ports_of(catalog, parent) {
        let handling = match route.kind {
            RouteKind::Grpc => PortHandling::H2c,
            RouteKind::Http => service_handling(decider, catalog, port),
        };
        match handling {
            // The clients of an undeclared port may use any version.
            PortHandling::Sniff => return Vec::new(),
            PortHandling::Opaque => {}
            _ => clients.push(handling.initial()),
        }
    }
    let Some(client) = clients.first() else {
        return Vec::new();
    };
    let service = &parent.service;
    let mut mismatches = Vec::new();
    for reference in route.references() {
        let Ok(backend) = backend::resolve(decider, catalog, reference) else {
            continue;
        };
        let handling = service_handling(decider, catalog, backend);
        let declared = handling.initial();
        if handling.is_http() && !clients.contains(&declared) {
            mismatches.push(Unresolved {
                reason: RefReason::UnsupportedProtocol,
                why: format!(
                    "backend {backend} declares {declared}, but gets the {client} of Service {service}'s clients, which is not translated"
                ),
            });
        }
    }
    mismatches
}

/// Summarizes every route that names `port`, whether it is applied or not.
fn summarize(decider: Decider, catalog: &Catalog, port: ServicePort) -> Vec<RouteSummary> {
    let pinned = why_pinned(port, service_handling(decider, catalog, port));
    let governing = catalog.governing_routes(port);
    let mut all = Vec::new();
    for route in catalog.routes_of(port) {
        let applied = pinned.is_none() && governing.iter().any(|other| Arc::ptr_eq(other, route));
        // A consumer route that is for other clients, or replaces this one, deserves no warning.
        let rival = governing
            .iter()
            .find(|other| other.name.namespace == route.name.namespace);
        let mut warnings = Vec::new();
        if let Some(why) = route.why_unapplied() {
            warnings.push(why);
        } else if let Some(why) = pinned {
            warnings.push(format!("it is not applied, since {why}"));
        } else if !applied && let Some(rival) = rival {
            warnings.push(format!("it is not applied, since {rival} comes first"));
        }
        if applied {
            warnings.extend(route.flaws());
            warnings.extend(invalid_backends(decider, catalog, route));
        }
        all.push(RouteSummary {
            name: route.name.clone(),
            kind: route.kind,
            applied,
            rules: route
                .rules
                .iter()
                .map(|rule| describe::rule(route, rule))
                .collect(),
            warnings: warnings
                .iter()
                .map(|warning| format!("{route}: {warning}"))
                .collect(),
        });
    }
    all.sort_by_key(|summary| (summary.name.clone(), summary.kind));
    all
}

/// Describes each backend and each mirror that would get requests, and cannot be used.
fn invalid_backends(decider: Decider, catalog: &Catalog, route: &HttpRoute) -> Vec<String> {
    let mut all = Vec::new();
    for rule in route.rules.iter().filter(|rule| rule.flaw.is_none()) {
        for reference in rule.weighted() {
            if let Err(error) = backend::resolve(decider, catalog, reference) {
                all.push(format!("{error}, so its requests get a 500"));
            }
        }
        if rule.weighted().next().is_none() && !rule.redirects() {
            all.push("a rule has no backend with a weight, so its requests get a 500".to_owned());
        }
        for mirror in rule.all_filters().filter_map(Filter::mirror) {
            if let Err(error) = backend::resolve(decider, catalog, &mirror.backend) {
                all.push(format!("{error}, so nothing is mirrored to it"));
            }
        }
    }
    all
}
