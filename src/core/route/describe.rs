//! A rule, in one line for people.

use humantime::format_duration;

use crate::core::catalog::{
    http_route::{BackendRef, HttpRoute, Match, Pattern, Rule},
    route_filter::{Filter, HeaderModifier, PathModifier, SuffixText},
};

/// `MATCHES -> BACKENDS`, and then what else the rule does.
pub fn rule(route: &HttpRoute, rule: &Rule) -> String {
    let matches: Vec<_> = rule.matches.iter().map(condition).collect();
    let backends = rule.backends.iter().map(|backend| {
        let own: Vec<_> = backend.filters.iter().map(filter).collect();
        let own = if own.is_empty() {
            String::new()
        } else {
            format!(" ({})", own.join("; "))
        };
        format!(
            "{}% {}{own}",
            percent(rule, backend),
            backend_name(route, backend)
        )
    });
    let backends = backends.collect::<Vec<_>>().join(", ");
    let flaw = rule.flaw.as_ref().map(|flaw| format!("500, since {flaw}"));
    let parts = [backends]
        .into_iter()
        .filter(|text| !text.is_empty())
        .chain(flaw)
        .chain(actions(rule));
    format!(
        "{} -> {}",
        matches.join(" or "),
        parts.collect::<Vec<_>>().join("; ")
    )
}

/// A backend's share of its rule's requests, to a tenth.
pub fn percent(rule: &Rule, backend: &BackendRef) -> f64 {
    let total: f64 = rule
        .backends
        .iter()
        .map(|backend| f64::from(backend.weight))
        .sum();
    (f64::from(backend.weight) * 1000. / total.max(1.)).round() / 10.
}

/// The rule's own filters, timeouts and retries.
pub fn actions(rule: &Rule) -> Vec<String> {
    let mut all: Vec<_> = rule.filters.iter().map(filter).collect();
    let timeouts = [
        ("timeout", rule.timeouts.request),
        ("timeout for each try", rule.timeouts.backend_request),
    ];
    for (name, length) in timeouts {
        all.extend(length.map(|length| format!("{name} {}", format_duration(length))));
    }
    all.extend(rule.retry.as_ref().map(|retry| {
        let codes: String = retry.codes.iter().map(|code| format!("{code}, ")).collect();
        let backoff = format_duration(retry.backoff);
        format!(
            "retry on {codes}no answer, up to {} times, after {backoff}",
            retry.attempts
        )
    }));
    all
}

pub fn filter(filter: &Filter) -> String {
    let new_path = |modifier: &PathModifier| match modifier {
        PathModifier::Full(path) => format!("path {}", &**path),
        PathModifier::Prefix(prefix) => format!("prefix {}/", prefix.trim_end_matches('/')),
    };
    let new_query = |query: &SuffixText| format!("query {}", &**query);
    let (name, parts): (_, Vec<_>) = match filter {
        Filter::RequestHeaders(modifier) => ("request headers".to_owned(), edits(modifier)),
        Filter::ResponseHeaders(modifier) => ("response headers".to_owned(), edits(modifier)),
        Filter::Redirect(redirect) => {
            let parts = [
                redirect.scheme.map(|scheme| scheme.to_string()),
                redirect
                    .hostname
                    .as_ref()
                    .map(|name| format!("host {}", &**name)),
                redirect.port.map(|port| format!("port {port}")),
                redirect.path.as_ref().map(new_path),
                redirect.query.as_ref().map(new_query),
                redirect
                    .fragment
                    .as_ref()
                    .map(|fragment| format!("fragment {}", &**fragment)),
            ];
            (
                format!("redirect {}", redirect.status),
                parts.into_iter().flatten().collect(),
            )
        }
        Filter::Rewrite(rewrite) => {
            let parts = [
                rewrite
                    .hostname
                    .as_ref()
                    .map(|name| format!("host {}", &**name)),
                rewrite.path.as_ref().map(new_path),
                rewrite.query.as_ref().map(new_query),
            ];
            ("rewrite".to_owned(), parts.into_iter().flatten().collect())
        }
        Filter::Mirror(mirror) => {
            let percent = f64::from(mirror.numerator) * 100. / f64::from(mirror.denominator);
            return format!("mirror {percent}% to {}", mirror.backend);
        }
        Filter::Cors(cors) => (
            "CORS".to_owned(),
            cors.origins.iter().map(ToString::to_string).collect(),
        ),
    };
    if parts.is_empty() {
        name
    } else {
        format!("{name}: {}", parts.join(", "))
    }
}

/// Only the names, since a value may be a secret.
fn edits(modifier: &HeaderModifier) -> Vec<String> {
    let removed = modifier
        .remove
        .iter()
        .map(|name| format!("remove {}", &**name));
    let set = modifier
        .set
        .iter()
        .map(|field| format!("set {}", &*field.name));
    let added = modifier
        .add
        .iter()
        .map(|field| format!("add {}", &*field.name));
    removed.chain(set).chain(added).collect()
}

fn backend_name(route: &HttpRoute, backend: &BackendRef) -> String {
    let name = &backend.name;
    let port = backend
        .port
        .map(|port| format!(":{port}"))
        .unwrap_or_default();
    match name.namespace == route.name.namespace {
        true => format!("{}{port}", name.name),
        false => format!("{}.{}{port}", name.name, name.namespace),
    }
}

pub fn condition(wanted: &Match) -> String {
    let test = |pattern: &Pattern| match pattern {
        Pattern::Regex(text, _) => format!("~{text}"),
        _ => format!("={}", pattern.parts().1),
    };
    let path = match &wanted.path {
        Pattern::Exact(path) => path.to_string(),
        Pattern::Prefix(prefix) => format!("{prefix}/*"),
        regex => test(regex),
    };
    let headers = wanted
        .headers
        .iter()
        .map(|(name, pattern)| format!("{name}{}", test(pattern)));
    let query = wanted
        .query
        .iter()
        .map(|(name, pattern)| format!("?{name}{}", test(pattern)));
    let method = wanted.method.iter().map(ToString::to_string);
    method
        .chain([path])
        .chain(headers)
        .chain(query)
        .collect::<Vec<_>>()
        .join(" ")
}
