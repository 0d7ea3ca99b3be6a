//! Ports and ranges of ports, as a user types them.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use super::name::is_label;

/// A port, given by its number or by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortRef {
    Number(u16),
    Name(String),
}

/// Why a text is not a port, or not a range of ports.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PortError {
    #[error("{0:?} is not a port number from 1 to 65535")]
    NotNumber(String),
    #[error("{0:?} is not a port's number or name")]
    NotNumberOrName(String),
    #[error("{0:?} ends before it begins")]
    ReversedRange(String),
}

pub fn parse_port(text: &str) -> Result<u16, PortError> {
    match text.parse() {
        Ok(0) | Err(_) => Err(PortError::NotNumber(text.to_owned())),
        Ok(port) => Ok(port),
    }
}

/// Reads `PORT` or `FIRST-LAST`.
pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, PortError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = parse_port(first.trim())?..=parse_port(last.trim())?;
    if range.is_empty() {
        return Err(PortError::ReversedRange(text.to_owned()));
    }
    Ok(range)
}

/// Writes a range as [`port_range`] reads it.
pub fn show_port_range(range: &RangeInclusive<u16>) -> String {
    let first = range.start();
    let last = range.end();
    if first == last {
        first.to_string()
    } else {
        format!("{first}-{last}")
    }
}

/// Whether `port` is in one of `ranges`.
pub fn is_port_in(ranges: &[RangeInclusive<u16>], port: u16) -> bool {
    ranges.iter().any(|range| range.contains(&port))
}

impl FromStr for PortRef {
    type Err = PortError;

    fn from_str(text: &str) -> Result<Self, PortError> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return parse_port(text).map(Self::Number);
        }
        if !is_label(text) {
            return Err(PortError::NotNumberOrName(text.to_owned()));
        }
        Ok(Self::Name(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
