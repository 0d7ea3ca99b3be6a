//! Reads the filters of a rule or of a backend.

use super::{
    keys::{list, only},
    references,
    values::{self, MAX_VALUE_SIZE, number},
};
use crate::core::{
    catalog::{
        name::Name,
        route_filter::{
            Cors, Field, Filter, HeaderModifier, InvalidText, Mirror, PathModifier, PathText,
            Redirect, Rewrite, SuffixText, Token,
        },
    },
    model::{Problem, parse_port},
    yaml::{Node, parse_boolean},
};

const CORS_KEYS: [&str; 6] = [
    "allowOrigins",
    "allowCredentials",
    "allowMethods",
    "allowHeaders",
    "exposeHeaders",
    "maxAge",
];

/// What the `path` of a redirect or a rewrite says.
#[derive(Default)]
struct NewTarget {
    path: Option<PathModifier>,
    query: Option<SuffixText>,
    fragment: Option<SuffixText>,
}

/// Reads the `filters` of `parent`, which is a rule or a backend of `route`.
pub fn read(route: &Name, parent: &Node) -> Result<Vec<Filter>, Problem> {
    let mut filters = Vec::new();
    for node in list(parent, "filters")? {
        filters.extend(filter(route, node)?);
    }
    Ok(filters)
}

/// Reads the `filters` of a flawed rule, and skips each that has a flaw of its own.
pub fn read_sound(route: &Name, rule: &Node) -> Vec<Filter> {
    let nodes = list(rule, "filters").unwrap_or_default();
    nodes
        .iter()
        .filter_map(|node| filter(route, node).ok())
        .flatten()
        .collect()
}

/// Reads one entry, which may stand for two filters.
fn filter(route: &Name, node: &Node) -> Result<Vec<Filter>, Problem> {
    let Some(kind) = node.text("type")? else {
        return Err(node.problem("a filter has no type"));
    };
    let settings = |key: &str| {
        only(node, &["type", key])?;
        node.get(key)?
            .ok_or_else(|| node.problem(format!("its {kind} filter has no {key}")))
    };
    let filter = match &*kind.to_ascii_lowercase() {
        "requestheadermodifier" => return request_headers(settings("requestHeaderModifier")?),
        "responseheadermodifier" => {
            Filter::ResponseHeaders(modifier(settings("responseHeaderModifier")?)?)
        }
        "requestredirect" => redirect(settings("requestRedirect")?)?,
        "urlrewrite" => rewrite(settings("urlRewrite")?)?,
        "requestmirror" => mirror(route, settings("requestMirror")?)?,
        "cors" => cors(settings("cors")?)?,
        _ => return Err(node.problem(format!("portwise lacks filters of type {kind:?}"))),
    };
    Ok(vec![filter])
}

fn mirror(route: &Name, node: &Node) -> Result<Filter, Problem> {
    only(node, &["backendRef", "percent", "fraction"])?;
    let Some(backend) = node.get("backendRef")? else {
        return Err(node.problem("a mirror has no backendRef"));
    };
    only(backend, &["group", "kind", "name", "namespace", "port"])?;
    let mut mirror = Mirror {
        backend: references::backend(route, backend)?,
        numerator: 100,
        denominator: 100,
    };
    match (node.read("percent", number)?, node.get("fraction")?) {
        (None, None) => {}
        (Some(percent), None) => mirror.numerator = percent,
        (None, Some(fraction)) => {
            only(fraction, &["numerator", "denominator"])?;
            let Some(numerator) = fraction.read("numerator", number)? else {
                return Err(fraction.problem("a fraction has no numerator"));
            };
            mirror.numerator = numerator;
            mirror.denominator = fraction.read("denominator", number)?.unwrap_or(100);
        }
        (Some(_), Some(_)) => return Err(node.problem("a mirror has both percent and fraction")),
    }
    if mirror.denominator == 0 || mirror.numerator > mirror.denominator {
        return Err(node.problem("a mirror's share is not from 0 to 1"));
    }
    Ok(Filter::Mirror(mirror))
}

/// Reads a `requestHeaderModifier`. Setting `Host` becomes a rewrite of the hostname, since HTTP/2
/// does not keep that in a field.
fn request_headers(node: &Node) -> Result<Vec<Filter>, Problem> {
    let is_host = |name: &Token| name.eq_ignore_ascii_case("host");
    let mut modifier = modifier(node)?;
    let adds_host = modifier.add.iter().any(|field| is_host(&field.name));
    if adds_host || modifier.remove.iter().any(is_host) {
        return Err(node.problem("Host can be set, but neither added nor removed"));
    }
    let mut filters = Vec::new();
    for host in modifier.set.extract_if(.., |field| is_host(&field.name)) {
        let hostname = host.value.parse().map_err(|error| invalid(node, &error))?;
        filters.push(Filter::Rewrite(Rewrite {
            hostname: Some(hostname),
            path: None,
            query: None,
        }));
    }
    filters.push(Filter::RequestHeaders(modifier));
    Ok(filters)
}

fn modifier(node: &Node) -> Result<HeaderModifier, Problem> {
    only(node, &["set", "add", "remove"])?;
    Ok(HeaderModifier {
        remove: values::each(node, "remove", values::field_name)?,
        set: fields(list(node, "set")?)?,
        add: fields(list(node, "add")?)?,
    })
}

/// Reads a list of fields. Of several with one name, the specification has only the first count.
fn fields(entries: &[Node]) -> Result<Vec<Field>, Problem> {
    let mut fields = Vec::<Field>::new();
    for entry in entries {
        let field = field(entry)?;
        let is_repeat = fields
            .iter()
            .any(|earlier| earlier.name.eq_ignore_ascii_case(&field.name));
        if !is_repeat {
            fields.push(field);
        }
    }
    Ok(fields)
}

fn field(entry: &Node) -> Result<Field, Problem> {
    only(entry, &["name", "value"])?;
    let Some(name) = entry.read("name", values::field_name)? else {
        return Err(entry.problem("a field has no name"));
    };
    match entry.get("value")?.and_then(Node::as_str) {
        Some(text) if text.len() <= MAX_VALUE_SIZE => {
            let value = text
                .trim()
                .parse()
                .map_err(|error| invalid(entry, &error))?;
            Ok(Field { name, value })
        }
        _ => Err(entry.problem(format!(
            "field {} needs one value, of up to {MAX_VALUE_SIZE} bytes",
            &*name
        ))),
    }
}

fn redirect(node: &Node) -> Result<Filter, Problem> {
    only(node, &["scheme", "hostname", "port", "path", "statusCode"])?;
    let status = node.read("statusCode", values::redirect_status)?;
    let target = new_target(node)?;
    Ok(Filter::Redirect(Redirect {
        scheme: node.read("scheme", str::parse)?,
        hostname: node.read("hostname", str::parse)?,
        port: node.read("port", parse_port)?,
        path: target.path,
        query: target.query,
        fragment: target.fragment,
        status: status.unwrap_or(302),
    }))
}

fn rewrite(node: &Node) -> Result<Filter, Problem> {
    only(node, &["hostname", "path"])?;
    let hostname = node.read("hostname", str::parse)?;
    let target = new_target(node)?;
    if target.fragment.is_some() {
        return Err(node.problem("a request has no fragment: write # as %23"));
    }
    Ok(Filter::Rewrite(Rewrite {
        hostname,
        path: target.path,
        query: target.query,
    }))
}

fn new_target(filter: &Node) -> Result<NewTarget, Problem> {
    let Some(node) = filter.get("path")? else {
        return Ok(NewTarget::default());
    };
    let kind = node.text("type")?.unwrap_or_default();
    match &*kind.to_ascii_lowercase() {
        "replacefullpath" => replacement(node, "replaceFullPath", PathModifier::Full),
        "replaceprefixmatch" => replacement(node, "replacePrefixMatch", PathModifier::Prefix),
        _ => Err(node.problem(format!("portwise lacks path modifiers of type {kind:?}"))),
    }
}

/// Reads the `PATH[?QUERY][#FRAGMENT]` under `key`.
fn replacement(
    node: &Node,
    key: &str,
    modifier: fn(PathText) -> PathModifier,
) -> Result<NewTarget, Problem> {
    only(node, &["type", key])?;
    let parse = |text| -> Result<NewTarget, InvalidText> {
        let (text, fragment) = split_suffix(text, '#');
        let (path, query) = split_suffix(text, '?');
        Ok(NewTarget {
            path: Some(modifier(path.parse()?)),
            query: query.map(str::parse).transpose()?,
            fragment: fragment.map(str::parse).transpose()?,
        })
    };
    node.read(key, parse)?
        .ok_or_else(|| node.problem(format!("a path has no {key}")))
}

fn split_suffix(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((start, suffix)) => (start, Some(suffix)),
        None => (text, None),
    }
}

fn cors(node: &Node) -> Result<Filter, Problem> {
    only(node, &CORS_KEYS)?;
    Ok(Filter::Cors(Box::new(Cors {
        origins: values::each(node, "allowOrigins", values::origin)?,
        allows_credentials: node
            .read("allowCredentials", parse_boolean)?
            .unwrap_or(false),
        methods: values::each(node, "allowMethods", values::method)?,
        headers: values::each(node, "allowHeaders", values::token)?,
        exposed: values::each(node, "exposeHeaders", values::token)?,
        max_age: node.read("maxAge", number)?.unwrap_or(5),
    })))
}

fn invalid(node: &Node, error: &InvalidText) -> Problem {
    node.problem(error.to_string())
}
