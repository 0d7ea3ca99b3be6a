//! The CORS filter, as GEP-1767 and the Fetch standard define it.

use std::collections::BTreeSet;

use super::{
    LocalResponse, Request,
    filter::{Fields, split_port},
    request::{fits_line, has_field, items},
};
use crate::core::catalog::{
    http_route::Match,
    route_filter::{Cors, Scheme, Token},
};

const ALLOW_ORIGIN: &str = "Access-Control-Allow-Origin";
const ALLOW_CREDENTIALS: &str = "Access-Control-Allow-Credentials";
const REQUEST_HEADERS: &str = "access-control-request-headers";

/// The request that a preflight asks leave for: the same, but for its method and further fields.
pub struct Announced<'a, R: ?Sized> {
    preflight: &'a R,
    method: &'a [u8],
}

impl<'a, R: Request + ?Sized> Announced<'a, R> {
    /// `None` unless `request` is a preflight.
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

    /// Whether it can be as `wanted`. A preflight names the fields, and not their values.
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

/// The answer, if `request` is a preflight. One from another origin gets no CORS field.
pub fn preflight(cors: &Cors, request: &impl Request) -> Option<LocalResponse> {
    let Announced { method, .. } = Announced::by(request)?;
    let origin = request.values("origin").next()?;
    let mut response = LocalResponse::empty(204);
    response.add(
        "Vary",
        b"Origin, Access-Control-Request-Method, Access-Control-Request-Headers",
    );
    mark(cors, origin, &mut response);
    if allows(cors, origin) {
        let headers = request
            .values(REQUEST_HEADERS)
            .collect::<Vec<_>>()
            .join(&b", "[..]);
        set_list(
            &mut response,
            "Access-Control-Allow-Methods",
            &cors.methods,
            method,
        );
        set_list(
            &mut response,
            "Access-Control-Allow-Headers",
            &cors.headers,
            &headers,
        );
        response.set(
            "Access-Control-Max-Age",
            cors.max_age.to_string().as_bytes(),
        );
    }
    Some(response)
}

/// Says in the response to a request from `origin` whether that may read it.
pub fn mark(cors: &Cors, origin: &[u8], response: &mut impl Fields) {
    if !allows(cors, origin) {
        // The route decides, whatever the backend has said.
        response.remove(ALLOW_ORIGIN);
        return response.remove(ALLOW_CREDENTIALS);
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
    set_list(
        response,
        "Access-Control-Expose-Headers",
        &cors.exposed,
        wildcard.as_bytes(),
    );
}

/// A `*` is no wildcard beside credentials, so the names themselves stand in.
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
            let authority = text
                .strip_prefix(scheme.as_str().as_bytes())?
                .strip_prefix(b"://")?;
            let (host, port) = split_port(authority);
            let is_host = !host.iter().any(|byte| b"/?#@\\ ".contains(byte));
            is_host.then(|| Self {
                scheme,
                host,
                port: port.unwrap_or(scheme.usual_port()),
            })
        })
    }
}
