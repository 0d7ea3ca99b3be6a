//! Parses the scalars of a route.

use std::{str::FromStr, time::Duration};

use super::keys::list;
use crate::core::{
    catalog::route_filter::{InvalidText, Token},
    model::Problem,
    yaml::Node,
};

/// The longest value of a header, or of a match.
pub const MAX_VALUE_SIZE: usize = 4096;
const MAX_WEIGHT: u32 = 1_000_000;
/// Gateway API's longest duration is 99999h.
const MAX_DURATION: Duration = Duration::from_secs(100_000 * 60 * 60);
/// These fields frame a message or steer its connection. If a filter changed one, the two ends
/// would no longer agree on where the message ends.
const FRAMING_FIELDS: [&str; 7] = [
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "te",
    "keep-alive",
    "proxy-connection",
];

/// Why a scalar of a route cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error(transparent)]
    Text(#[from] InvalidText),
    #[error("{0} frames the message, and cannot be changed")]
    FramingField(String),
    #[error("{0:?} is not a whole number in range")]
    Number(String),
    #[error("{0:?} is not a whole number from 0 to {MAX_WEIGHT}")]
    Weight(String),
    #[error("{0:?} is not a duration, such as 500ms or 1m30s")]
    Duration(String),
    #[error("{0:?} is not * or SCHEME://HOST[:PORT]")]
    Origin(String),
    #[error("{0} is not 301, 302, 303, 307 or 308")]
    RedirectStatus(u16),
    #[error("{0} is not a status from 400 to 599")]
    RetryStatus(u16),
}

/// Parses each scalar of the list under `key`.
pub fn each<T>(
    parent: &Node,
    key: &str,
    parse: impl Fn(&str) -> Result<T, ValueError>,
) -> Result<Vec<T>, Problem> {
    let items = list(parent, key)?.iter();
    items.map(|item| item.parse(key, &parse)).collect()
}

pub fn number<T: FromStr>(text: &str) -> Result<T, ValueError> {
    text.parse()
        .map_err(|_| ValueError::Number(text.to_owned()))
}

pub fn weight(text: &str) -> Result<u32, ValueError> {
    match text.parse() {
        Ok(weight @ 0..=MAX_WEIGHT) => Ok(weight),
        _ => Err(ValueError::Weight(text.to_owned())),
    }
}

/// Parses a duration. An empty one, which Flagger can write, is zero.
pub fn duration(text: &str) -> Result<Duration, ValueError> {
    if text.is_empty() {
        return Ok(Duration::ZERO);
    }
    match humantime::parse_duration(text) {
        Ok(length) => Ok(length.min(MAX_DURATION)),
        Err(_) => Err(ValueError::Duration(text.to_owned())),
    }
}

pub fn redirect_status(text: &str) -> Result<u16, ValueError> {
    match number(text)? {
        status @ (301..=303 | 307 | 308) => Ok(status),
        status => Err(ValueError::RedirectStatus(status)),
    }
}

pub fn retry_status(text: &str) -> Result<u16, ValueError> {
    match number(text)? {
        status @ 400..=599 => Ok(status),
        status => Err(ValueError::RetryStatus(status)),
    }
}

pub fn token(text: &str) -> Result<Token, ValueError> {
    Ok(text.parse()?)
}

pub fn method(text: &str) -> Result<Token, ValueError> {
    token(&text.to_ascii_uppercase())
}

/// Parses the name of a field that a filter may change.
pub fn field_name(text: &str) -> Result<Token, ValueError> {
    if FRAMING_FIELDS
        .iter()
        .any(|name| name.eq_ignore_ascii_case(text))
    {
        return Err(ValueError::FramingField(text.to_owned()));
    }
    token(text)
}

/// Parses an entry of a CORS filter's `allowOrigins`.
pub fn origin(text: &str) -> Result<Box<str>, ValueError> {
    let origin = text.to_ascii_lowercase();
    let is_valid = match origin.split_once("://") {
        Some(("http" | "https", host)) => !host.is_empty() && !host.contains('/'),
        _ => origin == "*",
    };
    if !is_valid {
        return Err(ValueError::Origin(text.to_owned()));
    }
    Ok(origin.into())
}
