//! Applies a rule's filters to a head, in either HTTP version.

use std::sync::Arc;

use super::{Action, LocalResponse, Request, cors};
use crate::core::catalog::route_filter::{
    Filter, HeaderModifier, PathModifier, Redirect, Rewrite, Scheme,
};

/// The fields of a head. Names are compared in any case, and all other fields stay as they are.
pub trait Fields {
    fn names(&self) -> Vec<&str>;
    fn remove(&mut self, name: &str);
    /// Gives the first field of this name the value, and removes the others.
    fn set(&mut self, name: &str, value: &[u8]);
    fn add(&mut self, name: &str, value: &[u8]);
}

/// A request that filters can change.
pub trait RequestMut: Request + Fields {
    /// Sets the path and the query.
    fn set_target(&mut self, target: &[u8]);
    fn set_host(&mut self, host: &str);
}

/// Where a request has come in, and how it has matched.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub scheme: Scheme,
    /// The Service's.
    pub port: u16,
    /// How many bytes of the path a `PathPrefix` has matched.
    pub prefix_length: usize,
}

/// What the filters have made of a request.
pub enum Filtered {
    Forward(Option<ResponseFilter>),
    /// A redirect, or the answer to a preflight request.
    Respond(LocalResponse),
}

/// What is to be done to the response of one request.
pub struct ResponseFilter {
    action: Arc<Action>,
    /// The request's `Origin`, for CORS.
    origin: Option<Box<[u8]>>,
}

/// Runs the filters of `action` in their order. CORS comes first all the same, since a browser
/// takes no redirect for a preflight, and needs its fields on a redirect too.
pub fn apply(action: &Arc<Action>, arrival: Arrival, request: &mut impl RequestMut) -> Filtered {
    let mut response_filter = ResponseFilter::of(action);
    if let Some(response_filter) = &mut response_filter
        && let Some(cors) = action.filters().find_map(Filter::cors)
    {
        if let Some(mut answer) = cors::preflight(cors, request) {
            response_filter.edit(&mut answer);
            return Filtered::Respond(answer);
        }
        response_filter.origin = request.values("origin").next().map(Box::from);
    }
    let mut arrival = arrival;
    for filter in action.filters() {
        match filter {
            Filter::RequestHeaders(modifier) => modify(modifier, request),
            Filter::Rewrite(changes) => rewrite(changes, &mut arrival, request),
            Filter::Redirect(redirect) => {
                let mut response = LocalResponse::empty(redirect.status);
                response.add("Location", &location(redirect, arrival, request));
                if let Some(response_filter) = &response_filter {
                    response_filter.apply(&mut response);
                }
                return Filtered::Respond(response);
            }
            Filter::Cors(_) | Filter::ResponseHeaders(_) | Filter::Mirror(_) => {}
        }
    }
    Filtered::Forward(response_filter)
}

impl ResponseFilter {
    /// That of a request which no filter has needed to see.
    pub fn of(action: &Arc<Action>) -> Option<Self> {
        action.edits_response.then(|| Self {
            action: action.clone(),
            origin: None,
        })
    }

    pub fn apply(&self, response: &mut impl Fields) {
        self.edit(response);
        self.vary(response);
    }

    /// Applies CORS alone, which is all that an error of the proxy's own gets.
    pub fn apply_cors(&self, response: &mut impl Fields) {
        if let Some(origin) = &self.origin {
            for cors in self.action.filters().filter_map(Filter::cors) {
                cors::mark(cors, origin, response);
            }
        }
        self.vary(response);
    }

    fn edit(&self, response: &mut impl Fields) {
        for filter in self.action.filters() {
            match (filter, &self.origin) {
                (Filter::ResponseHeaders(modifier), _) => modify(modifier, response),
                (Filter::Cors(cors), Some(origin)) => cors::mark(cors, origin, response),
                _ => {}
            }
        }
    }

    /// A request with no `Origin` needs this too, or a cache would give its response to one that
    /// has. It comes last, so that no filter takes it away.
    fn vary(&self, response: &mut impl Fields) {
        if self.action.has_cors() {
            response.add("Vary", b"Origin");
        }
    }
}

fn modify(modifier: &HeaderModifier, head: &mut impl Fields) {
    for name in &modifier.remove {
        head.remove(name);
    }
    for field in &modifier.set {
        head.set(&field.name, field.value.as_bytes());
    }
    for field in &modifier.add {
        head.add(&field.name, field.value.as_bytes());
    }
}

fn rewrite(rewrite: &Rewrite, arrival: &mut Arrival, request: &mut impl RequestMut) {
    if let Some(modifier) = &rewrite.path {
        let (path, own_query) = split_query(request.target());
        let mut target = new_path(modifier, path, &mut arrival.prefix_length);
        append_query(&mut target, rewrite.query.as_deref(), own_query);
        request.set_target(&target);
    }
    if let Some(hostname) = &rewrite.hostname {
        request.set_host(hostname);
    }
}

/// The path, and the query with its `?`.
fn split_query(target: &[u8]) -> (&[u8], &[u8]) {
    target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()))
}

/// `prefix_length` follows the prefix, for a later filter that replaces it again.
fn new_path(modifier: &PathModifier, path: &[u8], prefix_length: &mut usize) -> Vec<u8> {
    let (start, rest) = match modifier {
        PathModifier::Full(full) => (&**full, &b""[..]),
        PathModifier::Prefix(prefix) => (
            prefix.trim_end_matches('/'),
            path.get(*prefix_length..).unwrap_or_default(),
        ),
    };
    *prefix_length = start.len();
    let slash = if start.is_empty() && !rest.starts_with(b"/") {
        "/"
    } else {
        ""
    };
    [slash.as_bytes(), start.as_bytes(), rest].concat()
}

/// Appends the parameters that a filter has `added`, and then the request's `own` query.
fn append_query(target: &mut Vec<u8>, added: Option<&str>, own: &[u8]) {
    let Some(added) = added else {
        return target.extend(own);
    };
    target.push(b'?');
    target.extend(added.bytes());
    if let [b'?', parameters @ ..] = own
        && !parameters.is_empty()
    {
        if !added.is_empty() {
            target.push(b'&');
        }
        target.extend(parameters);
    }
}

/// Where a redirect leads, without the scheme and the host.
fn redirect_target(redirect: &Redirect, mut arrival: Arrival, target: &[u8]) -> Vec<u8> {
    let Some(modifier) = &redirect.path else {
        return target.to_vec();
    };
    let (path, own_query) = split_query(target);
    // A whole path with a query of its own is the whole target, as in Envoy.
    let is_whole = matches!(modifier, PathModifier::Full(_)) && redirect.query.is_some();
    let mut target = new_path(modifier, path, &mut arrival.prefix_length);
    append_query(
        &mut target,
        redirect.query.as_deref(),
        if is_whole { b"" } else { own_query },
    );
    if let Some(fragment) = &redirect.fragment {
        target.push(b'#');
        target.extend(fragment.bytes());
    }
    target
}

fn location(redirect: &Redirect, arrival: Arrival, request: &impl Request) -> Vec<u8> {
    let target = redirect_target(redirect, arrival, request.target());
    let (own_host, own_port) = split_port(request.values("host").next().unwrap_or_default());
    let host = redirect
        .hostname
        .as_ref()
        .map_or(own_host, |name| name.as_bytes());
    // An HTTP/1.0 request need not name a host.
    if host.is_empty() {
        return target;
    }
    let scheme = redirect.scheme.unwrap_or(arrival.scheme);
    let port = (redirect.port)
        .or(redirect.scheme.map(Scheme::usual_port))
        .or(own_port)
        .unwrap_or(arrival.port);
    let port = if port == scheme.usual_port() {
        String::new()
    } else {
        format!(":{port}")
    };
    // Or a target such as `@elsewhere` would change the host.
    let slash = if target.starts_with(b"/") { "" } else { "/" };
    [
        scheme.as_str().as_bytes(),
        b"://",
        host,
        port.as_bytes(),
        slash.as_bytes(),
        &target,
    ]
    .concat()
}

pub(super) fn split_port(authority: &[u8]) -> (&[u8], Option<u16>) {
    let split = memchr::memrchr(b':', authority).and_then(|colon| {
        let port = std::str::from_utf8(&authority[colon + 1..])
            .ok()?
            .parse()
            .ok()?;
        Some((&authority[..colon], Some(port)))
    });
    split.unwrap_or((authority, None))
}
