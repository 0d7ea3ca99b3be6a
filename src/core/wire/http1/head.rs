//! Reads a whole head, and works out from it how the body is framed (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};

use super::{LineProgress, RequestLine, body::Body, head_reader::Head};
use crate::core::{
    model::Fault,
    wire::{Context, Request, decimal, event::loggable, greeting::Greeting},
};

/// Heads with no more fields than this are parsed without an allocation.
const USUAL_FIELDS: usize = 32;

/// The methods that change how a response is framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Head,
    Connect,
    Other,
}

/// What a connection carries after a 101, or after a 2xx to CONNECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upgrade {
    Websocket,
    H2c,
    Tunnel,
}

pub struct RequestHead {
    pub method: Method,
    pub request: Request,
    pub body: Body,
    /// Whether the server's answer may end HTTP/1 on this connection.
    pub offers_switch: bool,
    /// Whether its client may hold the body back until it gets a 100.
    pub expects_continue: bool,
    pub is_http10: bool,
    pub ties: ConnectionAffinity,
}

/// What in a message ties the ones after it to the same connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectionAffinity {
    /// No exchange follows this one (RFC 9112, section 9.3).
    pub closes: bool,
    /// NTLM and Negotiate authenticate the connection, not the request.
    pub authenticates: bool,
}

pub struct ResponseHead {
    pub status: u16,
    pub ties: ConnectionAffinity,
    fields: Fields,
}

impl Head for RequestHead {
    type Start = RequestLine;

    fn check_start(line: &mut RequestLine, bytes: &[u8]) -> Result<bool, Fault> {
        match line.feed(bytes) {
            LineProgress::More => Ok(false),
            LineProgress::Done(_) => Ok(true),
            LineProgress::Invalid => Err(Fault::RequestLine),
        }
    }

    fn parse(bytes: &[u8], cx: &Context) -> Result<Option<(Self, usize)>, Fault> {
        let (line, rest) = match RequestLine::default().feed(bytes) {
            LineProgress::More => return Ok(None),
            LineProgress::Done(length) => bytes.split_at(length),
            LineProgress::Invalid => return Err(Fault::RequestLine),
        };
        let most = cx.limits.head_fields;
        let parsed = match request_fields(rest, &mut [EMPTY_HEADER; USUAL_FIELDS], most) {
            Err(Fault::HeadFields) => {
                request_fields(rest, &mut slots(rest, most, EMPTY_HEADER), most)
            }
            parsed => parsed,
        };
        let Some((fields, length)) = parsed? else {
            return Ok(None);
        };

        let mut words = line.trim_ascii().split(|byte| *byte == b' ');
        let name = words.next().unwrap_or_default();
        let method = match name {
            b"HEAD" => Method::Head,
            b"CONNECT" => Method::Connect,
            _ => Method::Other,
        };
        let mut request = Request::default();
        if cx.describe_requests {
            request = Request {
                method: Some(loggable(name)),
                path: words.next().map(loggable),
            };
        }
        let is_http10 = line.trim_ascii_end().ends_with(b"0");
        let head = Self {
            method,
            request,
            body: fields.request_body(is_http10)?,
            is_http10,
            ties: fields.ties(is_http10),
            offers_switch: method == Method::Connect || fields.upgrade.is_some(),
            expects_continue: fields.expects_continue,
        };
        Ok(Some((head, line.len() + length)))
    }
}

impl Head for ResponseHead {
    type Start = Greeting;

    fn check_start(start: &mut Greeting, bytes: &[u8]) -> Result<bool, Fault> {
        start.feed(bytes);
        match start {
            Greeting::Silent | Greeting::EmptyLines(_) | Greeting::Response(_) => {
                Ok(start.is_settled())
            }
            Greeting::Settings(_) | Greeting::Foreign => Err(Fault::StatusLine),
        }
    }

    fn parse(bytes: &[u8], cx: &Context) -> Result<Option<(Self, usize)>, Fault> {
        let most = cx.limits.head_fields;
        let empty = MaybeUninit::uninit();
        match response(bytes, &mut [empty; USUAL_FIELDS], most) {
            Err(Fault::HeadFields) => response(bytes, &mut slots(bytes, most, empty), most),
            parsed => parsed,
        }
    }
}

impl ResponseHead {
    pub fn is_interim(&self) -> bool {
        self.status < 200 && self.status != 101
    }

    /// What follows this head in place of HTTP/1, if anything.
    pub fn switch(&self, method: Method) -> Option<Upgrade> {
        match self.status {
            101 => Some(self.fields.upgrade.unwrap_or(Upgrade::Tunnel)),
            200..300 if method == Method::Connect => Some(Upgrade::Tunnel),
            _ => None,
        }
    }

    pub fn body(&self, method: Method) -> Result<Body, Fault> {
        if method == Method::Head || matches!(self.status, 204 | 304) {
            return Ok(Body::Sized(0));
        }
        Ok(match (self.fields.encoding, self.fields.length) {
            (Some(Encoding::Chunked), _) => Body::chunked(),
            (Some(_), _) | (None, None) => Body::UntilClose,
            (None, Some(length)) => Body::Sized(length?),
        })
    }

    /// Whether it says `Connection: keep-alive`, which an HTTP/1.0 client needs to hear.
    pub fn keeps_alive(&self) -> bool {
        self.fields.keeps_alive
    }

    /// Present in a gRPC-Web response that has no body.
    pub fn grpc_status(&self) -> Option<u8> {
        self.fields.grpc_status
    }
}

/// Room for as many fields as the limit allows and the head could hold.
fn slots<T: Clone>(bytes: &[u8], most: usize, empty: T) -> Vec<T> {
    let mut start = 0;
    let lines = memchr::memchr_iter(b'\n', bytes).take_while(|&end| {
        let is_empty = matches!(&bytes[start..end], b"" | b"\r");
        start = end + 1;
        !is_empty
    });
    vec![empty; lines.take(most).count() + 1]
}

fn request_fields<'b>(
    bytes: &'b [u8],
    slots: &mut [Header<'b>],
    most: usize,
) -> Result<Option<(Fields, usize)>, Fault> {
    match httparse::parse_headers(bytes, slots).map_err(fault)? {
        Status::Complete((length, headers)) => Ok(Some((Fields::read(headers, most)?, length))),
        Status::Partial => Ok(None),
    }
}

/// Responses are never refused, so anything that leaves their framing clear is let through.
fn response<'b>(
    bytes: &'b [u8],
    slots: &mut [MaybeUninit<Header<'b>>],
    most: usize,
) -> Result<Option<(ResponseHead, usize)>, Fault> {
    let mut parsed = httparse::Response::new(&mut []);
    let progress = ParserConfig::default()
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut parsed, bytes, slots);
    let Status::Complete(length) = progress.map_err(fault)? else {
        return Ok(None);
    };
    let status = parsed
        .code
        .filter(|code| *code >= 100)
        .ok_or(Fault::StatusLine)?;
    let fields = Fields::read(parsed.headers, most)?;
    Ok(Some((
        ResponseHead {
            status,
            ties: fields.ties(parsed.version == Some(0)),
            fields,
        },
        length,
    )))
}

fn fault(error: httparse::Error) -> Fault {
    match error {
        httparse::Error::TooManyHeaders => Fault::HeadFields,
        httparse::Error::Version | httparse::Error::Status => Fault::StatusLine,
        _ => Fault::Field,
    }
}

/// The few fields that the proxy reads.
#[derive(Default)]
struct Fields {
    length: Option<Result<u64, Fault>>,
    encoding: Option<Encoding>,
    upgrade: Option<Upgrade>,
    grpc_status: Option<u8>,
    ties: ConnectionAffinity,
    keeps_alive: bool,
    expects_continue: bool,
}

/// What the transfer codings come to so far.
#[derive(Clone, Copy)]
enum Encoding {
    Chunked,
    Other,
    /// Something follows `chunked`.
    Misplaced,
}

impl Fields {
    fn read(headers: &[Header], most: usize) -> Result<Self, Fault> {
        if headers.len() > most {
            return Err(Fault::HeadFields);
        }
        let mut fields = Self::default();
        for Header { name, value } in headers {
            if name.eq_ignore_ascii_case("content-length") {
                list(value).for_each(|item| fields.add_length(item));
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                fields.encoding.get_or_insert(Encoding::Other);
                list(value)
                    .filter(|it| !it.is_empty())
                    .for_each(|it| fields.add_coding(it));
            } else if name.eq_ignore_ascii_case("upgrade") {
                fields.upgrade = Some(match value {
                    _ if value.eq_ignore_ascii_case(b"websocket") => Upgrade::Websocket,
                    _ if value.eq_ignore_ascii_case(b"h2c") => Upgrade::H2c,
                    _ => Upgrade::Tunnel,
                });
            } else if name.eq_ignore_ascii_case("expect") {
                fields.expects_continue = true;
            } else if name.eq_ignore_ascii_case("grpc-status") {
                fields.grpc_status = decimal(value);
            } else if name.eq_ignore_ascii_case("connection") {
                for option in list(value) {
                    fields.ties.closes |= option.eq_ignore_ascii_case(b"close");
                    fields.keeps_alive |= option.eq_ignore_ascii_case(b"keep-alive");
                }
            } else if name.eq_ignore_ascii_case("authorization")
                || name.eq_ignore_ascii_case("proxy-authorization")
            {
                fields.ties.authenticates |= is_for_connection(value);
            } else if name.eq_ignore_ascii_case("www-authenticate")
                || name.eq_ignore_ascii_case("proxy-authenticate")
            {
                fields.ties.authenticates |= list(value).any(is_for_connection);
            }
        }
        Ok(fields)
    }

    fn ties(&self, is_http10: bool) -> ConnectionAffinity {
        ConnectionAffinity {
            closes: self.ties.closes || (is_http10 && !self.keeps_alive),
            ..self.ties
        }
    }

    /// A length may be repeated, but only with the same value (RFC 9110, section 8.6).
    fn add_length(&mut self, digits: &[u8]) {
        let length = decimal::<i64>(digits)
            .map(i64::unsigned_abs)
            .ok_or(Fault::Length);
        let agrees = self.length.is_none_or(|earlier| earlier == length);
        self.length = Some(if agrees { length } else { Err(Fault::Length) });
    }

    fn add_coding(&mut self, coding: &[u8]) {
        self.encoding = Some(match self.encoding {
            Some(Encoding::Chunked | Encoding::Misplaced) => Encoding::Misplaced,
            _ if coding.eq_ignore_ascii_case(b"chunked") => Encoding::Chunked,
            _ => Encoding::Other,
        });
    }

    fn request_body(&self, is_http10: bool) -> Result<Body, Fault> {
        match (self.encoding, self.length) {
            (None, length) => Ok(Body::Sized(length.unwrap_or(Ok(0))?)),
            (Some(_), Some(_)) => Err(Fault::LengthAndEncoding),
            (Some(Encoding::Chunked), None) if !is_http10 => Ok(Body::chunked()),
            (Some(_), None) => Err(Fault::Encoding),
        }
    }
}

fn is_for_connection(credentials: &[u8]) -> bool {
    let scheme = credentials
        .split(|byte| *byte == b' ')
        .next()
        .unwrap_or_default();
    scheme.eq_ignore_ascii_case(b"ntlm") || scheme.eq_ignore_ascii_case(b"negotiate")
}

fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}
