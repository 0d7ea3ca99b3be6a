//! What is wrong with routes, and with a Service's annotation for balancing.

use crate::{
    core::{
        catalog::{Catalog, TrafficPolicy, http_route::HttpRoute},
        decide::Overrides,
        route::{Flaw, flaws},
        yaml::Node,
    },
    tools::finding::{Code, Remark},
};

const UNSUPPORTED_FIX: &str =
    "Remove that field from the route, or move it to a separate route whose parent is a Gateway";
const UNATTACHED_FIX: &str = "Point parentRefs at a Service with a ClusterIP, and at a port whose appProtocol is HTTP or absent";
const BACKEND_FIX: &str = "Point backendRefs at a port of a Service that has endpoints of its own, \
                           and that speaks the same HTTP version as the route's clients";

pub fn check(catalog: &Catalog, route: &HttpRoute, line: u64) -> Vec<Remark> {
    let remark = |flaw| match flaw {
        Flaw::Unsupported(why) => Code::UnsupportedRoute.at(line, why, UNSUPPORTED_FIX),
        Flaw::Unattached(why) => Code::UnattachedRoute.at(line, why, UNATTACHED_FIX),
        Flaw::InvalidBackend(why) => Code::InvalidBackend.at(line, why, BACKEND_FIX),
    };
    flaws(&Overrides::new(), catalog, route)
        .into_iter()
        .map(remark)
        .collect()
}

pub fn check_balancing_annotation(service: &Node) -> Option<Remark> {
    let node = service.at(&["metadata", "annotations", TrafficPolicy::ANNOTATION])?;
    let cause = TrafficPolicy::pins(node.as_str().unwrap_or_default()).err()?;
    let fix = format!(
        "Set the annotation {} to pinned or balanced",
        TrafficPolicy::ANNOTATION
    );
    Some(Code::BadAnnotation.at(node.line, cause.to_string(), fix))
}
