//! Lets a route's filters change an HTTP/2 head.

use std::mem;

use hyper::{
    HeaderMap, Uri,
    header::{HOST, HeaderName, HeaderValue},
    http::uri::{Authority, PathAndQuery},
};

use super::head::RequestHead;
use crate::core::{
    route::filter::{Fields, RequestMut},
    wire::http2::Original,
};

impl Fields for HeaderMap {
    fn names(&self) -> Vec<&str> {
        self.keys().map(HeaderName::as_str).collect()
    }

    /// The map's own removal would move its last field into the gap.
    fn remove(&mut self, name: &str) {
        if !self.contains_key(name) {
            return;
        }
        let all = mem::replace(self, Self::with_capacity(self.len()));
        for (own, value) in all
            .iter()
            .filter(|(own, _)| !own.as_str().eq_ignore_ascii_case(name))
        {
            self.append(own, value.clone());
        }
    }

    fn set(&mut self, name: &str, value: &[u8]) {
        if let Some((name, value)) = field(name, value) {
            let _ = self.try_insert(name, value);
        }
    }

    fn add(&mut self, name: &str, value: &[u8]) {
        if let Some((name, value)) = field(name, value) {
            let _ = self.try_append(name, value);
        }
    }
}

/// HTTP/2 allows no white space around a value.
fn field(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    HeaderName::try_from(name)
        .ok()
        .zip(HeaderValue::from_bytes(value.trim_ascii()).ok())
}

impl Fields for RequestHead {
    fn names(&self) -> Vec<&str> {
        self.request.headers().names()
    }

    fn remove(&mut self, name: &str) {
        Fields::remove(self.request.headers_mut(), name);
    }

    fn set(&mut self, name: &str, value: &[u8]) {
        self.request.headers_mut().set(name, value);
    }

    fn add(&mut self, name: &str, value: &[u8]) {
        self.request.headers_mut().add(name, value);
    }
}

impl RequestMut for RequestHead {
    fn set_target(&mut self, target: &[u8]) {
        let mut parts = self.request.uri().clone().into_parts();
        // A CONNECT and an `OPTIONS *` have no path.
        let has_path =
            matches!(&parts.path_and_query, Some(path) if path.as_str().starts_with('/'));
        if !has_path {
            return;
        }
        if self.target.is_none()
            && let Ok(path) = PathAndQuery::try_from(target)
            && path.as_str().as_bytes() == target
        {
            parts.path_and_query = Some(path);
            if let Ok(uri) = Uri::from_parts(parts) {
                *self.request.uri_mut() = uri;
                return;
            }
        }
        self.raw_target().path = Original {
            value: target.into(),
            is_sensitive: false,
        };
    }

    fn set_host(&mut self, host: &str) {
        if self.authority().is_none() || self.request.headers().contains_key(HOST) {
            self.request.headers_mut().set("host", host.as_bytes());
        }
        if self.authority().is_none() {
            return;
        }
        let mut parts = self.request.uri().clone().into_parts();
        parts.authority = Authority::try_from(host).ok();
        match Uri::from_parts(parts) {
            Ok(uri) if self.target.is_none() => *self.request.uri_mut() = uri,
            _ => {
                self.raw_target().authority = Some(Original {
                    value: host.as_bytes().into(),
                    is_sensitive: false,
                })
            }
        }
    }
}
