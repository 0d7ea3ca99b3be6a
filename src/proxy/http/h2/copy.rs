//! Gathers a stream's request for its mirrors, which send it with the h2 crate.

use hyper::{
    HeaderMap, Method, Request, Uri, Version,
    header::{HeaderName, HeaderValue},
    http::uri::PathAndQuery,
};

use crate::{
    core::{
        route::Request as _,
        wire::http2::{FieldList, hpack::FieldKind},
    },
    proxy::route::mirror::{H2Message, KeptBytes, Message, Mirror},
};

pub struct RequestCopy {
    mirrors: Vec<Mirror>,
    head: Request<()>,
    head_size: usize,
    pub body: KeptBytes,
}

impl RequestCopy {
    /// `None` if there is no mirror or no room, or if the h2 crate could not send the head as it is.
    pub fn new(mirrors: Vec<Mirror>, head: &FieldList) -> Option<Box<Self>> {
        if mirrors.is_empty() {
            return None;
        }
        let mut body = KeptBytes::new(0);
        if !body.charge(head.footprint()) {
            return None;
        }
        Some(Box::new(Self {
            mirrors,
            head: to_request(head)?,
            head_size: head.footprint(),
            body,
        }))
    }

    /// Sends the copies, once the request has ended.
    pub fn send(self, trailers: Option<&FieldList>) {
        let trailers = match trailers.map(to_header_map) {
            None => None,
            Some(Some(trailers)) => Some(trailers),
            Some(None) => return,
        };
        let message = Message::H2c(Box::new(H2Message {
            head: self.head,
            head_size: self.head_size,
            body: self.body.into_bytes(),
            trailers,
        }));
        for mirror in self.mirrors {
            mirror.send(message.clone());
        }
    }
}

fn to_request(head: &FieldList) -> Option<Request<()>> {
    let path = PathAndQuery::try_from(head.target()).ok()?;
    if path.as_str().as_bytes() != head.target() {
        return None;
    }
    let mut request = Request::new(());
    let mut uri = Uri::builder().path_and_query(path);
    // With no authority a URI has no scheme, which the h2 crate supplies only for HTTP/1.
    if let Some(authority) = head.value_of(FieldKind::Authority) {
        uri = uri
            .scheme(head.value_of(FieldKind::Scheme)?)
            .authority(authority);
        *request.version_mut() = Version::HTTP_2;
    }
    *request.uri_mut() = uri.build().ok()?;
    *request.method_mut() = Method::from_bytes(head.method()).ok()?;
    *request.headers_mut() = to_header_map(head)?;
    Some(request)
}

fn to_header_map(fields: &FieldList) -> Option<HeaderMap> {
    let mut map = HeaderMap::new();
    for field in fields.as_slice() {
        if field.kind().is_pseudo_header() {
            continue;
        }
        let name = HeaderName::from_bytes(field.name()).ok()?;
        let mut value = HeaderValue::from_bytes(field.value()).ok()?;
        value.set_sensitive(field.is_never_indexed());
        map.try_append(name, value).ok()?;
    }
    Some(map)
}
