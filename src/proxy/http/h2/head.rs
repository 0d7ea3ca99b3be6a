//! A request's head, as the client sent it.

use hyper::{
    Method, Request, Uri, Version,
    header::{CONTENT_TYPE, EXPECT},
};

use super::answer::ReplyForm;
use crate::core::{
    route,
    wire::http2::{Original, RequestNote, Target},
};

/// What holding a head costs besides its fields.
const HEAD_OVERHEAD: usize = 1024;
const FIELD_OVERHEAD: usize = 96;

#[derive(Clone)]
pub struct RequestHead {
    pub request: Request<()>,
    /// The pseudo-headers, where the request's URI could not hold them.
    pub target: Option<Box<Target>>,
}

impl RequestHead {
    /// Joins what the h2 crate and the scanner have each read. Returns `None` for a CONNECT
    /// whose authority is no host and port.
    pub fn new(request: Request<()>, note: RequestNote) -> Option<Self> {
        let mut head = Self {
            request,
            target: None,
        };
        if note.authority.is_some() || note.path.is_some() {
            if note.path.is_none() && head.request.uri().path_and_query().is_none() {
                return None;
            }
            let target = head.raw_target();
            target.authority = note.authority.or(target.authority.take());
            if let Some(path) = note.path {
                target.path = path;
            }
        }
        head.keep_scheme();
        Some(head)
    }

    /// Takes the pseudo-headers out of the URI, so that they can hold any bytes.
    pub fn raw_target(&mut self) -> &mut Target {
        let target = self.target.take().unwrap_or_else(|| {
            let uri = std::mem::replace(self.request.uri_mut(), Uri::from_static("/"));
            let plain = |text: &str| Original {
                value: text.as_bytes().into(),
                is_sensitive: false,
            };
            Box::new(Target {
                scheme: plain(uri.scheme_str().unwrap_or("http")),
                authority: uri.authority().map(|authority| plain(authority.as_str())),
                path: plain(match uri.path_and_query() {
                    Some(path) => path.as_str(),
                    None => "/",
                }),
            })
        });
        self.keep_scheme();
        self.target.insert(target)
    }

    /// With no `:authority` the h2 crate has dropped the scheme, and puts it back only for HTTP/1.
    fn keep_scheme(&mut self) {
        if self.request.uri().authority().is_none() {
            *self.request.version_mut() = Version::HTTP_11;
        }
    }

    pub fn reply_form(&self) -> ReplyForm {
        let content_type = self
            .request
            .headers()
            .get(CONTENT_TYPE)
            .map(|value| value.as_bytes());
        let subtype = content_type.and_then(|value| value.strip_prefix(b"application/grpc"));
        ReplyForm {
            // gRPC-Web has its trailers in the body.
            is_grpc: matches!(subtype, Some([] | [b'+' | b';', ..])),
            is_bodiless: self.request.method() == Method::HEAD,
        }
    }

    /// Whether its client may hold the body back until it gets a 100.
    pub fn expects_continue(&self) -> bool {
        self.request.headers().contains_key(EXPECT)
    }

    /// About how many bytes it takes to hold.
    pub fn size(&self) -> usize {
        let fields = self.request.headers().iter();
        let fields = fields.map(|(name, value)| FIELD_OVERHEAD + name.as_str().len() + value.len());
        HEAD_OVERHEAD + route::Request::target(self).len() + fields.sum::<usize>()
    }

    pub fn authority(&self) -> Option<&[u8]> {
        match &self.target {
            Some(target) => target.authority.as_ref().map(|authority| &*authority.value),
            None => self
                .request
                .uri()
                .authority()
                .map(|authority| authority.as_str().as_bytes()),
        }
    }
}

impl route::Request for RequestHead {
    fn method(&self) -> &[u8] {
        self.request.method().as_str().as_bytes()
    }

    fn target(&self) -> &[u8] {
        if let Some(target) = &self.target {
            return &target.path.value;
        }
        match self.request.uri().path_and_query() {
            Some(path) => path.as_str().as_bytes(),
            None => b"",
        }
    }

    /// `:authority` stands in for `Host` (RFC 9113, section 8.3.1).
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let authority = if name == "host" {
            self.authority()
        } else {
            None
        };
        let fields = self
            .request
            .headers()
            .get_all(name)
            .into_iter()
            .map(|value| value.as_bytes());
        authority
            .into_iter()
            .chain(fields.take_while(move |_| authority.is_none()))
    }
}
