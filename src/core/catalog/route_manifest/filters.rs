//! Reads a rule's filters, timeouts and retries. Whatever is wrong here is the rule's flaw.

use std::time::Duration;

use super::{Reader, list, only};
use crate::core::{
    catalog::route_filter::{
        Cors, Field, Filter, HeaderModifier, Mirror, PathModifier, Redirect, Retry, Rewrite,
        SuffixText, Timeouts, Token,
    },
    model::{Problem, parse_port},
    yaml::{Node, boolean},
};

/// They frame a message or steer its connection, so the two ends would no longer agree on it.
const FRAMING_FIELDS: [&str; 7] = [
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "te",
    "keep-alive",
    "proxy-connection",
];
const MAX_VALUE_SIZE: usize = 4096;
const MAX_ATTEMPTS: u8 = 10;
const USUAL_ATTEMPTS: u8 = 2;
const USUAL_BACKOFF: Duration = Duration::from_millis(25);
/// Gateway API's longest duration is 99999h.
const MAX_DURATION: Duration = Duration::from_secs(100_000 * 60 * 60);

impl Reader<'_> {
    /// Reads the `filters` of a rule or of a backend.
    pub(super) fn filters(&self, parent: &Node) -> Result<Vec<Filter>, Problem> {
        let mut filters = Vec::new();
        for node in list(parent, "filters")? {
            filters.extend(self.filter(node)?);
        }
        Ok(filters)
    }

    /// Reads those of a flawed rule's `filters` that have no flaw of their own.
    pub(super) fn sound_filters(&self, rule: &Node) -> Vec<Filter> {
        let nodes = list(rule, "filters").unwrap_or_default();
        nodes
            .iter()
            .filter_map(|node| self.filter(node).ok())
            .flatten()
            .collect()
    }

    /// Reads one entry, which may stand for two filters.
    fn filter(&self, node: &Node) -> Result<Vec<Filter>, Problem> {
        let kind = node
            .text("type")?
            .ok_or_else(|| node.problem("a filter has no type"))?;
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
            "requestmirror" => self.mirror(settings("requestMirror")?)?,
            "cors" => cors(settings("cors")?)?,
            _ => return Err(node.problem(format!("portwise lacks filters of type {kind:?}"))),
        };
        Ok(vec![filter])
    }

    fn mirror(&self, node: &Node) -> Result<Filter, Problem> {
        only(node, &["backendRef", "percent", "fraction"])?;
        let backend = node
            .get("backendRef")?
            .ok_or_else(|| node.problem("a mirror has no backendRef"))?;
        only(backend, &["group", "kind", "name", "namespace", "port"])?;
        let mut mirror = Mirror {
            backend: self.backend(backend)?,
            numerator: 100,
            denominator: 100,
        };
        match (node.read("percent", number)?, node.get("fraction")?) {
            (None, None) => {}
            (Some(percent), None) => mirror.numerator = percent,
            (None, Some(fraction)) => {
                only(fraction, &["numerator", "denominator"])?;
                let missing = || fraction.problem("a fraction has no numerator");
                mirror.numerator = fraction.read("numerator", number)?.ok_or_else(missing)?;
                mirror.denominator = fraction.read("denominator", number)?.unwrap_or(100);
            }
            (Some(_), Some(_)) => {
                return Err(node.problem("a mirror has both percent and fraction"));
            }
        }
        if mirror.denominator == 0 || mirror.numerator > mirror.denominator {
            return Err(node.problem("a mirror's share is not from 0 to 1"));
        }
        Ok(Filter::Mirror(mirror))
    }
}

/// To set `Host` is to rewrite the hostname, which HTTP/2 does not keep in a field.
fn request_headers(node: &Node) -> Result<Vec<Filter>, Problem> {
    let is_host = |name: &Token| name.eq_ignore_ascii_case("host");
    let mut modifier = modifier(node)?;
    if modifier.remove.iter().any(is_host) || modifier.add.iter().any(|field| is_host(&field.name))
    {
        return Err(node.problem("Host can be set, but neither added nor removed"));
    }
    let mut filters = Vec::new();
    for host in modifier.set.extract_if(.., |field| is_host(&field.name)) {
        let hostname = host
            .value
            .to_string()
            .try_into()
            .map_err(|cause| node.problem(cause))?;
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
    let remove = list(node, "remove")?
        .iter()
        .map(|name| name.scalar("remove", field_name));
    Ok(HeaderModifier {
        remove: remove.collect::<Result<_, _>>()?,
        set: fields(list(node, "set")?)?,
        add: fields(list(node, "add")?)?,
    })
}

/// Of several entries with one name, the specification has only the first count.
fn fields(entries: &[Node]) -> Result<Vec<Field>, Problem> {
    let mut fields = Vec::<Field>::new();
    for entry in entries {
        only(entry, &["name", "value"])?;
        let name = entry
            .read("name", field_name)?
            .ok_or_else(|| entry.problem("a field has no name"))?;
        let value = entry
            .get("value")?
            .and_then(Node::as_str)
            .filter(|text| text.len() <= MAX_VALUE_SIZE);
        let value = value.ok_or_else(|| {
            entry.problem(format!(
                "field {} needs one value, of up to {MAX_VALUE_SIZE} bytes",
                &*name
            ))
        })?;
        let value = value
            .trim()
            .to_owned()
            .try_into()
            .map_err(|cause| entry.problem(cause))?;
        if !fields
            .iter()
            .any(|earlier| earlier.name.eq_ignore_ascii_case(&name))
        {
            fields.push(Field { name, value });
        }
    }
    Ok(fields)
}

fn field_name(text: &str) -> Result<Token, String> {
    if FRAMING_FIELDS
        .iter()
        .any(|name| name.eq_ignore_ascii_case(text))
    {
        return Err(format!("{text} frames the message, and cannot be changed"));
    }
    checked(text)
}

fn redirect(node: &Node) -> Result<Filter, Problem> {
    only(node, &["scheme", "hostname", "port", "path", "statusCode"])?;
    let status = node.read("statusCode", |text| match number(text)? {
        status @ (301..=303 | 307 | 308) => Ok(status),
        status => Err(format!("{status} is not 301, 302, 303, 307 or 308")),
    })?;
    let NewTarget {
        path,
        query,
        fragment,
    } = new_target(node)?;
    Ok(Filter::Redirect(Redirect {
        scheme: node.read("scheme", str::parse)?,
        hostname: node.read("hostname", checked)?,
        port: node.read("port", parse_port)?,
        path,
        query,
        fragment,
        status: status.unwrap_or(302),
    }))
}

fn rewrite(node: &Node) -> Result<Filter, Problem> {
    only(node, &["hostname", "path"])?;
    let hostname = node.read("hostname", checked)?;
    let NewTarget {
        path,
        query,
        fragment,
    } = new_target(node)?;
    if fragment.is_some() {
        return Err(node.problem("a request has no fragment: write # as %23"));
    }
    Ok(Filter::Rewrite(Rewrite {
        hostname,
        path,
        query,
    }))
}

/// What the `path` of a redirect or a rewrite says.
#[derive(Default)]
struct NewTarget {
    path: Option<PathModifier>,
    query: Option<SuffixText>,
    fragment: Option<SuffixText>,
}

fn new_target(filter: &Node) -> Result<NewTarget, Problem> {
    let Some(node) = filter.get("path")? else {
        return Ok(NewTarget::default());
    };
    let kind = node.text("type")?.unwrap_or_default();
    let (key, make): (_, fn(_) -> _) = match &*kind.to_ascii_lowercase() {
        "replacefullpath" => ("replaceFullPath", PathModifier::Full),
        "replaceprefixmatch" => ("replacePrefixMatch", PathModifier::Prefix),
        _ => return Err(node.problem(format!("portwise lacks path modifiers of type {kind:?}"))),
    };
    only(node, &["type", key])?;
    let target = node.read(key, |text| {
        let (text, fragment) = split_suffix(text, '#');
        let (path, query) = split_suffix(text, '?');
        Ok(NewTarget {
            path: Some(make(checked(path)?)),
            query: query.map(checked).transpose()?,
            fragment: fragment.map(checked).transpose()?,
        })
    })?;
    target.ok_or_else(|| node.problem(format!("a path has no {key}")))
}

fn split_suffix(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((start, suffix)) => (start, Some(suffix)),
        None => (text, None),
    }
}

fn cors(node: &Node) -> Result<Filter, Problem> {
    only(
        node,
        &[
            "allowOrigins",
            "allowCredentials",
            "allowMethods",
            "allowHeaders",
            "exposeHeaders",
            "maxAge",
        ],
    )?;
    let tokens = |key| {
        list(node, key)?
            .iter()
            .map(|item| item.scalar(key, checked))
            .collect::<Result<_, _>>()
    };
    let methods = list(node, "allowMethods")?
        .iter()
        .map(|item| item.scalar("allowMethods", |text| checked(&text.to_ascii_uppercase())));
    let origins = list(node, "allowOrigins")?.iter().map(|item| {
        item.scalar("allowOrigins", |text| {
            let origin = text.to_ascii_lowercase();
            let host = ["http://", "https://"]
                .iter()
                .find_map(|scheme| origin.strip_prefix(scheme));
            match origin == "*" || host.is_some_and(|host| !host.is_empty() && !host.contains('/'))
            {
                true => Ok(origin.into()),
                false => Err(format!("{text:?} is not * or SCHEME://HOST[:PORT]")),
            }
        })
    });
    Ok(Filter::Cors(Box::new(Cors {
        origins: origins.collect::<Result<_, _>>()?,
        allows_credentials: node.read("allowCredentials", boolean)?.unwrap_or(false),
        methods: methods.collect::<Result<_, _>>()?,
        headers: tokens("allowHeaders")?,
        exposed: tokens("exposeHeaders")?,
        max_age: node.read("maxAge", number)?.unwrap_or(5),
    })))
}

pub(super) fn timeouts(rule: &Node) -> Result<Timeouts, Problem> {
    let Some(node) = rule.get("timeouts")? else {
        return Ok(Timeouts::default());
    };
    only(node, &["request", "backendRequest"])?;
    let read = |key| Ok::<_, Problem>(node.read(key, duration)?.filter(|length| !length.is_zero()));
    Ok(Timeouts {
        request: read("request")?,
        backend_request: read("backendRequest")?,
    })
}

pub(super) fn retry(rule: &Node) -> Result<Option<Retry>, Problem> {
    let Some(node) = rule.get("retry")? else {
        return Ok(None);
    };
    only(node, &["codes", "attempts", "backoff"])?;
    let code = |text| match number(text)? {
        status @ 400..=599 => Ok(status),
        status => Err(format!("{status} is not a status from 400 to 599")),
    };
    let codes = list(node, "codes")?
        .iter()
        .map(|item| item.scalar("codes", code));
    let attempts = node.read("attempts", number::<u32>)?;
    Ok(Some(Retry {
        codes: codes.collect::<Result<_, _>>()?,
        attempts: attempts.map_or(USUAL_ATTEMPTS, |count| count.min(MAX_ATTEMPTS.into()) as u8),
        backoff: node.read("backoff", duration)?.unwrap_or(USUAL_BACKOFF),
    }))
}

/// Flagger can write an empty one.
fn duration(text: &str) -> Result<Duration, String> {
    let length = if text.is_empty() {
        Ok(Duration::ZERO)
    } else {
        humantime::parse_duration(text)
    };
    let length =
        length.map_err(|_| format!("{text:?} is not a duration, such as 500ms or 1m30s"))?;
    Ok(length.min(MAX_DURATION))
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.parse()
        .map_err(|_| format!("{text:?} is not a whole number in range"))
}

fn checked<T: TryFrom<String, Error = String>>(text: &str) -> Result<T, String> {
    text.to_owned().try_into()
}
