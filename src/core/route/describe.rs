//! Describes a rule in one line, for people.

use humantime::format_duration;

use crate::core::catalog::{
    http_route::{BackendRef, HttpRoute, Match, Pattern, Rule},
    route_filter::{Filter, HeaderModifier, PathModifier, Redirect, Rewrite},
};

/// `MATCHES -> BACKENDS`, and then what else the rule does.
pub fn rule(route: &HttpRoute, rule: &Rule) -> String {
    let matches: Vec<_> = rule.matches.iter().map(condition).collect();
    let mut parts = Vec::new();
    if !rule.backends.is_empty() {
        let shares: Vec<_> = rule
            .backends
            .iter()
            .map(|backend| share(route, rule, backend))
            .collect();
        parts.push(shares.join(", "));
    }
    if let Some(flaw) = &rule.flaw {
        parts.push(format!("500, since {flaw}"));
    }
    parts.extend(actions(rule));
    format!("{} -> {}", matches.join(" or "), parts.join("; "))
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
    if let Some(timeout) = rule.timeouts.request {
        all.push(format!("timeout {}", format_duration(timeout)));
    }
    if let Some(timeout) = rule.timeouts.backend_request {
        all.push(format!("timeout for each try {}", format_duration(timeout)));
    }
    if let Some(retry) = &rule.retry {
        let codes: String = retry.codes.iter().map(|code| format!("{code}, ")).collect();
        let attempts = retry.attempts;
        let backoff = format_duration(retry.backoff);
        all.push(format!(
            "retry on {codes}no answer, up to {attempts} times, after {backoff}"
        ));
    }
    all
}

/// A filter's kind, and what it sets.
pub fn filter(filter: &Filter) -> String {
    match filter {
        Filter::RequestHeaders(modifier) => labelled("request headers", &edits(modifier)),
        Filter::ResponseHeaders(modifier) => labelled("response headers", &edits(modifier)),
        Filter::Redirect(redirect) => labelled(
            &format!("redirect {}", redirect.status),
            &redirect_parts(redirect),
        ),
        Filter::Rewrite(rewrite) => labelled("rewrite", &rewrite_parts(rewrite)),
        Filter::Mirror(mirror) => {
            let percent = f64::from(mirror.numerator) * 100. / f64::from(mirror.denominator);
            format!("mirror {percent}% to {}", mirror.backend)
        }
        Filter::Cors(cors) => {
            let origins: Vec<_> = cors.origins.iter().map(ToString::to_string).collect();
            labelled("CORS", &origins)
        }
    }
}

/// The conditions of one match: its method, path, headers and query parameters.
pub fn condition(wanted: &Match) -> String {
    let mut parts = Vec::new();
    if let Some(method) = &wanted.method {
        parts.push(method.to_string());
    }
    parts.push(match &wanted.path {
        Pattern::Exact(path) => path.to_string(),
        Pattern::Prefix(prefix) => format!("{prefix}/*"),
        regex @ Pattern::Regex(..) => comparison(regex),
    });
    for (name, pattern) in &wanted.headers {
        parts.push(format!("{name}{}", comparison(pattern)));
    }
    for (name, pattern) in &wanted.query {
        parts.push(format!("?{name}{}", comparison(pattern)));
    }
    parts.join(" ")
}

fn comparison(pattern: &Pattern) -> String {
    match pattern {
        Pattern::Regex(text, _) => format!("~{text}"),
        Pattern::Exact(text) | Pattern::Prefix(text) => format!("={text}"),
    }
}

fn labelled(label: &str, parts: &[String]) -> String {
    if parts.is_empty() {
        label.to_owned()
    } else {
        format!("{label}: {}", parts.join(", "))
    }
}

fn redirect_parts(redirect: &Redirect) -> Vec<String> {
    let parts = [
        redirect.scheme.map(|scheme| scheme.to_string()),
        redirect
            .hostname
            .as_deref()
            .map(|name| format!("host {name}")),
        redirect.port.map(|port| format!("port {port}")),
        redirect.path.as_ref().map(new_path),
        redirect
            .query
            .as_deref()
            .map(|query| format!("query {query}")),
        redirect
            .fragment
            .as_deref()
            .map(|fragment| format!("fragment {fragment}")),
    ];
    parts.into_iter().flatten().collect()
}

fn rewrite_parts(rewrite: &Rewrite) -> Vec<String> {
    let parts = [
        rewrite
            .hostname
            .as_deref()
            .map(|name| format!("host {name}")),
        rewrite.path.as_ref().map(new_path),
        rewrite
            .query
            .as_deref()
            .map(|query| format!("query {query}")),
    ];
    parts.into_iter().flatten().collect()
}

fn new_path(modifier: &PathModifier) -> String {
    match modifier {
        PathModifier::Full(path) => format!("path {}", &**path),
        PathModifier::Prefix(prefix) => format!("prefix {}/", prefix.trim_end_matches('/')),
    }
}

/// Names the fields that a modifier edits. The values are left out, since one may be a secret.
fn edits(modifier: &HeaderModifier) -> Vec<String> {
    let mut all = Vec::new();
    for name in &modifier.remove {
        all.push(format!("remove {}", &**name));
    }
    for field in &modifier.set {
        all.push(format!("set {}", &*field.name));
    }
    for field in &modifier.add {
        all.push(format!("add {}", &*field.name));
    }
    all
}

/// `PERCENT% NAME[.NAMESPACE][:PORT]`, and then the backend's own filters.
fn share(route: &HttpRoute, rule: &Rule, backend: &BackendRef) -> String {
    let service = &backend.name;
    let mut text = format!("{}% {}", percent(rule, backend), service.name);
    if service.namespace != route.name.namespace {
        text += &format!(".{}", service.namespace);
    }
    if let Some(port) = backend.port {
        text += &format!(":{port}");
    }
    if !backend.filters.is_empty() {
        let filters: Vec<_> = backend.filters.iter().map(filter).collect();
        text += &format!(" ({})", filters.join("; "));
    }
    text
}
