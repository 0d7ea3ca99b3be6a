//! The CORS filter, as GEP-1767 and the Fetch standard define it.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::{
    fields::Fields,
    request::{Request, fits_line, has_field, items, split_port},
};
use crate::core::catalog::{
    http_route::Match,
    route_filter::{Cors, Scheme, Token},
};

const ALLOW_ORIGIN: &str = "Access-Control-Allow-Origin";
const ALLOW_CREDENTIALS: &str = "Access-Control-Allow-Credentials";
const ALLOW_METHODS: &str = "Access-Control-Allow-Methods";
const ALLOW_HEADERS: &str = "Access-Control-Allow-Headers";
const EXPOSE_HEADERS: &str = "Access-Control-Expose-Headers";
const MAX_AGE: &str = "Access-Control-Max-Age";
const REQUEST_HEADERS: &str = "access-control-request-headers";

/// The request that a preflight asks permission for. It is the preflight with another method, and
/// with further fields of which only the names are known.
pub struct Announced<'a, R: ?Sized> {
    preflight: &'a R,
    method: &'a [u8],
}

impl<'a, R: Request + ?Sized> Announced<'a, R> {
    /// The request that `request` announces, if that is a preflight.
    pub fn by(request: &'a R) -> Option<Self> {
        if request.method() != b"OPTIONS" || request.values("origin").next().is_none() {
            return None;
        }
        let method = request.values("access-control-request-method").next()?;
        Some(Self {
            preflight: request,
            method,
        })
    }

    /// Whether the announced request could match `wanted`, with some values in its further fields.
    pub fn may_fit(&self, wanted: &Match) -> bool {
        let is_named = |name: &str| {
            items(self.preflight, REQUEST_HEADERS)
                .any(|item| item.eq_ignore_ascii_case(name.as_bytes()))
        };
        fits_line(self, wanted)
            && (wanted.headers.iter())
                .all(|(name, pattern)| is_named(name) || has_field(self, name, pattern))
    }
}

impl<R: Request + ?Sized> Request for Announced<'_, R> {
    fn method(&self) -> &[u8] {
        self.method
    }

    fn target(&self) -> &[u8] {
        self.preflight.target()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.preflight.values(name)
    }
}

/// Adds the fields that answer a preflight. One from an origin that is not allowed gets only
/// `Vary`.
pub fn answer_preflight(
    cors: &Cors,
    announced: &Announced<impl Request>,
    response: &mut impl Fields,
) {
    let origin = announced.values("origin").next().unwrap_or_default();
    response.add(
        "Vary",
        b"Origin, Access-Control-Request-Method, Access-Control-Request-Headers",
    );
    mark(cors, origin, response);
    if !allows(cors, origin) {
        return;
    }
    let asked_headers: Vec<_> = announced.values(REQUEST_HEADERS).collect();
    let asked_headers = asked_headers.join(&b", "[..]);
    set_list(response, ALLOW_METHODS, &cors.methods, announced.method);
    set_list(response, ALLOW_HEADERS, &cors.headers, &asked_headers);
    response.set(MAX_AGE, cors.max_age.to_string().as_bytes());
}

/// Says in the response to a request from `origin` whether that may read it.
pub fn mark(cors: &Cors, origin: &[u8], response: &mut impl Fields) {
    if !allows(cors, origin) {
        // The route decides, whatever the backend has said.
        response.remove(ALLOW_ORIGIN);
        response.remove(ALLOW_CREDENTIALS);
        return;
    }
    let exposes_all = cors.exposed.iter().any(|name| &**name == "*");
    let wildcard = if exposes_all && cors.allows_credentials {
        let names: BTreeSet<_> = response.names().into_iter().collect();
        Vec::from_iter(names).join(", ")
    } else {
        "*".to_owned()
    };
    response.set(ALLOW_ORIGIN, origin);
    if cors.allows_credentials {
        response.set(ALLOW_CREDENTIALS, b"true");
    } else {
        response.remove(ALLOW_CREDENTIALS);
    }
    set_list(response, EXPOSE_HEADERS, &cors.exposed, wildcard.as_bytes());
}

/// Sets a field to a list of `items`, with `for_wildcard` in place of a `*`. Browsers do not take
/// `*` for a wildcard in a request with credentials.
fn set_list(response: &mut impl Fields, name: &str, items: &[Token], for_wildcard: &[u8]) {
    let each = items.iter().map(|item| {
        if &**item == "*" {
            for_wildcard
        } else {
            item.as_bytes()
        }
    });
    let each: Vec<_> = each.filter(|item| !item.is_empty()).collect();
    if !each.is_empty() {
        response.set(name, &each.join(&b", "[..]));
    }
}

/// Whether `origin` is among the filter's `allowOrigins`.
fn allows(cors: &Cors, origin: &[u8]) -> bool {
    let origin = origin.to_ascii_lowercase();
    cors.origins
        .iter()
        .any(|allowed| &**allowed == "*" || origin_matches(allowed.as_bytes(), &origin))
}

/// Whether `origin` is the one in `pattern`, whose host may begin with a `*`.
fn origin_matches(pattern: &[u8], origin: &[u8]) -> bool {
    let Some(wanted) = WebOrigin::read(pattern) else {
        return false;
    };
    let Some(given) = WebOrigin::read(origin) else {
        return false;
    };
    let is_same_host = match wanted.host.strip_prefix(b"*") {
        Some(suffix) => given.host.len() > suffix.len() && given.host.ends_with(suffix),
        None => given.host == wanted.host,
    };
    is_same_host && given.scheme == wanted.scheme && given.port == wanted.port
}

/// The parts of `SCHEME://HOST[:PORT]`.
struct WebOrigin<'a> {
    scheme: Scheme,
    host: &'a [u8],
    port: u16,
}

impl<'a> WebOrigin<'a> {
    fn read(text: &'a [u8]) -> Option<Self> {
        let (scheme, rest) = text.split_at(memchr::memchr(b':', text)?);
        let scheme = *Scheme::VARIANTS
            .iter()
            .find(|known| known.into_str().as_bytes() == scheme)?;
        let (host, port) = split_port(rest.strip_prefix(b"://")?);
        if host.iter().any(|byte| b"/?#@\\ ".contains(byte)) {
            return None;
        }
        Some(Self {
            scheme,
            host,
            port: port.unwrap_or(scheme.usual_port()),
        })
    }
}
