//! Applies a rule's filters to a head, in either HTTP version.

use std::sync::Arc;

use super::{
    action::Action,
    cors::{self, Announced},
    request::{Request, split_port, split_query},
    response::LocalResponse,
};
pub use super::{
    fields::{Fields, RequestMut},
    response_filter::ResponseFilter,
};
use crate::core::catalog::route_filter::{Filter, PathModifier, Redirect, Rewrite, Scheme};

/// Where a request has come in, and how it has matched.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub scheme: Scheme,
    /// The Service's port.
    pub port: u16,
    /// How many bytes of the path a `PathPrefix` has matched.
    pub prefix_length: usize,
}

/// What the filters have made of a request.
pub enum Filtered {
    /// The request goes on to its backend, and this is to be done to its response.
    Forward(Option<ResponseFilter>),
    /// A redirect, or the answer to a preflight request.
    Respond(LocalResponse),
}

/// Runs the filters of `action` in their order. CORS comes first all the same, since a browser
/// takes no redirect for a preflight, and needs its fields on a redirect too.
pub fn apply(
    action: &Arc<Action>,
    mut arrival: Arrival,
    request: &mut impl RequestMut,
) -> Filtered {
    let mut response_filter = ResponseFilter::of(action);
    if let Some(response_filter) = &mut response_filter
        && let Some(cors) = action.filters().find_map(Filter::cors)
    {
        if let Some(announced) = Announced::by(request) {
            let mut answer = LocalResponse::empty(204);
            cors::answer_preflight(cors, &announced, &mut answer);
            response_filter.edit(&mut answer);
            return Filtered::Respond(answer);
        }
        response_filter.origin = request.values("origin").next().map(Box::from);
    }

    for filter in action.filters() {
        match filter {
            Filter::RequestHeaders(modifier) => request.modify(modifier),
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

/// Applies `modifier` to `path`. `prefix_length` is updated to the new prefix, for a later filter
/// that replaces it again.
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
        target.extend(own);
        return;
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
    let kept_query = if is_whole { b"" } else { own_query };
    append_query(&mut target, redirect.query.as_deref(), kept_query);
    if let Some(fragment) = &redirect.fragment {
        target.push(b'#');
        target.extend(fragment.bytes());
    }
    target
}

/// The `Location` of a redirect. What the filter does not set is taken from the request.
fn location(redirect: &Redirect, arrival: Arrival, request: &impl Request) -> Vec<u8> {
    let target = redirect_target(redirect, arrival, request.target());
    let (own_host, own_port) = split_port(request.values("host").next().unwrap_or_default());
    let host = match &redirect.hostname {
        Some(name) => name.as_bytes(),
        None => own_host,
    };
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
    // Without a slash, a target such as `@elsewhere` would change the host.
    let slash = if target.starts_with(b"/") { "" } else { "/" };
    [
        scheme.into_str().as_bytes(),
        b"://",
        host,
        port.as_bytes(),
        slash.as_bytes(),
        &target,
    ]
    .concat()
}
