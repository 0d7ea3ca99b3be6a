//! Which routes govern a Service port, and what a sidecar that has only basic routes is told.

use std::sync::Arc;

use super::{
    Catalog, Name, ServicePort,
    http_route::{BackendRef, HttpRoute, Parent, RouteKind, Rule},
};

impl Catalog {
    /// The same catalog, as the clients of one namespace see it: with their consumer routes.
    pub fn seen_from(&self, namespace: Option<Arc<str>>) -> Self {
        Self {
            client_namespace: namespace,
            ..self.clone()
        }
    }

    /// The routes that have this port as a parent, applied or not.
    pub fn routes_of<'a>(
        &'a self,
        port: ServicePort<'a>,
    ) -> impl Iterator<Item = &'a Arc<HttpRoute>> {
        self.routes_naming(port.service).filter(move |route| {
            route
                .parents
                .iter()
                .any(|parent| parent.covers(port.service, port.number, port.name))
        })
    }

    /// The routes that decide this port's requests. As GEP-1294 says, those of the client's own
    /// namespace replace the Service's, and GRPCRoutes replace HTTPRoutes.
    pub fn governing_routes<'a>(&'a self, port: ServicePort<'a>) -> Vec<&'a Arc<HttpRoute>> {
        let of = |namespace: &Arc<str>| -> Vec<_> {
            let usable = self
                .routes_of(port)
                .filter(|route| route.lacking.is_empty());
            usable
                .filter(|route| route.name.namespace == *namespace)
                .collect()
        };
        let own = self
            .client_namespace
            .as_ref()
            .map(of)
            .filter(|routes| !routes.is_empty());
        let mut routes = own.unwrap_or_else(|| of(&port.service.namespace));
        if routes.iter().any(|route| route.kind == RouteKind::Grpc) {
            routes.retain(|route| route.kind == RouteKind::Grpc);
        }
        routes
    }

    /// The routes that name a Service, as a parent, a backend or a mirror.
    pub fn routes_naming<'a>(
        &'a self,
        service: &Name,
    ) -> impl Iterator<Item = &'a Arc<HttpRoute>> + use<'a> {
        self.routes
            .get(service)
            .into_iter()
            .flat_map(|routes| routes.iter())
    }

    pub fn has_routes(&self) -> bool {
        !self.routes.is_empty()
    }

    pub fn has_routes_of(&self, kind: RouteKind) -> bool {
        self.routes
            .values()
            .flat_map(|routes| routes.iter())
            .any(|route| route.kind == kind)
    }

    /// Whether the clients of `namespace` have routes of their own for a Service.
    pub fn has_consumer_routes(&self, service: &Name, namespace: &str) -> bool {
        *service.namespace != *namespace
            && self
                .routes_naming(service)
                .any(|route| *route.name.namespace == *namespace && route.has_parent(service))
    }

    /// The nearest safe route for the clients of `service` whose sidecars know only HTTPRoutes
    /// within one namespace, with matches and weights. They drop a route that asks for more.
    pub fn basic_route(&self, route: &Arc<HttpRoute>, service: &Name) -> HttpRoute {
        let is_governed = |port| {
            self.governing_routes(port)
                .iter()
                .any(|other| Arc::ptr_eq(other, route))
        };
        let mut parents = Vec::new();
        for parent in route
            .parents
            .iter()
            .filter(|parent| parent.service == *service)
        {
            let ports = self
                .ports_of(service)
                .filter(|port| parent.covers(service, port.number, port.name));
            let (governed, others): (Vec<_>, Vec<_>) = ports.partition(|port| is_governed(*port));
            if others.is_empty() {
                parents.push(parent.clone());
            } else {
                let only = |port: ServicePort| Parent {
                    port: Some(port.number),
                    ..parent.clone()
                };
                parents.extend(governed.into_iter().map(only));
            }
        }
        HttpRoute {
            name: Name {
                name: route.name.name.clone(),
                namespace: service.namespace.clone(),
            },
            kind: RouteKind::Http,
            parents,
            rules: route
                .rules
                .iter()
                .map(|rule| rule.basic(&service.namespace))
                .collect(),
            ..HttpRoute::clone(route)
        }
    }
}

impl Rule {
    /// Whether a basic sidecar can serve it for a Service of `namespace`, if without its timeouts,
    /// retries and mirrors.
    pub fn has_basic_form(&self, namespace: &str) -> bool {
        self.all_filters().all(|filter| filter.mirror().is_some())
            && self
                .backends
                .iter()
                .all(|backend| *backend.name.namespace == *namespace)
    }

    fn basic(&self, namespace: &str) -> Self {
        let bare = |backend: &BackendRef| BackendRef {
            filters: Vec::new(),
            ..backend.clone()
        };
        let backends = self
            .backends
            .iter()
            .filter(|_| self.has_basic_form(namespace));
        Self {
            matches: self.matches.clone(),
            backends: backends.map(bare).collect(),
            ..Self::default()
        }
    }
}
