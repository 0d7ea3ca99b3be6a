//! Reads a route's references to Services: its parents and its backends.

use super::{keys::unknown_key, values};
use crate::core::{
    catalog::{
        http_route::{BackendRef, Parent},
        name::Name,
    },
    model::{Problem, parse_port},
    yaml::Node,
};

const PARENT_KEYS: [&str; 6] = ["group", "kind", "name", "namespace", "port", "sectionName"];

/// An entry of `parentRefs` that is meant as a Service.
pub struct ParentRef {
    pub parent: Parent,
    /// The feature that portwise lacks for this parent, which makes it unusable.
    pub lacking: Option<String>,
}

/// Whether any parent of a route is meant as a Service. Other routes are a gateway's business.
pub fn concerns_services(route: &Node) -> bool {
    let Some(parents) = route.at(&["spec", "parentRefs"]) else {
        return false;
    };
    parents.items().iter().chain([parents]).any(means_service)
}

/// Reads one of the `parentRefs` of `route`. `None` if it is not meant as a Service.
pub fn parent(route: &Name, node: &Node) -> Result<Option<ParentRef>, Problem> {
    if !means_service(node) {
        return Ok(None);
    }
    let unknown_key = unknown_key(node, &PARENT_KEYS)?;
    let lacking = match node.text("group")? {
        None | Some("v1" | "gateway.networking.k8s.io") => {
            Some("a Service parent outside the core group (write group: \"\")")
        }
        Some(group) if !is_core(group) => return Ok(None),
        Some(_) if node.text("kind")?.is_none() => {
            Some("a parent of the default kind (write kind: Service)")
        }
        Some(_) => unknown_key.map(|(key, _)| key),
    };
    let parent = Parent {
        service: referenced_name(route, node)?,
        port: node.read("port", parse_port)?,
        port_name: node
            .text("sectionName")?
            .map(|name| name.to_ascii_lowercase().into()),
    };
    Ok(Some(ParentRef {
        parent,
        lacking: lacking.map(String::from),
    }))
}

/// Reads a backend of `route`, without the backend's filters.
pub fn backend(route: &Name, node: &Node) -> Result<BackendRef, Problem> {
    let group = node.text("group")?.unwrap_or_default();
    let kind = node.text("kind")?.unwrap_or("Service");
    let other_kind = if !is_core(group) {
        Some(format!("{kind}.{group}").into())
    } else if !is_service(kind) {
        Some(kind.into())
    } else {
        None
    };
    let weight = node.read("weight", values::weight)?;
    Ok(BackendRef {
        name: referenced_name(route, node)?,
        other_kind,
        port: node.read("port", parse_port)?,
        weight: weight.unwrap_or(1),
        filters: Vec::new(),
    })
}

/// A parent of the core group with no kind counts, since only a Service of that group can be one.
fn means_service(parent: &Node) -> bool {
    let text = |key| parent.at(&[key]).and_then(Node::as_str);
    match (text("kind"), text("group")) {
        (Some(kind), _) => is_service(kind),
        (None, Some(group)) => is_core(group),
        (None, None) => false,
    }
}

/// A mesh needs no ReferenceGrant for another namespace, which its clients could call anyway.
fn referenced_name(route: &Name, node: &Node) -> Result<Name, Problem> {
    let Some(name) = node.text("name")? else {
        return Err(node.problem("this reference has no name"));
    };
    let namespace = match node.text("namespace")? {
        None | Some("") => &route.namespace,
        Some(namespace) => namespace,
    };
    Ok(Name {
        name: name.to_ascii_lowercase().into(),
        namespace: namespace.to_ascii_lowercase().into(),
    })
}

fn is_service(kind: &str) -> bool {
    kind.trim().eq_ignore_ascii_case("Service")
}

fn is_core(group: &str) -> bool {
    group.is_empty() || group.eq_ignore_ascii_case("core")
}
