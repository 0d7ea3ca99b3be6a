//! What is wrong with routes, and with a Service's word on balancing.

use super::{Code, finding::Remark};
use crate::core::{
    catalog::{Catalog, TrafficPolicy, http_route::HttpRoute},
    decide::Overrides,
    route::{Flaw, flaws},
    yaml::Node,
};

pub fn check(catalog: &Catalog, route: &HttpRoute, line: u64) -> impl Iterator<Item = Remark> {
    flaws(&Overrides::new(), catalog, route)
        .into_iter()
        .map(move |flaw| {
            match flaw {
        Flaw::Unsupported(why) => Code::UnsupportedRoute.at(
            line,
            why,
            "Take that out, or move it to a route for a gateway",
        ),
        Flaw::Unattached(why) => Code::UnattachedRoute.at(
            line,
            why,
            "Name a port that is HTTP or undeclared, of a Service with a ClusterIP",
        ),
        Flaw::InvalidBackend(why) => Code::InvalidBackend.at(
            line,
            why,
            "Name a port of a Service with endpoints of its own, which speaks its clients' HTTP",
        ),
    }
        })
}

pub fn annotation(service: &Node) -> Option<Remark> {
    let node = service.at(&["metadata", "annotations", TrafficPolicy::ANNOTATION])?;
    let cause = TrafficPolicy::pins(node.as_str().unwrap_or_default()).err()?;
    Some(Code::BadAnnotation.at(node.line, cause, "Write pinned or balanced"))
}
