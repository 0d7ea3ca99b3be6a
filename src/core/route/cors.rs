//! The CORS filter, as GEP-1767 and the Fetch standard define it.

use super::{
    Request,
    filter::{Fields, LocalResponse, split_port},
};
use crate::core::catalog::route_filter::{Cors, Scheme, Token};

const ALLOW_ORIGIN: &str = "Access-Control-Allow-Origin";
const ALLOW_CREDENTIALS: &str = "Access-Control-Allow-Credentials";

/// The answer, if `request` is a preflight. One from another origin gets no CORS field.
pub fn preflight(cors: &Cors, request: &impl Request) -> Option<LocalResponse> {
    let origin = request.values("origin").next().filter(|_| request.method() == b"OPTIONS")?;
    let method = request.values("access-control-request-method").next()?;
    let mut response = LocalResponse { status: 204, fields: Vec::new() };
    mark(cors, origin, &mut response);
    if allows(cors, origin) {
        let headers =
            request.values("access-control-request-headers").collect::<Vec<_>>().join(&b", "[..]);
        set_list(&mut response, "Access-Control-Allow-Methods", &cors.methods, method);
        set_list(&mut response, "Access-Control-Allow-Headers", &cors.headers, &headers);
        response.set("Access-Control-Max-Age", cors.max_age.to_string().as_bytes());
    }
    Some(response)
}

/// Says in the response to a request from `origin` whether that may read it.
pub fn mark(cors: &Cors, origin: &[u8], response: &mut impl Fields) {
    response.add("Vary", b"Origin");
    if !allows(cors, origin) {
        // The route decides, whatever the backend has said.
        response.remove(ALLOW_ORIGIN);
        return response.remove(ALLOW_CREDENTIALS);
    }
    response.set(ALLOW_ORIGIN, origin);
    match cors.allows_credentials {
        true => response.set(ALLOW_CREDENTIALS, b"true"),
        false => response.remove(ALLOW_CREDENTIALS),
    }
    let wildcard = if cors.allows_credentials { "" } else { "*" };
    set_list(response, "Access-Control-Expose-Headers", &cors.exposed, wildcard.as_bytes());
}

/// A `*` is no wildcard beside credentials, so what has been asked for stands in.
fn set_list(response: &mut impl Fields, name: &str, items: &[Token], for_wildcard: &[u8]) {
    let each = items.iter().map(|item| if &**item == "*" { for_wildcard } else { item.as_bytes() });
    let each: Vec<_> = each.filter(|item| !item.is_empty()).collect();
    if !each.is_empty() {
        response.set(name, &each.join(&b", "[..]));
    }
}

fn allows(cors: &Cors, origin: &[u8]) -> bool {
    let origin = origin.to_ascii_lowercase();
    cors.origins.iter().any(|allowed| {
        let is_match = || {
            let wanted = Origin::read(allowed.as_bytes())?;
            let given = Origin::read(&origin)?;
            let is_host = match wanted.host.strip_prefix(b"*") {
                Some(suffix) => given.host.len() > suffix.len() && given.host.ends_with(suffix),
                None => given.host == wanted.host,
            };
            Some(is_host && given.scheme == wanted.scheme && given.port == wanted.port)
        };
        &**allowed == "*" || is_match() == Some(true)
    })
}

struct Origin<'a> {
    scheme: Scheme,
    host: &'a [u8],
    port: u16,
}

impl<'a> Origin<'a> {
    fn read(text: &'a [u8]) -> Option<Self> {
        Scheme::ALL.iter().find_map(|&scheme| {
            let authority = text.strip_prefix(scheme.as_str().as_bytes())?.strip_prefix(b"://")?;
            let (host, port) = split_port(authority);
            let is_host = !host.iter().any(|byte| b"/?#@\\ ".contains(byte));
            is_host.then(|| Self { scheme, host, port: port.unwrap_or(scheme.usual_port()) })
        })
    }
}
