//! Checks that a list of fields is a request, a response or trailers (RFC 9113, section 8), and
//! reads what the switch needs to know of it.
//!
//! Whatever could make two programs read one message differently is refused. Whatever is only odd,
//! such as a control character in a value, is left for the receiver to judge.

use super::{
    field_list::FieldList,
    hpack::{Field, FieldKind},
};
use crate::core::wire::decimal;

/// A message that must not be forwarded (RFC 9113, section 8.1.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The methods whose responses are framed differently from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Head,
    Connect,
    Other,
}

/// What a request's head says.
#[derive(Clone, Copy, Debug)]
pub struct RequestSummary {
    pub method: Method,
    /// Whether the request is gRPC. gRPC-Web is not, since its trailers are in the body.
    pub is_grpc: bool,
    /// Whether the request is the CONNECT of RFC 8441.
    pub is_extended_connect: bool,
    pub content_length: Option<u64>,
}

/// What a response's head says.
#[derive(Clone, Copy, Debug)]
pub struct ResponseSummary {
    pub status: u16,
    pub grpc_status: Option<u8>,
    pub content_length: Option<u64>,
}

/// The fields that have a meaning to the checks, as far as a list has them.
#[derive(Default)]
struct Notable<'a> {
    method: Option<&'a [u8]>,
    scheme: Option<&'a [u8]>,
    authority: Option<&'a [u8]>,
    path: Option<&'a [u8]>,
    protocol: Option<&'a [u8]>,
    status: Option<&'a [u8]>,
    pseudo_headers: usize,
    content_length: Option<u64>,
    content_type: Option<&'a [u8]>,
    grpc_status: Option<u8>,
    /// Whether there is a field that is tolerated in a response only.
    is_unfit_for_request: bool,
}

pub fn check_request(fields: &FieldList) -> Result<RequestSummary, Malformed> {
    let notable = Notable::of(fields)?;
    let method = match notable.method.ok_or(Malformed)? {
        b"HEAD" => Method::Head,
        b"CONNECT" => Method::Connect,
        other if is_word(other) => Method::Other,
        _ => return Err(Malformed),
    };
    let is_extended_connect = notable.protocol.is_some();
    let has_target = if method == Method::Connect && !is_extended_connect {
        notable.authority.is_some() && notable.scheme.is_none() && notable.path.is_none()
    } else {
        notable.scheme.is_some() && matches!(notable.path, Some([_, ..]))
    };
    let is_malformed = !has_target
        || notable.status.is_some()
        || notable.is_unfit_for_request
        || (is_extended_connect && method != Method::Connect);
    if is_malformed {
        return Err(Malformed);
    }
    let content_type = notable.content_type.unwrap_or_default();
    let subtype = content_type.strip_prefix(b"application/grpc");
    Ok(RequestSummary {
        method,
        is_grpc: matches!(subtype, Some([] | [b'+' | b';', ..])),
        is_extended_connect,
        content_length: notable.content_length,
    })
}

pub fn check_response(fields: &FieldList) -> Result<ResponseSummary, Malformed> {
    let notable = Notable::of(fields)?;
    let (Some(digits @ [_, _, _]), 1) = (notable.status, notable.pseudo_headers) else {
        return Err(Malformed);
    };
    // HTTP/2 has no 101 (RFC 9113, section 8.6).
    let Some(status @ (100 | 102..)) = decimal(digits) else {
        return Err(Malformed);
    };
    Ok(ResponseSummary {
        status,
        grpc_status: notable.grpc_status,
        content_length: notable.content_length,
    })
}

pub fn check_request_trailers(fields: &FieldList) -> Result<(), Malformed> {
    let notable = Notable::of(fields)?;
    if notable.pseudo_headers > 0 || notable.is_unfit_for_request {
        return Err(Malformed);
    }
    Ok(())
}

/// Checks a response's trailers, and returns their gRPC status.
pub fn check_response_trailers(fields: &FieldList) -> Result<Option<u8>, Malformed> {
    let notable = Notable::of(fields)?;
    if notable.pseudo_headers > 0 {
        return Err(Malformed);
    }
    Ok(notable.grpc_status)
}

impl<'a> Notable<'a> {
    fn of(fields: &'a FieldList) -> Result<Self, Malformed> {
        let mut notable = Self::default();
        for (position, field) in fields.as_slice().iter().enumerate() {
            if field.has_forbidden_value() {
                return Err(Malformed);
            }
            let pseudo_header = match field.kind() {
                FieldKind::Other => continue,
                FieldKind::Method => &mut notable.method,
                FieldKind::Scheme => &mut notable.scheme,
                FieldKind::Authority => &mut notable.authority,
                FieldKind::Path => &mut notable.path,
                FieldKind::Protocol => &mut notable.protocol,
                FieldKind::Status => &mut notable.status,
                _ => {
                    notable.read_regular(field)?;
                    continue;
                }
            };
            let is_late = position > notable.pseudo_headers;
            if is_late || pseudo_header.is_some() {
                return Err(Malformed);
            }
            *pseudo_header = Some(field.value());
            notable.pseudo_headers += 1;
        }
        Ok(notable)
    }

    fn read_regular(&mut self, field: &'a Field) -> Result<(), Malformed> {
        let value = field.value().trim_ascii();
        match field.kind() {
            FieldKind::ContentLength => {
                let length = decimal(value).ok_or(Malformed)?;
                if matches!(self.content_length, Some(earlier) if earlier != length) {
                    return Err(Malformed);
                }
                self.content_length = Some(length);
            }
            FieldKind::ContentType if self.content_type.is_none() => {
                self.content_type = Some(value)
            }
            FieldKind::GrpcStatus => self.grpc_status = decimal(value),
            FieldKind::Te if !value.eq_ignore_ascii_case(b"trailers") => {
                self.is_unfit_for_request = true;
            }
            FieldKind::Capitalized => self.is_unfit_for_request = true,
            FieldKind::Forbidden => return Err(Malformed),
            _ => {}
        }
        Ok(())
    }
}

/// Whether `text` would be one word of an HTTP/1 request line.
fn is_word(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_graphic)
}
