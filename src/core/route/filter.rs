//! Applies a rule's filters to a head, in either HTTP version.

use std::sync::Arc;

use super::{Action, Request, cors};
use crate::core::catalog::route_filter::{Filter, HeaderModifier, PathModifier, Redirect, Scheme};

/// The fields of a head. Names are compared in any case, and all other fields stay as they are.
pub trait Fields {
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

/// A response with no body that a filter gives.
#[derive(Debug, PartialEq, Eq)]
pub struct LocalResponse {
    pub status: u16,
    pub fields: Vec<(String, Vec<u8>)>,
}

/// Runs the filters of `action` in their order.
pub fn apply(action: &Arc<Action>, arrival: Arrival, request: &mut impl RequestMut) -> Filtered {
    let mut response_filter = ResponseFilter::of(action);
    let mut arrival = arrival;
    for filter in action.filters() {
        let mut response = match filter {
            Filter::RequestHeaders(modifier) => {
                modify(modifier, request);
                continue;
            }
            Filter::Rewrite(rewrite) => {
                if let Some(path) = &rewrite.path {
                    request.set_target(&new_target(
                        path,
                        request.target(),
                        &mut arrival.prefix_length,
                    ));
                }
                if let Some(hostname) = &rewrite.hostname {
                    request.set_host(hostname);
                }
                continue;
            }
            Filter::Redirect(redirect) => {
                let location = location(redirect, arrival, request);
                LocalResponse {
                    status: redirect.status,
                    fields: vec![("Location".to_owned(), location)],
                }
            }
            Filter::Cors(cors) => match (cors::preflight(cors, request), &mut response_filter) {
                (Some(answer), _) => answer,
                (None, Some(filter)) => {
                    filter.origin = request.values("origin").next().map(Box::from);
                    continue;
                }
                (None, None) => continue,
            },
            Filter::ResponseHeaders(_) | Filter::Mirror(_) => continue,
        };
        if let Some(filter) = &response_filter {
            filter.apply(&mut response);
        }
        return Filtered::Respond(response);
    }
    Filtered::Forward(response_filter)
}

impl ResponseFilter {
    /// That of a request which no filter has needed to see.
    pub fn of(action: &Arc<Action>) -> Option<Self> {
        action.edits_response.then(|| Self { action: action.clone(), origin: None })
    }

    pub fn apply(&self, response: &mut impl Fields) {
        for filter in self.action.filters() {
            match (filter, &self.origin) {
                (Filter::ResponseHeaders(modifier), _) => modify(modifier, response),
                (Filter::Cors(cors), Some(origin)) => cors::mark(cors, origin, response),
                _ => {}
            }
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

/// The query stays. `prefix_length` follows the prefix, for a later filter that replaces it again.
fn new_target(modifier: &PathModifier, target: &[u8], prefix_length: &mut usize) -> Vec<u8> {
    let query = memchr::memchr(b'?', target).unwrap_or(target.len());
    let (start, rest) = match modifier {
        PathModifier::Full(path) => (&**path, &target[query..]),
        PathModifier::Prefix(prefix) => {
            (prefix.trim_end_matches('/'), &target[query.min(*prefix_length)..])
        }
    };
    *prefix_length = start.len();
    let slash = if start.is_empty() && !rest.starts_with(b"/") { "/" } else { "" };
    [slash.as_bytes(), start.as_bytes(), rest].concat()
}

fn location(redirect: &Redirect, mut arrival: Arrival, request: &impl Request) -> Vec<u8> {
    let target = match &redirect.path {
        Some(path) => new_target(path, request.target(), &mut arrival.prefix_length),
        None => request.target().to_vec(),
    };
    let (own_host, own_port) = split_port(request.values("host").next().unwrap_or_default());
    let host = redirect.hostname.as_ref().map_or(own_host, |name| name.as_bytes());
    // An HTTP/1.0 request need not name a host.
    if host.is_empty() {
        return target;
    }
    let scheme = redirect.scheme.unwrap_or(arrival.scheme);
    let port = (redirect.port)
        .or(redirect.scheme.map(Scheme::usual_port))
        .or(own_port)
        .unwrap_or(arrival.port);
    let port = if port == scheme.usual_port() { String::new() } else { format!(":{port}") };
    // Or a target such as `@elsewhere` would change the host.
    let slash = if target.starts_with(b"/") { "" } else { "/" };
    [scheme.as_str().as_bytes(), b"://", host, port.as_bytes(), slash.as_bytes(), &target].concat()
}

pub(super) fn split_port(authority: &[u8]) -> (&[u8], Option<u16>) {
    let split = memchr::memrchr(b':', authority).and_then(|colon| {
        let port = std::str::from_utf8(&authority[colon + 1..]).ok()?.parse().ok()?;
        Some((&authority[..colon], Some(port)))
    });
    split.unwrap_or((authority, None))
}

impl Fields for LocalResponse {
    fn remove(&mut self, name: &str) {
        self.fields.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
    }

    fn set(&mut self, name: &str, value: &[u8]) {
        self.remove(name);
        self.add(name, value);
    }

    fn add(&mut self, name: &str, value: &[u8]) {
        self.fields.push((name.to_owned(), value.to_vec()));
    }
}
