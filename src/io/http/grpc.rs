//! What gRPC says in the fields of HTTP/2.

use hyper::{HeaderMap, header::HeaderName};

/// The code in `grpc-status`, if the fields have one.
pub fn grpc_status(fields: &HeaderMap) -> Option<u8> {
    static NAME: HeaderName = HeaderName::from_static("grpc-status");
    fields.get(&NAME)?.to_str().ok()?.parse().ok()
}
