//! Finds the Kubernetes objects in a YAML or JSON document, and says which kind each is.

use super::{
    http_route::{self, RouteKind},
    route_manifest,
    service::Kind,
};
use crate::core::{
    access,
    model::Problem,
    yaml::{Node, Value},
};

/// An API group that is this few edits away from portwise's counts as a slip of the keyboard.
const MAX_GROUP_TYPOS: usize = 3;

/// One Kubernetes object, of any kind.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// The kind in lower case. A mapping that has none, and so is no object, has an empty one.
    pub kind: &'a str,
    /// The API group, which is empty for the core.
    pub group: &'a str,
    pub node: &'a Node,
}

/// Calls `visit` with each object of a document. Objects that name no kind have the `implied` one.
pub fn walk(
    node: &Node,
    implied: &str,
    visit: &mut impl FnMut(Entry) -> Result<(), Problem>,
) -> Result<(), Problem> {
    match &node.value {
        Value::Null => Ok(()),
        Value::Scalar { .. } => Err(node.problem("expected a Kubernetes object")),
        Value::List(items) => items
            .iter()
            .filter(|item| !matches!(item.value, Value::Scalar { .. }))
            .try_for_each(|item| walk(item, implied, visit)),
        Value::Map(_) => walk_mapping(node, implied, visit),
    }
}

fn walk_mapping(
    node: &Node,
    implied: &str,
    visit: &mut impl FnMut(Entry) -> Result<(), Problem>,
) -> Result<(), Problem> {
    check_is_one_object(node)?;
    let kind = &node.text("kind")?.unwrap_or(implied).to_ascii_lowercase();
    if kind.is_empty() {
        if node.get("metadata")?.is_some() {
            return Err(node.problem("this object has no kind"));
        }
        return visit(Entry {
            kind,
            group: "",
            node,
        });
    }
    let group = group(node.text("apiVersion")?);
    let is_known_group = is_built_in(group) || is_gateway_api(group) || is_own(group);
    if is_known_group && let Some(item_kind) = kind.strip_suffix("list") {
        let mut items = node.list("items")?.iter();
        return items.try_for_each(|item| walk(item, item_kind, visit));
    }
    visit(Entry { kind, group, node })
}

/// The API group of an `apiVersion`, which is empty for the core.
pub fn group(api_version: Option<&str>) -> &str {
    match api_version.unwrap_or_default().split_once('/') {
        Some((group, _version)) => group,
        None => "",
    }
}

/// Whether an API group is Kubernetes' own. Other groups reuse the names of its kinds: Knative has
/// a Service too, and Volcano a Job.
pub fn is_built_in(group: &str) -> bool {
    ["", "core", "discovery.k8s.io", "apps", "batch"]
        .iter()
        .any(|built_in| built_in.eq_ignore_ascii_case(group))
}

/// Fails on two objects that have no `---` between them. kubectl would silently drop the first.
pub fn check_is_one_object(node: &Node) -> Result<(), Problem> {
    let second = |key| node.entries(key).nth(1);
    let (Some(kind), Some(_)) = (second("kind"), second("metadata")) else {
        return Ok(());
    };
    let start = match second("apiVersion") {
        Some(version) if version.line <= kind.line => version,
        _ => kind,
    };
    Err(start.problem("a second object begins here; insert a line of --- before it"))
}

impl Entry<'_> {
    /// Whether the object is an AccessPolicy, or may have been meant as one: a slip in its kind or
    /// in its group must not leave pods open. Other projects have a kind of that name too.
    pub fn is_policy(&self) -> bool {
        if is_own(self.group) {
            return true;
        }
        if !self.kind.eq_ignore_ascii_case(access::KIND) {
            return false;
        }
        let typos = strsim::levenshtein(&self.group.to_ascii_lowercase(), access::GROUP);
        self.group.is_empty() || typos <= MAX_GROUP_TYPOS
    }

    /// Whether the object is an HTTPRoute or a GRPCRoute for a Service. Linkerd has a kind of that
    /// name too.
    pub fn is_route(&self) -> bool {
        self.kind.parse::<RouteKind>().is_ok()
            && (self.group.is_empty() || is_gateway_api(self.group))
            && route_manifest::concerns_services(self.node)
    }

    /// The object's kind, if that is one which can declare a protocol.
    pub fn declarer(&self) -> Option<Kind> {
        if !is_built_in(self.group) {
            return None;
        }
        self.kind.parse().ok()
    }
}

fn is_gateway_api(group: &str) -> bool {
    group.eq_ignore_ascii_case(http_route::GROUP)
}

fn is_own(group: &str) -> bool {
    group.eq_ignore_ascii_case(access::GROUP)
}
