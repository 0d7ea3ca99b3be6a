//! Which routes govern a Service port.

use std::sync::Arc;

use super::{
    http_route::{HttpRoute, RouteKind},
    index::Catalog,
    name::Name,
    service_port::ServicePort,
};

impl Catalog {
    /// Returns this catalog as the clients of one namespace see it, with their consumer routes.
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

    /// The routes that decide this port's requests. As GEP-1294 says, the routes of the client's
    /// own namespace replace the Service's, and GRPCRoutes replace HTTPRoutes.
    pub fn governing_routes<'a>(&'a self, port: ServicePort<'a>) -> Vec<&'a Arc<HttpRoute>> {
        let usable_in = |namespace: &Arc<str>| {
            self.routes_of(port)
                .filter(|route| route.lacking.is_empty() && route.name.namespace == *namespace)
                .collect()
        };
        let mut routes = match &self.client_namespace {
            Some(namespace) => usable_in(namespace),
            None => Vec::new(),
        };
        if routes.is_empty() {
            routes = usable_in(&port.service.namespace);
        }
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
}
